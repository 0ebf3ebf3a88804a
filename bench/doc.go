// Package bench measures the engine through its public API. docs/performance.md has the
// method and the current figures.
package bench
