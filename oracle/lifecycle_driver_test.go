package oracle

// The lifecycle's driver: it takes one step through the public API.

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/source"
)

// A worker is one run: its process, and the last handle of each kind that it was given.
type worker struct {
	*rig
	db    *process // nil until it is needed
	claim *cache.Claim
	term  *cache.Term
	reset *cache.Reset

	// intercept stands in for each statement of the current step.
	intercept func(s statement, run func() error) error
}

// A result is what the engine did with a step.
type result struct {
	err  error
	read contents
	ran  transcript
}

func (r result) outcome() outcome {
	switch {
	case r.err == nil:
		return ok
	case errors.Is(r.err, cache.ErrFenced): // first, since work under a rotated claim is expired too
		return fenced
	case errors.Is(r.err, cache.ErrExpired):
		return expired
	case errors.Is(r.err, cache.ErrRevoked):
		return revoked
	case errors.Is(r.err, cache.ErrClosed):
		return closed
	case errors.Is(r.err, cache.ErrFollower):
		return follower
	case errors.Is(r.err, cache.ErrNotLoaded):
		return unloaded
	}
	return failed
}

// take takes a step, and passes each of its statements through intercept.
func (w *worker) take(s step, data write, intercept func(s statement, run func() error) error) (r result) {
	switch s.Do {
	case clockBy:
		w.setClock(int(w.clock.Now().UnixMilli()) + s.Millis)
		return r
	case reopen:
		if w.db != nil {
			w.db.kill()
		}
		*w = worker{rig: w.rig}
		return r
	}
	if w.db == nil {
		w.db = w.open(w.hook)
	}
	w.intercept = func(s statement, run func() error) error {
		r.ran = append(r.ran, s)
		return intercept(s, run)
	}
	r.read, r.err = w.call(s.Do, data)
	return r
}

func (w *worker) hook(_ context.Context, s sqltap.Statement, run func() error) error {
	if w.intercept == nil {
		return run()
	}
	return w.intercept(statement{s}, run)
}

func (w *worker) call(do verb, data write) (_ contents, err error) {
	ctx, stamp, put := w.ctx, []byte(data.stamp), puts(stamps{data.put: data.stamp})
	options := []cache.Option{cache.Lifetime(millis(lifetime)), cache.Lease(millis(lease))}
	switch do {
	case acquire:
		err = keep(&w.claim)(w.db.Claim(ctx, collection, identity, options...))
	case acquireIndexed:
		err = keep(&w.claim)(w.db.Claim(ctx, collection, identity, append(options, cache.Index("stamp"))...))
	case renew:
		err = w.claim.Renew(ctx)
	case release:
		err = w.claim.Release(ctx)
	case read:
		snapshot, err := w.claim.ResumeWithRows(ctx)
		return contentsOf(snapshot), err
	case rotate:
		err = w.claim.Rotate(ctx)
	case lead:
		err = keep(&w.term)(w.claim.Lead(ctx))
	case commit:
		err = w.term.Commit(ctx, cache.Commit{Changes: append(put, source.Change{Op: source.Delete, Key: data.remove}), Token: stamp})
	case resign:
		err = w.term.Resign(ctx)
	case distrust:
		err = w.term.Distrust(ctx)
	case reset:
		err = keep(&w.reset)(w.term.Reset(ctx))
	case stage:
		err = w.reset.Stage(ctx, put...)
	case swap:
		err = w.reset.Commit(ctx, cache.Commit{Token: stamp, Metadata: stamp})
	case abort:
		err = w.reset.Abort(ctx)
	case reclaim:
		err = w.db.Reclaim(ctx)
	case drop:
		err = w.db.Drop(ctx, collection)
	default:
		panic("no such verb: " + do)
	}
	return contents{}, err
}

// keep stores the handle that a call gives, unless the call has failed.
func keep[T any](handle **T) func(*T, error) error {
	return func(given *T, err error) error {
		if err == nil {
			*handle = given
		}
		return err
	}
}
