package electrictest

import (
	"cmp"
	"fmt"
	"slices"
)

// A Row gives columns their values by name. A value is nil, a bool, a number, a
// [time.Time], a []byte for bytea, a slice for an array, anything that marshals for
// json, or a string in Postgres's own text for any type.
type Row map[string]any

// A Tx collects the statements of one transaction. The first that fails makes
// [Server.Transact] fail. A Tx is for one goroutine.
type Tx struct {
	server     *Server
	tables     map[string]*table // by the names used so far
	statements []statement
	err        error
}

// A statement is an insert if key is nil, and a delete if set is.
type statement struct {
	table    *table
	key, set cells
	given    []int // the columns that an update sets
}

// Transact commits what build writes, whole or not at all, and returns the
// transaction's ID. While build runs the transaction is in progress, and the server
// goes on serving and committing others.
func (s *Server) Transact(build func(*Tx)) (txid uint64, err error) {
	s.update(func() { txid = s.db.begin() })
	tx := &Tx{server: s, tables: map[string]*table{}}
	build(tx)
	s.update(func() {
		if tx.err == nil {
			tx.err = s.db.run(txid, tx.statements)
		}
		s.db.end(txid)
	})
	if tx.err != nil {
		return 0, fmt.Errorf("electrictest: %w", tx.err)
	}
	return txid, nil
}

// Insert is [Tx.Insert] in a transaction of its own.
func (s *Server) Insert(table string, rows ...Row) (txid uint64, err error) {
	return s.Transact(func(tx *Tx) { tx.Insert(table, rows...) })
}

// Update is [Tx.Update] in a transaction of its own.
func (s *Server) Update(table string, set Row, key ...any) (txid uint64, err error) {
	return s.Transact(func(tx *Tx) { tx.Update(table, set, key...) })
}

// Delete is [Tx.Delete] in a transaction of its own.
func (s *Server) Delete(table string, key ...any) (txid uint64, err error) {
	return s.Transact(func(tx *Tx) { tx.Delete(table, key...) })
}

// Truncate empties a table and drops its shapes, so that their clients get a 409.
func (s *Server) Truncate(table string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := s.db.table(table)
	if err != nil {
		return fmt.Errorf("electrictest: %w", err)
	}
	t.resetAt = len(s.db.commits)
	for _, v := range t.current {
		v.died = t.resetAt
	}
	clear(t.current)
	s.db.commit(s.db.begin(), nil, "truncate "+t.name)
	s.wake()
	return nil
}

// Insert adds rows. A column that a row does not name is null.
func (tx *Tx) Insert(table string, rows ...Row) {
	if t := tx.table(table); t != nil {
		for _, row := range rows {
			tx.statements = append(tx.statements, statement{table: t, set: tx.cells(t, row)})
		}
	}
}

// Update sets columns, those of the key too, in the row whose primary key has the
// values key. The row must exist.
func (tx *Tx) Update(table string, set Row, key ...any) {
	if t := tx.table(table); t != nil {
		update := statement{table: t, key: tx.key(t, key), set: tx.cells(t, set)}
		for name := range set {
			update.given = append(update.given, t.column(name))
		}
		tx.statements = append(tx.statements, update)
	}
}

// Delete removes the row whose primary key has the values key. The row must exist.
func (tx *Tx) Delete(table string, key ...any) {
	if t := tx.table(table); t != nil {
		tx.statements = append(tx.statements, statement{table: t, key: tx.key(t, key)})
	}
}

func (tx *Tx) fail(err error) { tx.err = cmp.Or(tx.err, err) }

func (tx *Tx) table(name string) *table {
	if t := tx.tables[name]; t != nil {
		return t
	}
	tx.server.mu.Lock()
	defer tx.server.mu.Unlock()
	t, err := tx.server.db.table(name)
	tx.fail(err)
	tx.tables[name] = t
	return t
}

func (tx *Tx) cells(t *table, row Row) cells {
	out := slices.Repeat(cells{null}, len(t.columns))
	for name, value := range row {
		at := t.column(name)
		if at < 0 {
			tx.fail(fmt.Errorf("table %q has no column %q", t.name, name))
			continue
		}
		var err error
		out[at], err = t.columns[at].cell(value)
		tx.fail(err)
	}
	return out
}

func (tx *Tx) key(t *table, values []any) cells {
	if len(values) != len(t.key) {
		tx.fail(fmt.Errorf("the key of table %q has %d columns, not %d", t.name, len(t.key), len(values)))
		return nil
	}
	row := Row{}
	for i, at := range t.key {
		row[t.columns[at].Name] = values[i]
	}
	return tx.cells(t, row)
}

func (db *database) run(id uint64, statements []statement) error {
	changes := make([]change, 0, len(statements))
	for _, st := range statements {
		c, err := st.run(len(db.commits))
		if err != nil {
			for _, done := range slices.Backward(changes) {
				done.undo()
			}
			return err
		}
		changes = append(changes, c)
	}
	db.commit(id, changes, "")
	return nil
}

func (st statement) run(at int) (change, error) {
	t := st.table
	if st.key == nil {
		return t.replace(nil, st.set, at)
	}
	before := t.current[t.keyOf(st.key)]
	if before == nil {
		return change{}, fmt.Errorf("table %q has no row with the key %q", t.name, t.keyOf(st.key))
	}
	var after cells
	if st.set != nil {
		after = slices.Clone(before.cells)
		for _, i := range st.given {
			after[i] = st.set[i]
		}
	}
	return t.replace(before, after, at)
}
