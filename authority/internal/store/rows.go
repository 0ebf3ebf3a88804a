package store

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
)

const (
	// chunk is how many rows one statement names. At their limit they fit one PostgreSQL message.
	chunk = 50
	// idBytes keeps an ID within the 2,704 bytes of a PostgreSQL index entry.
	idBytes = 512
	// TableBytes limits a table's name, so that all of it is in its rows' IDs.
	TableBytes = 256
)

// A Name says which row: its table, which has no slash, then a slash and its key.
type Name string

// NameOf returns the name of a row.
func NameOf(table, key string) Name { return Name(table + "/" + key) }

// Split is the inverse of [NameOf].
func (n Name) Split() (table, key string) {
	table, key, _ = strings.Cut(string(n), "/")
	return table, key
}

func (n Name) id() []byte {
	if len(n) <= idBytes {
		return []byte(n)
	}
	sum := sha256.Sum256([]byte(n))
	return append([]byte(n[:idBytes]), sum[:]...)
}

// A Row has a value in stored form, or nil if it is absent.
type Row struct {
	Name     Name
	Revision int64 // 0 if it was never written
	Value    []byte
}

// Fields returns r in the form that filters test.
func (r Row) Fields() *match.Row {
	_, key := r.Name.Split()
	return &match.Row{Key: key, Value: r.Value}
}

// Get returns a row, which may be absent.
func (tx *Tx) Get(name Name) (Row, error) {
	row := Row{Name: name}
	_, err := tx.get(`SELECT revision, value FROM claimcache_rows WHERE id = ?`, []any{name.id()}, &row.Revision, &row.Value)
	return row, err
}

// bounds returns the half-open range of a table's IDs.
func bounds(table string) (first, end []byte) { return []byte(table + "/"), []byte(table + "0") }

func (tx *Tx) rows(where string, args []any, fn func(Row) error) error {
	var row Row
	return tx.each(`SELECT name, revision, value FROM claimcache_rows WHERE `+where, args,
		[]any{&row.Name, &row.Revision, &row.Value}, func() error { return fn(row) })
}

func (tx *Tx) among(where string, values []any, fn func(Row) error) error {
	for some := range slices.Chunk(values, chunk) {
		if err := tx.rows(fmt.Sprintf(where, repeat("?", len(some))), some, fn); err != nil {
			return err
		}
	}
	return nil
}

func repeat(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }

// insert runs a statement whose %s stands for tuples of width values.
func (tx *Tx) insert(statement string, width int, values []any) error {
	for some := range slices.Chunk(values, width*chunk) {
		if err := tx.Exec(fmt.Sprintf(statement, repeat("("+repeat("?", width)+")", len(some)/width)), some...); err != nil {
			return err
		}
	}
	return nil
}

// Put writes rows as revision [Tx.Next], with their history. It is called once in a
// transaction, with each name once. A row with no value becomes a tombstone if it was present.
func (tx *Tx) Put(rows []Row) error {
	slices.SortFunc(rows, func(a, b Row) int { return strings.Compare(string(a.Name), string(b.Name)) })
	for some := range slices.Chunk(rows, chunk) {
		if err := tx.put(some); err != nil {
			return err
		}
	}
	return nil
}

func (tx *Tx) put(rows []Row) error {
	ids := make([]any, len(rows))
	for i, row := range rows {
		ids[i] = row.Name.id()
	}
	stored := make(map[Name]Row, len(rows))
	if err := tx.among(`id IN (%s)`, ids, func(row Row) error { stored[row.Name] = row; return nil }); err != nil {
		return err
	}
	var history, current []any
	var terms termChanges
	for i, row := range rows {
		old := stored[row.Name]
		if old.Value == nil && row.Value == nil {
			continue
		}
		history = append(history, tx.Next(), ids[i], old.Revision, nullable(old.Value))
		current = append(current, ids[i], []byte(row.Name), tx.Next(), nullable(row.Value))
		if err := terms.add(tx.head.indexes, row.Name, old.Value, row.Value); err != nil {
			return err
		}
	}
	if err := tx.insert(`INSERT INTO claimcache_history VALUES %s`, 4, history); err != nil {
		return err
	}
	const upsert = `INSERT INTO claimcache_rows VALUES %s ON CONFLICT (id) DO UPDATE SET revision = excluded.revision, value = excluded.value`
	if err := tx.insert(upsert, 4, current); err != nil {
		return err
	}
	if err := terms.write(tx); err != nil || !terms.timed {
		return err
	}
	return tx.saveIndexes()
}

func nullable(value []byte) any {
	if value == nil {
		return nil
	}
	return value
}

// EverHad reports whether a row of table has ever been written.
func (tx *Tx) EverHad(table string) (bool, error) {
	first, end := bounds(table)
	return tx.get(`SELECT id FROM claimcache_rows WHERE id >= ? AND id < ? ORDER BY id LIMIT 1`, []any{first, end}, new([]byte))
}

// Tables returns those in which a row has ever been written. It takes a statement for each.
func (tx *Tx) Tables() (tables []string, err error) {
	for from := []byte{0}; ; {
		var id Name
		if found, err := tx.get(`SELECT id FROM claimcache_rows WHERE id >= ? ORDER BY id LIMIT 1`, []any{from}, &id); !found {
			return tables, err
		}
		table, _ := id.Split()
		tables = append(tables, table)
		_, from = bounds(table)
	}
}

// SQLTables returns the names of the database's own tables and views.
func (tx *Tx) SQLTables() (names []string, err error) {
	var name string
	err = tx.each(tx.db.Tables, nil, []any{&name}, func() error {
		names = append(names, name)
		return nil
	})
	return names, err
}
