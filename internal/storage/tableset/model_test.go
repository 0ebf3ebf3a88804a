package tableset_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

func TestQueriesAgreeWithTheModel(t *testing.T) {
	s := open(t)
	seeded.Check(t, func(t *rapid.T) {
		rows := querymodel.Rows().Draw(t, "rows")
		s.fill(t, rows)
		for _, q := range rapid.SliceOfN(querymodel.Query(), 1, 20).Draw(t, "queries") {
			want := querymodel.Find(rows, q)
			same(t, "match", q, findInGo(t, rows, q), want)
			s.using(nil).agrees(t, q, want)
			before := len(s.Indexes)
			s.index(t, rapid.SliceOfN(indexFor(q), 1, 2).Draw(t, "indexes")...)
			s.using(s.Indexes[before:]).agrees(t, q, want)
			s.agrees(t, q, want)
		}
	})
}

func TestArraysSearchAndFoldedFieldsAgreeWithTheModel(t *testing.T) {
	s := open(t)
	seeded.Check(t, func(t *rapid.T) {
		rows := querymodel.RichRows().Draw(t, "rows")
		s.fill(t, rows, on(querymodel.RichIndex().Draw(t, "index")...))
		s.index(t, on(querymodel.RichIndex().Draw(t, "index")...))
		for _, q := range rapid.SliceOfN(querymodel.RichQuery(), 4, 8).Draw(t, "queries") {
			want := querymodel.Find(rows, q)
			for _, indexes := range [][]tableset.Index{nil, s.Indexes[:1], s.Indexes} {
				s.using(indexes).agrees(t, q, want)
			}
			wider := match.ForSource(q)
			if wider.Take != nil || wider.Skip > 0 || wider.Start != nil {
				continue
			}
			for _, row := range want {
				if !querymodel.Selects(wider.Filter, row) {
					t.Fatalf("a source is asked %s for %s, which leaves out %s", show(wider), show(q), row)
				}
			}
		}
	})
}

// Each row is there many times, so that more of them tie than are sorted as they are met.
func TestQueriesAgreeWithTheModelAmongManyTies(t *testing.T) {
	s := open(t)
	seeded.Check(t, func(t *rapid.T) {
		var rows []querymodel.Row
		for i, row := range querymodel.Rows().Draw(t, "rows") {
			for j := range rapid.SampledFrom([]int{1, 1, 2, 32, 40}).Draw(t, "copies") {
				rows = append(rows, querymodel.Row{Table: row.Table, Key: fmt.Sprint(j*7%41, "-", i), Value: row.Value})
			}
		}
		q := querymodel.Query().Draw(t, "query")
		if rapid.Bool().Draw(t, "unfiltered") {
			q.Filter = query.Filter{}
		}
		s.fill(t, rows, indexFor(q).Draw(t, "index"))
		s.agrees(t, q, querymodel.Find(rows, q))
		q = q.Offset(rapid.IntRange(0, 70).Draw(t, "offset")).Limit(rapid.IntRange(0, 70).Draw(t, "limit"))
		s.agrees(t, q, querymodel.Find(rows, q))
	})
}

func TestPagesMakeUpTheWholeResult(t *testing.T) {
	s := open(t)
	seeded.Check(t, func(t *rapid.T) {
		rows, q := querymodel.Rows().Draw(t, "rows"), querymodel.Query().Draw(t, "query")
		q.Start, q.Skip, q.Take = nil, 0, nil
		s.fill(t, rows, indexFor(q).Draw(t, "index"))
		size := rapid.IntRange(1, 3).Draw(t, "size")
		var got []querymodel.Row
		for page := s.find(t, q.Limit(size)); len(page) > 0 && len(got) <= len(rows); {
			got = append(got, page...)
			last := match.Row{Key: page[len(page)-1].Key, Value: stored(t, page[len(page)-1])}
			page = s.find(t, q.After(last.Position(q.Order).Cursor()).Limit(size))
		}
		same(t, "paging", q, got, querymodel.Find(rows, q))
	})
}

// Rounding differs soonest halfway between two floats, so each number is the start
// of the digits of such a point.
func TestNumbersRoundAlike(t *testing.T) {
	s := open(t)
	seeded.Check(t, func(t *rapid.T) {
		var rows []querymodel.Row
		low := math.Float64frombits(rapid.Uint64Range(0, math.Float64bits(math.MaxFloat64)-1).Draw(t, "bits") * 0x9e3779b97f4a7c15 % math.Float64bits(math.MaxFloat64))
		half := new(big.Float).SetPrec(64).Add(big.NewFloat(low), big.NewFloat(math.Nextafter(low, math.Inf(1))))
		half.Quo(half, big.NewFloat(2))
		for digits := 15; digits < 25; digits++ {
			rows = append(rows, querymodel.Row{Key: strconv.Itoa(digits), Value: fmt.Appendf(nil, `{"a":%s}`, half.Text('e', digits))})
		}
		s.fill(t, rows)
		for _, q := range []query.Query{query.Lte("a", low), query.In("a", low, 1, 2, 3, 4, 5, 6, 7, 8)} {
			same(t, "match", q, findInGo(t, rows, q), querymodel.Find(rows, q))
			s.agrees(t, q, querymodel.Find(rows, q))
		}
	})
}

func TestPatternsFitAlike(t *testing.T) {
	s := open(t)
	chars := rapid.SampledFrom([]string{"a", `\u0000`, `\\`, "u0000", `\ud800`, "\ufffd", "\uffff", "\ufffe", "😀", "%", "[", "*", "?", `\"`})
	parts := rapid.SampledFrom([]string{"%", "_", "a", "\x00", `\`, "u0000", "\ufffd", "\uffff", "\ufffe", "😀", "[", "*", "?", `"`})
	seeded.Check(t, func(t *rapid.T) {
		var rows []querymodel.Row
		for i, text := range rapid.SliceOfN(joined(chars), 30, 30).Draw(t, "texts") {
			rows = append(rows, querymodel.Row{Key: strconv.Itoa(i), Value: []byte(`{"a":"` + text + `"}`)})
		}
		s.fill(t, rows)
		for _, pattern := range rapid.SliceOfN(joined(parts), 3, 3).Draw(t, "patterns") {
			for _, q := range []query.Query{query.Like("a", pattern), query.Like("a", "%"+pattern+"%")} {
				same(t, "match", q, findInGo(t, rows, q), querymodel.Find(rows, q))
				s.agrees(t, q, querymodel.Find(rows, q))
			}
		}
	})
}

func joined(part *rapid.Generator[string]) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(part, 0, 3), func(parts []string) string { return strings.Join(parts, "") })
}

// indexFor favours indexes that q can use: fields that it tests, then its order.
func indexFor(q query.Query) *rapid.Generator[tableset.Index] {
	return rapid.Custom(func(t *rapid.T) (ix tableset.Index) {
		pool := append(tested(q.Filter), querymodel.Path().Draw(t, "other"))
		ix.Fields = rapid.SliceOfN(rapid.SampledFrom(pool), 0, 2).Draw(t, "tested")
		for _, term := range q.Order[rapid.IntRange(0, 1).Draw(t, "skipped")*len(q.Order)/2:] {
			ix.Fields = append(ix.Fields, term.Field)
		}
		ix.Fields = append(ix.Fields, pool[0])
		ix.Fields = ix.Fields[:max(1, len(ix.Fields)-rapid.IntRange(0, 2).Draw(t, "dropped"))]
		return ix
	})
}

func tested(f query.Filter) (fields []query.Path) {
	if f.Field != nil {
		return []query.Path{f.Field}
	}
	for _, operand := range f.Of {
		fields = append(fields, tested(operand)...)
	}
	return fields
}

func (s *store) agrees(t *rapid.T, q query.Query, want []querymodel.Row) {
	same(t, fmt.Sprintf("the set with %v", s.Indexes), q, s.find(t, q), want)
	if n := s.count(t, q); n != len(want) {
		t.Fatalf("with %v, %s counts %d rows, want %d", s.Indexes, show(q), n, len(want))
	}
}

func same(t *rapid.T, who string, q query.Query, got, want []querymodel.Row) {
	if !slices.EqualFunc(got, want, func(a, b querymodel.Row) bool { return a.String() == b.String() }) {
		t.Fatalf("%s disagrees with the model on %s\n got %q\nwant %q", who, show(q), got, want)
	}
}

func show(q query.Query) []byte {
	text, _ := json.Marshal(q)
	return text
}

func findInGo(t *rapid.T, rows []querymodel.Row, q query.Query) (found []querymodel.Row) {
	matcher, positions := match.Compile(q.Filter), map[string]query.Position{}
	for _, row := range rows {
		r := &match.Row{Key: row.Key, Value: stored(t, row)}
		at := r.Position(q.Order)
		if row.Table == q.Table && matcher.Matches(r) && (q.Start == nil || match.Compare(q.Order, at, *q.Start) > 0) {
			found, positions[row.Key] = append(found, row), at
		}
	}
	slices.SortFunc(found, func(a, b querymodel.Row) int { return match.Compare(q.Order, positions[a.Key], positions[b.Key]) })
	found = found[min(q.Skip, len(found)):]
	if q.Take != nil {
		found = found[:min(*q.Take, len(found))]
	}
	return found
}
