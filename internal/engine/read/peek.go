package read

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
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
func (p Peek) Read(ctx context.Context, others []string, fn func(Snapshots) error) error {
	return p.Store.DB.Read(ctx, func(tx *sqlite.Tx) error {
		own, err := p.Take(tx, p.Collection)
		if err != nil {
			return err
		}
		return p.beside(tx, own, others, fn)
	})
}

// Take peeks at a collection of p's scope.
func (p Peek) Take(tx *sqlite.Tx, collection string) (*Snapshot, error) {
	head, found, err := generation.Newest(tx, collection, p.Scope)
	switch {
	case err != nil:
		return nil, err
	case !found:
		return nil, &NotReadyError{Collection: collection, Cause: session.ErrNoHead}
	}
	s, err := Take(claim.Peek(tx, head.PhysicalID, wall.Now(p.Store.Clock)), &demand.Cache{})
	if err == nil {
		s.Partial = p.Partial && head.Readable
	}
	return s, err
}

// beside runs fn on own and on a peek at each other collection.
func (p Peek) beside(tx *sqlite.Tx, own *Snapshot, others []string, fn func(Snapshots) error) (err error) {
	snapshots := Snapshots{"": own, p.Collection: own}
	for _, name := range others {
		if snapshots[name] == nil {
			if snapshots[name], err = p.Take(tx, name); err != nil {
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
func (s *Snapshot) NotReady(collection string) error {
	state, err := generation.ReadState(s.Admission())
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
func (c Claimed) Read(ctx context.Context, others []string, fn func(Snapshots) error) error {
	b := c.Session.Binding()
	return b.Read(ctx, func(a claim.Admission) error {
		own, err := Take(a, &b.Subsets)
		if err != nil {
			return err
		}
		own.Partial = c.Partial
		return Peek{b.Store, b.Collection, b.Scope, c.Partial}.beside(a.Tx(), own, others, fn)
	})
}
