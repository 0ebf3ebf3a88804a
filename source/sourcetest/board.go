package sourcetest

import (
	"context"
	"slices"
	"sync"
	"time"
)

// A board has the one lock of a history, and tells waiters of each change made under it.
type board struct {
	mu      sync.Mutex
	changed chan struct{}
}

func newBoard() *board { return &board{changed: make(chan struct{})} }

func (b *board) update(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	close(b.changed)
	b.changed = make(chan struct{})
}

// locked runs a function under the lock as update does, but wakes no waiter.
func (b *board) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *board) is(condition func() bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return condition()
}

// next returns a channel that is closed at the next change.
func (b *board) next() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.changed
}

// block returns once condition holds or ctx has ended.
func (b *board) block(ctx context.Context, condition func() bool) {
	for changed := b.next(); !b.is(condition) && ctx.Err() == nil; changed = b.next() {
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// A clock moves only when it is told to, and takes no real time over that.
type clock struct {
	mu     sync.Mutex
	now    time.Time
	timers []timer
}

type timer struct {
	due  time.Time
	fire chan time.Time
}

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *clock) After(d time.Duration) <-chan time.Time {
	fire := make(chan time.Time, 1)
	c.mu.Lock()
	c.timers = append(c.timers, timer{c.now.Add(d), fire})
	c.mu.Unlock()
	c.advance(0)
	return fire
}

func (c *clock) advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	c.timers = slices.DeleteFunc(c.timers, func(t timer) bool {
		if t.due.After(c.now) {
			return false
		}
		t.fire <- c.now
		return true
	})
}
