package mutate

import (
	"context"
	"encoding/json"
)

// RowArgs are the arguments of the built-in mutators "insert", "update" and "delete".
type RowArgs struct {
	Table string          `json:"table,omitempty"`
	Key   string          `json:"key"`
	Value json.RawMessage `json:"value,omitempty"` // the row to insert, or the fields to update
}

// Builtins returns the mutators behind [Insert], [Update] and [Delete]. Every client has
// them. A server that accepts them lets its clients write any row.
func Builtins() []Mutator { return []Mutator{inserter(), updater(), deleter()} }

// Insert adds a row whose key is not taken.
func Insert(table, key string, row any) Call { return call(inserter(), table, key, row) }

// Update replaces those top-level fields of a row that fields has, with [Tx.Patch].
func Update(table, key string, fields any) Call { return call(updater(), table, key, fields) }

// Delete removes a row.
func Delete(table, key string) Call { return deleter().With(RowArgs{Table: table, Key: key}) }

func call(m Mutator, table, key string, value any) Call {
	return Call{Mutator: m, Args: struct {
		RowArgs
		Value any `json:"value"`
	}{RowArgs{Table: table, Key: key}, value}}
}

func inserter() Definition[RowArgs] {
	return Define("insert", func(ctx context.Context, tx Tx, a RowArgs) error { return tx.Insert(ctx, a.Table, a.Key, a.Value) })
}

func updater() Definition[RowArgs] {
	return Define("update", func(ctx context.Context, tx Tx, a RowArgs) error { return tx.Patch(ctx, a.Table, a.Key, a.Value) })
}

func deleter() Definition[RowArgs] {
	return Define("delete", func(ctx context.Context, tx Tx, a RowArgs) error { return tx.Delete(ctx, a.Table, a.Key) })
}
