package sourcetest

import (
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source"
)

// Two rows change in turn, and then all are replaced.
func exampleModel() model {
	return model{versions: []version{
		{state{1: {1, 1, 0, 0, 1}, 4: {4, 1, 0, 0, 2}}, 0},
		{state{1: {1, 1, 0, 0, 3}, 4: {4, 1, 0, 0, 2}}, 0},
		{state{1: {1, 1, 0, 0, 3}, 4: {4, 1, 0, 0, 4}}, 0},
		{state{1: {1, 1, 0, 0, 5}, 4: {4, 1, 0, 0, 6}}, 1},
	}}
}

func revision(num, rev int) item { return item{Row: Row{Num: num, Group: 1, Rev: rev}} }

func TestModelAllowsOnlyWhatTheServerHad(t *testing.T) {
	t.Parallel()
	m := exampleModel()
	for name, c := range map[string]struct {
		floor   int
		got     result
		allowed bool
	}{
		"an old state":            {0, result{revision(1, 1), revision(4, 2)}, true},
		"rows of different times": {0, result{revision(1, 1), revision(4, 4)}, true},
		"the new epoch":           {0, result{revision(1, 5), revision(4, 6)}, true},
		"older than the floor":    {1, result{revision(1, 1), revision(4, 2)}, false},
		"two epochs":              {0, result{revision(1, 5), revision(4, 4)}, false},
		"a missing row":           {0, result{revision(1, 1)}, false},
		"no rows":                 {0, nil, false},
		"the wrong order":         {0, result{revision(4, 2), revision(1, 1)}, false},
	} {
		if got := m.allows(filter, c.floor, c.got.equal); got != c.allowed {
			t.Errorf("%s: allowed is %v", name, got)
		}
	}
}

func TestEffectsMustFitAFirstResult(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		old, row item
		fits     bool
	}{
		"an update":                  {revision(1, 1), revision(1, 3), true},
		"a loaded row that entered":  {item{}, revision(1, 1), false},
		"an update from nowhere":     {revision(1, 9), revision(1, 3), false},
		"an update to a made-up row": {revision(1, 1), revision(1, 9), false},
	} {
		// With no observers and no whole set, there is nothing to peek at.
		w := &world{board: newBoard(), model: exampleModel(), harness: Harness{Mode: source.OnDemand}}
		o := &observer{shape: filter}
		o.guesses = w.firstResults(o)
		w.effect(o, c.old, c.row)
		if caught := w.failure != nil && strings.Contains(w.failure.Error(), `checkpoint "effect"`); caught == c.fits {
			t.Errorf("%s: the failure is %v", name, w.failure)
		}
	}
}
