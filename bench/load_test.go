package main

import (
	"errors"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
)

// BenchmarkUnchangedPoll compares 100,000 rows with their stored copy.
func BenchmarkUnchangedPoll(b *testing.B) {
	path := newPath(b)
	check(b, syncOnce(b.Context(), path, watched.source(0), (*cache.Run).WaitSynced))
	for b.Loop() {
		check(b, syncOnce(b.Context(), path, watched.source(0), (*cache.Run).WaitSynced))
	}
}

func TestAWrongLoadFailsItsCheck(t *testing.T) {
	const d dataset = 1000
	ctx := t.Context()
	s, err := openBare(ctx, newPath(t), true)
	check(t, err)
	defer s.Close()
	want := func(name string, s store, revision int, want error) {
		t.Helper()
		if err := checkLoaded(ctx, s, d, revision); !errors.Is(err, want) {
			t.Errorf("%s: %v", name, err)
		}
	}
	check(t, insertAll(ctx, forgetful{faulty{s, keyOf(500)}}, d))
	want("a row is missing", s, 0, errWrong)
	check(t, insertAll(ctx, s, d))
	want("all is well", s, 0, nil)
	want("a row is garbled", garbling{faulty{s, keyOf(500)}}, 0, errWrong)
	want("a reset has left the old rows", s, resetRevision, errWrong)
}

func TestAHoldEndsAtAGapOrACommit(t *testing.T) {
	var h holds
	free, first, second := lockState{}, lockState{held: true}, lockState{held: true, commits: 1}
	for i, state := range []lockState{free, free, free, free, free, first, first, free, first, first, first, second, second} {
		h.saw(state, time.Unix(int64(i), 0))
	}
	if h.longest != 2*time.Second {
		t.Errorf("the longest hold is %v", h.longest)
	}
}
