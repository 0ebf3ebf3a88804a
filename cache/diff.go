package cache

import (
	"context"
	"iter"

	"github.com/claimcache/claimcache/internal/engine/live"
	"github.com/claimcache/claimcache/query"
)

// A DiffKind says what a row did to a result.
type DiffKind string

// What a row can do.
const (
	Entered DiffKind = "entered"
	Updated DiffKind = "updated"
	Left    DiffKind = "left"
)

// A Diff is one difference between two results of a live query.
type Diff[T any] struct {
	Kind DiffKind
	// Key is the row's key or, after a join, a key made of the joined rows' keys.
	Key string
	// Old is zero for a row that has entered, and New for one that has left.
	Old, New T
}

// Diffs is [Collection.Watch] as differences, which cost in proportion to the rows that
// changed. The first item has every row as entered. Rows that have left come first in
// each, and the rest in the query's order. A consumer that falls behind gets the net
// difference.
func (c Collection[T]) Diffs(ctx context.Context, q query.Query) iter.Seq2[[]Diff[T], error] {
	return follow(ctx, c.Window(q), func(_ *live.Subscription, changes []live.Change) ([]Diff[T], error) {
		diffs := make([]Diff[T], len(changes))
		for i, change := range changes {
			if err := diffs[i].fill(change); err != nil {
				return nil, err
			}
		}
		return diffs, nil
	})
}

func (d *Diff[T]) fill(c live.Change) (err error) {
	d.Kind = Entered
	if c.Old != nil {
		d.Kind, d.Key = Left, c.Old.Key
		d.Old, err = decodeResult[T](c.Old)
	}
	if c.New == nil || err != nil {
		return err
	}
	d.Key = c.New.Key
	if c.Old != nil {
		d.Kind = Updated
	}
	d.New, err = decodeResult[T](c.New)
	return err
}

// Effects are callbacks for the rows of a live query. Any may be nil.
type Effects[T any] struct {
	Enter  func(row T)
	Update func(old, row T)
	Leave  func(old T)

	// SkipInitial reports nothing of the first ready result, however long that takes to load.
	SkipInitial bool
	// Ready is called once, after the first ready result. No later change is missed.
	Ready func()
	// Failed is called when rows cannot be loaded or decoded, which is then tried again. Without
	// it, such a failure ends [Collection.React].
	Failed func(error)
}

// React runs effects for the rows of q, one at a time on the caller's goroutine. It
// returns when ctx ends or the query fails.
func (c Collection[T]) React(ctx context.Context, q query.Query, effects Effects[T]) (err error) {
	initial := true
	var diffs []Diff[T]
	for diffs, err = range c.Diffs(ctx, q) {
		if err != nil {
			if effects.Failed == nil || !retried(err) {
				break
			}
			effects.Failed(err)
			continue
		}
		if !initial || !effects.SkipInitial {
			effects.run(diffs)
		}
		if initial && effects.Ready != nil {
			effects.Ready()
		}
		initial = false
	}
	return err
}

func (e Effects[T]) run(diffs []Diff[T]) {
	for _, d := range diffs {
		switch {
		case d.Kind == Entered && e.Enter != nil:
			e.Enter(d.New)
		case d.Kind == Updated && e.Update != nil:
			e.Update(d.Old, d.New)
		case d.Kind == Left && e.Leave != nil:
			e.Leave(d.Old)
		}
	}
}
