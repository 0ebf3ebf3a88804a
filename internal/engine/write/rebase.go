package write

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/draft"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
)

// A rebase that has run more than freeReplays mutators rests for each further one. A stream
// of commits then costs a large outbox a share of the time, and not one rebase for each.
const (
	freeReplays   = 1000
	restPerReplay = 500 * time.Microsecond
)

// A pass runs the pending mutators again, in steps. It goes on when the rows change under
// it, since starting over might never end, and leaves the next pass due.
type pass struct {
	binding *session.Binding
	after   int64 // the last mutation that it has done
	upsets  int64 // the generation's count when it began
	whole   bool  // it began at the first mutation
	replays int
	// A mixed pass has stored effects that rest on steps from before an upset. Another process
	// may have finished a rebase just before, so the next is owed even if the file has none due.
	mixed, owed bool

	draft   *draft.Draft // of its last step, if that was stored
	drafted int64        // the count of upsets then
}

// keepRebased runs pending mutators again whenever the rows under them have changed.
func (r *Writer) keepRebased(life context.Context) {
	var p pass
	for life.Err() == nil {
		b, changed := r.session.Watch()
		if p.binding != b {
			p = pass{binding: b, whole: true, owed: p.mixed}
		}
		var again <-chan time.Time
		switch done, err := r.rebaseStep(life, &p); {
		case errors.Is(err, errMoved):
		case err != nil:
			again = r.session.Store.Clock.After(time.Second)
		case !done:
			continue
		case p.replays > freeReplays:
			changed, again = nil, r.session.Store.Clock.After(time.Duration(p.replays-freeReplays)*restPerReplay)
			p = pass{mixed: p.mixed}
		case p.replays > 0: // the rows may have changed before its last step
			p = pass{mixed: p.mixed}
			continue
		default:
			p.owed = false
		}
		select {
		case <-changed:
		case <-again:
		case <-life.Done():
		}
	}
}

// rebaseFrom takes one step, for a sender that cannot wait for a pass to reach a mutation.
func (r *Writer) rebaseFrom(ctx context.Context, b *session.Binding, id int64) error {
	_, err := r.rebaseStep(ctx, &pass{binding: b, after: id - 1})
	return err
}

// canRun leaves a mutation from another version of the app with the effects that it has,
// since a mutator of the same name may now mean something else.
func (r *Writer) canRun(name string, schemaVersion int) bool {
	_, known := r.mutators.find(name)
	return known && schemaVersion == r.session.SchemaVersion
}

// mayHaveLanded reports whether the confirmed rows may hold a mutation's change with
// nothing to say so. Running it again on those would show it twice.
func (r *Writer) mayHaveLanded(m outbox.Mutation) bool {
	return m.Attempted && r.config.Send != nil && m.Proof != outbox.ByTransaction
}

// rebaseStep runs the next mutators of a pass again, and stores the effects that differ.
func (r *Writer) rebaseStep(ctx context.Context, p *pass) (done bool, err error) {
	b, can := p.binding, outbox.Runnable{Names: r.mutators.names(), SchemaVersion: r.session.SchemaVersion}
	var step []outbox.Replay
	var upsets int64
	err = b.ReadOutbox(ctx, func(_ admit.Admission, box outbox.Box) (err error) {
		var due bool
		if upsets, due, err = box.Upsets(b.PhysicalID); err != nil || !due && !p.owed {
			return err
		}
		first, err := box.NextToReplay(b.PhysicalID, can, p.after)
		if err == nil && first != 0 {
			step, err = box.Replays(first)
		}
		return err
	})
	if err != nil || len(step) == 0 {
		return true, err
	}
	if p.after == 0 {
		p.upsets = upsets
	}
	last := step[len(step)-1].ID
	d := draftUnder(b, step[0].ID, upsets)
	if p.draft != nil && p.drafted == upsets {
		d.Follow(p.draft)
	}
	p.draft = nil
	changed, err := r.replay(ctx, d, step)
	if err != nil {
		return false, err
	}
	err = b.WriteOutbox(ctx, false, func(_ admit.Admission, box outbox.Box) error {
		if err := r.storeReplays(box, b, changed, upsets); err != nil {
			return err
		}
		next, err := box.NextToReplay(b.PhysicalID, can, last)
		if done = next == 0; err != nil || !done || !p.whole {
			return err
		}
		return box.Rebased(b.PhysicalID, p.upsets)
	})
	if err == nil {
		p.after, p.replays, p.draft, p.drafted = last, p.replays+len(step), d, upsets
		p.mixed = p.mixed || len(changed) > 0 && upsets != p.upsets
	}
	return done, err
}

// replay returns the mutations of a step whose effects have changed.
func (r *Writer) replay(ctx context.Context, d *draft.Draft, step []outbox.Replay) (changed []outbox.Replay, err error) {
	for _, m := range step {
		if mutator, _ := r.mutators.find(m.Name); m.Reads && r.canRun(m.Name, m.SchemaVersion) && !r.mayHaveLanded(m.Mutation) {
			outcome, failure := d.Run(ctx, mutator, m.Args) // one that fails shows nothing, and the server decides
			switch {
			case errors.Is(outcome.Unread, read.ErrMissing): // its rows are not stored, so its effects stand
			case outcome.Unread != nil:
				return nil, outcome.Unread
			case r.config.SendsEdits() || !slices.EqualFunc(outcome.Effects, m.Effects, sameEffect):
				m.Effects, m.Failure = outcome.Effects, failure
				changed = append(changed, m)
			}
		}
		d.Keep(m.Effects)
	}
	return changed, nil
}

// draftUnder returns a draft of the rows that lie under a mutation. Its reads fail with
// errMoved after another upset.
func draftUnder(b *session.Binding, id, upsets int64) *draft.Draft {
	return &draft.Draft{
		Read: func(ctx context.Context, fn func(*read.Copy) error) error {
			return b.Read(ctx, func(a admit.Admission) error {
				s, err := read.Take(a, &b.Subsets)
				if err != nil {
					return err
				}
				s.View = s.Confirmed()
				return fn(s)
			})
		},
		Earlier: func(s *read.Copy) (draft.Earlier, error) {
			earlier, stands, err := outbox.Under(s.Admission(), id, upsets)
			if err == nil && !stands {
				err = errMoved
			}
			return earlier, err
		},
	}
}

func (r *Writer) storeReplays(box outbox.Box, b *session.Binding, changed []outbox.Replay, upsets int64) error {
	now, _, err := box.Upsets(b.PhysicalID)
	if err != nil {
		return err
	}
	if now != upsets {
		return errMoved
	}
	if changed, err = box.Replace(changed); err != nil || !r.config.SendsEdits() {
		return err
	}
	return base(box, b.PhysicalID, changed)
}

// base fixes the edits of mutations that had none yet, as after a resend. One whose
// mutator has failed is refused, since the server would get nothing to decide on.
func base(box outbox.Box, physicalID string, changed []outbox.Replay) (err error) {
	for _, m := range changed {
		switch {
		case err != nil:
		case m.Failure != nil:
			err = box.Refuse(m.ID, retry.Reason(m.Failure))
		default:
			err = box.Base(physicalID, m.ID)
		}
	}
	return err
}

func sameEffect(a, b change.Checked) bool {
	return a.Op == b.Op && a.Table == b.Table && a.Key == b.Key && bytes.Equal(a.Value, b.Value)
}
