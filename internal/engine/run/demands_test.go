package run

import (
	"testing"

	"github.com/claimcache/claimcache/internal/engine/session"
)

func TestADemandIsOfferedUntilItIsStored(t *testing.T) {
	var d demands
	first, second := &session.Binding{}, &session.Binding{}
	d.finish(first, d.take(first), true)
	revision := d.hold("a", 1, false, true)
	for i, step := range []struct {
		under         *session.Binding
		edits         int
		again, stored bool
	}{
		{first, 1, true, false},
		{first, 1, true, true}, // the write failed, so the edit comes back whole
		{first, 0, false, true},
		{second, 1, false, true}, // another claim has none of the run's demands
	} {
		edits := d.take(step.under)
		if len(edits) != step.edits || len(edits) > 0 && edits[0].was.again != step.again {
			t.Fatalf("step %d: got %+v", i, edits)
		}
		d.finish(step.under, edits, step.stored)
		if _, stored := d.ticket("a", revision, step.under); stored != step.stored {
			t.Fatalf("step %d: stored is %v", i, stored)
		}
	}
}

func TestADemandIsWatchedOnlyWhileALiveQueryHoldsIt(t *testing.T) {
	var d demands
	d.hold("a", 1, false, false)
	d.hold("a", 2, true, false)
	for i, want := range []bool{true, false} {
		if d.release("a", true); d.watched("a") != want {
			t.Fatalf("after %d of 2 live queries have ended, watched is %v", i+1, !want)
		}
	}
}

func TestAReleaseIsOfferedUntilItIsStored(t *testing.T) {
	var d demands
	b := &session.Binding{}
	d.hold("a", 1, false, false)
	d.finish(b, d.take(b), true)
	d.release("a", false)
	d.finish(b, d.take(b), false)
	if edits := d.take(b); len(edits) != 1 || edits[0].held != nil {
		t.Fatalf("after a write that failed, got %+v", edits)
	}
}
