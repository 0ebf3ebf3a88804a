package authority

import (
	"context"
	"encoding/json"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/mutate"
)

// A Record is a row with its revision. The zero value stands for a key that was never written.
type Record struct {
	// Revision rises with every commit that writes the row, a mutator's included.
	Revision int64 `json:"revision"`
	// Deleted marks a tombstone, which has no value.
	Deleted bool            `json:"deleted"`
	Value   json.RawMessage `json:"value,omitempty"`
}

func recordOf(row store.Row) Record {
	if row.Value == nil {
		return Record{Revision: row.Revision, Deleted: row.Revision > 0}
	}
	return Record{Revision: row.Revision, Value: rowjson.Restore(row.Value)}
}

// Get returns a row, or [mutate.ErrNotFound] if it was never written or is deleted.
func (s *Server) Get(ctx context.Context, table, key string) (Record, error) {
	record, err := s.Raw(ctx, table, key)
	if err == nil && record.Deleted {
		return Record{}, mutate.ErrNotFound
	}
	return record, err
}

// Raw is [Server.Get], but returns a deleted row's tombstone.
func (s *Server) Raw(ctx context.Context, table, key string) (Record, error) {
	if err := checkName(table, key); err != nil {
		return Record{}, err
	}
	var row store.Row
	err := s.db.Read(ctx, func(tx *store.Tx) (err error) { row, err = tx.Get(store.NameOf(table, key)); return err })
	if err == nil && row.Revision == 0 {
		err = mutate.ErrNotFound
	}
	return recordOf(row), err
}

// PutIf stores row if the key's revision is base: 0 if it was never written, and its
// tombstone's if it is deleted. A conflict is not an error. Either way it returns the
// record that the key has afterwards.
func (s *Server) PutIf(ctx context.Context, table, key string, base int64, row any) (now Record, written bool, err error) {
	value, err := encode(row)
	if err != nil {
		return Record{}, false, err
	}
	return s.swap(ctx, table, key, value, hasRevision(base))
}

// DeleteIf is [Server.PutIf] for a tombstone. It also conflicts if there is no row to delete.
func (s *Server) DeleteIf(ctx context.Context, table, key string, base int64) (now Record, written bool, err error) {
	return s.swap(ctx, table, key, nil, hasRevision(base))
}

// A precondition decides whether a write may replace old.
type precondition func(tx *store.Tx, old store.Row) (bool, error)

func hasRevision(base int64) precondition {
	return func(_ *store.Tx, old store.Row) (bool, error) { return old.Revision == base, nil }
}

func (s *Server) swap(ctx context.Context, table, key string, value []byte, holds precondition) (now Record, written bool, err error) {
	if err := checkName(table, key); err != nil {
		return Record{}, false, err
	}
	var row store.Row
	err = s.commit(ctx, func(b *batch) (err error) {
		if row, err = b.tx.Get(store.NameOf(table, key)); err != nil {
			return err
		}
		if written, err = holds(b.tx, row); err != nil {
			return err
		}
		written = written && (value != nil || row.Value != nil)
		if written {
			b.writes[row.Name] = value
			row.Revision, row.Value = b.tx.Next(), value
		}
		return nil
	})
	if err != nil {
		return Record{}, false, err
	}
	return recordOf(row), written, nil
}
