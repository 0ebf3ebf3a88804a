package sourcetest

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// A checkpoint is a moment at which a law is judged.
type checkpoint string

const (
	atReady     checkpoint = "ready"      // a query's first answer
	atCommit    checkpoint = "commit"     // each later one
	atEffect    checkpoint = "effect"     // each callback of a skip-initial effect
	atFresh     checkpoint = "fresh"      // the return of WaitFresh
	atWindow    checkpoint = "window"     // the end of the declared window
	atLoad      checkpoint = "load"       // the end of a load with a limit
	atRead      checkpoint = "read"       // the return of a single read
	atResume    checkpoint = "resume"     // the first confirmation after a restart
	atCancel    checkpoint = "cancel"     // the end of a cancelled call
	atWarmStart checkpoint = "warm start" // a start with a stored copy and a silent server
	atUnload    checkpoint = "unload"     // the first confirmation after an eviction
	atClose     checkpoint = "close"      // the return of Close
	atConfirm   checkpoint = "confirm"    // the confirming of a mutation or a transaction
)

// An observer sees one shape through a live query and through a skip-initial effect.
type observer struct {
	shape  shape
	floor  int // the oldest version that it may be shown, as of when it was opened
	cancel context.CancelFunc
	tasks  [2]*task

	watched bool
	result  result
	revs    map[int]int // the newest of each row so far

	// An effect is not told its first result, so it keeps each that fits its callbacks.
	quiet    bool // the server has not changed since it began
	reacting bool
	guesses  []map[int]item
}

func (o *observer) ready() bool { return o.watched && o.reacting }
func (o *observer) ended() bool { return o.tasks[0].done && o.tasks[1].done }

func (o *observer) shows(want result) bool {
	return o.ready() && o.result.equal(want) && slices.ContainsFunc(o.guesses, func(guess map[int]item) bool {
		return len(guess) == len(want) && !slices.ContainsFunc(want, func(it item) bool { return !it.equal(guess[it.Num]) })
	})
}

func (w *world) view(from cache.Readable) cache.Collection[item] {
	if w.confirmed {
		return cache.View[item](from).Confirmed()
	}
	return cache.View[item](from)
}

// open starts an observer for each of shapes that has none.
func (w *world) open(shapes ...shape) {
	for _, s := range shapes {
		if slices.ContainsFunc(w.observers, func(o *observer) bool { return o.shape == s }) {
			continue
		}
		ctx, cancel := context.WithCancel(w.t.Context())
		o, rows := &observer{shape: s, cancel: cancel, revs: map[int]int{}}, w.view(w.run)
		w.update(func() { o.floor, w.observers = w.floor, append(w.observers, o) })
		o.tasks = [2]*task{
			w.begin("a live query", func(context.Context) error { return w.watch(ctx, o, rows) }),
			w.begin("an effect", func(context.Context) error { return w.react(ctx, o, rows) }),
		}
	}
}

// drop ends the observers of shapes, which gives back their demands.
func (w *world) drop(shapes ...shape) {
	dropped := func(o *observer) bool { return slices.Contains(shapes, o.shape) }
	for _, o := range w.observers {
		if dropped(o) {
			o.cancel()
			w.await("a cancelled live query to end", o.ended)
		}
	}
	w.update(func() { w.observers = slices.DeleteFunc(w.observers, dropped) })
}

func (w *world) watch(ctx context.Context, o *observer, rows cache.Collection[item]) error {
	q, floor := o.shape.query(w.harness.Table), o.floor
	results := rows.Watch(ctx, q)
	if o.shape == oneRow {
		results = asResults(rows.WatchFirst(ctx, q))
	}
	for got, err := range results {
		if err != nil {
			w.failed(ctx, o, err)
			continue
		}
		w.update(func() {
			w.judge(o.shape, floor, got, "a live query")
			w.checkForward(o, got)
			// The query's next read begins after this result, so it is owed the present floor.
			o.watched, o.result, floor = true, got, w.floor
		})
	}
	return nil
}

func asResults(firsts iter.Seq2[*item, error]) iter.Seq2[[]item, error] {
	return func(yield func([]item, error) bool) {
		for first, err := range firsts {
			var items []item
			if first != nil {
				items = append(items, *first)
			}
			if !yield(items, err) {
				return
			}
		}
	}
}

// failed judges an error of an observer. Only a fault that the history made excuses one.
func (w *world) failed(ctx context.Context, o *observer, err error) {
	w.update(func() {
		excused := (w.disturbed || w.spy.failAt > 0) && errors.Is(err, cache.ErrNotReady) && !errors.Is(err, source.ErrPermanent)
		if !excused && ctx.Err() == nil && !errors.Is(err, cache.ErrClosed) {
			w.violate(w.checkpointOf(o.shape), "the %s query failed: %v", o.shape, err)
		}
	})
}

// checkForward holds a progressive source to its promise that no row goes back in time.
func (w *world) checkForward(o *observer, got result) {
	for _, it := range got {
		if w.harness.Mode == source.Progressive && it.Rev < o.revs[it.Num] {
			w.violate(atCommit, "in the %s query, row %d went back from revision %d to %d", o.shape, it.Num, o.revs[it.Num], it.Rev)
		}
		o.revs[it.Num] = max(it.Rev, o.revs[it.Num])
	}
}

func (w *world) react(ctx context.Context, o *observer, rows cache.Collection[item]) error {
	err := rows.React(ctx, o.shape.query(w.harness.Table), cache.Effects[item]{
		SkipInitial: true,
		Ready:       func() { w.update(func() { o.reacting, o.guesses = true, w.firstResults(o) }) },
		Enter:       func(row item) { w.effect(o, item{}, row) },
		Update:      func(old, row item) { w.effect(o, old, row) },
		Leave:       func(old item) { w.effect(o, old, item{}) },
		Failed:      func(err error) { w.failed(ctx, o, err) },
	})
	w.failed(ctx, o, err)
	return nil
}

func (w *world) firstResults(o *observer) (guesses []map[int]item) {
	var seen []result
	for answer := range w.model.answers(o.shape, o.floor) {
		if slices.ContainsFunc(seen, answer.equal) {
			continue
		}
		guess := map[int]item{}
		for _, it := range answer {
			guess[it.Num] = it
		}
		seen, guesses = append(seen, answer), append(guesses, guess)
	}
	return guesses
}

// effect judges a callback, in which a zero item is no row. One that reports a row of a
// load as a change fits no first result.
func (w *world) effect(o *observer, old, row item) {
	var fits bool
	w.update(func() {
		if o.quiet && row.Num != 0 && row.Rev < old.Rev {
			w.violate(atEffect, "the %s effect was told that %v became %v, which it had been before the effect began", o.shape, old, row)
		}
		num := max(old.Num, row.Num)
		o.guesses = slices.DeleteFunc(o.guesses, func(guess map[int]item) bool { return !guess[num].equal(old) })
		for _, guess := range o.guesses {
			guess[num] = row
			if row.Num == 0 {
				delete(guess, num)
			}
		}
		held := row.Num == 0 || w.model.allows(o.shape, o.floor, func(r result) bool { return slices.ContainsFunc(r, row.equal) })
		fits = held && len(o.guesses) > 0
	})
	if !fits {
		// A wrong commit would be the real cause, so the stored rows are judged before this callback is
		// blamed.
		w.betweenSteps()
		w.update(func() {
			w.violate(atEffect, "the %s effect was told that %v became %v, which the server never did", o.shape, old, row)
		})
	}
}

func (w *world) checkpointOf(s shape) checkpoint {
	if w.answered[s] {
		return atCommit
	}
	return atReady
}

// judge compares an answer with the model. The caller has the lock.
func (w *world) judge(s shape, floor int, got result, by string) {
	if !w.model.allows(s, floor, got.equal) {
		w.violate(w.checkpointOf(s), "%s of the %s shows %v; the server has %v, and at the oldest that is allowed had %v",
			by, s, got, s.answer(w.model.current()), s.answer(w.model.versions[floor].rows))
	}
	w.answered[s] = true
}

// allReady reports whether every observer has had its first result. The caller has the lock.
func (w *world) allReady() bool {
	return !slices.ContainsFunc(w.observers, func(o *observer) bool { return !o.ready() })
}

// converged reports whether every observer shows the server's rows. The caller has the lock.
func (w *world) converged() bool {
	return !slices.ContainsFunc(w.observers, func(o *observer) bool { return !o.shows(o.shape.answer(w.model.current())) })
}

// exact requires that reads show the server's rows as they are now.
func (w *world) exact(at checkpoint) {
	var read []shape
	for _, o := range w.observers {
		read = append(read, o.shape)
	}
	if w.harness.Mode != source.OnDemand {
		read = append(read, everything)
	}
	rows := w.view(w.run)
	for _, s := range read {
		var got result
		w.do("a read", func(ctx context.Context) (err error) {
			got, err = rows.Find(ctx, s.query(w.harness.Table))
			return err
		})
		want := s.answer(w.model.current())
		w.require(got.equal(want), at, "a read of the %s shows %v; the server has %v", s, got, want)
	}
}

// fresh asks the source, after which every reader must show the server's rows.
func (w *world) fresh() {
	w.await("the first results", w.allReady)
	w.do("WaitFresh", w.run.WaitFresh)
	w.betweenSteps()
	w.exact(atFresh)
	w.await("the live queries to show what reads do", w.converged)
	// A source that refetches may serve a stale subset while it loads that again.
	if !w.info.Refetch {
		w.update(func() { w.floor = w.model.now() })
	}
}
