package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"

	"github.com/claimcache/claimcache/internal/engine/adhoc"
	"github.com/claimcache/claimcache/internal/engine/read"
)

// A Peek reads the newest ready head of a collection without a claim. It writes nothing,
// so it works on a full disk, in a [ReadOnly] file and behind a frozen writer. Each read
// finds the head anew and does not wait. Read it with [View].
type Peek struct {
	peek read.Peek
	err  error
}

// Peek returns a peek at a collection. It takes [Scope] and [Partial].
func (db *DB) Peek(collection string, options ...Option) *Peek {
	s, err := resolve(collection, options)
	return &Peek{read.Peek{Store: db.store, Collection: s.Collection, Scope: s.Scope, Partial: s.partial}, err}
}

func (p *Peek) origin() read.Origin {
	if p.err != nil {
		return refusal{p.err}
	}
	return p.peek
}

type refusal struct{ err error }

func (r refusal) Read(context.Context, []string, func(read.Copies) error) error { return r.err }

// SQL runs one SQLite SELECT on a peek at every collection of a [Scope], and streams its
// rows as JSON objects. Each collection is a table with a column for each top-level
// field; a named table of one is "collection.table". Booleans read as 1 and 0, and arrays
// and objects as JSON text. It takes [Partial] too. args fill the statement's parameters.
//
// After a statement's first row, the driver notices the end of ctx only between rows.
func (db *DB) SQL(ctx context.Context, statement string, args []any, options ...Option) iter.Seq2[json.RawMessage, error] {
	p := db.Peek("SQL", options...)
	return stream[json.RawMessage](ctx, true, func(into read.Sink) error {
		if err := cmp.Or(p.err, adhoc.Single(statement)); err != nil {
			return err
		}
		return adhoc.Query(ctx, p.peek, statement, args, func(row []byte) error { return into.Add("", row) })
	})
}
