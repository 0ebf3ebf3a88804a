// Package gctest shows up a decoder that hides strings from the garbage collector.
package gctest

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
)

// Collect keeps the collector running until the test ends, so that what it has missed is
// soon overwritten.
func Collect(t testing.TB) {
	var collecting sync.WaitGroup
	t.Cleanup(collecting.Wait)
	collecting.Go(func() {
		for t.Context().Err() == nil {
			runtime.GC()
		}
	})
}

// Words returns so many distinct strings that a whole collection fits into decoding them.
func Words() (words []string) {
	for i := range 50_000 {
		words = append(words, fmt.Sprint("w", i))
	}
	return words
}
