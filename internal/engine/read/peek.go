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
}

// Read implements [Origin]. It never waits for rows.
func (p Peek) Read(ctx context.Context, others []string, fn func(Copies) error) error {
	return p.Store.DB.Read(ctx, func(tx *sqlite.Tx) error {
		a := admit.Peek(tx, "", wall.Now(p.Store.Clock))
		own, err := p.Take(a, p.Collection)
		if err != nil {
			return err
		}
		return p.beside(own, others, fn)
	})
}

// Take peeks at a collection of p's scope, in the read transaction of a.
func (p Peek) Take(a admit.Admission, collection string) (*Copy, error) {
	head, found, err := store.Newest(a, collection, p.Scope)
	switch {
	case err != nil:
		return nil, err
	case !found:
		return nil, &NotReadyError{Collection: collection, Cause: session.ErrNoHead}
	}
	s, err := Take(a.Beside(head.PhysicalID), &demand.Cache{})
	if err == nil {
		s.Partial = p.Partial && head.Readable
	}
	return s, err
}

// beside runs fn on own and on a peek at each other collection.
func (p Peek) beside(own *Copy, others []string, fn func(Copies) error) (err error) {
	snapshots := Copies{"": own, p.Collection: own}
	for _, name := range others {
		if snapshots[name] == nil {
			snapshots[name], err = p.Take(own.Admission(), name)
			if err != nil {
				return err
			}
		}
	}
	if err = fn(snapshots); !errors.Is(err, ErrMissing) {
		return err
	}
	for name, s := range snapshots {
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
	Partial bool
}

// Read implements [Origin]. It never waits for rows, and peeks at other collections.
func (c Claimed) Read(ctx context.Context, others []string, fn func(Copies) error) error {
	b := c.Session.Binding()
	return b.Read(ctx, func(a admit.Admission) error {
		own, err := Take(a, &b.Subsets)
		if err != nil {
			return err
		}
		own.Partial = c.Partial
		return Peek{b.Store, b.Collection, b.Scope, c.Partial}.beside(own, others, fn)
	})
}
