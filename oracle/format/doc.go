// Package format holds the tests that every release must pass on the files that earlier ones
// wrote. The files are in testdata/format, and docs/reference/format.md describes them.
package format
