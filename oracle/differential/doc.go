// Package differential plays one history on several implementations of the query language,
// and compares their answers. It has only tests:
//
//	go test ./oracle/differential -v
//
// See docs/internals/differential.md for the lanes and their laws, and docs/internals/campaigns.md for replay.
package differential
