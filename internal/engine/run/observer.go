package run

import (
	"errors"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/notice"
)

// An observation is a generation's state when the observer last looked.
type observation struct {
	store.State
	binding    *session.Binding
	subsetsRev int64
}

// An outlook is all that a waiting read depends on, apart from its own subsets.
type outlook struct {
	binding  *session.Binding
	evidence generation.Evidence
	empty    bool // nothing has been committed
	leader   string
	fatal    *feed.Failure
}

func (r *Run) outlook() (o outlook) {
	if seen := r.observed.Load(); seen != nil {
		o = outlook{binding: seen.binding, evidence: seen.Evidence, empty: seen.Version == 0, leader: seen.Leader}
	}
	if r.fatal() != nil {
		o.fatal = r.progress.Tally().Failure
	}
	return o
}

// observe turns each change to the bound generation into wake-ups for those it concerns.
func (r *Run) observe() {
	for r.life.Err() == nil {
		b, changed := r.session.Watch()
		var retry <-chan time.Time
		if b != nil {
			if err := r.look(b); err != nil {
				r.noticed(err)
				retry = r.clock.After(probeEvery)
			}
		}
		select {
		case <-changed:
		case <-retry:
		case <-r.life.Done():
		}
	}
}

func (r *Run) look(b *session.Binding) error {
	seen := &observation{binding: b}
	var notices []notice.Notice
	var view store.View
	var changed read.Changed
	catalog := &demand.Catalog{}
	err := b.Read(r.life, func(a admit.Admission) (err error) {
		if seen.State, err = store.ReadState(a); err != nil {
			return err
		}
		if view, notices, err = r.session.Unrouted(a); err == nil && view.Evidence == generation.Unknown {
			catalog, err = b.Subsets.Read(view)
		}
		if err != nil || len(notices) == 0 || r.readers.live.empty() {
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
			r.readers.live.offer(n, changed, view.Overlaid())
		})
	}
	seen.subsetsRev = catalog.Rev
	r.publish(seen, catalog)
	return nil
}

// publish tells those who wait, and the coordinator, what the observer has seen.
func (r *Run) publish(seen *observation, catalog *demand.Catalog) {
	before := r.observed.Swap(seen)
	rebound := before == nil || before.binding != seen.binding
	if !rebound { // or the outlook has changed
		for s := range catalog.Since(before.subsetsRev) {
			if s.Settled || s.Failed > 0 {
				r.readers.wake(s.Key)
			}
		}
	}
	r.readers.reconsider(r.outlook)
	r.readers.wakeWaiting()
	if rebound || before.Leader != seen.Leader || before.Evidence != seen.Evidence || seen.Role != generation.Head || r.behind.Load() {
		r.kick()
	}
}
