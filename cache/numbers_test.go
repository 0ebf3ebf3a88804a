package cache_test

import (
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// longRows has neighbours that round to one float, in the reverse order of their keys.
func longRows() (rows []source.Change) {
	for i, n := range []string{
		"340282366920938463463374607431768211455", "340282366920938463463374607431768211454", "18446744073709552000",
		"18446744073709551615", "18446744073709551614", "-9223372036854775808", "-9223372036854775809",
	} {
		key := string(rune('a' + i))
		rows = append(rows, enginetest.Put(key, fmt.Sprintf(`{"k":%q,"n":%s}`, key, n)))
	}
	return rows
}

func TestLongIntegersCompareExactly(t *testing.T) {
	t.Parallel()
	largest, _ := new(big.Int).SetString("340282366920938463463374607431768211455", 10)
	for _, options := range [][]cache.Option{nil, {cache.Index("n")}} {
		r := newRig(t)
		c := r.load(r.claim(options...), longRows()...)
		rows := cache.View[keyedRow](c)
		for want, q := range map[string]query.Query{
			"[{d}]":         query.Eq("n", uint64(math.MaxUint64)),
			"[{a}]":         query.Eq("n", largest),
			"[{c}]":         query.Eq("n", 0x1p64), // as encoding/json writes that float
			"[{g}]":         query.Lt("n", int64(math.MinInt64)),
			"[{b} {c} {d}]": query.Gt("n", uint64(math.MaxUint64-1)).Where(query.Lt("n", largest)),
		} {
			r.Same(want, fmt.Sprint(sure(rows.Find(r.Ctx, q))(t)), want)
		}
		var pages []any
		for cursor := query.Cursor(""); len(pages) == 0 || cursor != ""; {
			page, next, err := rows.Page(r.Ctx, query.All().OrderBy("n").Limit(3).After(cursor))
			r.OK(err)
			pages, cursor = append(pages, page), next
		}
		r.Same("the pages", fmt.Sprint(pages), "[[{g} {f} {e}] [{d} {c} {b}] [{a}]]")
		r.Same("the rows of a join with itself", sure(rows.Count(r.Ctx, query.All().Join("r", query.On("n", "", "n"))))(t), 7)
		totals := sure(cache.View[json.RawMessage](c).Find(r.Ctx, query.ByKey("c", "d", "e").Sum("sum", "n").Min("min", "n").Max("max", "n")))(t)
		r.Same("the totals", rawTexts(totals), `[{"sum":55340232221128655229,"min":18446744073709551614,"max":18446744073709552000}]`)
	}
}

func TestLongDecimalsCompareExactly(t *testing.T) {
	t.Parallel()
	var changes []source.Change
	for i, n := range []string{"1.000000000000000002", "1.000000000000000001", "1.0000000000000000010", "1.000000000000000000", "0.999999999999999999"} {
		key := string(rune('a' + i))
		changes = append(changes, enginetest.Put(key, fmt.Sprintf(`{"k":%q,"n":%s}`, key, n)))
	}
	for _, options := range [][]cache.Option{nil, {cache.Index("n")}} {
		r := newRig(t)
		c := r.load(r.claim(options...), changes...)
		rows := cache.View[keyedRow](c)
		for want, q := range map[string]query.Query{
			"[{d}]":         query.Eq("n", 1),
			"[{b} {c}]":     query.Eq("n", json.Number("1.000000000000000001")),
			"[{a} {b} {c}]": query.Gt("n", 1),
			"[{e}]":         query.Lt("n", 1),
		} {
			r.Same(want, fmt.Sprint(sure(rows.Find(r.Ctx, q))(t)), want)
		}
		var pages []any
		for cursor := query.Cursor(""); len(pages) == 0 || cursor != ""; {
			page, next, err := rows.Page(r.Ctx, query.All().OrderBy("n").Limit(3).After(cursor))
			r.OK(err)
			pages, cursor = append(pages, page), next
		}
		r.Same("the pages", fmt.Sprint(pages), "[[{e} {d} {b}] [{c} {a}]]")
		r.Same("the groups", sure(rows.Count(r.Ctx, query.All().GroupBy("n")))(t), 4)
		partners := query.On("n", "", "n").Select(query.ByKey("b"))
		r.Same("the rows that join b", sure(rows.Count(r.Ctx, query.All().Join("r", partners)))(t), 2)
		totals := sure(cache.View[json.RawMessage](c).Find(r.Ctx, query.All().Sum("sum", "n").Min("min", "n").Max("max", "n")))(t)
		r.Same("the totals", rawTexts(totals), `[{"sum":5,"min":0.999999999999999999,"max":1.000000000000000002}]`)
	}
}

// The large numbers are four floats apart, since SQL refuses to rank a long decimal that has no float to itself.
func TestSQLFindsLongDecimalsInAnIndex(t *testing.T) {
	t.Parallel()
	var changes []source.Change
	for i := range 150 {
		n := fmt.Sprint(1<<62 + i<<12)
		if i%50 == 49 {
			n += ".5"
		}
		changes = append(changes, enginetest.Put(fmt.Sprint(i), `{"n":`+n+`}`))
	}
	for _, n := range []string{"6.99999999999999999999", "7", "7.000000000000000001"} {
		changes = append(changes, enginetest.Put(n, `{"n":`+n+`}`))
	}
	for i := range 9000 { // with fewer rows the table would be scanned
		changes = append(changes, enginetest.Put(fmt.Sprint("big", i), `{"n":1e30}`))
	}
	r := newRig(t)
	r.load(r.claim(cache.Index("n")), changes...)
	db := sure(r.DB.OpenSQL())(t)
	defer db.Close()
	for rest, want := range map[string]string{
		"WHERE %s = 7":                                  "7",
		"WHERE %s >= 7 AND %[1]s <= 7":                  "7",
		"WHERE %s > 7 AND %[1]s <= 4611686018427387904": "0,7.000000000000000001",
		"WHERE %s < 1e20 ORDER BY %[1]s, _key LIMIT 10": "0,1,2,3,4,5,6,6.99999999999999999999,7,7.000000000000000001",
	} {
		var indexed, scanned string
		for column, keys := range map[string]*string{"n": &indexed, "+n": &scanned} {
			r.OK(db.QueryRowContext(r.Ctx, "SELECT group_concat(_key ORDER BY _key) FROM (SELECT _key FROM todos "+fmt.Sprintf(rest, column)+")").Scan(keys))
		}
		r.Same(rest+", indexed", indexed, want)
		r.Same(rest+", scanned", scanned, want)
	}
}
