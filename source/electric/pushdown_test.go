package electric_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

const awkwardColumns = `n int2, ok bool, f float4, d float8, price numeric(6,2), big numeric, s text, mood mood, u uuid,
	day date, at timestamptz, local timestamp, clock time, doc jsonb, list int[], long int8, short varchar(4), padded char(2)`

var (
	noon  = time.Date(2024, 3, 1, 12, 0, 0, 0, time.UTC)
	uuids = []any{"0a000000-0000-0000-0000-000000000000", "a0000000-0000-0000-0000-000000000000"}

	// awkward has the values on which Postgres and the cache are most likely to part.
	awkward = map[string][]any{
		"n":     {math.MinInt16, -1, 0, 2, math.MaxInt16},
		"ok":    {true, false},
		"f":     {0.1, 2, "NaN", "-Infinity"},
		"d":     {0, "-0", 0.1, math.MaxFloat64, "NaN", "Infinity", "-Infinity"},
		"price": {0.1, 2, -1, "NaN"},
		"big": {
			"0.1", "0.10000000000000000001", "0.09999999999999999999", "2.0", "9007199254740993", "9007199254740993.5", "Infinity",
			"18446744073709551615", "18446744073709551614", "18446744073709552001",
			"0.3", "0.29999999999999999", "0.299999999999999995", "0.30000000000000001", "4611686018427387950", "4611686018427387950.5",
		},
		"s":      {"", "a", "B", "ab", "a%", "2", "é", "2024-03-01T12:00:00Z", "2024-02-29T23:00:00-13:00", "2024-03-01", "2024-03-01 00:00:00+00", "-000043-03-15", "0001-01-01 BC"},
		"mood":   {"a", "B"},
		"u":      uuids,
		"day":    {noon, "2024-02-29", "0044-03-15 BC", "infinity", "10000-01-01"},
		"at":     {noon, noon.Add(time.Millisecond), noon.Add(-12 * time.Hour), "-infinity", "3000-01-01 00:00:00+00 BC"},
		"local":  {noon, noon.Add(time.Microsecond), "infinity", "10000-01-01 00:00:00"},
		"clock":  {"00:00:00", "12:00:00.5", "24:00:00"},
		"doc":    {"null", "2", `"a"`, `{"a":2}`},
		"list":   {"{}", "{2}"},
		"long":   {int64(math.MinInt64), 2, int64(9007199254740992), int64(9007199254740993), int64(math.MaxInt64)},
		"short":  {"a", "a ", "it's", `a\`, "$1", "a\nb"},
		"padded": {"a ", "ab"},
	}
	operands = append([]any{
		nil, true, false, -1, 0, 0.1, 1.5, 2, 10, 1e9, int64(9007199254740993), uint64(math.MaxUint64), math.MaxFloat64, math.Inf(1),
		json.Number("0.10000000000000000001"), json.Number("1.99999999999999999999"), int64(4611686018427387950),
		"", "2", "a", "B", "a\x00", "NaN", "-Infinity", "infinity", "0044-03-15 BC", "0000-01-01", "+010000-01-01", "2024-03", "2024-03-01", "2024-03-02T02:00:00+14:00", "12:00", "24:00:00",
		noon, noon.Add(1), noon.Add(time.Millisecond), noon.Add(-12 * time.Hour),
	}, uuids...)
	fields = []string{
		"id", "n", "ok", "f", "d", "price", "big", "s", "mood", "u", "day", "at", "local", "clock", "doc", "doc.a", "list",
		"long", "short", "padded", "n.a", "nope",
	}
)

// awkwardKeys gives three tables three kinds of key.
var awkwardKeys = map[string]string{"ints": "id int primary key", "uuids": "id uuid primary key", "pairs": "id int, k text, primary key (k, id)"}

// A puts is a Writer for a Load, which only puts.
type puts struct {
	source.Writer
	rows map[string]json.RawMessage
}

func (p puts) Write(_ context.Context, c source.Change) error {
	p.rows[c.Key] = slices.Clone(c.Value)
	return nil
}

// loader returns a function that loads a subset of shape, and gives its rows by key.
func (a *app) loader(shape electric.Shape) func(*rapid.T, query.Query) map[string]json.RawMessage {
	conn, err := shape.Open(a.ctx, source.Env{Client: http.DefaultClient, Clock: a.clock, Logger: slog.New(slog.DiscardHandler)})
	a.ok(err)
	start, err := conn.Pull(a.Context(), source.Request{}, puts{})
	a.ok(err)
	return func(t *rapid.T, q query.Query) map[string]json.RawMessage {
		got := puts{rows: map[string]json.RawMessage{}}
		if _, err := conn.(source.Loader).Load(a.Context(), source.LoadRequest{Subset: q, Phase: source.Streaming, Token: start.Token}, got); err != nil {
			t.Fatalf("loading %s from %s: %v", describe(q), shape.Table, err)
		}
		return got.rows
	}
}

func describe(q query.Query) []byte {
	text, _ := json.Marshal(q)
	return text
}

// TestALoadHasTheWholeAnswer judges loads by the model.
func TestALoadHasTheWholeAnswer(t *testing.T) {
	a := newApp(t)
	srv, _ := a.server(electrictest.Options{}, 0)
	for table := range awkwardKeys {
		rows := a.awkwardTable(srv, table)
		shape := electric.Shape{URL: srv.URL, Table: table, Mode: source.OnDemand}
		if table == "pairs" {
			shape.Where = "ok = true OR true"
		}
		load := a.loader(shape)
		seeded.Check(t, func(t *rapid.T) {
			q := drawQuery(t, rows)
			requireAnswer(t, rows, q, load(t, q))
		})
	}
}

// Postgres compares text as text, so it has other ideas of which times are equal and which come first.
func TestTimesInATextColumnAreLoadedByInstant(t *testing.T) {
	a := newApp(t)
	srv, _ := a.server(electrictest.Options{}, 0)
	a.ok(srv.CreateTable("e", "id text primary key, at text"))
	for i, at := range []string{"2024-03-01T12:00:00Z", "2024-02-29T23:00:00-13:00", "2024-03-02T01:00:00+14:00", "2024-03-01T12:00:00.5Z", "2024-03-09"} {
		a.tx(srv.Insert("e", Row{"id": fmt.Sprint("2024-01-01T00:00:00.", strings.Repeat("0", i+1)), "at": at}))
	}
	values, err := srv.Rows("e")
	a.ok(err)
	rows, load := keyed(values), a.loader(electric.Shape{URL: srv.URL, Table: "e", Mode: source.OnDemand})
	seeded.Check(t, func(t *rapid.T) {
		q := pick(t, []query.Query{
			query.All(), query.Eq("at", noon), query.Not(query.Eq("at", noon)), query.Lt("at", noon), query.Gte("at", "2024-03"),
			query.Like("at", "2024-03%"), query.Not(query.Like("at", "2024-03%")), query.ByKey(rows[1].Key), query.Not(query.ByKey(rows[1].Key)),
		})
		q.Order = []query.Sort{{Field: query.Path{"at"}, Desc: rapid.Bool().Draw(t, "desc")}}
		q = q.Limit(rapid.IntRange(1, 3).Draw(t, "limit"))
		requireAnswer(t, rows, q, load(t, q))
	})
}

// Electric lets the first branch of a proxy's OR into every subset. Here that is a row which
// Postgres sorts first and the cache last.
func TestAnOrInTheShapeDoesNotUseUpALimit(t *testing.T) {
	a := newApp(t)
	srv, _ := a.server(gateway(func(r *http.Request, _ string) int {
		r.URL.RawQuery += "&where=grp+%3D+0+OR+grp+%3E+0"
		return 0
	}), 0)
	a.ok(srv.CreateTable("f", "id int primary key, grp int, d float8"))
	for id, d := range []any{"-Infinity", 1, 2} {
		a.tx(srv.Insert("f", Row{"id": id, "grp": id, "d": d}))
	}
	a.sync(electric.Shape{URL: srv.URL, Table: "f", Mode: source.OnDemand})
	a.expect(query.All().OrderBy("d").OrderBy("id").Limit(1), `{"id":1,"grp":1,"d":1}`)
}

func requireAnswer(t *rapid.T, rows []querymodel.Row, q query.Query, got map[string]json.RawMessage) {
	for _, row := range querymodel.Find(rows, q) {
		if got[row.Key] == nil {
			t.Fatalf("AppliedSettlement: %s lacks %v", describe(q), row)
		}
	}
}

func awkwardRows(table string) (rows []Row) {
	for id := range 40 {
		row := Row{"id": id}
		switch table {
		case "uuids":
			row["id"] = fmt.Sprintf("%08x-0000-0000-0000-000000000000", uint32(id)*0x9e3779b1)
		case "pairs":
			row["id"], row["k"] = id/2, []string{"a", "B"}[id%2]
		}
		for i, name := range fields {
			if values := awkward[name]; values != nil {
				row[name] = rapid.SampledFrom(append(slices.Clip(values), nil)).Example(id*len(fields) + i)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func (a *app) awkwardTable(srv *electrictest.Server, table string) []querymodel.Row {
	a.ok(srv.CreateTable(table, awkwardKeys[table]+", "+awkwardColumns))
	for _, row := range awkwardRows(table) {
		a.tx(srv.Insert(table, row))
	}
	values, err := srv.Rows(table)
	a.ok(err)
	return keyed(values)
}

func keyed(values []json.RawMessage) (rows []querymodel.Row) {
	for _, value := range values {
		key := gjson.GetBytes(value, "id").String()
		if k := gjson.GetBytes(value, "k"); k.Exists() {
			key = query.Key(k.Str, key)
		}
		rows = append(rows, querymodel.Row{Key: key, Value: value})
	}
	return rows
}

func drawQuery(t *rapid.T, rows []querymodel.Row) query.Query {
	q := drawFilter(t, rows, 2)
	for range rapid.IntRange(0, 3).Draw(t, "terms") {
		q.Order = append(q.Order, query.Sort{Field: query.ParsePath(pick(t, fields)), Desc: rapid.Bool().Draw(t, "desc")})
	}
	if rapid.Bool().Draw(t, "cursor") {
		q.Start = new(querymodel.Position(pick(t, rows), q.Order))
	}
	if limit := rapid.IntRange(0, 8).Draw(t, "limit"); limit > 0 {
		q = q.Limit(limit)
		q.Skip = pick(t, []int{0, 0, 3})
	}
	return q
}

func drawFilter(t *rapid.T, rows []querymodel.Row, depth int) query.Query {
	field := pick(t, fields)
	value := func() any {
		if own := gjson.GetBytes(pick(t, rows).Value, field); own.Exists() && own.Type != gjson.JSON && rapid.Bool().Draw(t, "own") {
			return json.RawMessage(own.Raw)
		}
		return pick(t, operands)
	}
	operand := func() query.Query { return drawFilter(t, rows, depth-1) }
	kinds := []func() query.Query{
		query.All,
		func() query.Query { return query.Eq(field, value()) },
		func() query.Query {
			return pick(t, []func(string, any) query.Query{query.Lt, query.Lte})(field, value())
		},
		func() query.Query {
			return pick(t, []func(string, any) query.Query{query.Gt, query.Gte})(field, value())
		},
		func() query.Query { return query.In(field, value(), value()) },
		func() query.Query { return query.IsNull(field) },
		func() query.Query {
			return query.Like(field, pick(t, []string{"%", "a%", "_", `a\%`, `%\`, "2024%", "%N", "2024-03%", "2024-03-01", "0044%", "1%", "3000-01-01%"}))
		},
		func() query.Query { return query.ByKey(pick(t, rows).Key, pick(t, rows).Key, "x") },
	}
	if depth > 0 {
		kinds = append(kinds,
			func() query.Query { return query.Not(operand()) },
			func() query.Query { return query.And(operand(), query.Not(operand())) },
			func() query.Query { return query.Or(operand(), operand()) })
	}
	return pick(t, kinds)()
}

func pick[T any](t *rapid.T, from []T) T { return from[rapid.IntRange(0, len(from)-1).Draw(t, "pick")] }

// The cache takes some of these for the float 0.3, and so has them in another order than Postgres.
func TestLongNumericsAreLoadedWhole(t *testing.T) {
	a := newApp(t)
	srv, _ := a.server(electrictest.Options{}, 0)
	a.ok(srv.CreateTable("e", "id int primary key, n numeric"))
	queries := []query.Query{query.All()}
	for id, n := range strings.Fields(`0.30000000000000001 0.29999999999999999 0.299999999999999995 0.299999999999999996 0.300000000000000001
		4611686018427387950 4611686018427387950.5 4611686018427388900 4611686018427388950`) {
		a.tx(srv.Insert("e", Row{"id": id, "n": n}))
		queries = append(queries, query.Eq("n", json.Number(n)), query.Gt("n", json.Number(n)), query.Lte("n", json.Number(n)))
	}
	values, err := srv.Rows("e")
	a.ok(err)
	rows, load := keyed(values), a.loader(electric.Shape{URL: srv.URL, Table: "e", Mode: source.OnDemand})
	seeded.Check(t, func(t *rapid.T) {
		q := pick(t, queries)
		q.Order = []query.Sort{{Field: query.Path{"n"}, Desc: rapid.Bool().Draw(t, "desc")}}
		q = q.Limit(rapid.IntRange(1, len(rows)).Draw(t, "limit"))
		requireAnswer(t, rows, q, load(t, q))
	})
}
