package live

import (
	"cmp"
	"context"
	"encoding/hex"
	"maps"
	"slices"
	"strconv"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/query"
)

// totals keeps the groups of a query current. It holds no row but those of pending mutations: the
// change log has the old value of each other row that changes.
type totals struct {
	collection string
	rows       query.Query // the table and the filter
	spec       *query.Group
	matcher    match.Matcher
	stop       func()

	loaded  bool
	subset  demand.Key
	pending map[string][]byte // what was last counted for each row that pending mutations have written

	groups    map[string]*tally // by the sort key of their values
	changed   map[string]bool   // since takeChanged
	regrouped bool              // one has come or gone since takeRegrouped
	id        []byte            // room for a key
}

// A tally is one group.
type tally struct {
	by    []query.Value
	rows  int
	parts []part // one for each total, and then one for each of by
}

func newTotals(collection string, q query.Query, w watcher) *totals {
	return &totals{
		collection: collection, rows: query.Query{Table: q.Table, Filter: q.Filter}, spec: q.Group, matcher: match.Compile(q.Filter),
		stop: w.trackTable(collection, q.Table), changed: map[string]bool{},
	}
}

func (t *totals) close() {
	if t != nil {
		t.stop()
	}
}

// fill reads every row the first time. After that it reads only those of groups whose least or
// greatest values have all left.
func (t *totals) fill(copies read.Copies) error {
	s := copies[t.collection]
	if t.loaded {
		return t.mend(s)
	}
	subset, err := s.Require(t.rows)
	if err != nil {
		return err
	}
	t.touchAll()
	t.groups, t.pending, t.subset = map[string]*tally{}, map[string][]byte{}, subset.Key
	if len(t.spec.By) == 0 {
		t.groupOf(&match.Row{})
	}
	err = s.Rows.EachPending(t.rows.Table, func(key string, value []byte) { t.pending[key] = value })
	if err == nil {
		err = scan(s, t.rows, func(row *match.Row) { t.count(t.groupOf(row), row, 1) })
	}
	t.touchAll()
	t.loaded, t.regrouped = err == nil, true
	return err
}

func (t *totals) touchAll() {
	for id := range t.groups {
		t.changed[id] = true
	}
}

// scan visits the rows of a query in no order.
func scan(s *read.Copy, q query.Query, fn func(*match.Row)) error {
	var row match.Row
	return s.Rows.Values(q, func(_ []byte, key string, value []byte) error {
		row = match.Row{Key: key, Value: value}
		fn(&row)
		return nil
	})
}

// find returns a row's group if there is one, and leaves its key in t.id.
func (t *totals) find(row *match.Row) *tally {
	t.id = t.id[:0]
	for _, field := range t.spec.By {
		t.id = sortkey.Append(t.id, row.Field(field))
	}
	return t.groups[string(t.id)]
}

func (t *totals) groupOf(row *match.Row) *tally {
	g := t.find(row)
	if g == nil {
		g = &tally{}
		for _, field := range t.spec.By {
			g.by = append(g.by, row.Field(field))
		}
		g.parts = newParts(t.spec.Totals, g.by)
		t.groups[string(t.id)], t.regrouped = g, true
	}
	return g
}

// count adds a row to its group, or with a sign of -1 takes it out.
func (t *totals) count(g *tally, row *match.Row, sign int) {
	g.rows += sign
	for i, total := range t.spec.Totals {
		if g.parts[i] != nil {
			g.parts[i].add(row.Field(total.Field), sign)
		}
	}
	for i, spellings := range g.parts[len(t.spec.Totals):] {
		if spellings != nil {
			spellings.add(row.Field(t.spec.By[i]), sign)
		}
	}
}

// apply takes in the rows that have changed since a version.
func (t *totals) apply(s *read.Copy, since int64, changed map[string]*match.Row) error {
	if !t.loaded || len(changed) == 0 {
		return nil
	}
	old, known, err := s.Old(t.rows.Table, since)
	if err != nil || !known {
		t.loaded = false
		return err
	}
	for key, row := range changed {
		before, err := t.counted(s, key, old)
		if err != nil {
			return err
		}
		// The new value comes first, so that a group is not dropped only to be made again.
		t.change(row, 1)
		t.change(&match.Row{Key: key, Value: before}, -1)

		pending, err := s.Rows.Pending(t.rows.Table, key)
		if err != nil {
			return err
		}
		if delete(t.pending, key); pending {
			t.pending[key] = row.Value
		}
	}
	return nil
}

// counted returns the value with which a row was last counted.
func (t *totals) counted(s *read.Copy, key string, old map[string][]byte) ([]byte, error) {
	if value, found := t.pending[key]; found {
		return value, nil
	}
	if value, found := old[key]; found {
		return value, nil
	}
	return s.Confirmed().Rows.Get(t.rows.Table, key)
}

func (t *totals) change(row *match.Row, sign int) {
	if row.Value == nil || !t.matcher.Matches(row) {
		return
	}
	g := t.groupOf(row)
	t.count(g, row, sign)
	if len(t.spec.Totals) > 0 || g.rows <= 1 || slices.ContainsFunc(g.by, query.Value.IsTime) {
		t.changed[string(t.id)] = true
	}
	if g.rows == 0 && len(t.spec.By) > 0 {
		delete(t.groups, string(t.id))
		t.regrouped = true
	}
}

// mend counts again the groups that no longer know one of their totals.
func (t *totals) mend(s *read.Copy) error {
	lost := map[*tally]bool{}
	narrow := query.Filter{Op: query.OpIn}
	for id := range t.changed {
		g := t.groups[id]
		if g == nil || !slices.ContainsFunc(g.parts, func(p part) bool { return p != nil && p.lost() }) {
			continue
		}
		lost[g], g.rows, g.parts = true, 0, newParts(t.spec.Totals, g.by)
		if len(g.by) > 0 && match.Links(g.by[0]) {
			narrow.Field, narrow.Values = t.spec.By[0], append(narrow.Values, g.by[0])
		}
	}
	if len(lost) == 0 {
		return nil
	}
	q := t.rows
	if len(narrow.Values) == len(lost) {
		q = q.Where(query.Query{Filter: narrow})
	}
	return scan(s, q, func(row *match.Row) {
		if g := t.find(row); lost[g] {
			t.count(g, row, 1)
		}
	})
}

// takeRegrouped reports whether a group has come or gone, for a caller that needs no totals.
func (t *totals) takeRegrouped() bool {
	regrouped := t.regrouped
	t.regrouped, t.changed = false, map[string]bool{}
	return regrouped
}

// takeChanged returns the keys of the groups that have changed, come or gone.
func (t *totals) takeChanged() []string {
	ids := slices.Collect(maps.Keys(t.changed))
	t.changed = map[string]bool{}
	return ids
}

// result returns a group as a row, with no value if it is gone. Its key sorts as the group's values do.
func (t *totals) result(id string) *match.Row {
	row, g := &match.Row{Key: hex.EncodeToString([]byte(id))}, t.groups[id]
	if g == nil {
		return row
	}
	row.Value = []byte("{}")
	for i, name := range t.spec.Names() {
		var text []byte
		switch total := i - len(g.by); {
		case total < 0 && g.by[i].IsTime():
			text = g.parts[len(t.spec.Totals)+i].text()
		case total < 0:
			text = valueText(g.by[i])
		case g.parts[total] == nil:
			text = strconv.AppendInt(nil, int64(g.rows), 10)
		default:
			text = g.parts[total].text()
		}
		row.Value = rowjson.With(row.Value, name, text)
	}
	return row
}

// selectRows calls fn with every group's result after q's cursor, in q's order.
func (t *totals) selectRows(ctx context.Context, q query.Query, fn func(key string, value []byte) error) error {
	var results []Result
	for id := range t.groups {
		if err := ctx.Err(); err != nil {
			return err
		}
		row := t.result(id)
		if at := row.Position(q.Order); match.PastStart(q, at) {
			results = append(results, Result{Value: row.Value, Position: at})
		}
	}
	slices.SortFunc(results, func(a, b Result) int { return match.Compare(q.Order, a.Position, b.Position) })
	for _, r := range results {
		if err := cmp.Or(ctx.Err(), fn(r.Position.Key, r.Value)); err != nil {
			return err
		}
	}
	return nil
}
