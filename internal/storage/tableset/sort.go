package tableset

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/query"
)

// sortKey appends bytes that sort as the row does in the search's order. They end with its key.
func (s *Search) sortKey(dst []byte, row *match.Row) []byte {
	for _, term := range s.order {
		dst = appendTerm(dst, term, row.Field(term.Field))
	}
	return append(dst, row.Key...)
}

// startKey returns the least sort key that is after the cursor, or nil.
func (s *Search) startKey() []byte {
	if s.start == nil {
		return nil
	}
	key := []byte{}
	for i, term := range s.order {
		key = appendTerm(key, term, s.start.Values[i])
	}
	return s.firstAfter(append(key, s.start.Key...))
}

func appendTerm(dst []byte, term query.Sort, v query.Value) []byte {
	start := len(dst)
	dst = sortkey.Append(dst, v)
	if term.NullsHigh && v.Kind() == query.Null {
		dst[start] = sortkey.Past
	}
	if term.Desc {
		for i := start; i < len(dst); i++ {
			dst[i] = ^dst[i]
		}
	}
	return dst
}

// sorted visits, in order, the rows after the cursor that produce has. It may leave out those
// that come too late for the search to want them.
func (s *Search) sorted(fn visit, produce func(visit) error) error {
	all := spool.Sorter{Spare: s.set.Tx.SideDir()}
	defer all.Close()
	var record []byte
	keep := func(key []byte, row *match.Row) error {
		record = append(binary.AppendUvarint(record[:0], uint64(len(row.Key))), row.Value...)
		return all.Add(key, record)
	}
	var best rowList
	var key, last []byte // last is the sort key of a row that has enough others before it
	start := s.startKey()
	err := produce(func(row *match.Row) error {
		key = s.sortKey(key[:0], row)
		if bytes.Compare(key, start) < 0 || last != nil && bytes.Compare(key, last) > 0 {
			return nil
		}
		if s.want == unlimited {
			return keep(key, row)
		}
		best.add(bytes.Clone(key), row)
		if len(best.rows)/2 >= s.want {
			last = best.cut(s.want)
		}
		if best.bytes < 2*pageBytes {
			return nil
		}
		return best.each(keep)
	})
	if err == nil {
		err = best.each(keep)
	}
	if err != nil {
		return err
	}
	var row match.Row
	return all.Each(func(key, record []byte) error {
		size, n := binary.Uvarint(record)
		row = match.Row{Key: string(key[len(key)-int(size):]), Value: record[n:]}
		return fn(&row)
	})
}

// A rowList holds copies of a few rows.
type rowList struct {
	rows  []listedRow
	bytes int
}

type listedRow struct {
	sortKey []byte
	key     string
	value   []byte
}

func (l *rowList) add(sortKey []byte, row *match.Row) {
	l.rows = append(l.rows, listedRow{sortKey, row.Key, bytes.Clone(row.Value)})
	l.bytes += len(sortKey) + len(row.Value)
}

func (l *rowList) sort() {
	slices.SortFunc(l.rows, func(a, b listedRow) int { return bytes.Compare(a.sortKey, b.sortKey) })
}

// cut keeps only the first rows, and returns the sort key of the last of them.
func (l *rowList) cut(rows int) []byte {
	l.sort()
	for _, row := range l.rows[rows:] {
		l.bytes -= len(row.sortKey) + len(row.value)
	}
	l.rows = slices.Delete(l.rows, rows, len(l.rows))
	return l.rows[rows-1].sortKey
}

// each empties the list into fn.
func (l *rowList) each(fn func(sortKey []byte, row *match.Row) error) error {
	for _, row := range l.rows {
		if err := fn(row.sortKey, &match.Row{Key: row.key, Value: row.value}); err != nil {
			return err
		}
	}
	l.rows, l.bytes = l.rows[:0], 0
	return nil
}

// drain empties the list into fn, in order.
func (l *rowList) drain(fn visit) error {
	l.sort()
	return l.each(func(_ []byte, row *match.Row) error { return fn(row) })
}
