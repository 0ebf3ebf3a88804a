package trailbase_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/trailbase"
)

// A keyWriter collects the keys of a load.
type keyWriter struct {
	source.Writer
	keys []string
}

func (w *keyWriter) Write(_ context.Context, c source.Change) error {
	w.keys = append(w.keys, c.Key)
	return nil
}

// mixedTable has a column of each type, with the values on which comparisons may differ.
type mixedTable struct {
	*server
	rows   []querymodel.Row
	values []any // as they are listed
	loader source.Loader
}

func newMixedTable(t *testing.T, jsonColumns ...string) *mixedTable {
	t.Parallel()
	m := &mixedTable{server: newServer(t, "id INTEGER PRIMARY KEY", "i INTEGER", "r REAL", "s TEXT", "c TEXT COLLATE NOCASE", "b BLOB", "a ANY")}
	integers := []any{nil, 0, 1, 7, -3, 1<<53 + 3, 1<<62 + 46}
	reals := []any{nil, 1.0, 1.5, float64(1<<53 + 4), 1e21}
	texts := []any{nil, "", "007", "7", "1.50", "open", "Open", "a&b=c +%", "nan", "AQID", "zed"}
	blobs := []any{nil, []byte{1, 2, 3}, []byte{255, 1}, []byte{0}}
	mixed := slices.Concat(integers, reals, texts, blobs)
	for n, a := range mixed {
		text := texts[n%len(texts)]
		_, err := m.db.Exec("INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?)", n, integers[n%len(integers)], reals[n%len(reals)], text, text, blobs[n%len(blobs)], a)
		must(t, err)
	}
	rows, _, err := m.query("SELECT _rowid_, * FROM t")
	must(t, err)
	for _, r := range rows {
		m.rows = append(m.rows, querymodel.Row{Key: query.Key(r["id"]), Value: mustJSON(t, r)})
		m.values = append(m.values, r["a"])
	}
	records := trailbase.Records{URL: m.URL, API: apiName, Mode: source.OnDemand, JSONColumns: jsonColumns}
	conn, err := records.Open(t.Context(), source.Env{Client: http.DefaultClient, Clock: clock.New(), Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, conn.Close()) })
	m.loader = conn.(source.Loader)
	return m
}

// load returns how many rows the server sent, which must include all that q selects.
func (m *mixedTable) load(t interface{ Fatalf(string, ...any) }, q query.Query) int {
	var w keyWriter
	if _, err := m.loader.Load(context.Background(), source.LoadRequest{Subset: q}, &w); err != nil {
		t.Fatalf("%+v: %v", q.Filter, err)
	}
	for _, r := range querymodel.Find(m.rows, q) {
		if !slices.Contains(w.keys, r.Key) {
			t.Fatalf("%+v left out %v", q.Filter, r)
		}
	}
	return len(w.keys)
}

func (m *mixedTable) comparisons() (all []query.Query) {
	for _, column := range []string{"i", "r", "s", "c", "b", "a", "none", "s.x"} {
		all = append(all, query.IsNull(column), query.Like(column, "op%"))
		for _, v := range append(m.values, true, json.Number("999999999999999999999"), json.Number("1000000000000000000001"),
			json.Number("0.99999999999999999999"), json.Number("9007199254740995.00000000001"), json.Number("9007199254740994.99999999999"), json.Number("4611686018427387950.5")) {
			if v != nil {
				all = append(all, query.Eq(column, v), query.Lt(column, v), query.Gt(column, v))
			}
		}
	}
	return append(all, query.ByKey("1", "02", "x"), query.ByKey(), query.In[int]("i"), query.Lte("r", 1.5), query.Gte("i", 1))
}

func TestEachComparisonGetsASuperset(t *testing.T) {
	m := newMixedTable(t)
	for i, q := range m.comparisons() {
		if !racetest.Short() || i%13 == 0 {
			m.load(t, q)
			m.load(t, query.Not(q))
		}
	}
}

func TestEachFilterGetsASuperset(t *testing.T) {
	m := newMixedTable(t)
	// Those that the server turns down would hide the rest.
	leaves := rapid.SampledFrom(slices.DeleteFunc(m.comparisons(), func(q query.Query) bool {
		return !slices.Contains([]string{"s", "c", "a", ""}, q.Filter.Field.String())
	}))
	var draw func(t *rapid.T, depth int) query.Query
	draw = func(t *rapid.T, depth int) query.Query {
		kind := rapid.IntRange(0, min(5, depth*5)).Draw(t, "kind")
		switch kind {
		case 0:
			return leaves.Draw(t, "leaf")
		case 1:
			return query.Not(draw(t, depth-1))
		case 2, 3:
			return query.And(draw(t, depth-1), draw(t, depth-1))
		}
		return query.Or(draw(t, depth-1), draw(t, depth-1))
	}
	seeded.Check(t, func(t *rapid.T) { m.load(t, draw(t, 5)) })
}

func TestATimeIsFoundInEverySpelling(t *testing.T) {
	m := newMixedTable(t)
	spellings := []string{"2024-03-01T12:00:00Z", "2024-02-29t23:00:00.0-13:00", "2024-03-02T02:00:00+14:00", "2024-03-01 12:00:00"}
	for i, at := range spellings {
		_, err := m.db.Exec("INSERT INTO t (id, s, c, a) VALUES (?1, ?2, ?2, ?2)", 100+i, at)
		must(t, err)
		m.rows = append(m.rows, querymodel.Row{Key: query.Key(100 + i), Value: mustJSON(t, map[string]string{"s": at, "c": at, "a": at})})
	}
	for _, column := range []string{"s", "c", "a"} {
		for _, at := range []any{spellings[1], time.Date(2024, 3, 1, 12, 0, 0, 0, time.UTC)} {
			equal(t, "rows sent", m.load(t, query.Eq(column, at)), len(spellings))
		}
	}
	for i, at := range []string{"0044-03-15 BC", "-000043-03-15T00:00", "0001-06-01 BC", "0000-06-01", "10000-01-01T00:00:00+05:00", "9999-12-31T19:00:00Z"} {
		_, err := m.db.Exec("INSERT INTO t (id, s) VALUES (?, ?)", 200+i, at)
		must(t, err)
		m.rows = append(m.rows, querymodel.Row{Key: query.Key(200 + i), Value: mustJSON(t, map[string]string{"s": at})})
		m.load(t, query.Eq("s", at))
	}
}

func TestAColumnOfJSONGetsASupersetUndeclared(t *testing.T) {
	for name, texts := range map[string][]string{
		"strings": {`"open"`, `"in work"`},
		"numbers": {`7.0`, `10`, `-3`},
		"mixed":   {`"open"`, `null`, `10`, `{"a":1}`},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMixedTable(t)
			m.set(func() { m.encoded = "s" })
			_, err := m.db.Exec("DELETE FROM t")
			must(t, err)
			m.rows = nil
			for id, text := range texts {
				_, err := m.db.Exec("INSERT INTO t (id, s) VALUES (?, ?)", id, text)
				must(t, err)
				m.rows = append(m.rows, querymodel.Row{Key: query.Key(id), Value: mustJSON(t, row{"s": json.RawMessage(text)})})
			}
			for _, q := range []query.Query{query.Eq("s", "in work"), query.Eq("s", 7), query.Gt("s", 9), query.IsNull("s")} {
				m.load(t, q)
			}
		})
	}
}

func TestFiltersArePushedDown(t *testing.T) {
	m := newMixedTable(t, "c")
	many := make([]int, 600)
	for i := range many {
		many[i] = i + 20
	}
	deep := query.Eq("id", 1)
	for n := range 4 {
		deep = query.And(query.Lt("id", 5), query.Or(query.Eq("id", n), deep))
	}
	for name, c := range map[string]struct {
		q    query.Query
		most int
	}{
		"a number":         {query.Eq("i", 7), 4},
		"text":             {query.Eq("s", "a&b=c +%"), 2},
		"a blob":           {query.Eq("b", "AQID"), 7},
		"a range":          {query.And(query.Gte("id", 2), query.Lt("id", 5), query.Like("s", "%")), 3},
		"not null":         {query.Not(query.IsNull("b")), 20},
		"keys":             {query.ByKey("3", "4", "x"), 2},
		"no keys":          {query.ByKey("x"), 0},
		"a long list":      {query.In("id", many...), 7},
		"beside that list": {query.And(query.In("id", many...), query.Eq("i", 7)), 4},
		"deep nesting":     {deep, 5},
	} {
		if n := m.load(t, c.q); n > c.most {
			t.Errorf("%s: the server sent %d rows, want at most %d", name, n, c.most)
		}
	}
	equal(t, "rows for a JSON column", m.load(t, query.Eq("c", "zed")), len(m.rows))
	m.set(func() {
		for _, r := range m.requests {
			if n := len(r.RequestURI); n > 8000 {
				t.Errorf("a request has a URL of %d bytes", n)
			}
		}
	})
}
