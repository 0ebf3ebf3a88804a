package store

import (
	"time"

	"github.com/claimcache/claimcache/internal/base/change"
)

// The bounds of one step of staging, copying or reclaiming.
const (
	stepRows  = change.StepRows
	stepBytes = change.StepBytes

	// What a row costs depends on its table's size and indexes, so writing also ends after
	// stepTime. Committing takes up to as long again. The lock is held in real time, which is
	// why this does not use the injected clock.
	stepTime  = 35 * time.Millisecond
	leastRows = 256
)

// A budget is what is left of one step.
type budget struct {
	start       time.Time
	rows, bytes int
}

func newBudget() *budget { return &budget{start: time.Now()} }

func (b *budget) spend(bytes int) { b.rows, b.bytes = b.rows+1, b.bytes+bytes }

func (b *budget) late() bool { return time.Since(b.start) >= stepTime }

func (b *budget) spent() bool {
	return b.rows >= stepRows || b.bytes >= stepBytes || b.rows >= leastRows && b.rows%32 == 0 && b.late()
}

// inStep gives fn as many of some items as make a step, so many at a time, and returns the rest.
func inStep[T any](items []T, atOnce int, fn func([]T) error) (rest []T, err error) {
	for step := newBudget(); len(items) > 0 && err == nil; {
		n := min(len(items), atOnce)
		err = fn(items[:n])
		items = items[n:]
		if step.late() {
			break
		}
	}
	return items, err
}
