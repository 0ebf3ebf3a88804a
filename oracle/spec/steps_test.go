package spec

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/source"
)

func (w *world) tick(call) error {
	w.clock.Add(tick)
	w.ticked = true
	return nil
}

func (w *world) rewind(call) error {
	w.clock.Set(w.clock.Now().Add(-tick))
	w.ticked = false
	return nil
}

func (w *world) reclaim(call) error { return w.janitor.Reclaim(w.ctx) }

func (w *world) open(c call) error {
	s, err := session.New(w.openStore(), session.Config{
		Fingerprint: generation.Fingerprint{Collection: "todos", Identity: "spec", Mode: w.mode},
		Lifetime:    lifetime, Lease: tick,
	})
	w.must(err)
	w.must(s.Open(w.ctx))
	w.runs[c.Run].session = s
	return nil
}

func (w *world) reopen(c call) error  { return w.turnBack(c).session.Open(w.ctx) }
func (w *world) resign(c call) error  { return w.runs[c.Run].binding().Resign(w.ctx) }
func (w *world) rotate(c call) error  { return w.turnBack(c).session.Rotate(w.ctx) }
func (w *world) recover(c call) error { return w.turnBack(c).session.Recover(w.ctx) }
func (w *world) renew(c call) error   { return w.runs[c.Run].binding().Renew(w.ctx) }

// turnBack releases a run's second claim, if it has one.
func (w *world) turnBack(c call) *run {
	r := &w.runs[c.Run]
	if r.back != nil {
		w.must(r.back.Release(w.ctx))
		r.back, r.ticket = nil, 0
	}
	return r
}

func (w *world) release(c call) error {
	err := w.turnBack(c).session.Release(w.ctx)
	return errors.Join(err, w.crash(c))
}

// crash takes a run's connections away, and then its lock, as the system would.
func (w *world) crash(c call) error {
	r := &w.runs[c.Run]
	if r.read != nil {
		_ = r.read.finish() // nobody is left to take the rows
	}
	err := r.session.Store.Close()
	_ = r.binding().Release(w.ctx) // it cannot reach the file, so it only unlocks
	*r = run{}
	return err
}

func (w *world) lead(c call) error {
	r := &w.runs[c.Run]
	term, err := r.binding().Lead(w.ctx)
	if err == nil {
		r.term = term
	}
	return err
}

// put returns a batch that gives a key a value that it has never had.
func (w *world) put(key int) *change.Batch {
	w.values++
	put, err := change.Check(source.Change{Key: strconv.Itoa(key), Value: fmt.Appendf(nil, `{"n":%d}`, w.values)})
	w.must(err)
	var batch change.Batch
	w.must(batch.Add(put))
	return &batch
}

func (w *world) commit(c call) error {
	return w.runs[c.Run].term.Write(w.ctx, func(g store.Writer) error {
		_, err := g.Commit(w.put(c.Key), store.Update{})
		return err
	})
}

func (w *world) distrust(c call) error {
	return w.runs[c.Run].term.Write(w.ctx, store.Writer.Distrust)
}

func (w *world) beginReset(c call) error {
	r := &w.runs[c.Run]
	term, err := r.term.BeginReset(w.ctx)
	if err == nil {
		r.term, r.reset = term, &reset{term: term, ticket: w.now.boundTo(c.Run).Asked}
	}
	return err
}

func (w *world) stage(c call) error {
	r := &w.runs[c.Run]
	r.reset.staged |= setOf(c.Key)
	_, err := r.reset.term.Stage(w.ctx, store.Staging, w.put(c.Key), nil)
	if err != nil {
		r.reset = nil
	}
	return err
}

func (w *world) swap(c call) error {
	reset := w.runs[c.Run].reset
	w.runs[c.Run].reset = nil
	return reset.term.Write(w.ctx, func(g store.Writer) error {
		if w.mode == source.Eager {
			return g.Swap(store.Staging, generation.Complete, store.Update{Ticket: reset.ticket})
		}
		view, err := store.ReadView(g.Admission())
		w.must(err)
		catalog, err := new(demand.Cache).Read(view)
		w.must(err)
		w.must(demand.Unsettle(g))
		for _, key := range reset.staged.list() {
			if subset, found := catalog.Find(subsetOf(key)); found {
				w.must(demand.Settle(g, demand.Load{Subset: subset}))
			}
		}
		return g.Swap(store.Staging, generation.Unknown, store.Update{Ticket: reset.ticket})
	})
}

func (w *world) demand(c call) error {
	r := &w.runs[c.Run]
	err := w.declare(r.binding(), c.Key)
	if err == nil {
		r.wants |= setOf(c.Key)
	}
	return err
}

func (w *world) declare(b *session.Binding, key int) error {
	return b.Write(w.ctx, func(a admit.Admission) error {
		_, err := demand.Add(a, subsetOf(key), false)
		return err
	})
}

func (w *world) fetch(c call) error {
	r := &w.runs[c.Run]
	return r.term.Read(w.ctx, func(g store.Writer) error {
		view, err := store.ReadView(g.Admission())
		w.must(err)
		catalog, err := r.binding().Subsets.Read(view)
		w.must(err)
		subset, found := catalog.Find(subsetOf(c.Key))
		if !found || !subset.Wanted() {
			return errors.New("ReloadDemands: the leader sees no request for a demand that has not settled")
		}
		r.fetch = &fetch{r.term, w.now.boundTo(c.Run).Asked, c.Key, subset}
		return nil
	})
}

func (w *world) pull(c call) error {
	r := &w.runs[c.Run]
	return r.term.Read(w.ctx, func(g store.Writer) error {
		state, err := store.ReadState(g.Admission())
		r.fetch = &fetch{term: r.term, ticket: state.Asked}
		return err
	})
}

func (w *world) settle(c call) error {
	fetch := w.runs[c.Run].fetch
	w.runs[c.Run].fetch = nil
	return fetch.term.Write(w.ctx, func(g store.Writer) error {
		if fetch.key == 0 {
			_, err := g.Commit(&change.Batch{}, store.Update{Ticket: fetch.ticket})
			return err
		}
		_, err := g.Commit(w.put(fetch.key), store.Update{Settled: true, Ticket: fetch.ticket})
		return errors.Join(err, demand.Settle(g, demand.Load{Subset: fetch.subset}))
	})
}

func (w *world) approach(c call) (err error) {
	r := w.turnBack(c)
	r.back, err = r.session.Approach(w.ctx)
	w.must(err)
	for _, key := range r.wants.list() {
		w.must(w.declare(r.back, key))
	}
	return nil
}

func (w *world) ask(c call) (err error) {
	r := &w.runs[c.Run]
	w.must(r.binding().Resign(w.ctx))
	r.ticket, err = r.back.Ask(w.ctx, false)
	return err
}

func (w *world) adopt(c call) error {
	r := &w.runs[c.Run]
	back := r.back
	r.back, r.ticket = nil, 0
	return r.session.Adopt(w.ctx, back)
}

// beginRead leaves a read open inside its transaction, while other steps are taken.
func (w *world) beginRead(c call) error {
	r := &w.runs[c.Run]
	binding := r.binding()
	opened, resume, done := make(chan keySet), make(chan struct{}), make(chan error, 1)
	go func() {
		done <- binding.Read(w.ctx, func(a admit.Admission) error {
			first, err := rowsOf(a)
			if err != nil {
				return err
			}
			opened <- first
			<-resume
			last, err := rowsOf(a)
			if err == nil && last != first {
				return fmt.Errorf("AtomicReset: one read saw the rows %v and then %v", first, last)
			}
			return err
		})
	}()
	select {
	case rows := <-opened:
		r.read = &read{rows, func() error { close(resume); return <-done }}
		return nil
	case err := <-done:
		return err
	}
}

func rowsOf(a admit.Admission) (rows keySet, err error) {
	view, err := store.ReadView(a)
	if err != nil {
		return 0, err
	}
	err = view.Rows.Each(func(row store.Stored) error {
		key, err := strconv.Atoi(row.Key)
		rows |= setOf(key)
		return err
	})
	return rows, err
}

func (w *world) endRead(c call) error {
	read := w.runs[c.Run].read
	w.runs[c.Run].read = nil
	return read.finish()
}

func (w *world) notify(c call) error {
	r := &w.runs[c.Run]
	return r.binding().Read(w.ctx, func(a admit.Admission) error {
		_, notices, err := r.session.Unrouted(a)
		if len(notices) > 0 {
			r.inbox = &notices[len(notices)-1]
		}
		return err
	})
}

func (w *world) deliver(c call) error {
	r, err := &w.runs[c.Run], errIgnored
	r.session.Router.Route(*r.inbox, func(notice.Notice) { err = nil })
	r.inbox = nil
	return err
}
