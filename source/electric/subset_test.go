package electric_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

func (a *app) onDemand(n int) (*electrictest.Server, electric.Shape) {
	srv, shape := a.server(electrictest.Options{}, n)
	shape.Mode = source.OnDemand
	a.sync(shape)
	return srv, shape
}

// watch keeps q demanded, and returns a function that waits for its next result.
func (a *app) watch(q query.Query) func() []json.RawMessage {
	next, stop := iter.Pull2(a.rows.Watch(a.ctx, q))
	a.Cleanup(stop)
	return func() []json.RawMessage {
		a.Helper()
		rows, err, _ := next()
		a.ok(err)
		return rows
	}
}

func TestOnlyDemandedRowsAreFetchedAndFollowed(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{}, 30)
	earlier := a.tx(srv.Update("t", Row{"n": 1}, 1))
	shape.Mode = source.OnDemand
	a.start(shape)
	group := query.Eq("grp", 1)
	if rows := a.watch(group)(); len(rows) != 3 || srv.Stats().Rows != 3 {
		t.Fatalf("%d rows, and the server has %+v", len(rows), srv.Stats())
	}
	a.ok(a.run.WaitTransaction(a.ctx, earlier))
	a.ok(a.run.WaitTransaction(a.ctx, a.tx(srv.Transact(func(tx *Tx) {
		tx.Update("t", Row{"grp": 1}, 2)
		tx.Update("t", Row{"grp": 2}, 11)
		tx.Update("t", Row{"n": 1}, 3)
		tx.Delete("t", 21)
	}))))
	a.expect(group, `{"id":1,"grp":1,"n":1}`, `{"id":2,"grp":1,"n":0}`)
	if status, err := a.run.Status(a.ctx); err != nil || status.Rows != 2 || srv.Stats().Subsets != 1 {
		t.Errorf("%d rows are stored (%v), and the server has %+v", status.Rows, err, srv.Stats())
	}
}

func TestAWindowFetchesFewRows(t *testing.T) {
	a := newApp(t)
	srv, _ := a.onDemand(1000)
	q := query.Eq("grp", 1).OrderByDesc("id").Limit(2)
	_, next, err := a.rows.Page(a.ctx, q)
	a.ok(err)
	a.expect(q.After(next), `{"id":971,"grp":1,"n":0}`, `{"id":961,"grp":1,"n":0}`)
	if srv.Stats().Rows >= 100 {
		t.Errorf("the server has %+v, want less than the whole group", srv.Stats())
	}
}

func TestALongSubsetGoesByPost(t *testing.T) {
	a := newApp(t)
	_, shape := a.server(electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if len(r.RequestURI) > 8000 {
				t.Errorf("a URL of %d bytes", len(r.RequestURI))
			}
			next.ServeHTTP(w, r)
		})
	}}, 10)
	shape.Mode = source.OnDemand
	a.start(shape)
	var ids []int
	for id := 10; id < 1000; id++ {
		ids = append(ids, id)
	}
	a.expect(query.In("id", ids...), `{"id":10,"grp":0,"n":0}`)
}

func TestATypeThatIsNoEnumIsNotCast(t *testing.T) {
	a := newApp(t)
	srv, _ := a.server(electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("subset__where") == `"path"::text = $1` {
				http.Error(w, `{"errors":{"subset":{"where":["unknown cast from type ltree to type text"]}}}`, http.StatusBadRequest)
				return
			}
			next.ServeHTTP(w, r)
		})
	}}, 0)
	a.ok(srv.CreateTable("tree", "id int primary key, path ltree"))
	a.tx(srv.Insert("tree", Row{"id": 1, "path": "a.b"}, Row{"id": 2, "path": "a"}))
	a.start(electric.Shape{URL: srv.URL, Table: "tree", Mode: source.OnDemand})
	a.expect(query.Eq("path", "a"), `{"id":2,"path":"a"}`)
}

func TestALaggingLogTakesNoRowBackInTime(t *testing.T) {
	p := newPlayer(t)
	a := newApp(t)
	update := func(txid, id int, v string) string {
		return fmt.Sprintf(`{"value":{"id":"%d","v":%q},"headers":{"operation":"update","txids":[%d]}}`, id, v, txid)
	}
	// Past the first 2^32 transactions, with one in progress.
	subset := made("0_inf")
	subset.Body = `{"metadata":{"xmin":"4294967302","xmax":"4294967305","xip_list":["4294967302"],"database_lsn":"900"},"data":[` +
		`{"value":{"id":"1","v":"third"},"headers":{"operation":"insert"}},{"value":{"id":"2","v":"old"},"headers":{"operation":"insert"}}]}`
	shape := electric.Shape{URL: p.url, Table: "t", Mode: source.OnDemand}
	p.subset = subset
	p.give(made("0_inf", upToDate))
	a.sync(shape)
	a.expect(query.All(), `{"id":1,"v":"third"}`, `{"id":2,"v":"old"}`)
	for i, c := range []struct{ change, one, two string }{
		{update(7, 1, "second"), "third", "old"},
		{update(8, 1, "third"), "third", "old"},
		{update(6, 2, "new"), "third", "new"},
		{update(9, 1, "fourth"), "fourth", "new"},
	} {
		a.stop()
		p.give(made(fmt.Sprint(i+1, "_0"), c.change, upToDate))
		a.sync(shape, cache.Partial())
		a.expect(query.All(), `{"id":1,"v":"`+c.one+`"}`, `{"id":2,"v":"`+c.two+`"}`)
	}
	if a.sync(shape); bytes.Contains(*a.token.Load(), []byte("ahead")) {
		t.Errorf("the token still lists the snapshot: %s", *a.token.Load())
	}
}

func TestTheTokenStaysSmallWhileTheLogLags(t *testing.T) {
	a := newApp(t)
	srv, _ := a.onDemand(100)
	release := srv.Lag()
	for id := 1; id <= 100; id++ {
		a.tx(srv.Update("t", Row{"n": 1}, id))
		a.expect(query.Eq("id", id), fmt.Sprintf(`{"id":%d,"grp":%d,"n":1}`, id, id%10))
	}
	if n := bytes.Count(*a.token.Load(), []byte("database_lsn")); n < 2 || n > 65 {
		t.Errorf("the token has %d snapshots", n)
	}
	release()
	a.converges(srv)
}

func TestMustRefetchShowsOldRowsAndThenNew(t *testing.T) {
	for _, mode := range []source.Mode{source.Eager, source.OnDemand, source.Progressive} {
		t.Run(string(mode), func(t *testing.T) {
			a := newApp(t)
			srv, shape := a.server(electrictest.Options{ChunkBytes: 500}, 20)
			shape.Mode = mode
			a.start(shape)
			next := a.watch(query.Eq("grp", 1))
			next()
			a.ok(a.run.WaitReady(a.ctx))
			release := srv.Hold()
			srv.MustRefetch()
			a.tx(srv.Update("t", Row{"n": 1}, 11))
			release()
			a.same(next(), []json.RawMessage{[]byte(`{"id":1,"grp":1,"n":0}`), []byte(`{"id":11,"grp":1,"n":1}`)})
		})
	}
}

func TestAShapeThatIsGoneDuringALoadIsFollowedAgain(t *testing.T) {
	a := newApp(t)
	var srv *electrictest.Server
	var subsets atomic.Int64
	srv, shape := a.server(electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Has("subset__where") && subsets.Add(1) == 2 {
				srv.MustRefetch()
				_, _ = srv.Update("t", Row{"n": 1}, 1) // the checks below need it
			}
			next.ServeHTTP(w, r)
		})
	}}, 3)
	shape.Mode = source.OnDemand
	a.start(shape)
	a.watch(query.Eq("grp", 1))()
	a.expect(query.Eq("grp", 2), `{"id":2,"grp":2,"n":0}`)
	a.expect(query.Eq("grp", 1), `{"id":1,"grp":1,"n":1}`)
	a.tx(srv.Update("t", Row{"n": 2}, 2))
	a.converges(srv)
}

// progressive starts a run whose whole set stops after its first chunk until proceed
// is called.
func (a *app) progressive() (srv *electrictest.Server, shape electric.Shape, proceed func()) {
	open := make(chan struct{})
	srv, shape = a.server(electrictest.Options{ChunkBytes: 500, Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if asked := r.URL.Query(); asked.Get("offset") == "0_0" && !asked.Has("subset__where") {
				select {
				case <-open:
				case <-r.Context().Done():
				}
			}
			next.ServeHTTP(w, r)
		})
	}}, 10)
	shape.Mode = source.Progressive
	a.start(shape)
	a.await(srv, func(s Stats) bool { return s.Snapshots == 1 })
	return srv, shape, func() { close(open) }
}

func TestProgressiveServesSubsetsAndThenLocalRows(t *testing.T) {
	a := newApp(t)
	srv, shape, proceed := a.progressive()
	a.tx(srv.Update("t", Row{"n": 1}, 9))
	a.expect(query.Eq("grp", 9), `{"id":9,"grp":9,"n":1}`)
	proceed()
	a.ok(a.run.WaitReady(a.ctx))
	a.converges(srv)

	a.stop()
	defer srv.Hold()()
	a.start(shape)
	if a.expect(query.Eq("grp", 8), `{"id":8,"grp":8,"n":0}`); srv.Stats().Subsets != 1 {
		t.Errorf("the server has %+v, want one subset", srv.Stats())
	}
}

func TestProgressiveWaitsForALaggingLog(t *testing.T) {
	a := newApp(t)
	srv, _, proceed := a.progressive()
	release := srv.Lag()
	a.tx(srv.Update("t", Row{"n": 1}, 9))
	a.watch(query.Eq("grp", 9))()
	proceed()
	a.await(srv, isLive)
	a.expect(query.Eq("grp", 9), `{"id":9,"grp":9,"n":1}`)
	if status, err := a.run.Status(a.ctx); err != nil || status.Ready {
		t.Errorf("the whole set is visible while it is older than a subset: %+v, %v", status, err)
	}
	release()
	a.ok(a.run.WaitReady(a.ctx))
	a.converges(srv)
}
