// Package processes has the tests in which real processes share one cache file, and are killed
// and frozen. Each child is the test binary run again.
package processes
