package format

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestAnIndexOfFormat1IsRebuiltInTheOrderOfInstants(t *testing.T) {
	ctx, dir := t.Context(), copyOf(t, 1)
	const first, second = `{"list":"2024-03-01T01:00:00+02:00"}`, `{"list":"2024-02-29T19:00:00-05:00"}`
	for id, row := range map[string]string{"todos/1": second, "todos/2": first} {
		column(t, filepath.Join(dir, authorityFile), `UPDATE claimcache_rows SET value = ? WHERE id = ? RETURNING 1`, []byte(row), []byte(id))
	}
	server := serve(t, dir, made().Add(time.Minute), nil).server
	for want, q := range map[string]query.Query{first: query.Gt("list", "2024").OrderBy("list").Limit(1), second: query.Eq("list", "2024-03-01")} {
		var rows []json.RawMessage
		check(t, server.Read(ctx, func(r authority.Reader) error { return r.Find(ctx, q.From("todos"), &rows) }))
		equal(t, "found", fmt.Sprintf("%s", rows), "["+want+"]")
	}
}

func TestASubsetOfFormat1IsWholeOnlyIfTimesLeaveItSo(t *testing.T) {
	const utc, elsewhere = "2025-06-01T00:00:00Z", "2025-05-31T19:00:00-05:00"
	for name, c := range map[string]struct {
		q             query.Query
		boundary, due string // of the subset, and of the first row
		whole         bool
	}{
		"a window that ends at a time":           {query.All().OrderBy("due").Limit(2), `{"values":["` + utc + `"],"key":"1"}`, utc, false},
		"a window with no end":                   {query.All().OrderBy("due").Limit(9), "", elsewhere, true},
		"a window that ends at a number":         {query.All().OrderBy("cost").Limit(2), `{"values":[2],"key":"2"}`, elsewhere, true},
		"a window that ends at 2⁶⁴":              {query.All().OrderBy("cost").Limit(2), `{"values":[1.8446744073709552e+19],"key":"2"}`, utc, false},
		"a long integer":                         {query.Lt("cost", 1e19), "", utc, true},
		"an instant, over UTC":                   {query.Lt("due", made()), "", utc, true},
		"an instant, over offsets":               {query.Lt("due", made()), "", elsewhere, false},
		"a month, over UTC":                      {query.Lt("due", "2025-06"), "", utc, true},
		"a month, over offsets":                  {query.Lt("due", "2025-06"), "", elsewhere, false},
		"the start of a day":                     {query.Lt("due", "2025-06-02"), "", utc, true},
		"text of the rows' own shape":            {query.Lte("due", utc), "", utc, true},
		"text of another shape":                  {query.Lte("due", "2025-06-01T00:00:00.5Z"), "", utc, false},
		"an instant, over a year of five digits": {query.Gt("due", made()), "", "10000-01-01T00:00", false},
		"a year BC, over another":                {query.Lt("due", "0044-03-15 BC"), "", "0043-03-15 BC", false},
		"a pattern":                              {query.Like("due", "2025-05%"), "", elsewhere, true},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, 1)
			file := filepath.Join(dir, cacheFile)
			column(t, file, `UPDATE subsets SET query = ?, boundary = nullif(?, '') WHERE id = 1 RETURNING 1`, string(must(json.Marshal(c.q))), c.boundary)
			column(t, file, `UPDATE rows_5 SET value = json_set(value, '$.due', ?) WHERE key = '1' RETURNING 1`, c.due)
			offline := script{load: func(context.Context, source.LoadRequest, source.Writer) (source.Result, error) {
				return source.Result{}, errOffline
			}}
			_, err := raw(syncTickets(t, reopen(t, dir), offline)).Find(enginetest.Context(t), c.q)
			if c.whole && err != nil || !c.whole && !errors.Is(err, cache.ErrNotReady) {
				t.Errorf("reading it offline: %v", err)
			}
		})
	}
}

// Its stored rows give no sign of it, but the server has a row that format 1 left out.
func TestASubsetOfFormat1ThatComparesTimesIsLoadedAgainWhenUsed(t *testing.T) {
	online := serving(`{"id":5,"cost":5,"due":"2025-12-31T20:00:00-05:00"}`)
	tickets := cache.View[struct{ ID int }](syncTickets(t, reopen(t, copyOf(t, 1)), online))
	for rows, err := range tickets.Watch(enginetest.Context(t), subsets()["2 3"]) {
		check(t, err)
		if fmt.Sprint(rows) == "[{2} {3} {5}]" {
			return
		}
	}
	t.Error("the row never came")
}

// Format 1 left out the integers that round to the bound, which it wrote with an exponent.
func TestASubsetOfFormat1ThatComparesALongIntegerIsLoadedAgainWhenUsed(t *testing.T) {
	dir := copyOf(t, 1)
	column(t, filepath.Join(dir, cacheFile), `UPDATE subsets SET query = ? WHERE id = 1 RETURNING 1`, `{"filter":{"op":"gt","field":["cost"],"values":[1e+19]}}`)
	tickets := cache.View[struct{ ID int }](syncTickets(t, reopen(t, dir), serving(`{"id":5,"cost":10000000000000000001}`)))
	for rows, err := range tickets.Watch(enginetest.Context(t), query.Gt("cost", uint64(1e19))) {
		check(t, err)
		if fmt.Sprint(rows) == "[{5}]" {
			return
		}
	}
	t.Error("the row never came")
}

// Format 1 took a long decimal for the nearest float, which may be any number that a query has.
func TestASubsetOfFormat1ThatComparesANumberIsLoadedAgainWhenUsed(t *testing.T) {
	for name, c := range map[string]struct {
		q              query.Query
		boundary, cost string
	}{
		"in its filter": {query.Lt("cost", -7), "", "-7.000000000000000001"},
		"at its end":    {query.All().OrderByDesc("id").Limit(1), `{"values":[4],"key":"4"}`, "5"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := copyOf(t, 1)
			column(t, filepath.Join(dir, cacheFile), `UPDATE subsets SET query = ?, boundary = nullif(?, '') WHERE id = 1 RETURNING 1`, string(must(json.Marshal(c.q))), c.boundary)
			tickets := cache.View[struct{ ID int }](syncTickets(t, reopen(t, dir), serving(`{"id":5,"cost":`+c.cost+`}`)))
			for rows, err := range tickets.Watch(enginetest.Context(t), c.q) {
				check(t, err)
				if fmt.Sprint(rows) == "[{5}]" {
					return
				}
			}
			t.Error("the row never came")
		})
	}
}

// serving returns a source that has no changes, and gives a load of tickets the one numbered 5.
func serving(ticket string) script {
	return script{
		load: func(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
			if req.Subset.Table != "" { // the sample demands an unsettled subset there, whose load must not bring the row
				return source.Result{Token: req.Token}, nil
			}
			return source.Result{Token: req.Token}, write(ctx, w, put("", "5", ticket))
		},
		pull: func(_ context.Context, req source.Request, _ source.Writer) (source.Result, error) {
			return source.Result{Token: req.Token}, nil
		},
	}
}

// Once the source is known to be there, a read has no reason to settle for the rows of format 1.
func TestAReadWaitsForSuchASubsetOnceTheSourceHasAnswered(t *testing.T) {
	ctx, dir := enginetest.Context(t), copyOf(t, 1)
	column(t, filepath.Join(dir, cacheFile), `UPDATE subsets SET used_at = used_at - ? RETURNING 1`, int64(24*time.Hour))
	run := syncTickets(t, reopen(t, dir), serving(`{"id":5,"cost":5,"due":"2025-12-31T20:00:00-05:00"}`))
	check(t, run.WaitFresh(ctx))
	rows, err := cache.View[struct{ ID int }](run).Find(ctx, subsets()["2 3"])
	check(t, err)
	equal(t, "found", fmt.Sprint(rows), "[{2} {3} {5}]")
}

func TestSuchAReadGetsTheStoredRowsIfItsLoadFails(t *testing.T) {
	ctx, dir, failing := enginetest.Context(t), copyOf(t, 1), serving("")
	column(t, filepath.Join(dir, cacheFile), `UPDATE subsets SET used_at = used_at - ? RETURNING 1`, int64(24*time.Hour))
	failing.load = func(_ context.Context, req source.LoadRequest, _ source.Writer) (source.Result, error) {
		if req.Subset.Table != "" {
			return source.Result{Token: req.Token}, nil
		}
		return source.Result{}, errOffline
	}
	run := syncTickets(t, reopen(t, dir), failing)
	check(t, run.WaitFresh(ctx))
	rows, err := cache.View[struct{ ID int }](run).Find(ctx, subsets()["2 3"])
	check(t, err)
	equal(t, "found", fmt.Sprint(rows), "[{2} {3}]")
}

func TestARowOfSuchASubsetIsReadByKeyOffline(t *testing.T) {
	ctx, dir := enginetest.Context(t), copyOf(t, 1)
	file := filepath.Join(dir, cacheFile)
	column(t, file, `UPDATE subsets SET query = json_set(query, '$.table', 'elsewhere' || id) WHERE id != 1 RETURNING 1`)
	column(t, file, `UPDATE subsets SET query = ?, boundary = NULL WHERE id = 1 RETURNING 1`, string(must(json.Marshal(query.Eq("id", 3)))))
	db := reopen(t, dir)
	get := func(when string, from cache.Collection[json.RawMessage]) {
		if _, err := from.Get(ctx, "3"); err != nil {
			t.Errorf("%s: %v", when, err)
		}
	}
	get("with no run", raw(db.Peek("tickets")))

	run := syncTickets(t, db, script{load: func(context.Context, source.LoadRequest, source.Writer) (source.Result, error) {
		return source.Result{}, errOffline
	}})
	get("in a run", raw(run))

	check(t, run.Invalidate(ctx, query.Eq("id", 3)))
	found(t, raw(run), query.Eq("id", 3))
	get("after a load has failed", raw(run))
}
