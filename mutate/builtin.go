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
func Builtins() []Mutator { return []Mutator{inserter, updater, deleter} }

// Insert adds a row whose key is not taken.
func Insert(table, key string, row any) Call { return call(inserter, table, key, row) }

// Update replaces those top-level fields of a row that fields has, with [Tx.Patch].
func Update(table, key string, fields any) Call { return call(updater, table, key, fields) }

// Delete removes a row.
func Delete(table, key string) Call {
	return Call{Mutator: deleter, Args: RowArgs{Table: table, Key: key}}
}

func call(m Mutator, table, key string, value any) Call {
	return Call{Mutator: m, Args: struct {
		RowArgs
		Value any `json:"value"`
	}{RowArgs{Table: table, Key: key}, value}}
}

// A builtin is comparable, so that it can be told from another mutator of the same name.
type builtin string

const (
	inserter builtin = "insert"
	updater  builtin = "update"
	deleter  builtin = "delete"
)

func (b builtin) Name() string { return string(b) }

func (b builtin) Run(ctx context.Context, tx Tx, args json.RawMessage) error {
	return Define(b.Name(), b.apply).Run(ctx, tx, args)
}

func (b builtin) apply(ctx context.Context, tx Tx, a RowArgs) error {
	switch b {
	case inserter:
		return tx.Insert(ctx, a.Table, a.Key, a.Value)
	case updater:
		return tx.Patch(ctx, a.Table, a.Key, a.Value)
	}
	return tx.Delete(ctx, a.Table, a.Key)
}
