// Package soak judges a long run of writers that race over an authority's replicas.
//
// Its tests are two soaks with real processes: that one, and eight processes on one cache
// file. docs/internals/soak.md says how to run them.
package soak
