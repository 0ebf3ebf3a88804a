package tableset

import (
	"bytes"
	"database/sql"
	"iter"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
)

// A seek reads the entries under one combination of a plan's listed values.
type seek struct {
	*plan
	search *Search
	prefix []byte
	tests  predicate.Node // what each row must still be tested for

	asStored bool   // it reads the rows themselves, in no order, and no index
	leapt    []byte // if not nil, the entry before which nothing is read

	beforeRow func() error // if not nil, it may stop the seek before each row is tested
}

func (s *Search) seeksOf(p plan, tests []predicate.Node) []*seek {
	prefixes := [][]byte{s.set.ID.table(p.index.Number, s.table)}
	for _, values := range p.listed {
		longer := make([][]byte, 0, len(prefixes)*len(values))
		for _, prefix := range prefixes {
			for _, v := range values {
				longer = append(longer, extend(prefix, v))
			}
		}
		prefixes = longer
	}
	// If no index helps and no limit ends the search early, rows are read much faster as they are
	// stored. A named table may be a small share of its set, so it keeps to the index by key.
	readsAll := len(s.order) > 0 || len(tests) > 0 && s.want == unlimited && s.start == nil
	asStored := readsAll && p.index.Fields == nil && p.keys == nil && s.table == ""

	seeks := make([]*seek, len(prefixes))
	for i, prefix := range prefixes {
		seeks[i] = &seek{plan: &p, search: s, prefix: prefix, tests: predicate.Node{Of: tests}, asStored: asStored}
	}
	return seeks
}

func extend(prefix []byte, v query.Value) []byte { return sortkey.Append(slices.Clip(prefix), v) }

// exact reports whether the index has the search's whole order, so that keys break its ties.
func (k *seek) exact() bool {
	return !k.asStored && k.ordered == len(k.search.order) && k.ordered == len(k.rest())
}

// allFound reports whether every entry that k reads stands for a row of the answer.
func (k *seek) allFound() bool {
	return len(k.tests.Of) == 0 && k.search.except == 0 && !k.search.tombstones && !k.asStored && !k.repeats()
}

// stretches yields, in order, those under a prefix that the filter allows. The prefix has the
// values of so many fields after the listed ones.
func (k *seek) stretches(prefix []byte, level int) iter.Seq[stretch] {
	if level < len(k.rest()) {
		return spans(prefix, k.values(level), false)
	}
	return func(yield func(stretch) bool) {
		if k.keys == nil {
			yield(under(prefix))
		}
		for _, key := range k.keys {
			if entry := append(slices.Clip(prefix), key...); !yield(stretch{entry, next(entry)}) {
				return
			}
		}
	}
}

// spans yields the stretches under a prefix whose next value is in set.
func spans(prefix []byte, set predicate.Set, backward bool) iter.Seq[stretch] {
	at := func(c predicate.Cut) []byte {
		if c.After {
			return past(extend(prefix, c.Value))
		}
		return extend(prefix, c.Value)
	}
	return func(yield func(stretch) bool) {
		for i := range set {
			if backward {
				i = len(set) - 1 - i
			}
			if !yield(stretch{at(set[i].Lo), at(set[i].Hi)}) {
				return
			}
		}
	}
}

// scanUnder visits the rows under a prefix, in the order of the index.
func (k *seek) scanUnder(prefix []byte, level int, fn visit) error {
	if k.asStored {
		return k.read(`SELECT key, value FROM stored_rows AS r WHERE id > ? AND id <= ? AND tbl = ?`, ``, append(k.search.set.after(0), k.search.table), fn)
	}
	for r := range k.stretches(prefix, level) {
		if err := k.scan(r, false, fn); err != nil {
			return err
		}
	}
	return nil
}

// scan visits the rows of a stretch that pass the tests.
func (k *seek) scan(r stretch, backward bool, fn visit) error {
	if r = r.from(k.leapt); bytes.Compare(r.lo, r.hi) >= 0 {
		return nil
	}
	order := ` ORDER BY e.entry`
	if backward {
		order = ` ORDER BY e.entry DESC`
	}
	if k.repeats() {
		return k.scanRepeats(r, order, fn)
	}
	return k.read(`SELECT key, value FROM `+entriesToRows+` WHERE e.entry >= ? AND e.entry < ?`, order, []any{k.search.set.ID.base(), r.lo, r.hi}, fn)
}

// from returns the part of r that is not before entry.
func (r stretch) from(entry []byte) stretch {
	if bytes.Compare(entry, r.lo) > 0 {
		r.lo = entry
	}
	return r
}

func (k *seek) read(statement, order string, args []any, fn visit) error {
	if s := k.search; s.except != 0 {
		statement += ` AND ` + lacks(`coalesce(r.key, '')`)
		args = append(args, s.except.table(byKey, s.table))
	}
	tests, ctx := match.Of(k.tests), k.search.set.Tx.Scans()
	var row match.Row
	var key string
	var value sql.RawBytes
	columns, done := []any{&key, &value}, ctx.Done()
	return k.search.set.Tx.Each(statement+order, args, func(result sqlite.Row) error {
		if err := result.Scan(columns...); err != nil {
			return err
		}
		if k.beforeRow != nil {
			if err := k.beforeRow(); err != nil {
				return err
			}
		}
		row = match.Row{Key: key, Value: value, Done: done}
		passes := string(value) != Tombstone && tests.Matches(&row)
		if err := ctx.Err(); err != nil || !passes {
			return err
		}
		return fn(&row)
	})
}

// fewRepeats is how many times a row may be read, once for each of its values, before it is remembered.
const fewRepeats = 4

// scanRepeats is scan for a plan that may find a row under several values. It visits the row under the first.
func (k *seek) scanRepeats(r stretch, order string, fn visit) error {
	set := k.search.set
	untested := *k
	untested.tests = predicate.Node{}
	tests, table, wanted := match.Of(k.tests), set.ID.table(k.index.Number, k.search.table), k.bounds.Values(k.index.Fields[0])
	var entry sql.RawBytes
	var number int64
	visitIfFirst := func(row *match.Row) error {
		values := slices.DeleteFunc(slices.Clone(row.Many(k.index.Fields[0])), func(v query.Value) bool { return !wanted.Contains(v) })
		if len(values) == 0 {
			return nil
		}
		first := extend(table, slices.MinFunc(values, query.Value.Compare))
		if len(values) > fewRepeats {
			k.search.firsts[repeated{k.plan, number}] = first
		}
		passes := bytes.HasPrefix(entry, first) && tests.Matches(row)
		if err := set.Tx.Scans().Err(); err != nil || !passes {
			return err
		}
		return fn(row)
	}
	if k.search.firsts == nil {
		k.search.firsts = map[repeated][]byte{}
	}
	return set.Tx.Each(`SELECT entry, number FROM index_entries AS e WHERE entry >= ? AND entry < ?`+order, []any{r.lo, r.hi}, func(result sqlite.Row) error {
		if err := result.Scan(&entry, &number); err != nil || !bytes.HasPrefix(entry, k.search.firsts[repeated{k.plan, number}]) {
			return err
		}
		return untested.read(`SELECT key, value FROM stored_rows AS r WHERE id = ?`, ``, []any{set.ID.base() + number}, visitIfFirst)
	})
}

// repeated names a row that a plan finds many times.
type repeated struct {
	plan   *plan
	number int64
}

// count returns the number of k's rows, up to most.
func (k *seek) count(most int) (n int, err error) {
	if !k.allFound() {
		err = first(most, func(*match.Row) error { n++; return nil }, func(fn visit) error { return k.scanUnder(k.prefix, 0, fn) })
		return n, err
	}
	return k.countEntries(most)
}

// countEntries returns the number of entries that k reads, up to most.
func (k *seek) countEntries(most int) (n int, err error) {
	for r := range k.stretches(k.prefix, 0) {
		some, err := k.search.set.countEntries(r, most-n)
		if n += some; err != nil || n == most {
			return n, err
		}
	}
	return n, nil
}

func (s Set) countEntries(r stretch, most int) (n int, err error) {
	from, args := `index_entries WHERE entry >= ? AND entry < ?`, []any{r.lo, r.hi}
	if most < unlimited/2 {
		from, args = `(SELECT 1 FROM `+from+` LIMIT CAST(? AS INTEGER))`, append(args, most)
	}
	err = s.Tx.Each(`SELECT count(*) FROM `+from, args, func(row sqlite.Row) error { return row.Scan(&n) })
	return n, err
}

// leap passes over up to so many of k's first rows without reading them, if the entries alone tell
// which those are. It returns how many it has passed.
func (k *seek) leap(rows int) (passed int, err error) {
	if !k.allFound() || !k.forward(0) || k.search.start != nil {
		return 0, nil
	}
	for r := range k.stretches(k.prefix, 0) {
		if found, err := k.search.set.Tx.Scan([]any{&k.leapt}, entryAt, r.lo, r.hi, rows-passed); found || err != nil {
			return rows, err
		}
		n, err := k.search.set.countEntries(r, unlimited)
		if err != nil {
			return 0, err
		}
		passed, k.leapt = passed+n, r.hi
	}
	return passed, nil
}
