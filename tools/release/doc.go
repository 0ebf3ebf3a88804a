// Package release holds the present code to the last release, which it takes from git: every
// exported name is as it was, and the release's examples compile unchanged.
//
// A promise is one line of text about a name, so a break is a line that has gone. A break passes
// only if the section "Unreleased" of CHANGELOG.md quotes the name, as `cache.Run.Mutate`.
//
// golang.org/x/exp/apidiff does not serve here. It calls a type changed when it moves to another
// package and leaves an alias behind, and it does not compare JSON tags.
package release
