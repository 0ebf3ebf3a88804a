package tableset

import (
	"bytes"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
)

// These are the reads of SQL's joins and groupings, which take many rows and little of each.

// Unordered calls fn with each row as it is found, for a query with no window. Unless keyed is set,
// the keys may be empty.
func (s *Search) Unordered(keyed bool, fn func(key string, value []byte) error) error {
	emit := func(row *match.Row) error { return fn(row.Key, row.Value) }
	for _, k := range s.seeks() {
		much, err := k.readsMuchOfSet()
		switch {
		case err != nil:
		case much:
			err = k.inBatches(keyed || len(k.tests.Of) > 0, emit)
		default:
			err = k.scanUnder(k.prefix, 0, emit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// readsMuchOfSet reports whether k reads a whole table that is too large a share of its set to be worth picking out.
func (k *seek) readsMuchOfSet() (bool, error) {
	if k.index.Fields != nil || k.keys != nil {
		return false, nil
	}
	size, err := k.search.set.Len()
	if err != nil || k.search.table == "" {
		return true, err
	}
	share := int(size / 8)
	n, err := k.search.set.countEntries(under(k.prefix), share)
	return n == share, err
}

// A batch is the rows of a range of numbers. The first is small, in case the caller wants few rows.
// A batch that has a large row is read row by row.
const (
	firstBatch, fullBatch = 64, 1024
	batchRowBytes         = 4 << 10
)

// inBatches visits k's rows as they are stored. It has SQLite join them, since the driver takes longer
// to hand over a row than SQLite does to find it. No key has the byte 0xff, and no row a line break.
func (k *seek) inBatches(keyed bool, fn visit) error {
	const where = ` FROM stored_rows AS r WHERE id >= ? AND id < ? AND tbl = ?`
	s, tests, keys := k.search, match.Of(k.tests), `''`
	if keyed {
		keys = `coalesce(group_concat(key, x'ff'), '')`
	}
	statement := `SELECT ` + keys + `, group_concat(value, x'0a') FILTER (WHERE octet_length(value) <= ?), count(*),
		coalesce((SELECT min(id) FROM stored_rows WHERE id >= ?), 0)` + where
	var hidden []any
	if s.except != 0 {
		statement, hidden = statement+` AND `+lacks(`r.key`), []any{s.except.table(byKey, s.table)}
	}
	var b batch
	end := s.set.ID.base() + mostNumber + 1
	for next, size := s.set.ID.base()+1, int64(firstBatch); next != 0 && next < end; size = min(2*size, fullBatch) {
		numbers := []any{next, min(next+size, end), s.table}
		err := s.set.Tx.Each(statement, slices.Concat([]any{batchRowBytes, numbers[1]}, numbers, hidden), func(result sqlite.Row) error {
			return result.Scan(&b.keys, &b.values, &b.count, &next)
		})
		switch {
		case err != nil, b.count == 0:
		case b.whole(keyed):
			err = b.each(tests, fn)
		default:
			err = k.read(`SELECT key, value`+where, ``, numbers, fn)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A batch has the keys and the values of some rows, with a separator between each two.
type batch struct {
	keys   string
	values sql.RawBytes
	count  int
}

func (b *batch) whole(keyed bool) bool {
	return len(b.values) > 0 && bytes.Count(b.values, []byte("\n")) == b.count-1 && (!keyed || strings.Count(b.keys, "\xff") == b.count-1)
}

func (b *batch) each(tests match.Matcher, fn visit) error {
	var row match.Row
	for value := range bytes.SplitSeq(b.values, []byte("\n")) {
		row = match.Row{Value: value}
		row.Key, b.keys, _ = strings.Cut(b.keys, "\xff")
		if string(value) == Tombstone || !tests.Matches(&row) {
			continue
		}
		if err := fn(&row); err != nil {
			return err
		}
	}
	return nil
}

// A Tally says how rows may be counted where they would be read.
type Tally struct {
	// Fields are all that the caller needs of a row.
	Fields []query.Path
	// Typical reports whether a row can stand for all those that an index finds equal to it in these fields.
	Typical func(value []byte) bool
	// Add takes a row, and how many rows it stands for.
	Add func(key string, value []byte, rows int) error
}

// Tally is [Search.Each] for a query with no window. If an index has the fields, it reads one row of those
// that are equal in them, and counts the entries of the others. Only the first term of the order is kept.
func (s *Search) Tally(t Tally) error {
	seeks := s.seeks()
	if len(seeks) != 1 || !seeks[0].canTally(t.Fields) {
		return s.Each(func(key string, value []byte) error { return t.Add(key, value, 1) })
	}
	k := seeks[0]
	fields := k.rest()
	for len(fields) > 0 && !hasPath(t.Fields, fields[len(fields)-1]) {
		fields = fields[:len(fields)-1]
	}
	for r := range k.stretches(k.prefix, 0) {
		if err := k.tally(r, fields, t); err != nil {
			return err
		}
	}
	return nil
}

func hasPath(paths []query.Path, path query.Path) bool {
	return slices.ContainsFunc(paths, func(other query.Path) bool { return slices.Equal(other, path) })
}

func (k *seek) canTally(fields []query.Path) bool {
	order := k.search.order
	inOrder := len(order) == 0 || k.ordered > 0 && !order[0].Desc && !order[0].NullsHigh
	lacking := func(field query.Path) bool { return !hasPath(k.index.Fields, field) }
	return k.allFound() && !k.index.many() && inOrder && !slices.ContainsFunc(fields, lacking)
}

// tally parts a stretch into the runs of entries that are equal in some fields, which follow k's prefix.
func (k *seek) tally(r stretch, fields []query.Path, t Tally) error {
	const firstRow = `SELECT key, value FROM ` + entriesToRows + ` WHERE e.entry >= ? AND e.entry < ? ORDER BY e.entry LIMIT 1`
	set := k.search.set
	for bytes.Compare(r.lo, r.hi) < 0 {
		var row match.Row
		if found, err := set.Tx.Scan([]any{&row.Key, &row.Value}, firstRow, set.ID.base(), r.lo, r.hi); !found {
			return err
		}
		run := r
		if len(fields) > 0 {
			prefix := k.prefix
			for _, field := range fields {
				prefix = extend(prefix, row.Field(field))
			}
			run.hi = past(prefix)
		}
		if bytes.Compare(run.hi, r.lo) <= 0 {
			return fmt.Errorf("%w: an index entry does not fit its row", sqlite.ErrDamaged)
		}
		if err := k.addRun(run, &row, t); err != nil {
			return err
		}
		r.lo = run.hi
	}
	return nil
}

func (k *seek) addRun(run stretch, first *match.Row, t Tally) error {
	if !t.Typical(first.Value) {
		return k.scan(run, false, func(row *match.Row) error { return t.Add(row.Key, row.Value, 1) })
	}
	n, err := k.search.set.countEntries(run, unlimited)
	if err != nil || n == 0 {
		return err
	}
	return t.Add(first.Key, first.Value, n)
}
