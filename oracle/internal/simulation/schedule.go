package simulation

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"
)

// A schedule decides who goes next. Each goroutine that comes to a gate sleeps until an instant of
// virtual time that is its alone. A bubble's time moves only when all its goroutines are blocked,
// so they leave the gates one at a time, in the order that the seed has given them.
type schedule struct {
	seed  uint64
	began time.Time

	mu     sync.Mutex
	sites  map[uint64]site   // by a hash of their program counters
	visits map[uint64]uint64 // how often each caller has been at each site
	taken  map[int64]bool    // the instants that are given away
	trace  []Event
}

// A site is a call stack, known by its functions' names.
type site struct {
	hash uint64
	name string
}

// An Event is a line of the trace: a gate that was passed, or something that the app or the server did.
type Event struct {
	At      time.Duration
	Who     string
	What    string
	AtAGate bool
}

func (e Event) String() string { return fmt.Sprintf("%13.9f %-6s %s", e.At.Seconds(), e.Who, e.What) }

func newSchedule(seed uint64) *schedule {
	return &schedule{seed: seed, began: time.Now(), sites: map[uint64]site{}, visits: map[uint64]uint64{}, taken: map[int64]bool{}}
}

type callKey struct{}

// asCall marks ctx as that of one of the app's calls, which tells it from others at the same site.
func asCall(ctx context.Context, number int) context.Context {
	return context.WithValue(ctx, callKey{}, number)
}

// A turn is one visit to a gate.
type turn struct {
	dice
	site
	slow bool
}

// arrive returns the caller's turn. That depends on who is where for which time, and not on what
// others have done, so taking a step out of a history leaves most of its schedule as it was.
func (s *schedule) arrive(ctx context.Context, who string) *turn {
	var stack [48]uintptr
	callers := stack[:runtime.Callers(2, stack[:])]
	var place uint64
	for _, pc := range callers {
		place = mix(place, uint64(pc))
	}
	call, _ := ctx.Value(callKey{}).(int)

	s.mu.Lock()
	defer s.mu.Unlock()
	at, known := s.sites[place]
	if !known {
		at = siteOf(callers)
		s.sites[place] = at
	}
	caller := mix(s.seed, hashText(who), at.hash, uint64(call))
	s.visits[caller]++
	// A few sites are slow throughout a history, which holds their windows open for others to run in.
	return &turn{dice: dice{mix(caller, s.visits[caller])}, site: at, slow: mix(s.seed, at.hash)%12 == 0}
}

func siteOf(callers []uintptr) site {
	var names []string
	frames := runtime.CallersFrames(callers)
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.Contains(frame.Function, "/engine/") || strings.Contains(frame.Function, "/source/") || strings.Contains(frame.Function, "/bell.") {
			// A closure goes by the name of its function, since its own number changes with unrelated edits.
			name, _, _ := strings.Cut(frame.Function[strings.LastIndex(frame.Function, "/")+1:], ".func")
			names = append(names, name)
		}
	}
	name := strings.Join(names, " < ")
	return site{hashText(name), name}
}

// delay is how long the turn waits: mostly a moment, and now and then long enough for much to happen.
func (t *turn) delay() time.Duration {
	switch n := t.roll(400); {
	case n == 0:
		return t.upTo(300 * time.Millisecond)
	case t.slow && n < 200:
		return t.upTo(60 * time.Millisecond)
	case n < 16:
		return t.upTo(15 * time.Millisecond)
	}
	return t.upTo(400 * time.Microsecond)
}

// reserve returns the time until the first free instant that is over d away.
func (s *schedule) reserve(d time.Duration) time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().UnixNano()
	at := now + int64(max(d, 0)) + 1
	for s.taken[at] {
		at++
	}
	s.taken[at] = true
	return time.Duration(at - now)
}

// sleep returns after d, while every other goroutine is blocked.
func (s *schedule) sleep(d time.Duration) { time.Sleep(s.reserve(d)) }

// record adds to the trace, and returns its length.
func (s *schedule) record(e Event) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.At = time.Since(s.began)
	s.trace = append(s.trace, e)
	return len(s.trace)
}

func (s *schedule) note(who, format string, args ...any) {
	s.record(Event{Who: who, What: fmt.Sprintf(format, args...)})
}

// traced returns the trace so far. What goroutines did within one instant has no order.
func (s *schedule) traced() []Event {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedStableFunc(slices.Values(s.trace), func(a, b Event) int {
		return cmp.Or(cmp.Compare(a.At, b.At), cmp.Compare(a.Who, b.Who), cmp.Compare(a.What, b.What))
	})
}
