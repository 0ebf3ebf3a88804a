package store

import (
	"database/sql"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/sqlgen"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Rows reads one table set in one admitted transaction. Values are in stored form.
type Rows struct {
	a       access
	set     tableSet
	indexes indexList
	overlay tableSet // if not 0, Select, Count and Get show pending mutations
	mark    string   // if not empty, a field that is set to true in each row that they have effects on
}

// Select calls fn with each row of a valid query. value is valid only until fn returns.
func (r Rows) Select(q query.Query, fn func(key string, value []byte) error) error {
	if r.overlay != 0 {
		return r.selectOverlaid(q, fn)
	}
	return r.selectFrom(r.set, q, fn)
}

func (r Rows) selectFrom(set tableSet, q query.Query, fn func(key string, value []byte) error, also ...string) error {
	text, args := sqlgen.Select(set.table(), r.indexes, q, also...)
	if set != r.overlay || r.mark == "" {
		return r.pairs(text, args, true, fn)
	}
	return r.pairs(text, args, true, func(key string, value []byte) error { return fn(key, r.marked(value)) })
}

// Values is [Rows.Select] for a caller that can sort. Either the rows come in order with
// empty keys, or they are to be sorted by the keys that they come with.
func (r Rows) Values(q query.Query, fn func(sortKey string, value []byte) error) error {
	var also []string
	if r.overlay != 0 {
		also = append(also, r.notOverlaid())
	}
	text, args, sorted := sqlgen.Values(r.set.table(), r.indexes, q, also...)
	switch {
	case r.overlay == 0:
		return r.pairs(text, args, !sorted, fn)
	case sorted:
		return r.selectOverlaid(q, func(_ string, value []byte) error { return fn("", value) })
	}
	if err := r.pairs(text, args, true, fn); err != nil {
		return err
	}
	return r.selectFrom(r.overlay, q, fn, notDeleted)
}

// pairs runs a query that yields values, after their keys if keyed.
func (r Rows) pairs(text string, args []any, keyed bool, fn func(key string, value []byte) error) error {
	var key string
	var value sql.RawBytes
	columns := []any{&key, &value}
	if !keyed {
		columns = columns[1:]
	}
	return r.a.Each(text, args, func(row sqlite.Row) error {
		if err := row.Scan(columns...); err != nil {
			return err
		}
		return fn(key, value)
	})
}

// Count returns how many rows a valid query has.
func (r Rows) Count(q query.Query) (n int, err error) {
	if r.overlay != 0 {
		return r.countOverlaid(q)
	}
	return r.countFrom(r.set, q)
}

func (r Rows) countFrom(set tableSet, q query.Query, also ...string) (n int, err error) {
	text, args := sqlgen.Count(set.table(), r.indexes, q, also...)
	err = r.a.Each(text, args, func(row sqlite.Row) error { return row.Scan(&n) })
	return n, err
}

// Len returns the number of rows in all tables.
func (r Rows) Len() (n int64, err error) {
	_, err = r.a.Get(&n, `SELECT count(*) FROM `+r.set.table())
	return n, err
}

// Bytes returns the size of all keys and values. It scans the table.
func (r Rows) Bytes() (n int64, err error) {
	_, err = r.a.Get(&n, `SELECT coalesce(sum(octet_length(key) + octet_length(value)), 0) FROM `+r.set.table())
	return n, err
}

// Table returns the name of the SQL table that holds the rows.
func (r Rows) Table() string { return r.set.table() }

// Indexed reports whether an index begins with field.
func (r Rows) Indexed(field query.Path) bool {
	return slices.ContainsFunc(r.indexes, func(index sqlgen.Index) bool { return slices.Equal(index.Fields[0], field) })
}

// Get returns the value of the row under (table, key), or nil if there is none.
func (r Rows) Get(table, key string) (value []byte, err error) {
	if r.overlay != 0 {
		switch value, err = r.getFrom(r.overlay, table, key); {
		case err != nil, string(value) == tombstone:
			return nil, err
		case value != nil:
			return r.marked(value), nil
		}
	}
	return r.getFrom(r.set, table, key)
}

func (r Rows) getFrom(set tableSet, table, key string) (value []byte, err error) {
	_, err = r.a.Scan([]any{&value}, `SELECT value FROM `+set.table()+` WHERE tbl = ? AND key = ?`, table, key)
	return value, err
}

// A Stored row also has an ID, which it keeps for as long as it is in its table set.
type Stored struct {
	source.Row
	ID int64
}

// Lookup returns the row under (table, key) with its metadata and holders.
func (r Rows) Lookup(table, key string) (row Stored, found bool, err error) {
	err = r.each(`WHERE tbl = ?2 AND key = ?3`, []any{table, key}, func(s Stored) error {
		row, found = s, true
		return nil
	})
	return row, found, err
}

// LookupAll calls fn with each stored row that a change is for, in no particular order.
func (r Rows) LookupAll(changes []change.Checked, fn func(Stored) error) error {
	keys := map[string][]string{}
	for _, c := range changes {
		keys[c.Table] = append(keys[c.Table], c.Key)
	}
	for table := range keys {
		list, err := jsonText(keys[table])
		if err == nil {
			err = r.each(`WHERE tbl = ?2 AND key IN (SELECT value FROM json_each(?3))`, []any{table, list}, fn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Each calls fn with every row, by table and key.
func (r Rows) Each(fn func(Stored) error) error { return r.each(`ORDER BY tbl, key`, nil, fn) }

// Page returns the next rows in order of ID, as many as one step handles.
func (r Rows) Page(after int64) ([]Stored, error) {
	return r.page(`WHERE id > ?2 ORDER BY id`, after)
}

// Held returns the next rows that have holder, in order of table and key. after is
// the last row of the page before, or nil.
func (r Rows) Held(holder string, after *source.Row) ([]Stored, error) {
	const held = `WHERE id IN (SELECT x.id FROM holders AS h INDEXED BY holders_by_name CROSS JOIN `
	rest := r.set.table() + ` AS x USING (tbl, key) WHERE table_set = ?1 AND holder = ?2 AND (h.tbl, h.key) `
	const order = ` (?3, ?4) ORDER BY h.tbl, h.key LIMIT ?5) ORDER BY tbl, key`
	if after == nil {
		return r.page(held+rest+`>=`+order, holder, "", "", stepRows)
	}
	return r.page(held+rest+`>`+order, holder, after.Table, after.Key, stepRows)
}

func (r Rows) page(clauses string, args ...any) (page []Stored, err error) {
	bytes := 0
	err = r.each(clauses, args, func(s Stored) error {
		page = append(page, s)
		bytes += len(s.Value)
		if bytes >= stepBytes || len(page) == stepRows {
			return errEnough
		}
		return nil
	})
	return page, unlessEnough(err)
}

// each runs a query whose parameter 1 is the table set.
func (r Rows) each(clauses string, args []any, fn func(Stored) error) error {
	text := `SELECT id, tbl, key, value, meta, (SELECT json_group_array(holder) FROM holders AS h
		WHERE table_set = ?1 AND h.tbl = r.tbl AND h.key = r.key) FROM ` + r.set.table() + ` AS r ` + clauses
	return r.a.Each(text, append([]any{r.set}, args...), func(row sqlite.Row) error {
		var s Stored
		var holders string
		if err := row.Scan(&s.ID, &s.Table, &s.Key, (*[]byte)(&s.Value), &s.Meta, &holders); err != nil {
			return err
		}
		if holders != "[]" {
			if err := scanJSON(holders, &s.Holders); err != nil {
				return err
			}
		}
		return fn(s)
	})
}

// Keys calls fn with the ID, table and key of every row. It reads only the key's index.
func (r Rows) Keys(fn func(id int64, table, key string) error) error { return r.keys("", fn) }

func (r Rows) keys(where string, fn func(id int64, table, key string) error) error {
	var id int64
	var table, key string
	return r.a.Each(`SELECT id, tbl, key FROM `+r.set.table()+` AS r`+where, nil, func(row sqlite.Row) error {
		if err := row.Scan(&id, &table, &key); err != nil {
			return err
		}
		return fn(id, table, key)
	})
}

// Tables returns the names of the tables that have rows.
func (r Rows) Tables() (names []string, err error) {
	from, _ := r.Source()
	err = r.a.Select(&names, `SELECT DISTINCT tbl FROM `+from)
	return names, err
}
