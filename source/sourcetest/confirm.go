package sourcetest

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// ConfirmAfterApply: a mutation is confirmed only once the rows that reflect it are visible.
func confirmScenes() []scene {
	writes := []Capability{Writes}
	return []scene{
		{name: "a mutation", needs: writes, play: func(w *world) {
			w.prepareWrites()
			w.apply(w.During...)
			w.waitConfirmed(w.mutate())
			w.arrived()
		}},
		{name: "a mutation behind an older fetch", needs: writes, stages: []stage{beforeResponse}, play: func(w *world) {
			id := w.mutateBehindFetch()
			w.release()
			w.waitConfirmed(id)
		}},
		{name: "a mutation whose answers are lost", needs: writes, stages: []stage{beforeResponse}, play: func(w *world) {
			id := w.mutateBehindFetch()
			w.cut()
			w.release()
			w.waitConfirmed(id)
		}},
		{name: "a mutation before a restart", needs: writes, stages: []stage{beforeRequest}, play: func(w *world) {
			id := w.mutateBehindFetch()
			w.stop()
			w.release()
			w.update(func() { w.disturbed = true })
			// The new run has no demand for the row, and must confirm the mutation all the same.
			w.start()
			w.waitConfirmed(id)
		}},
		{name: "a transaction", needs: []Capability{Transactions}, play: func(w *world) {
			w.prepareWrites()
			w.apply(w.During...)
			id := w.apply(change{Num: hot, Group: 1}).Transaction
			run := w.run
			w.update(func() { w.disturbed = true })
			w.do("WaitTransaction", func(ctx context.Context) error { return run.WaitTransaction(ctx, id) })
			w.checkApplied(w.model.current()[hot])
			w.arrived()
		}},
	}
}

// allowWrites lets the next run send, and has observers see only confirmed rows.
func (w *world) allowWrites() {
	w.confirmed = true
	if !sends(w.backend.Source, w.info) {
		w.options = append(w.options, cache.Send(w.send))
	}
}

// prepareWrites starts a run that can send, and that has the hot row.
func (w *world) prepareWrites() {
	w.allowWrites()
	w.apply(change{Num: hot, Group: 1, Pos: 1, Parent: 3})
	w.During = slices.DeleteFunc(w.During, func(c change) bool { return c.Num == hot })
	w.warm(slices.Concat(w.Shapes, []shape{oneRow})...)
}

// send is the app's own API.
func (w *world) send(ctx context.Context, m source.Mutation) (source.Receipt, error) {
	w.block(ctx, func() bool { return !w.holdsSends })
	var args struct{ Value Row }
	if err := json.Unmarshal(m.Args, &args); err != nil {
		return source.Receipt{}, source.Permanent(err)
	}
	return w.backend.Update(args.Value)
}

// mutate updates the hot row. From then on, a step may leave the outbox empty only with
// that update in the confirmed rows.
func (w *world) mutate() int64 {
	var row Row
	w.update(func() {
		rows := w.edit()
		w.plan(rows, change{Num: hot, Group: 2, Pos: 5, Parent: 4}) // the mutation makes it on the server
		w.model.add(rows, false)
		row = rows[hot]
	})
	id, err := w.run.Mutate(w.t.Context(), mutate.Update(w.harness.Table, query.Key(hot), row))
	w.must(err)
	w.update(func() {
		w.invariant = func() {
			if left, err := w.db.Mutations(w.t.Context(), collection); err == nil && len(left) == 0 {
				w.checkApplied(row)
			}
		}
	})
	return id
}

func (w *world) checkApplied(want Row) {
	if got, stored := w.peek(oneRow); stored && !got.equal(result{{Row: want}}) {
		w.update(func() {
			w.violate(atConfirm, "the write of %v is confirmed, but the confirmed rows have %v", want, got)
		})
	}
}

func (w *world) mutateBehindFetch() int64 {
	w.prepareWrites()
	w.gate.hold(w.Stage)
	w.apply(w.During...)
	w.pause(w.begin("WaitFresh", w.run.WaitFresh).ended)
	id := w.mutate()
	w.until("the mutation to be sent", func() bool {
		left, err := w.db.Mutations(w.t.Context(), collection)
		w.must(err)
		return len(left) == 0 || left[0].State != cache.Pending || w.is(func() bool {
			return w.gate.any(func(e *exchange) bool { return e.held && e.call == nil })
		})
	})
	return id
}

func (w *world) waitConfirmed(id int64) {
	run := w.run
	w.update(func() { w.disturbed = true }) // the engine may chase a confirmation only after a pause
	w.do("WaitConfirmed", func(ctx context.Context) error { return run.WaitConfirmed(ctx, id) })
	w.checkApplied(w.model.current()[hot])
	w.halt()
}
