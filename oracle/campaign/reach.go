package campaign

import (
	"errors"
	"fmt"
	"strings"
	"sync"
)

// Reach declares where a property's histories must get to.
type Reach struct {
	Fixed  int     // how many fixed histories there are
	States []State // the states that matter; a fixed history must visit each
}

// A State is a situation that at least Min histories must visit.
type State struct {
	Name string
	Min  int
}

// ErrCutShort says that fewer fixed histories ran than were declared, so reach cannot be judged.
var ErrCutShort = errors.New("the run was cut short")

// A ReachError lists the states that a run did not reach as declared, in their declared order.
type ReachError struct {
	Rare    []string // visited by too few histories
	Unfixed []string // visited by no fixed history
}

// Error lists the states, and says how to reach them.
func (e *ReachError) Error() string {
	var parts []string
	if len(e.Rare) > 0 {
		parts = append(parts, fmt.Sprintf("too few histories visit %q (steer the generator there)", e.Rare))
	}
	if len(e.Unfixed) > 0 {
		parts = append(parts, fmt.Sprintf("no fixed history visits %q (add one)", e.Unfixed))
	}
	return "declared reach not met: " + strings.Join(parts, "; ")
}

// A Tally counts visits against a [Reach]. [Run] keeps its own; make one for a test that has its own
// loop over histories. It is safe for concurrent use.
type Tally struct {
	reach  Reach
	replay bool

	mu       sync.Mutex
	visits   map[string]*visits
	fixedRan int
}

type visits struct{ all, fixed int }

// NewTally refuses a state listed twice, a minimum under 1 and a negative number of fixed histories.
func NewTally(reach Reach, opts ...Option) (*Tally, error) {
	if reach.Fixed < 0 {
		return nil, fmt.Errorf("reach declares %d fixed histories; it cannot be negative", reach.Fixed)
	}
	t := &Tally{reach: reach, replay: newOptions(opts).replaying(), visits: map[string]*visits{}}
	for _, state := range reach.States {
		if t.visits[state.Name] != nil {
			return nil, fmt.Errorf("reach lists state %q twice", state.Name)
		}
		if state.Min < 1 {
			return nil, fmt.Errorf("state %q has a minimum of %d; it must be at least 1", state.Name, state.Min)
		}
		t.visits[state.Name] = &visits{}
	}
	return t, nil
}

// A Trail records the states that one history visits.
type Trail struct {
	tally *Tally
	fixed bool
	ended bool
	seen  map[string]bool
}

// Begin starts a history. It is fixed if it is marked so, whatever its position.
func (t *Tally) Begin(fixed bool) *Trail {
	t.mu.Lock()
	defer t.mu.Unlock()
	if fixed {
		t.fixedRan++
	}
	return &Trail{tally: t, fixed: fixed, seen: map[string]bool{}}
}

// Visit counts state, once for each history. A state that is not listed, or a call after
// [Trail.End], is an error and adds nothing.
func (tr *Trail) Visit(state string) error {
	tr.tally.mu.Lock()
	defer tr.tally.mu.Unlock()
	if tr.ended {
		return fmt.Errorf("state %q was reported outside any history", state)
	}
	count, listed := tr.tally.visits[state]
	if !listed {
		return fmt.Errorf("state %q is not listed in the declared reach", state)
	}
	if tr.seen[state] {
		return nil
	}
	tr.seen[state] = true
	count.all++
	if tr.fixed {
		count.fixed++
	}
	return nil
}

// End ends the history.
func (tr *Trail) End() {
	tr.tally.mu.Lock()
	defer tr.tally.mu.Unlock()
	tr.ended = true
}

// Check returns [ErrCutShort], a [*ReachError] or nil. A replay always passes, since one history
// cannot visit everything. Surplus fixed histories are accepted: a shrinker may rerun them, and
// that must not mask the failure being shrunk.
func (t *Tally) Check() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.replay {
		return nil
	}
	if t.fixedRan < t.reach.Fixed {
		return fmt.Errorf("%w: %d of %d fixed histories ran", ErrCutShort, t.fixedRan, t.reach.Fixed)
	}
	var missed ReachError
	for _, state := range t.reach.States {
		count := t.visits[state.Name]
		if count.all < state.Min {
			missed.Rare = append(missed.Rare, state.Name)
		}
		if count.fixed == 0 {
			missed.Unfixed = append(missed.Unfixed, state.Name)
		}
	}
	if missed.Rare == nil && missed.Unfixed == nil {
		return nil
	}
	return &missed
}

// String lists the visits to each state, as in "expired=12 live=24".
func (t *Tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := make([]string, len(t.reach.States))
	for i, state := range t.reach.States {
		counts[i] = fmt.Sprintf("%s=%d", state.Name, t.visits[state.Name].all)
	}
	return strings.Join(counts, " ")
}
