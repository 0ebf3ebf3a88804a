package pushdown_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/internal/remote/pushdown"
	"github.com/claimcache/claimcache/query"
)

const columns = `{"id":{"type":"int4","not_null":true,"pk_index":0},"n":{"type":"int2"},"f":{"type":"float8"},
	"price":{"type":"numeric","precision":10,"scale":2},"big":{"type":"numeric"},"ok":{"type":"bool"},"s":{"type":"text"},
	"at":{"type":"timestamptz","not_null":true},"u":{"type":"uuid"},"j":{"type":"jsonb"},"mood":{"type":"mood"},"a\"b":{"type":"text"}}`

// show fills in the parameters, and shortens the ends of the scales.
func show(r *pushdown.Request) string {
	if r == nil {
		return "none"
	}
	text := r.Where
	for i := len(r.Params); i > 0; i-- {
		text = strings.ReplaceAll(text, fmt.Sprint("$", i), "<"+r.Params[fmt.Sprint(i)]+">")
	}
	if r.Limit > 0 {
		text += fmt.Sprintf(" ORDER BY %s LIMIT %d", r.OrderBy, r.Limit)
	}
	return strings.ReplaceAll(text, `("at" < <0001-01-01T00:00:00Z> OR "at" > <9999-12-31T23:59:59.999999Z>)`, "irregular")
}

func plan(t *testing.T, q query.Query) *pushdown.Plan {
	t.Helper()
	schema, err := pg.ParseSchema(columns, nil)
	if err != nil {
		t.Fatal(err)
	}
	return pushdown.New(schema, q, true)
}

func after(key string, values ...any) query.Cursor {
	p := query.Position{Key: key}
	for _, v := range values {
		value, _ := query.ValueOf(v)
		p.Values = append(p.Values, value)
	}
	return p.Cursor()
}

func TestFirstRequest(t *testing.T) {
	for _, c := range []struct {
		q    query.Query
		want string
	}{
		{query.All(), `true = true`},
		{query.Eq("n", 7), `"n" = <7>`},
		{query.In("n", 1, 70000, 2), `"n" IN (<1>, <2>)`},
		{query.Eq("n", "7"), `none`},
		{query.Eq("n", 1.5), `none`},
		{query.Not(query.Eq("n", "7")), `"n" IS NOT NULL`},
		{query.Lt("n", 1.5), `"n" < <2>`},
		{query.Lt("n", 1e9), `"n" IS NOT NULL`},
		{query.Gt("f", 0), `"f" > <0>`},
		{query.Eq("big", uint64(18446744073709551615)), `("big" >= <1.844674407370955e+19> AND "big" <= <1.8446744073709552e+19>)`},
		{query.Eq("big", json.Number(strings.Repeat("9", 400))), `("big" < <-1.7976931348623157e+308> OR "big" > <1.7976931348623157e+308>)`},
		{query.Eq("big", json.Number("1.000000000000000001")), `("big" >= <1> AND "big" <= <1.0000000000000002>)`},
		{query.Eq("big", 1<<62+46), `("big" >= <4611686018427387904> AND "big" <= <4611686018427388928>)`},
		{query.Eq("f", json.Number("1.000000000000000001")), `none`},
		{query.Eq("price", 12.5), `"price" = <12.5>`},
		{query.Lt("ok", true), `"ok" = <false>`},
		{query.Eq("s", "x'; drop table t; --"), `"s" = <x'; drop table t; -->`},
		{query.Eq(`a"b`, "x"), `"a""b" = <x>`},
		{query.Eq("s", "a\x00"), `none`},
		{query.Not(query.In("s", "a", "b")), `"s" IS NOT NULL`},
		{query.Like("s", `10\%%`), `"s" LIKE <10\%%>`},
		{query.Gt("s", "m"), `"s" IS NOT NULL`},
		{query.Eq("mood", "sad"), `"mood"::text = <sad>`},
		{query.Eq("u", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"), `none`},
		{query.Gte("at", "2024-03"), `("at" >= <2024-03-01T00:00:00Z> OR irregular)`},
		{query.Eq("at", time.Date(2024, 3, 1, 1, 2, 3, 5e8, time.UTC)), `"at" = <2024-03-01T01:02:03.5Z>`},
		{query.Eq("at", "2024-02-29T23:00:00.50-02:00"), `"at" = <2024-03-01T01:00:00.5Z>`},
		{query.Eq("s", "2024-03-01T01:00:00Z"), `("s" LIKE <2024-02-29%> OR "s" LIKE <2024-03-01%> OR "s" LIKE <2024-03-02%>)`},
		{query.Not(query.Eq("mood", "2024-03-01")), `"mood" IS NOT NULL`},
		{query.Like("s", "12%").OrderBy("id").Limit(3), `"s" LIKE <12%> ORDER BY "id" ASC LIMIT 3`},
		{query.Like("at", "2024-03%"), `(("at" >= <2024-02-29T00:00:00Z> AND "at" < <2024-04-02T00:00:00Z>) OR irregular)`},
		{query.Eq("nope", 1), `none`},
		{query.IsNull("n.inner"), `true = true`},
		{query.ByKey("7", "8", "x"), `"id" IN (<7>, <8>)`},
		{query.All().Limit(0), `none`},

		{query.Eq("ok", true).OrderByDesc("n").Limit(3), `"ok" = <true> ORDER BY "n" DESC NULLS LAST LIMIT 4`},
		{query.All().OrderBy("id").OrderBy("s").Limit(3), `true = true ORDER BY "id" ASC LIMIT 3`},
		{query.All().OrderBy("n").OrderBy("s").Limit(3), `true = true ORDER BY "n" ASC NULLS FIRST LIMIT 4`},
		{query.All().OrderBy("id").After(after("5", 5)).Limit(3), `("id" > <5> OR "id" = <5>) ORDER BY "id" ASC LIMIT 4`},
		{query.All().OrderBy("at").Limit(3), `NOT (irregular) ORDER BY "at" ASC LIMIT 4`},
		// Each of these drops the limit.
		{query.All().Limit(3), `true = true`},
		{query.All().OrderBy("s").Limit(3), `true = true`},
		{query.And(query.Eq("n", 1), query.Eq("j.a", 1)).OrderBy("id").Limit(3), `"n" = <1>`},
		{query.Eq("mood", "9999-12-31T23:00:00-05:00").OrderBy("id").Limit(3), `"mood" IS NOT NULL`},
		{query.Eq("mood", time.Time{}), `("mood"::text LIKE <0000-12-31%> OR "mood"::text LIKE <0001-01-01%> OR "mood"::text LIKE <0001-01-02%> OR "mood"::text LIKE <0001-12-31%>)`},
		{query.Eq("at", "-000043-03-15T00:00"), `irregular`},
		{query.Gte("big", 1).OrderBy("id").Limit(3), `"big" >= <0.9999999999999999>`},
	} {
		if got := show(plan(t, c.q).First()); got != c.want {
			text, _ := json.Marshal(c.q)
			t.Errorf("%s\n got %s\nwant %s", text, got, c.want)
		}
	}
}

func TestSecondRequest(t *testing.T) {
	window := query.Eq("ok", true).OrderBy("n").Limit(2)
	for name, c := range map[string]struct {
		q    query.Query
		rows string
		want string
	}{
		"a short window":       {window, `{"ok":true,"n":1} {"ok":true,"n":1}`, `none`},
		"no tie at the edge":   {window, `{"ok":true,"n":1} {"ok":true,"n":1} {"ok":true,"n":2}`, `none`},
		"a tie at the edge":    {window, `{"ok":true,"n":1} {"ok":true,"n":2} {"ok":true,"n":2}`, `("ok" = <true> AND "n" = <2>)`},
		"a tie of nulls":       {window, `{"ok":true} {"ok":true} {"ok":true}`, `("ok" = <true> AND "n" IS NULL)`},
		"a tie at the cursor":  {window.After(after("9", 4)), ``, `("ok" = <true> AND "n" = <4>)`},
		"a row past the where": {window, `{"ok":false,"n":1}`, `"ok" = <true>`},
		"a long decimal at the edge": {
			query.All().OrderBy("big").Limit(2), `{"big":0.29999999999999999} {"big":0.299999999999999995} {"big":0.299999999999999996}`,
			`(("big" >= <0.29999999999999993> AND "big" <= <0.30000000000000004>) OR ("big" < <-1.7976931348623157e+308> OR "big" > <1.7976931348623157e+308>))`,
		},
		"irregular times": {query.All().OrderBy("at").Limit(2), ``, `irregular`},
	} {
		p := plan(t, c.q)
		for i, row := range strings.Fields(c.rows) {
			p.Saw(fmt.Sprint(i), []byte(row))
		}
		if got := show(p.Second()); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, c.want)
		}
	}
}
