package sourcetest

import (
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

const (
	// fewSubsets is the limit that a server is given, and manySubsets how many are read under it.
	fewSubsets, manySubsets = 3, 8
	// longList is the number of values in a long In. That is too many for a URL or a cookie.
	longList = 2500
	// pendingMoves is more than a window's rows, so that none of those it began with is left.
	pendingMoves = windowRows + 1
)

// SubsetsApart: a subset that is refused, too large or one too many fails only its own reads.
func apartScenes() []scene {
	return []scene{
		{name: "more subsets than the server follows", mode: source.OnDemand, restricts: true, play: func(w *world) {
			w.must(w.backend.Limit(fewSubsets))
			w.start()
			for group := manySubsets - 1; group >= 0; group-- {
				w.readsGroup(group)
			}
			w.arrived()
			w.must(w.backend.Limit(0))
			w.apply(w.During...)
		}},
		{name: "a subset refused later", mode: source.OnDemand, restricts: true, play: (*world).refuseLater},
		{name: "a long list of values", mode: source.OnDemand, play: func(w *world) {
			nums := make([]int, longList)
			for i := range nums {
				nums[i] = maxNum - i
			}
			w.warm() // with no shape, whose rows could stand in for missing ones
			w.reads("a long list", everything.query(w.harness.Table).Where(query.In("num", nums...)), everything.answer(w.model.current()))
			w.arrived()
			w.apply(w.During...)
		}},
	}
}

func (w *world) refuseLater() {
	const lost = 2
	w.warm(filter)
	w.readsGroup(lost)
	w.must(w.backend.Refuse(lost, true))
	w.apply(w.During...)
	fresh := w.begin("WaitFresh", w.run.WaitFresh)
	w.await(fresh.what, fresh.ended)
	w.require(fresh.err == nil, atFresh, "one idle subset is refused, and the whole copy fails: %v", fresh.err)
	w.exact(atFresh)

	left, err := cache.View[item](w.db.Peek(collection, cache.Partial())).Find(w.t.Context(), w.group(lost))
	w.must(err)
	w.require(len(left) == 0, atFresh, "the rows of a refused subset are still stored: %v", left)
	got, err := w.read(w.group(lost))
	w.require(errors.Is(err, cache.ErrNotReady), atRead, "a read of the refused subset gave %v, %v", got, err)
	w.arrived()
	w.must(w.backend.Refuse(lost, false))
}

// WholeWindow: a limited query gives as many rows as the limit and the data allow.
func windowScenes() []scene {
	return []scene{{name: "a window under pending mutations", mode: source.OnDemand, needs: []Capability{Writes}, play: func(w *world) {
		w.allowWrites()
		w.warm(window) // with no other shape, whose rows could stand in for missing ones
		w.update(func() { w.holdsSends = true })
		q := window.query(w.harness.Table)
		var last int64
		for i := range pendingMoves {
			first := window.answer(w.model.current())[0]
			last = w.move(change{Num: first.Num, Group: first.Group, Pos: maxNum + 1 + i, Parent: first.Parent})
			w.reads("the window", q, window.answer(w.model.current()))
		}
		w.arrived()
		w.update(func() { w.holdsSends, w.disturbed = false, true })
		run := w.run
		w.do("WaitConfirmed", func(ctx context.Context) error { return run.WaitConfirmed(ctx, last) })
	}}}
}

// move changes a row by a mutation.
func (w *world) move(c change) (id int64) {
	var row Row
	w.update(func() {
		rows := w.edit()
		w.plan(rows, c) // the mutation makes it on the server
		w.model.add(rows, false)
		row = rows[c.Num]
	})
	run := w.run
	w.do("Mutate", func(ctx context.Context) (err error) {
		id, err = run.Mutate(ctx, mutate.Update(w.harness.Table, query.Key(c.Num), row))
		return err
	})
	return id
}

// stayQuiet has an effect begin on the server's present rows, and then pulls with nothing changed.
// A live query may be shown any state since the last WaitFresh, but an effect that is told of
// changes from before its first result would act on them twice.
func (w *world) stayQuiet() {
	w.warm()
	w.apply(change{Num: hot, Group: 1, Pos: 1, Parent: 3}, change{Num: hot, Group: 1, Pos: 2, Parent: 3})
	w.open(filter)
	w.await("the first results", w.allReady)
	o := w.observers[0]
	w.update(func() { o.quiet = true })

	w.gate.hold(w.Stage)
	fresh := w.begin("WaitFresh", w.run.WaitFresh)
	for w.reach(fresh.ended) != nil {
		w.arrived()
		// The effect must see this commit before the next can undo it.
		if stored, found := w.peek(filter); found {
			w.await("the effect to catch up", func() bool { return o.shows(stored) })
		}
		w.gate.hold(w.Stage)
	}
	w.wait(fresh)
	w.release()
}

func (w *world) group(n int) query.Query {
	return everything.query(w.harness.Table).Where(query.Eq("grp", n))
}

func (w *world) readsGroup(n int) {
	want := slices.DeleteFunc(everything.answer(w.model.current()), func(it item) bool { return it.Group != n })
	w.reads("a group", w.group(n), want)
}

// read makes one read, with the effects of pending mutations.
func (w *world) read(q query.Query) (got result, err error) {
	rows := cache.View[item](w.run)
	reading := w.begin("a read", func(ctx context.Context) (err error) {
		got, err = rows.Find(ctx, q)
		return err
	})
	w.await(reading.what, reading.ended)
	return got, reading.err
}

func (w *world) reads(what string, q query.Query, want result) {
	got, err := w.read(q)
	w.require(err == nil, atRead, "a read of %s failed: %.300v", what, err)
	w.require(got.equal(want), atRead, "a read of %s shows %v, and should show %v", what, got, want)
}
