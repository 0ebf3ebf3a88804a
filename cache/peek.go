package cache

import (
	"context"
	"slices"

	"github.com/claimcache/claimcache/internal/engine/read"
)

// A Peek reads the newest ready head of a collection without a claim. It writes nothing,
// so it works on a full disk, in a [ReadOnly] file and behind a frozen writer. Each read
// finds the head anew and does not wait for rows. Read it with [View].
//
// If copies were fetched under different keys, such as one in the source's URL, it reads only those
// of the key that its [DB] synced last, or else that any process did.
type Peek struct {
	peek read.Peek
	err  error
}

// Peek returns a peek at a collection. It takes [Scope] and [Partial].
func (db *DB) Peek(collection string, options ...Option) *Peek {
	s, err := resolve(collection, options)
	return &Peek{db.peek(s), err}
}

func (db *DB) peek(s settings) read.Peek {
	return read.Peek{Store: db.store, Collection: s.Fingerprint.Collection, Scope: s.Fingerprint.Scope, Partial: s.partial, Behind: db.behind}
}

// behind finds an open run that is about to rebase what a copy shows, and returns the wait for that.
func (db *DB) behind(c *read.Copy) (wait func(context.Context) error, err error) {
	db.mu.Lock()
	open := slices.Clone(db.open)
	db.mu.Unlock()
	for _, user := range open {
		r, ok := user.(*Run)
		if !ok || r.run.Err() != nil {
			continue
		}
		b := r.run.Session().Binding()
		if b == nil || b.Generation.PhysicalID != c.PhysicalID() || b.Claim.Err() != nil {
			continue
		}
		switch behind, err := r.run.Writer().Behind(b, c.View); {
		case err != nil:
			return nil, err
		case behind:
			return r.awaitRebase, nil
		}
	}
	return nil, nil
}

func (r *Run) awaitRebase(ctx context.Context) error {
	err := r.run.Read(ctx, read.Request{Unshown: true}, func(read.Copies) error { return nil })
	if r.run.Err() != nil { // nothing is left to wait for
		return ctx.Err()
	}
	return err
}

func (p *Peek) origin() read.Origin {
	if p.err != nil {
		return refusal{p.err}
	}
	return p.peek
}

type refusal struct{ err error }

func (r refusal) Read(context.Context, read.Request, func(read.Copies) error) error { return r.err }
