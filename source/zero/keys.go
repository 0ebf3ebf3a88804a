package zero

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// ErrKeys says that [Server.Keys] lacks a table that the server sends, or does not fit the
// database. It comes with [source.ErrPermanent].
var ErrKeys = errors.New("the keys do not fit the server's tables")

// errOtherKey says that the server deletes rows by other columns than a table's key.
var errOtherKey = source.Permanent(ErrKeys)

// keys are the columns of each table's primary key. A put of the protocol has no key but those.
type keys map[string][]string

func checkKeys(given map[string][]string) (keys, error) {
	if len(given) == 0 {
		return nil, errors.New(`Keys must have each table's primary key, as in {"issues": {"id"}}, since the server does not tell`) //nolint:staticcheck // Keys is a field
	}
	checked := keys{}
	for table, columns := range given {
		distinct := slices.Compact(slices.Sorted(slices.Values(columns)))
		if table == "" || len(columns) == 0 || len(distinct) < len(columns) || distinct[0] == "" {
			return nil, fmt.Errorf("the key of the table %q must be one or more columns, each named once", table)
		}
		checked[table] = slices.Clone(columns)
	}
	return checked, nil
}

// schema has the server check that each key is unique. It lists no columns, since it filters none.
func (k keys) schema() *zerowire.Schema {
	schema := &zerowire.Schema{Tables: map[string]zerowire.Table{}}
	for table, columns := range k {
		schema.Tables[table] = zerowire.Table{Columns: map[string]zerowire.Column{}, PrimaryKey: columns}
	}
	return schema
}

// ofRow returns the key of a whole row.
func (k keys) ofRow(table string, row json.RawMessage) (string, error) {
	columns, known := k[table]
	if !known {
		return "", source.Permanent(fmt.Errorf("%w: the server sends rows of the table %.80q, so give its primary key; its columns are %.80q",
			ErrKeys, table, columnsOf(row)))
	}
	values := make([]any, len(columns))
	gjson.ParseBytes(row).ForEach(func(name, value gjson.Result) bool {
		if i := slices.Index(columns, name.Str); i >= 0 && value.Type != gjson.Null && value.Type != gjson.JSON {
			values[i] = json.RawMessage(value.Raw)
		}
		return true
	})
	for i, value := range values {
		if value == nil {
			return "", source.Permanent(fmt.Errorf("%w: a row of the table %q has no string, number or boolean in %q; its columns are %.80q",
				ErrKeys, table, columns[i], columnsOf(row)))
		}
	}
	return query.Key(values...), nil
}

// A keySign is what the deletes of a table's rows show of the server's key. A later sign outranks an earlier.
type keySign int

const (
	noDelete keySign = iota
	// widerKey is a delete by more columns than the key has. A group with such a key sends a change of
	// the others as a put and a delete of one row, in either order. But the authority also names a column
	// that equals the key by chance, if the group was begun without the table.
	widerKey
	sameKey
)

// signOf returns what an operation shows, once [keys.ofID] has accepted it.
func (k keys) signOf(op zerowire.RowOp) keySign {
	switch {
	case op.Op != zerowire.OpDel:
		return noDelete
	case k[op.Table] != nil && len(columnsOf(op.ID)) > len(k[op.Table]):
		return widerKey
	}
	return sameKey
}

// ofID returns the key that a del or an update names, which may have further columns. See [widerKey].
func (k keys) ofID(table string, id json.RawMessage) (string, error) {
	theirs := columnsOf(id)
	if slices.ContainsFunc(k[table], func(column string) bool { return !slices.Contains(theirs, column) }) {
		return "", fmt.Errorf("%w: the server's key of the table %q is %.80q, not %q", errOtherKey, table, theirs, k[table])
	}
	return k.ofRow(table, id)
}

func columnsOf(row json.RawMessage) []string {
	return slices.Sorted(maps.Keys(gjson.ParseBytes(row).Map()))
}
