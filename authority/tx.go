package authority

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/mutate"
)

// A Tx is the [mutate.Tx] of a server. A mutator that clients run too can ask where it is:
//
//	if server, ok := tx.(*authority.Tx); ok && server.Caller().User != todo.Owner {
//		return errors.New("that is not yours")
//	}
//
// It is for one goroutine, inside the function that was given it. Its writes are held in
// memory until the commit.
type Tx struct {
	*reader
	caller Identity
	start  *mark
}

// Caller returns who pushed the mutation. In [Server.Write] it is the zero value.
func (tx *Tx) Caller() Identity { return tx.caller }

// SQL returns the database transaction, for the app's own tables. What is done through it
// commits or is undone with the rows. Do not commit it or roll it back.
func (tx *Tx) SQL() *sql.Tx {
	if tx.usable() == nil {
		_ = tx.note(tx.start.save(tx.rows.Tx)) // it fails the transaction
	}
	return tx.rows.Tx.SQL
}

// Insert stores a new row, or returns [mutate.ErrExists].
func (tx *Tx) Insert(ctx context.Context, table, key string, row any) error {
	old, err := tx.lookup(table, key)
	if err != nil {
		return err
	}
	if old != nil {
		return mutate.ErrExists
	}
	return tx.Put(ctx, table, key, row)
}

// Put stores a row, in place of any under its key.
func (tx *Tx) Put(_ context.Context, table, key string, row any) error {
	value, err := encode(row)
	if err != nil {
		return err
	}
	return tx.set(table, key, value)
}

// Patch replaces the top-level fields that fields has, or returns [mutate.ErrNotFound].
func (tx *Tx) Patch(_ context.Context, table, key string, fields any) error {
	old, err := tx.lookup(table, key)
	if err != nil {
		return err
	}
	if old == nil {
		return mutate.ErrNotFound
	}
	patch, err := encode(fields)
	if err != nil {
		return err
	}
	value, err := rowjson.Merge(old, patch)
	if err != nil {
		return err
	}
	return tx.set(table, key, value)
}

// Delete removes a row, if there is one.
func (tx *Tx) Delete(_ context.Context, table, key string) error { return tx.set(table, key, nil) }

func (tx *Tx) set(table, key string, value []byte) error {
	if err := cmp.Or(tx.usable(), checkName(table, key)); err != nil {
		return err
	}
	name := store.NameOf(table, key)
	tx.start.remember(tx.rows.Replaced, name)
	tx.rows.Replaced[name] = value
	return nil
}

// encode returns a row's stored form.
func encode(row any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(row); err != nil {
		return nil, err
	}
	return rowjson.Append(nil, bytes.TrimSpace(text.Bytes()))
}

// Write runs fn in a transaction outside any push, and commits if it returns nil. Clients
// get its rows like any others.
func (s *Server) Write(ctx context.Context, fn func(*Tx) error) error {
	return s.commit(ctx, func(b *batch) error {
		refusal, fault := b.attempt(ctx, Identity{}, nil, fn)
		if own, ok := errors.AsType[postponed](fault); ok {
			return own.error
		}
		return cmp.Or(fault, refusal)
	})
}

// A batch is one database transaction, which makes at most one version.
type batch struct {
	*Server
	tx       *store.Tx
	writes   map[store.Name][]byte
	advanced watch.Note // the groups whose mutation IDs have risen, which is news even with no writes
}

// commit runs fn, stores what it wrote, and pokes once that is durable.
func (s *Server) commit(ctx context.Context, fn func(*batch) error) error {
	var news bool
	b := &batch{Server: s, writes: map[store.Name][]byte{}}
	err := s.db.Write(ctx, func(tx *store.Tx) error {
		b.tx = tx
		if err := fn(b); err != nil {
			return err
		}
		news = len(b.advanced) > 0 || len(b.writes) > 0
		if !news {
			return nil
		}
		rows := make([]store.Row, 0, len(b.writes))
		for name, value := range b.writes {
			rows = append(rows, store.Row{Name: name, Value: value})
		}
		if err := tx.Put(rows); err != nil {
			return err
		}
		return tx.Publish(s.config.Clock.Now(), b.advanced)
	})
	if news { // a commit that reports an error may have happened all the same
		s.hub.Committed(b.advanced)
	}
	return err
}

var errIgnored = errors.New("an SQL statement failed, and its error was ignored")

// A postponed error is a fault that the app's function met, and the store did not.
type postponed struct{ error }

func (p postponed) Unwrap() error { return p.error }

// attempt runs the app's fn, perhaps as part of something that began at an outer mark. If fn is to
// blame for an error, what it did is undone and the batch can go on. After a [postponed] fault it
// can go on from the outer mark, and after any other it is lost.
func (b *batch) attempt(ctx context.Context, who Identity, outer *mark, fn func(*Tx) error) (refusal, fault error) {
	tx := &Tx{reader: newReader(b.tx), caller: who, start: &mark{name: "claimcache", outer: outer}}
	tx.rows.Replaced = b.writes
	b.db.Witness.Take() // which are not fn's
	refusal = fn(tx)
	tx.finished = true
	driverErrors := b.db.Witness.Take()
	if refusal == nil && tx.fault == nil {
		tx.fault = tx.start.release(b.tx)
	}
	switch {
	case tx.start.saved && b.db.Classify(tx.fault) == store.Aborted:
		refusal = cmp.Or(refusal, errIgnored)
	case tx.fault != nil:
		return nil, tx.fault
	case refusal == nil:
		return nil, nil
	}
	if ctx.Err() != nil || b.passing(refusal) {
		return nil, postponed{refusal}
	}
	// The function may have passed on only the text of such a fault, or none of it.
	if i := slices.IndexFunc(driverErrors, b.passing); i >= 0 {
		return nil, postponed{errors.Join(refusal, driverErrors[i])}
	}
	refusal = markQuoting(refusal, driverErrors)
	return refusal, tx.start.rollBack(b)
}
