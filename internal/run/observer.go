package run

import (
	"errors"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/read"
	"github.com/claimcache/claimcache/internal/session"
	"github.com/claimcache/claimcache/notice"
)

// An observation is a generation's state when the observer last looked.
type observation struct {
	generation.State
	binding *session.Binding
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
	var view generation.View
	var changed read.Changed
	err := b.Read(r.life, func(a claim.Admission) (err error) {
		if seen.State, err = generation.ReadState(a); err != nil {
			return err
		}
		if view, notices, err = r.session.Unrouted(a); err != nil || len(notices) == 0 || !r.readers.anyIdle() {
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
			r.session.Log.Debug("notice", "physical_id", n.PhysicalID, "version", n.Version, "kind", n.Kind)
			if changed == nil || n.Keys == nil {
				r.readers.wakeAll()
			} else {
				r.readers.offer(changed.Delta(n, view.Overlaid()))
			}
		})
	}
	before := r.observed.Swap(seen)
	r.readers.wakeWaiting()
	if before == nil || before.binding != b || before.Leader != seen.Leader || before.Evidence != seen.Evidence || seen.Role != generation.Head || r.behind.Load() {
		r.kick()
	}
	return nil
}
