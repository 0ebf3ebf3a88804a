package run

import (
	"errors"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/notice"
)

// An observer is the goroutine that turns each change to the bound generation into wake-ups for
// those it concerns.
type observer struct{ run *Run }

func (o observer) loop() {
	r := o.run
	for r.life.Err() == nil {
		b, changed := r.session.Watch()
		var retry <-chan time.Time
		if b != nil {
			if err := o.look(b); err != nil {
				r.noticed(err)
				retry = r.clock.After(session.ProbeEvery)
			}
		}
		select {
		case <-changed:
		case <-retry:
		case <-r.life.Done():
		}
	}
}

func (o observer) look(b *session.Binding) error {
	r := o.run
	var state store.State
	var notices []notice.Notice
	var view store.View
	var changed read.Changed
	catalog := &demand.Catalog{}
	err := b.Read(r.life, func(a admit.Admission) (err error) {
		if state, err = store.ReadState(a); err != nil {
			return err
		}
		if view, notices, err = r.session.Unrouted(a); err == nil && view.Evidence == generation.Unknown {
			catalog, err = b.Subsets.Read(view)
		}
		if err != nil || len(notices) == 0 || r.queries.Empty() {
			return err
		}
		if changed, err = read.Changes(view, notices); errors.Is(err, read.ErrReload) {
			changed, err = nil, nil
		}
		return err
	})
	if err != nil {
		return err
	}
	for _, n := range notices {
		r.session.Router.Route(n, func(n notice.Notice) {
			r.session.Log.Debug("notice", "physical_id", n.PhysicalID, "version", n.Version, "reset", n.Reset)
			r.queries.Committed(n, changed, view.Rows.Overlaid())
		})
	}
	o.publish(observation{b, state, catalog.Rev}, catalog)
	return nil
}

// publish tells those who wait, and the coordinator, what the observer has seen.
func (o observer) publish(seen observation, catalog *demand.Catalog) {
	r := o.run
	before := r.board.read().seen
	r.board.post(func(f *facts) { f.seen = seen })
	if before.binding == seen.binding { // another binding changes the outlook, which wakes every read
		for s := range catalog.Since(before.subsetsRev) {
			if s.Settled || s.Failed > 0 {
				r.sleepers.wake(s.Key)
			}
		}
	}
	r.sleepers.reconsider(r.outlook)
	r.sleepers.wakeWaiting()
	if seen.concernsCoordinator(before) || r.board.read().catchingUp {
		r.kicks.raise()
	}
}

// concernsCoordinator reports whether the coordinator may have something to do about a change.
// Commits on the head do not concern it.
func (o observation) concernsCoordinator(before observation) bool {
	return o.binding != before.binding || o.state.Role != generation.Head ||
		o.state.Leader != before.state.Leader || o.state.Evidence != before.state.Evidence
}
