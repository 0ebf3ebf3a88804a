// Package zero compares this project with Zero's own programs: its query engine, its client and zero-cache.
// It has only tests, which docs/internals/zero.md describes.
package zero
