package write

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/draft"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/source"
)

// In an on-demand collection a rebase may need rows that are not stored, or no longer are. The
// rebaser loads them, and keeps their subsets in demand for as long as the mutation is live.

// maxLoads is how often in a row the rows of one mutator are loaded, only to be missing again.
const maxLoads = 3

// recheckLoad is how often a wait for a mutator's rows asks whether they can still be loaded at all.
// While they can, reads wait: slowness is no reason to show effects that were made on older rows.
const recheckLoad = 10 * time.Second

func (r *rebaser) mayLoad(id int64) bool {
	return r.pass.loads[id] < maxLoads && r.pass.binding.Generation.Mode != source.Eager && r.w.host.CanLoad()
}

// load runs a mutator only for its reads, which demand the rows that are missing and wait for them.
func (r *rebaser) load(ctx context.Context, m outbox.Replay) {
	if r.kept[m.ID] == nil {
		r.kept[m.ID] = r.w.host.Reader()
	}
	d := &draft.Draft{
		Read: func(ctx context.Context, _ bool, fn func(*read.Copy) error) error {
			return r.readKept(ctx, r.kept[m.ID], fn)
		},
		Earlier: func(c *read.Copy) (draft.Earlier, error) {
			earlier, _, err := outbox.Under(c.Admission(), m.ID)
			return earlier, err
		},
	}
	r.pass.loads[m.ID]++
	if outcome, _ := d.Run(ctx, r.w.mutators.find(m.Name), m.Args); outcome.Unread != nil {
		r.pass.loads[m.ID] = maxLoads
	}
}

// readKept runs fn once its rows are stored, unless their load fails or nobody can make it any more.
func (r *rebaser) readKept(ctx context.Context, reader Reader, fn func(*read.Copy) error) error {
	for {
		wait, cancel := wall.WithTimeout(ctx, r.w.session.Store.Clock, recheckLoad, nil)
		err := reader.Read(wait, read.Request{Confirmed: true}, func(all read.Copies) error {
			all[""].Awaited = nil
			return fn(all[""])
		})
		timedOut := wait.Err() != nil && ctx.Err() == nil
		cancel()
		if err == nil || !timedOut || !r.w.host.CanLoad() {
			return err
		}
	}
}

func (r *rebaser) release(id int64) {
	r.kept[id].Close()
	delete(r.kept, id)
}

func (r *rebaser) releaseAll() {
	for id := range r.kept {
		r.release(id)
	}
}

// releaseGone gives back the subsets of the oldest mutations, as far as those are no longer live.
func (r *rebaser) releaseGone(ctx context.Context, b *session.Binding) {
	if len(r.kept) == 0 || b == nil {
		return
	}
	_ = b.ReadOutbox(ctx, func(_ admit.Admission, box outbox.Box) error { // the next change tries again
		for _, id := range slices.Sorted(maps.Keys(r.kept)) {
			if live, err := box.LastLive(id); err != nil || live == id {
				return err
			}
			r.release(id)
		}
		return nil
	})
}
