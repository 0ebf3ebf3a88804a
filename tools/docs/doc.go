// Package docs has the tests that hold the manual to the code: its Go blocks compile, the names
// that it quotes exist, its links lead somewhere, and it explains every exported error.
//
// A Go block is one of three things:
//
//   - A file with imports of its own, which stands alone. Its package clause is optional.
//   - Declarations, which every other block of its page can use.
//   - Statements, as in a function that returns an error.
//
// The last two see the imports and names of testdata/preamble.go, and may leave a variable unused.
package docs
