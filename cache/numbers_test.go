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
