package history

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/oracle/campaign"
)

func get(now Record) Call { return Call{Now: now} }

func wrote(base int64, now Record) Call {
	return Call{Write: true, Base: base, Value: now.Value, Written: true, Now: now}
}

func conflict(base int64, value int, now Record) Call {
	return Call{Write: true, Base: base, Value: value, Now: now}
}

func lost(base int64, value int) Call { return Call{Write: true, Base: base, Value: value, Got: -1} }

// inTurn stamps calls one after another.
func inTurn(calls ...Call) []Call {
	for i := range calls {
		c := &calls[i]
		if c.Asked = Stamp(2*i + 1); c.Got == 0 {
			c.Got = c.Asked + 1
		}
		c.Got = max(c.Got, 0)
	}
	return calls
}

// atOnce makes all the calls overlap.
func atOnce(calls ...Call) []Call {
	for i := range calls {
		calls[i].Asked, calls[i].Got = 1, 2
	}
	return calls
}

func TestCheckCalls(t *testing.T) {
	t.Parallel()
	one, two, tombstone := Record{3, 1}, Record{5, 2}, Record{4, 0}
	for name, c := range map[string]struct {
		calls []Call
		legal bool
	}{
		"create, delete, recreate":    {inTurn(get(Record{}), wrote(0, one), wrote(3, tombstone), conflict(4, 0, tombstone), wrote(4, two)), true},
		"a race with one winner":      {atOnce(conflict(0, 2, one), get(one), wrote(0, one), get(Record{})), true},
		"a lost write that happened":  {inTurn(lost(0, 1), get(Record{}), conflict(0, 2, one), wrote(3, two)), true},
		"a lost write that did not":   {inTurn(lost(0, 1), wrote(0, two), get(two)), true},
		"two keys":                    {append(inTurn(wrote(0, one)), Call{Key: "other", Asked: 3, Got: 4}), true},
		"a race with two winners":     {atOnce(wrote(0, one), wrote(0, two)), false},
		"a stale read":                {inTurn(wrote(0, one), wrote(3, two), get(one)), false},
		"a revision that stands":      {inTurn(wrote(0, one), wrote(3, Record{3, 2})), false},
		"a conflict for no reason":    {inTurn(wrote(0, one), conflict(3, 2, one)), false},
		"a delete of nothing":         {inTurn(wrote(0, tombstone)), false},
		"a hidden tombstone":          {inTurn(wrote(0, one), wrote(3, tombstone), get(Record{})), false},
		"a lost write on a bad base":  {inTurn(wrote(0, one), lost(0, 2), get(two)), false},
		"a lost write that is undone": {inTurn(lost(0, 1), get(one), get(Record{})), false},
	} {
		err := CheckCalls(c.calls, time.Minute)
		if _, violated := errors.AsType[*campaign.Violation](err); violated == c.legal || c.legal && err != nil {
			t.Errorf("%s: got %v, want legal to be %v", name, err, c.legal)
		}
	}
}

func TestTimeoutIsNoPass(t *testing.T) {
	t.Parallel()
	// To reject the last call, Porcupine would have to try every subset of the others.
	calls := atOnce(append(slices.Repeat([]Call{get(Record{})}, 200), get(Record{1, 1}))...)
	err := CheckCalls(calls, time.Millisecond)
	if _, violated := errors.AsType[*campaign.Violation](err); violated || err == nil {
		t.Fatalf("got %v, want an error that names no law", err)
	}
}
