package store

import (
	"slices"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/gctest"
)

// A live query holds its rows by these keys. If one changed under it, it would show a row twice.
func TestLoggedKeysOutliveGarbageCollections(t *testing.T) {
	keys := gctest.Words()
	stored, err := keyList{"": keys}.Value()
	if err != nil {
		t.Fatal(err)
	}
	gctest.Collect(t)
	for range 60 {
		var got keyList
		if err := got.Scan(stored); err != nil || !slices.Equal(got[""], keys) {
			t.Fatalf("the keys are not those that were logged: %v", err)
		}
	}
}
