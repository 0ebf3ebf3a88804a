package tableset_test

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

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

// A counter counts the rows that statements yield.
type counter struct {
	sqlite.Querier
	rows, statements int
}

func (c *counter) Each(text string, args []any, fn func(sqlite.Row) error) error {
	c.statements++
	return c.Querier.Each(text, args, func(row sqlite.Row) error {
		c.rows++
		return fn(row)
	})
}

// A store is a set in a write transaction that lasts for its test.
type store struct {
	tableset.Set
	read *counter
}

func open(t *testing.T) *store {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"), sqlite.Config{})
	check(t, err)
	begun, end, ended := make(chan *sqlite.Tx), make(chan struct{}), make(chan error)
	go func() {
		ended <- db.Write(t.Context(), func(tx *sqlite.Tx) error {
			begun <- tx
			<-end
			return nil
		})
	}()
	s := &store{read: &counter{Querier: <-begun}}
	s.Tx = s.read
	t.Cleanup(func() {
		close(end)
		check(t, errors.Join(<-ended, db.Close()))
	})
	return s
}

// fill moves to a new set. The earlier ones stay, as those of other collections would.
func (s *store) fill(t failer, rows []querymodel.Row, indexes ...tableset.Index) {
	id, err := tableset.Create(s.Tx)
	check(t, err)
	s.Set = tableset.Set{Tx: s.Tx, ID: id}
	s.declare(indexes)
	editor := s.Edit()
	for _, row := range rows {
		_, err := editor.Apply(change.PutOf(source.Row{Table: row.Table, Key: row.Key, Value: stored(t, row)}))
		check(t, err)
	}
	check(t, editor.Flush())
}

func (s *store) declare(indexes []tableset.Index) []tableset.Index {
	for _, ix := range indexes {
		ix.Number = tableset.FirstIndex + int64(len(s.Indexes))
		s.Indexes = append(s.Indexes, ix)
	}
	return s.Indexes[len(s.Indexes)-len(indexes):]
}

// index builds more indexes on the rows that are there.
func (s *store) index(t failer, indexes ...tableset.Index) {
	entries, err := s.IndexEntries(s.declare(indexes))
	check(t, err)
	defer entries.Close()
	check(t, entries.Batches(s.Add))
}

// using returns the store with only some of its indexes.
func (s *store) using(indexes []tableset.Index) *store {
	with := *s
	with.Indexes = slices.Clone(indexes)
	return &with
}

func stored(t failer, row querymodel.Row) []byte {
	value, err := rowjson.Append(nil, row.Value)
	check(t, err)
	return value
}

func on(fields ...string) (ix tableset.Index) {
	for _, field := range fields {
		ix.Fields = append(ix.Fields, query.ParsePath(field))
	}
	return ix
}

func (s *store) find(t failer, q query.Query) (found []querymodel.Row) {
	t.Helper()
	check(t, q.Validate())
	check(t, s.Search(q).Each(func(key string, value []byte) error {
		found = append(found, querymodel.Row{Table: q.Table, Key: key, Value: slices.Clone(rowjson.Restore(value))})
		return nil
	}))
	return found
}

func (s *store) count(t failer, q query.Query) int {
	t.Helper()
	n, err := s.Search(q).Count()
	check(t, err)
	return n
}

func keys(rows []querymodel.Row) string {
	list := make([]string, len(rows))
	for i, row := range rows {
		list[i] = row.Key
	}
	return strings.Join(list, " ")
}
