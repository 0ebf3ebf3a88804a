package read

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

var (
	errUnfinished = errors.New("no first load has finished; sync it")
	errUncovered  = errors.New("only subsets are stored, and none covers the query; sync it, or ask for a partial read")
	errDistrusted = errors.New("its source has called it incompatible; sync it again")
)

// A Peek reads the newest head of a collection, with no claim and no write.
type Peek struct {
	Store             *session.Store
	Collection, Scope string
	Partial           bool
	// Behind returns nil unless a run of this process is about to rebase what a copy shows. Then
	// it returns the wait for that.
	Behind func(*Copy) (wait func(context.Context) error, err error)
}

// A behindError ends a transaction whose read is to be made again after a rebase.
type behindError struct{ wait func(context.Context) error }

func (behindError) Error() string { return "pending mutations are being run again" }

// Rebased calls read until none of the copies that it takes is waiting for a rebase.
func Rebased(ctx context.Context, read func() error) error {
	for {
		err := read()
		behind, ok := errors.AsType[behindError](err)
		if !ok {
			return err
		}
		if err := behind.wait(ctx); err != nil {
			return err
		}
	}
}

// show applies a request to a copy, unless that has to wait for a rebase.
func (p Peek) show(s *Copy, req Request) error {
	s.Show(req)
	if !s.Rows.Overlaid() {
		return nil
	}
	wait, err := p.Behind(s)
	if wait != nil {
		return behindError{wait}
	}
	return err
}

// Read implements [Origin]. It never waits for rows.
func (p Peek) Read(ctx context.Context, req Request, fn func(Copies) error) error {
	return Rebased(ctx, func() error {
		return p.Store.DB.Read(ctx, func(tx *sqlite.Tx) error {
			own, err := p.Take(admit.Peek(tx, "", wall.Now(p.Store.Clock)), p.Collection, req)
			if err != nil {
				return err
			}
			return p.beside(own, req, fn)
		})
	})
}

// Take peeks at a collection of p's scope, in the read transaction of a.
func (p Peek) Take(a admit.Admission, collection string, req Request) (*Copy, error) {
	head, found, err := p.Store.Newest(a, collection, p.Scope, a.Now())
	switch {
	case session.IsUserError(err):
		return nil, &NotReadyError{Collection: collection, Cause: err}
	case err != nil:
		return nil, err
	case !found:
		return nil, &NotReadyError{Collection: collection, Cause: session.ErrNoHead}
	}
	s, err := Take(a.Beside(head.PhysicalID), &demand.Cache{})
	if err != nil {
		return nil, err
	}
	s.Partial = p.Partial && head.Readable
	return s, p.show(s, req)
}

// beside runs fn on own and on a peek at each other collection.
func (p Peek) beside(own *Copy, req Request, fn func(Copies) error) (err error) {
	copies := Copies{"": own, p.Collection: own}
	for _, name := range req.Others {
		if copies[name] == nil {
			copies[name], err = p.Take(own.Admission(), name, req)
			if err != nil {
				return err
			}
		}
	}
	if err = fn(copies); !errors.Is(err, ErrMissing) {
		return err
	}
	for name, s := range copies {
		if name != "" && len(s.Missing) > 0 {
			return s.NotReady(name)
		}
	}
	return err
}

// NotReady says why s lacks rows, to a reader that does not wait for them.
func (s *Copy) NotReady(collection string) error {
	state, err := store.ReadState(s.Admission())
	if err != nil {
		return err
	}
	cause := errUnfinished
	switch {
	case s.Evidence == generation.Incompatible:
		cause = errDistrusted
	case s.Version > 0:
		cause = errUncovered
	case state.Failure != "":
		cause = errors.New(state.Failure)
	}
	return &NotReadyError{Collection: collection, Cause: cause}
}

// Claimed reads under the claim of a session whose loop belongs to the app.
type Claimed struct {
	Session *session.Session
	Peek    Peek // at the same collection
}

// Read implements [Origin]. It never waits for rows, and peeks at other collections.
func (c Claimed) Read(ctx context.Context, req Request, fn func(Copies) error) error {
	b := c.Session.Binding()
	return Rebased(ctx, func() error {
		return b.Read(ctx, func(a admit.Admission) error {
			own, err := Take(a, &b.Subsets)
			if err != nil {
				return err
			}
			own.Partial = c.Peek.Partial
			if err := c.Peek.show(own, req); err != nil {
				return err
			}
			return c.Peek.beside(own, req, fn)
		})
	})
}
