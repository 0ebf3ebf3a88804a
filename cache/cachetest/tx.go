package cachetest

import (
	"context"
	"encoding/json"
	"maps"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

type rowID struct{ table, key string }

// A tx is a [mutate.Tx] that keeps its writes apart from the server's rows until it commits.
type tx struct {
	stored  map[rowID][]byte
	written map[rowID][]byte // nil for a row that it has deleted
}

func (s *Server) begin() tx { return tx{s.rows, map[rowID][]byte{}} }

func (t tx) commit() {
	for id, value := range t.written {
		if value == nil {
			delete(t.stored, id)
		} else {
			t.stored[id] = value
		}
	}
}

func (t tx) value(table, key string) []byte {
	if value, written := t.written[rowID{table, key}]; written {
		return value
	}
	return t.stored[rowID{table, key}]
}

func (t tx) Get(_ context.Context, table, key string, row any) error {
	value := t.value(table, key)
	if value == nil {
		return &source.RowError{Table: table, Key: key, Err: mutate.ErrNotFound}
	}
	return json.Unmarshal(rowjson.Restore(value), row)
}

func (t tx) Find(_ context.Context, q query.Query, rows any) error {
	if err := match.CheckPlain(q); err != nil {
		return err
	}
	all, selects := maps.Clone(t.stored), match.Selector(q)
	maps.Copy(all, t.written)
	var found []*match.Row
	for id, value := range all {
		if row := (&match.Row{Key: id.key, Value: value}); id.table == q.Table && selects(row) {
			found = append(found, row)
		}
	}
	match.Sort(found, q)
	return match.Decode(found, q, rows)
}

func (t tx) Insert(ctx context.Context, table, key string, row any) error {
	if t.value(table, key) != nil {
		return &source.RowError{Table: table, Key: key, Err: mutate.ErrExists}
	}
	return t.Put(ctx, table, key, row)
}

func (t tx) Put(_ context.Context, table, key string, row any) error {
	value, err := encode(table, key, row)
	if err == nil {
		t.written[rowID{table, key}] = value
	}
	return err
}

func (t tx) Patch(_ context.Context, table, key string, fields any) error {
	old := t.value(table, key)
	if old == nil {
		return &source.RowError{Table: table, Key: key, Err: mutate.ErrNotFound}
	}
	patch, err := encode(table, key, fields)
	if err != nil {
		return err
	}
	value, err := rowjson.Merge(old, patch)
	if err == nil {
		t.written[rowID{table, key}] = value
	}
	return err
}

func (t tx) Delete(_ context.Context, table, key string) error {
	_, err := change.Check(source.Change{Op: source.Delete, Table: table, Key: key})
	if err == nil {
		t.written[rowID{table, key}] = nil
	}
	return err
}

// encode returns a row in stored form, if a cache would take it.
func encode(table, key string, row any) (value []byte, err error) {
	put := source.Change{Table: table, Key: key}
	put.Value, err = rowjson.Marshal(row)
	if err != nil {
		return nil, change.Fault(put, err)
	}
	checked, err := change.Check(put)
	return checked.Value, err
}
