package cache

import (
	"context"
	"errors"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

func update(c Commit, term session.Term) store.Update {
	return store.Update{Token: c.Token, Metadata: c.Metadata, Confirmed: true, Ticket: term.Ticket}
}

func batch(changes []source.Change) (*change.Batch, error) {
	b := change.NewBatch(len(changes))
	for _, c := range changes {
		checked, err := change.Check(c)
		if err == nil {
			err = b.Add(checked)
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

// A Term is the right to write to one generation as its leader. Take it before asking
// the source. If the claim rotates, a reset begins or ends, or another run leads meanwhile, the
// answer is then refused with [ErrFenced].
type Term struct{ term session.Term }

// Lead makes the claim its generation's leader, or fails with [ErrFollower]. If it leads
// already, it gets the current term. Call it ahead of each fetch.
//
// The claim then leads until it resigns or ends, or its process is frozen for the [Lease].
func (c *Claim) Lead(ctx context.Context) (*Term, error) {
	term, err := c.session.Binding().Lead(ctx)
	if err != nil {
		return nil, err
	}
	return &Term{term}, nil
}

// WaitLead is [Claim.Lead], but waits for as long as another run leads. Call it within
// [claim.Keep], or the claim expires meanwhile.
func (c *Claim) WaitLead(ctx context.Context) (*Term, error) {
	term, err := c.session.WaitLead(ctx)
	if err != nil {
		return nil, err
	}
	return &Term{term}, nil
}

// Fail reports why the source is failing, for every run's [Status] and for [DB.Inspect]. The next
// commit clears it. A cause that is [source.Permanent] shows as [Failed], and any other as
// [Offline]. A claim that does not lead gets [ErrFenced].
//
// The text of cause is stored, so it must hold no secret. If it is from net/http, the user and the
// query are taken out of its URL.
func (c *Claim) Fail(ctx context.Context, cause error) error {
	if cause == nil {
		return errors.New("the cause of a failure is nil; to clear a failure, commit")
	}
	return c.session.Binding().Write(ctx, func(a admit.Admission) error {
		state, err := store.ReadState(a)
		if err != nil {
			return err
		}
		w, err := store.Fence(a, state.Term)
		if err != nil {
			return err
		}
		return w.Fail(retry.Reason(withoutURLSecrets(cause)), retry.Permanent(cause))
	})
}

func withoutURLSecrets(err error) error {
	failed, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	var bare url.URL
	if u, err := url.Parse(failed.URL); err == nil {
		bare = url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}
	}
	return errors.New(strings.ReplaceAll(err.Error(), strconv.Quote(failed.URL), strconv.Quote(bare.String())))
}

// Number returns the term's place among its generation's terms.
func (t *Term) Number() int64 { return t.term.Number }

// Commit applies c in one transaction, or none of it. Before the generation's first [Reset] it fails
// with [ErrNotLoaded].
func (t *Term) Commit(ctx context.Context, c Commit) error {
	b, err := batch(c.Changes)
	if err != nil {
		return err
	}
	var changed int
	err = t.term.Write(ctx, func(w store.Writer) (err error) {
		if _, err := w.In(store.Staging); t.term.Resetting && err != nil {
			return err // the answer follows a token that the reset has replaced
		}
		if (Snapshot{Evidence: w.Evidence}).Decide(t.term.Binding.Generation.Mode) == resume.Reload {
			return ErrNotLoaded
		}
		changed, err = w.Commit(b, update(c, t.term))
		return err
	})
	if err == nil {
		t.term.Committed(false, changed)
	}
	return err
}

// Distrust makes the generation's evidence incompatible, as when the source rejects the
// format of its token. The next claim on the head rotates it.
func (t *Term) Distrust(ctx context.Context) error {
	return t.term.Write(ctx, store.Writer.Distrust)
}

// Resign gives up the lead and keeps the claim.
func (t *Term) Resign(ctx context.Context) error { return t.term.Resign(ctx) }

// A Reset stages the rows that will replace all of a generation's. Readers see the old
// ones until it commits. Only a reset makes evidence complete, so a first load is one.
type Reset struct {
	term    session.Term
	written atomic.Int64
}

// Reset begins a reset under a new term, which ends t.
func (t *Term) Reset(ctx context.Context) (*Reset, error) {
	term, err := t.term.BeginReset(ctx)
	if err != nil {
		return nil, err
	}
	return &Reset{term: term}, nil
}

// ResumeReset is [Term.Reset] for a load that can go on where it was cut off, by a failure or a kill,
// in whichever process. It keeps what is staged and returns the last [Reset.Checkpoint]. If there is
// none, it begins anew and returns nil.
func (t *Term) ResumeReset(ctx context.Context) (r *Reset, checkpoint []byte, err error) {
	term, checkpoint, err := t.term.ResumeReset(ctx)
	if err != nil {
		return nil, nil, err
	}
	return &Reset{term: term}, checkpoint, nil
}

// Checkpoint says that the load can go on from token, which must not be empty. Changes that are
// staged after it stay if the load is cut off, so they may be staged twice.
func (r *Reset) Checkpoint(ctx context.Context, token []byte) error {
	if len(token) == 0 {
		return errors.New("a checkpoint's token is empty, which stands for the start of a load")
	}
	_, err := r.term.Stage(ctx, store.Staging, change.NewBatch(0), token)
	return err
}

// Stage writes changes out of sight, in short transactions. If it fails, some of them
// may have been staged.
func (r *Reset) Stage(ctx context.Context, changes ...source.Change) error {
	b, err := batch(changes)
	if err != nil {
		return err
	}
	written, err := r.term.Stage(ctx, store.Staging, b, nil)
	r.written.Add(int64(written))
	return err
}

// Commit stages c's changes, and makes all that is staged the generation's rows.
func (r *Reset) Commit(ctx context.Context, c Commit) error {
	if err := r.Stage(ctx, c.Changes...); err != nil {
		return err
	}
	err := r.term.Swap(ctx, store.Staging, outbox.Findings{}, func(w store.Writer) error {
		return w.Swap(store.Staging, generation.Complete, update(c, r.term))
	})
	if err == nil {
		r.term.Committed(true, int(r.written.Load()))
	}
	return err
}

// Abort discards what is staged. After Commit it does nothing.
func (r *Reset) Abort(ctx context.Context) error { return r.term.Abandon(ctx, store.Staging) }
