package trailbase_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/trailbase"
)

func TestPagesMissNoRecord(t *testing.T) {
	for name, c := range map[string]struct {
		column   string
		inserted []byte
		cursors  bool
	}{
		"integers":                      {"id INTEGER", []byte{5, 1, 4, 2, 3}, true},
		"UUIDs":                         {"id BLOB", []byte{250, 1, 4, 200, 3}, false},
		"a cursor that would skip":      {"id INT", []byte{3, 1, 2, 4, 5}, true},
		"a cursor that would turn back": {"id INT", []byte{5, 4, 3, 2, 1}, true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.column+" PRIMARY KEY", "v ANY")
			r.records.PageSize = 2
			for _, n := range c.inserted {
				var id any = n
				if c.column == "id BLOB" {
					id = bytes.Repeat([]byte{n}, 16)
				}
				r.exec("", "INSERT INTO t VALUES (?, 0)", id)
			}
			equal(t, "rows", r.status(r.synced()).Rows, 5)
			equal(t, "cursors were used", r.count("cursor") > 0, c.cursors)
			equal(t, "keys were used", r.count("$gt") > 0, name != "integers")
		})
	}
}

func TestACursorIsVoidedByARestart(t *testing.T) {
	r := newRig(t)
	r.records.PageSize = 2
	for id := range 5 {
		r.put(id, "a")
	}
	r.onRequest(func(http.ResponseWriter, *http.Request) bool {
		r.set(func() { r.boots++ })
		return false
	})
	equal(t, "rows", r.show(r.synced(), query.All()), r.table())
}

func TestMistakesAreNamed(t *testing.T) {
	for want, mistake := range map[string]func(*rig){
		"listing_hard_limit":         func(r *rig) { r.records.PageSize = 2000 },
		`record API named "other"`:   func(r *rig) { r.records.API = "other" },
		"set Key to the primary key": func(r *rig) { r.records.Key = "v" },
		`no "records"`: func(r *rig) {
			r.onRequest(func(w http.ResponseWriter, _ *http.Request) bool { fmt.Fprint(w, "{}"); return true })
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			r.put(1, nil)
			mistake(r)
			run := r.start()
			r.until("a failure", 0, func() bool { return r.status(run).Err != nil })
			if status := r.status(run); status.Ready || !strings.Contains(status.Err.Error(), want) {
				t.Fatalf("ready is %v, and the error %v", status.Ready, status.Err)
			}
		})
	}
}

func TestDescribe(t *testing.T) {
	const url = "https://me:secret@example.com/base/"
	info, err := trailbase.Records{URL: url, API: "todos"}.Describe()
	must(t, err)
	equal(t, "identity", info.Identity, "https://example.com/base/api/records/v1/todos")
	for _, bad := range []trailbase.Records{
		{URL: "secret:4000", API: "todos"},
		{URL: url + "?token=secret", API: "todos"},
		{URL: url},
		{URL: url, API: "../todos"},
		{URL: url, API: "todos", Key: "a]b"},
		{URL: url, API: "todos", Mode: source.Progressive},
		{URL: url, API: "todos", Every: -1},
	} {
		if _, err := bad.Describe(); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%+v: got %v", bad, err)
		}
	}
}

func TestOnDemandFetchesOnlyItsSubsets(t *testing.T) {
	r := newRig(t)
	r.records.Mode = source.OnDemand
	r.exec("", "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 500) INSERT INTO t SELECT i, i FROM n")
	run := r.synced()
	low := query.Lte("v", 2)
	equal(t, "rows", r.show(run, low), "1=1 2=2")
	if n := r.status(run).Received; n > 10 {
		t.Fatalf("it received %d rows", n)
	}
	equal(t, "listings", r.listings(), 1)

	// A subset that nobody demands is kept up to date too.
	must(t, run.Close())
	r.put(1, 100)
	r.put(3, 0)
	r.exec("", "DELETE FROM t WHERE id = 2")
	run = r.synced()
	rows, err := cache.View[row](r.db.Peek("c")).Find(r.ctx, low)
	must(t, err)
	equal(t, "stored rows", text(rows), "3=0")

	equal(t, "rows by a column that is not there", r.show(run, query.And(query.IsNull("nothing"), query.Eq("v", 7))), "7=7")
	equal(t, "warnings", strings.Count(r.log.String(), "turned a filter down"), 1)
}
