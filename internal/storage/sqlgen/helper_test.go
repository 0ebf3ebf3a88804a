package sqlgen_test

import (
	"database/sql"
	"strings"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/sqlgen"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/query"
)

const table = "rows_7"

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func check(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%.1000v", err)
	}
}

type store struct {
	*sql.DB
	indexes []sqlgen.Index
}

func open(t testing.TB) *store {
	db, err := sql.Open("sqlite", ":memory:")
	check(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { db.Close() })
	return &store{DB: db}
}

func (s *store) exec(t failer, text string, args ...any) {
	t.Helper()
	_, err := s.Exec(text, args...)
	check(t, err)
}

// fill replaces the table.
func (s *store) fill(t failer, rows []querymodel.Row, indexes ...sqlgen.Index) {
	s.exec(t, `DROP TABLE IF EXISTS rows_7;
		CREATE TABLE rows_7(tbl TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, meta BLOB);
		CREATE UNIQUE INDEX rows_7_key ON rows_7(tbl, key)`)
	for _, row := range rows {
		s.exec(t, "INSERT INTO rows_7(tbl, key, value) VALUES (?, ?, ?)", row.Table, row.Key, string(stored(t, row)))
	}
	s.indexes = nil
	s.index(t, indexes...)
}

func (s *store) index(t failer, indexes ...sqlgen.Index) {
	for _, ix := range indexes {
		s.exec(t, sqlgen.CreateIndex(table, ix))
	}
	s.indexes = append(s.indexes, indexes...)
}

func stored(t failer, row querymodel.Row) []byte {
	value, err := rowjson.Append(nil, row.Value)
	check(t, err)
	return value
}

func on(fields ...string) (ix sqlgen.Index) {
	for _, field := range fields {
		ix.Fields = append(ix.Fields, query.ParsePath(field))
	}
	return ix
}

func (s *store) find(t failer, q query.Query) (found []querymodel.Row) {
	t.Helper()
	check(t, q.Validate())
	text, args := sqlgen.Select(table, s.indexes, q)
	rows, err := s.Query(text, args...)
	check(t, err)
	defer rows.Close()
	for rows.Next() {
		var value []byte
		row := querymodel.Row{Table: q.Table}
		check(t, rows.Scan(&row.Key, &value))
		row.Value = rowjson.Restore(value)
		found = append(found, row)
	}
	check(t, rows.Err())
	return found
}

func (s *store) count(t failer, q query.Query) (n int) {
	t.Helper()
	text, args := sqlgen.Count(table, s.indexes, q)
	check(t, s.QueryRow(text, args...).Scan(&n))
	return n
}

func keys(rows []querymodel.Row) string {
	list := make([]string, len(rows))
	for i, row := range rows {
		list[i] = row.Key
	}
	return strings.Join(list, " ")
}
