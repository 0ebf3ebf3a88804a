package write

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/draft"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// The law is AtomicRebase: a read shows the confirmed rows of one commit with the pending
// mutations run on those rows, in order. No lock is held while a mutator runs, so it takes three
// parts:
//
//  1. The commit marks as stale the mutations whose reads it has touched.
//  2. A read that would show a stale mutation, whose mutator the run has, waits. See [Writer.Behind].
//  3. The rebaser runs those mutators again, in steps. It stores a step only if nothing has changed
//     under it meanwhile, and the new effects may in turn make later mutations stale.

// A step covers few mutations at first, since most commits touch few. It doubles while more follow.
const (
	firstStep = 4
	lastStep  = 256
)

// A rebase that commits have overtaken this often asks the leader to hold back its pulls.
const maxOvertaken = 2

// Behind reports whether a generation shows effects that this run's rebaser is going to replace.
// If so, the generation's bell rings once it has got further.
func (w *Writer) Behind(b *session.Binding, view store.View) (bool, error) {
	if !view.Rows.Overlaid() {
		return false, nil
	}
	first, err := outbox.NextStale(view.Admission(), b.Generation.Number, w.runnable)
	if first != 0 {
		select {
		case w.behind <- struct{}{}:
		default:
		}
	}
	return first != 0, err
}

// runnable leaves out the mutations of another version of the app, since a mutator of the same
// name may now mean something else.
func (w *Writer) runnable() outbox.Runnable {
	return outbox.Runnable{Names: w.mutators.names(), SchemaVersion: w.session.Fingerprint.SchemaVersion}
}

// A rebaser is the goroutine that runs stale mutators again.
type rebaser struct {
	w    *Writer
	pass pass
	kept map[int64]Reader // by mutation, with the subsets that were loaded for it
}

// A pass is the steps from when a mutation is found stale until none is.
type pass struct {
	binding   *session.Binding
	size      int // of the next step
	overtaken int
	heldAt    wall.Time // when it last asked the leader to hold back

	end   int64        // the last mutation of the last step that was stored
	basis int64        // the generation's after that
	draft *draft.Draft // of that step

	loads map[int64]int // by mutation, since it last ran; maxLoads once one has failed
}

// stepSize returns how many mutations the next step covers.
func (p pass) stepSize() int { return min(max(firstStep, p.size), lastStep) }

// wantsHold reports whether to ask the leader to hold back now.
func (p pass) wantsHold(now time.Time) bool {
	return p.overtaken >= maxOvertaken && !p.heldAt.Within(store.HoldFor/2, now)
}

func (r *rebaser) run(life context.Context) {
	w := r.w
	defer r.endPass(context.WithoutCancel(life))
	defer r.releaseAll()
	for life.Err() == nil {
		var changed <-chan struct{}
		b := w.session.Binding()
		if w.route != noRoute || len(w.config.Mutators) > 0 { // any other run rebases only for its own reads
			b, changed = w.session.Watch()
		}
		select {
		case <-w.behind: // this step sees what the reader saw
		default:
		}
		var again <-chan time.Time
		more, err := r.step(life, b)
		switch {
		case errors.Is(err, outbox.ErrOutdated):
			r.pass.overtaken++
			continue
		case err != nil:
			w.session.Log.Debug("cannot rebase; trying again", "error", err)
			again = w.session.Store.Clock.After(time.Second)
		case more:
			continue
		default:
			r.endPass(life)
			r.releaseGone(life, b)
		}
		select {
		case <-changed:
		case <-w.behind:
		case <-again:
		case <-life.Done():
		}
	}
}

func (r *rebaser) endPass(ctx context.Context) {
	if !r.pass.heldAt.IsZero() {
		_ = r.hold(ctx, false) // or the hold lapses
	}
	r.pass = pass{}
}

func (r *rebaser) hold(ctx context.Context, held bool) error {
	b := r.pass.binding
	return b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error { return box.HoldPulls(b.Generation.PhysicalID, held) })
}

// step runs the next stale mutators and stores what they did. It reports whether there were any.
func (r *rebaser) step(ctx context.Context, b *session.Binding) (more bool, err error) {
	if b == nil {
		return false, nil
	}
	p := &r.pass
	if p.binding != b {
		r.endPass(ctx)
		p.binding, p.loads = b, map[int64]int{}
	}
	step, err := r.nextStep(ctx)
	if err != nil || len(step.Replays) == 0 {
		return false, err
	}
	first := step.Replays[0].ID
	d := draftUnder(b, first, step.Basis)
	switch {
	case first <= p.end: // a commit has sent the pass back
		p.overtaken++
		p.end = 0
	case p.draft != nil && p.basis == step.Basis:
		d.Follow(p.draft)
	}
	p.draft = nil
	if now := wall.Now(b.Store.Clock); p.wantsHold(now) {
		p.heldAt = wall.At(now)
		if err := r.hold(ctx, true); err != nil {
			return false, err
		}
	}

	redos, done, err := r.w.replay(ctx, d, step.Replays, r.mayLoad)
	if err != nil {
		return false, err
	}
	if done == 0 {
		r.load(ctx, step.Replays[0])
		return true, nil
	}
	last := step.Replays[done-1].ID
	err = b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) (err error) {
		p.basis, err = box.Rebase(b.Generation.PhysicalID, step.Basis, last, redos)
		if err != nil || r.w.route != rowsCall {
			return err
		}
		return fixEdits(box, b.Generation.PhysicalID, redos)
	})
	if err != nil {
		return false, err
	}
	p.end, p.draft, p.size = last, d, 2*p.stepSize()
	for _, redo := range redos {
		if redo.Fate == outbox.Rerun {
			delete(p.loads, redo.Replay.ID)
		}
	}
	return true, nil
}

func (r *rebaser) nextStep(ctx context.Context) (step outbox.Step, err error) {
	b := r.pass.binding
	err = b.Read(ctx, func(a admit.Admission) error {
		first, err := outbox.NextStale(a, b.Generation.Number, r.w.runnable)
		if first == 0 {
			return err
		}
		box, _, err := outbox.Of(a, b.Generation.PhysicalID, a.Now())
		if err == nil {
			step, err = box.Step(b.Generation.PhysicalID, first, r.pass.stepSize())
		}
		return err
	})
	return step, err
}

// replay runs again those of some mutations that are stale, or have read what one of those now
// writes otherwise. It stops ahead of one whose rows are not stored and may be loaded. It returns
// how many it has been through.
func (w *Writer) replay(ctx context.Context, d *draft.Draft, step []outbox.Replay, mayLoad func(id int64) bool) (redos []outbox.Redo, done int, err error) {
	rewritten := map[string]map[string]bool{}
	for i, m := range step {
		if (!m.Stale || m.Parked) && !m.HasRead(rewritten) {
			d.Keep(m.Effects)
			continue
		}
		redo, err := w.rerun(ctx, d, m)
		if err != nil || redo.Fate == outbox.Parked && mayLoad(m.ID) {
			return redos, i, err
		}
		redos = append(redos, redo)
		if !redo.Changed() {
			d.Keep(m.Effects)
			continue
		}
		d.Keep(redo.Trial.Effects)
		for _, e := range slices.Concat(m.Effects, redo.Trial.Effects) {
			if rewritten[e.Table] == nil {
				rewritten[e.Table] = map[string]bool{}
			}
			rewritten[e.Table][e.Key] = true
		}
	}
	return redos, len(step), nil
}

func (w *Writer) rerun(ctx context.Context, d *draft.Draft, m outbox.Replay) (outbox.Redo, error) {
	mutator := w.mutators.find(m.Name)
	if mutator == nil || m.SchemaVersion != w.session.Fingerprint.SchemaVersion || !m.MayRunAgain() {
		return outbox.Redo{Replay: m, Fate: outbox.Skipped}, nil
	}
	outcome, failure := d.Run(ctx, mutator, m.Args) // one that fails shows nothing, and the server decides
	if errors.Is(outcome.Unread, read.ErrMissing) {
		return outbox.Redo{Replay: m, Fate: outbox.Parked}, nil
	}
	return outbox.Redo{Replay: m, Fate: outbox.Rerun, Trial: outcome.Trial, Failure: failure}, cmp.Or(outcome.Unread, ctx.Err())
}

// draftUnder returns a draft of the rows that lie under a mutation. Its reads fail with
// [outbox.ErrOutdated] once the generation has another basis.
func draftUnder(b *session.Binding, id, basis int64) *draft.Draft {
	return &draft.Draft{
		Read: func(ctx context.Context, _ bool, fn func(*read.Copy) error) error {
			return b.Read(ctx, func(a admit.Admission) error {
				c, err := read.Take(a, &b.Subsets)
				if err != nil {
					return err
				}
				c.View = c.Confirmed()
				return fn(c)
			})
		},
		Earlier: func(c *read.Copy) (draft.Earlier, error) {
			earlier, found, err := outbox.Under(c.Admission(), id)
			if err == nil && (!found || earlier.Basis != basis) {
				err = outbox.ErrOutdated
			}
			return earlier, err
		},
	}
}

// fixEdits fixes the edits of mutations that had none yet, as after a resend. One whose mutator has
// failed is refused, since the server would get nothing to decide on.
func fixEdits(box outbox.Box, physicalID string, redos []outbox.Redo) (err error) {
	for _, r := range redos {
		switch {
		case err != nil || r.Fate != outbox.Rerun:
		case r.Failure != nil:
			err = box.Refuse(r.Replay.ID, outbox.RefusalOf(r.Failure))
		default:
			_, err = box.Fix(physicalID, r.Replay.ID)
		}
	}
	return err
}
