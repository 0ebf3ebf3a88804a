package trailbase_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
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

	equal(t, "rows by a column that is not there", r.show(run, query.Or(query.Eq("nothing", 1), query.Eq("v", 7))), "7=7")
	equal(t, "warnings", strings.Count(r.log.String(), "turned a filter down"), 1)
}

func TestARejectedTokenLosesNoRowAndNoWrite(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	token := func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"authorization": {"Bearer signed-long-ago"}}}, nil
	}
	run := r.synced(cache.Credentials(token))
	r.set(func() { r.stranger = true })
	r.put(1, "b") // its event leads to a read, and the failure of that to a listing
	r.until("a failure", 0, func() bool { return r.status(run).Err != nil || r.show(run, query.All()) == "" })
	r.until("a listing", time.Second, func() bool { return r.listings() > 2 })
	equal(t, "rows", r.show(run, query.All()), "1=a")

	r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
		if req.Method != http.MethodGet {
			w.WriteHeader(http.StatusForbidden)
		}
		return req.Method != http.MethodGet
	})
	call := mutate.Delete("", "1")
	_, sendErr := r.records.SendFunc(source.Env{Credentials: token})(r.ctx, source.Mutation{Name: call.Mutator.Name(), Args: mustJSON(t, call.Args)})
	for _, err := range []error{r.status(run).Err, sendErr} {
		if err == nil || errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), "does not accept the token") {
			t.Errorf("got %v", err)
		}
	}
}

func TestCredentialsThatAreNotConfirmedLoseNoRow(t *testing.T) {
	const rejected, unconfirmed = "does not accept the token", "pass on /api/auth/v1/status"
	bearer := source.Credentials{Header: http.Header{"Authorization": {"Bearer old"}}}
	for name, c := range map[string]struct {
		credentials source.Credentials
		authStatus  int
		want        string
	}{
		"a cookie":                  {source.Credentials{Header: http.Header{"Cookie": {"auth_token=old"}}}, 0, rejected},
		"a key that a proxy trades": {source.Credentials{Query: url.Values{"key": {"old"}}}, 0, rejected},
		"no such route":             {bearer, http.StatusNotFound, unconfirmed},
		"a route that is refused":   {bearer, http.StatusMethodNotAllowed, unconfirmed},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.put(1, "a")
			run := r.synced(cache.Credentials(func(context.Context) (source.Credentials, error) { return c.credentials, nil }))
			r.set(func() { r.stranger, r.authStatus = true, c.authStatus })
			r.put(1, "b")
			r.until("a failure", 0, func() bool { return r.status(run).Err != nil || r.show(run, query.All()) == "" })
			equal(t, "rows", r.show(run, query.All()), "1=a")
			if err := r.status(run).Err; errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestPublicRecordsNeedNoWordOnAGatewaysKey(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	r.set(func() { r.authStatus = http.StatusNotFound })
	r.records.Public = true
	run := r.synced(cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"X-Api-Key": {"gateway"}}}, nil
	}))
	equal(t, "rows", r.show(run, query.All()), "1=a")
}

func TestIsNullHoldsForAColumnThatRecordsDoNotShow(t *testing.T) {
	r := newRig(t, "id INTEGER PRIMARY KEY", "v ANY", "secret TEXT")
	r.exec("", "INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', 'x'), (3, 'c', 'x')")
	r.set(func() { r.hidden = "secret" })
	r.records.Mode = source.OnDemand
	run := r.synced()
	equal(t, "an excluded column", r.show(run, query.And(query.IsNull("secret"), query.Lt("id", 3))), "1=a 2=b")
	equal(t, "an unknown column", r.show(run, query.IsNull("unknown")), "1=a 2=b 3=c")
}

func TestAViewIsPolled(t *testing.T) {
	r := newRig(t)
	r.set(func() { r.view = true })
	r.records.Every = 5 * time.Second
	run := r.synced()
	for id, want := range []string{"0=a", "0=a 1=a"} { // it starts empty, when a table would look the same
		r.exec("", "INSERT INTO t VALUES (?, 'a')", id)
		r.clock.advance(r.records.Every)
		r.sees(run, want)
	}
}
