// Package processtest tests one cache file shared by real processes, which are killed
// and frozen. Each is the test binary, run again and driven over its pipes.
package processtest
