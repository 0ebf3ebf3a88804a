package cache_test

import (
	"slices"
	"sync"
	"time"
)

// A handClock leaps to each new time, and only then fires the timers that are due. It can
// step back, and tells what is waiting on it.
type handClock struct {
	mu     sync.Mutex
	now    time.Time
	timers []handTimer
}

type handTimer struct {
	length time.Duration
	due    time.Time
	fire   chan time.Time
}

func (c *handClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *handClock) After(d time.Duration) <-chan time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timers = append(c.timers, handTimer{d, c.now.Add(d), make(chan time.Time, 1)})
	return c.timers[len(c.timers)-1].fire
}

func (c *handClock) Add(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	c.timers = slices.DeleteFunc(c.timers, func(t handTimer) bool {
		if t.due.After(c.now) {
			return false
		}
		t.fire <- c.now
		return true
	})
}

// stepBack sets the clock back as a machine's is, where each timer still takes its length.
func (c *handClock) stepBack(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(-d)
	for i := range c.timers {
		c.timers[i].due = c.timers[i].due.Add(-d)
	}
}
