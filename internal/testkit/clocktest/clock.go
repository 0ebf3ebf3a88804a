// Package clocktest has a clock that only the test moves, and a way to wait until the program
// has done all that it will do at the present time.
package clocktest

import (
	"slices"
	"sync"
	"time"
)

// A Clock leaps to each new time, and only then fires the timers that are due. It starts at
// Unix time 0, which the engine must not take for "unset". The zero value is ready to use.
type Clock struct {
	mu      sync.Mutex
	elapsed time.Duration // what the timers count
	offset  time.Duration // how far Jump has moved the time of day
	timers  []timer
}

type timer struct {
	due  time.Duration
	fire chan time.Time
}

func (c *Clock) now() time.Time { return time.Unix(0, 0).Add(c.elapsed + c.offset) }

// Now returns the time of day.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now()
}

// After sets a timer. Even one of no length fires only when the clock is next moved.
func (c *Clock) After(d time.Duration) <-chan time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	fire := make(chan time.Time, 1)
	c.timers = append(c.timers, timer{c.elapsed + d, fire})
	return fire
}

// Add lets d pass.
func (c *Clock) Add(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(c.elapsed + d)
}

// Next lets time pass until the earliest timer fires, and reports whether there was one.
func (c *Clock) Next() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.timers) == 0 {
		return false
	}
	due := c.timers[0].due
	for _, t := range c.timers {
		due = min(due, t.due)
	}
	c.advance(max(due, c.elapsed))
	return true
}

func (c *Clock) advance(to time.Duration) {
	c.elapsed = to
	c.timers = slices.DeleteFunc(c.timers, func(t timer) bool {
		if t.due > to {
			return false
		}
		t.fire <- c.now()
		return true
	})
}

// Jump changes the time of day and no timer, as when a machine has slept or its clock is set back.
func (c *Clock) Jump(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset += d
}
