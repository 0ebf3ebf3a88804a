package session

import (
	"context"
	"errors"
	"os"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A Term is what source work captures when it begins. Its writes land only while
// its claim still leads under this number.
type Term struct {
	Binding *Binding
	Number  int64
	Ticket  int64 // the last ticket that was asked before the work began
	// Resetting says that a reset was under way when the work began.
	Resetting bool
}

// Term returns the term for work that begins at state.
func (b *Binding) Term(state store.State) Term {
	return Term{Binding: b, Number: state.Term, Ticket: state.Asked, Resetting: state.Staging}
}

// Write runs fn in a transaction that has checked the claim and the term.
func (t Term) Write(ctx context.Context, fn func(store.Writer) error) error {
	return t.Commit(ctx, outbox.Findings{}, fn)
}

// Commit is [Term.Write] for rows that come with findings about mutations. The same transaction
// confirms or refuses those, and lays the effects of the rest over the new rows.
func (t Term) Commit(ctx context.Context, f outbox.Findings, fn func(store.Writer) error) error {
	return t.Binding.Write(ctx, t.fenced(func(w store.Writer) error {
		outrun, err := t.Binding.Store.Author.Heed(w.Admission(), f)
		if err == nil && outrun {
			w, err = store.Fence(w.Admission(), t.Number)
		}
		if err != nil {
			return err
		}
		if !w.Pending {
			return fn(w)
		}
		c, changed, err := outbox.Begin(w.Admission(), f)
		if err == nil && changed {
			w, err = store.Fence(w.Admission(), t.Number)
		}
		if err == nil {
			err = fn(w.Watched(c))
		}
		if err != nil {
			return err
		}
		return c.End()
	}))
}

// Unsettle is [Term.Write] for a transaction that gives up subsets, which pending mutators may have read.
func (t Term) Unsettle(ctx context.Context, fn func(store.Writer) error) error {
	return t.Binding.Write(ctx, t.fenced(func(w store.Writer) error {
		if err := fn(w); err != nil || !w.Pending {
			return err
		}
		return outbox.Unsettle(w.Admission())
	}))
}

// Read runs fn on a snapshot that has checked the claim and the term.
func (t Term) Read(ctx context.Context, fn func(store.Writer) error) error {
	return t.Binding.Read(ctx, t.fenced(fn))
}

func (t Term) fenced(fn func(store.Writer) error) func(admit.Admission) error {
	return func(a admit.Admission) error {
		w, err := store.Fence(a, t.Number)
		if err != nil {
			return err
		}
		return fn(w.Knowing(&t.Binding.directories))
	}
}

// BeginReset starts empty staging, and returns the term that replaces t.
func (t Term) BeginReset(ctx context.Context) (Term, error) {
	next := t
	err := t.Write(ctx, func(w store.Writer) (err error) {
		next.Number, err = w.BeginReset(t.Ticket)
		return err
	})
	if err != nil {
		return t, err
	}
	return next, nil
}

// ResumeReset goes on with the reset that is staged, if it can go on from a checkpoint, and
// otherwise begins one. It returns the term that replaces t, and that checkpoint or nil.
func (t Term) ResumeReset(ctx context.Context) (next Term, checkpoint []byte, err error) {
	next = t
	err = t.Write(ctx, func(w store.Writer) error {
		state, err := store.ReadState(w.Admission())
		if err != nil {
			return err
		}
		tokens, err := store.ReadTokens(w.Admission())
		if err != nil {
			return err
		}
		// A resync that was asked for since the reset began wants every row fetched after it.
		if !state.Staging || tokens.Checkpoint == nil || state.Resync > state.StagingTicket {
			next.Number, err = w.BeginReset(t.Ticket)
			return err
		}
		next.Ticket, checkpoint = state.StagingTicket, tokens.Checkpoint
		next.Number, err = w.NextTerm()
		return err
	})
	if err != nil {
		return t, nil, err
	}
	t.Binding.directories.HandOn(t.Number, next.Number)
	return next, checkpoint, nil
}

// Lead takes the lead if it is vacant, or keeps it, and returns the current term.
func (b *Binding) Lead(ctx context.Context) (Term, error) {
	b.leading.Lock()
	defer b.leading.Unlock()
	var state store.State
	var predecessor int64
	lock := b.lock
	err := b.Write(ctx, func(a admit.Admission) error {
		before, err := store.ReadState(a)
		if err != nil {
			return err
		}
		if state, err = store.Lead(a, b.lease, b.locked); err != nil || lock != nil && state.LeaderTerm == b.lockTerm {
			return err
		}
		// The lock comes before the commit, so no follower sees a leader without it.
		if before.LeaderTerm != state.LeaderTerm {
			predecessor = before.LeaderTerm
		}
		lock, err = b.Store.lock(b.Generation.PhysicalID, state.LeaderTerm)
		return err
	})
	switch {
	case lock == b.lock:
	case err != nil:
		unlock(lock)
	default:
		unlock(b.lock)
		b.lock, b.lockTerm = lock, state.LeaderTerm
		_ = os.Remove(b.Store.lockPath(b.Generation.PhysicalID, predecessor)) // a leader that was killed has left its file
		b.noteLeadTaken()
	}
	if errors.Is(err, generation.ErrFollower) {
		b.noteLeadEnded()
	}
	if err != nil {
		return Term{}, err
	}
	return b.Term(state), nil
}

func (b *Binding) locked(term int64) bool { return b.Store.Locked(b.Generation.PhysicalID, term) }

// Vacant reports whether [Binding.Lead] is worth trying. It takes no write lock, unless the
// clock has stepped back.
func (b *Binding) Vacant(ctx context.Context) (bool, error) {
	state, err := b.State(ctx)
	if err != nil {
		return false, err
	}
	now := wall.Now(b.Store.Clock)
	if state.Leader == b.Claim.ID() || state.Vacant(now, b.locked) {
		return true, nil
	}
	if now.Before(state.Heartbeat.Time) {
		err = b.writeQuietly(ctx, store.RewindLease)
	}
	return false, err
}

// Heartbeat starts the leader's lease again.
func (b *Binding) Heartbeat(ctx context.Context, received int64) error {
	return b.writeQuietly(ctx, func(a admit.Admission) error { return store.Heartbeat(a, b.lease, received) })
}

// Resign gives up the lead. Even if the write fails, followers see the lock go.
func (b *Binding) Resign(ctx context.Context) error {
	defer b.unlock()
	return b.Write(ctx, store.Resign)
}

func (b *Binding) unlock() {
	b.leading.Lock()
	defer b.leading.Unlock()
	unlock(b.lock)
	b.lock = nil
	b.directories.Clear()
	b.noteLeadEnded()
}

// Resign gives up the lead, unless t is over: a late call must not end a newer term.
func (t Term) Resign(ctx context.Context) error {
	t.Binding.leading.Lock()
	defer t.Binding.leading.Unlock()
	err := t.Write(ctx, func(w store.Writer) error { return store.Resign(w.Admission()) })
	if err == nil {
		unlock(t.Binding.lock)
		t.Binding.lock = nil
		t.Binding.noteLeadEnded()
	}
	return err
}
