package electric_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

func TestTransactionsBecomeVisible(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{ChunkBytes: 300}, 10)
	inSnapshot := a.tx(srv.Delete("t", 10))
	a.sync(shape)
	a.ok(a.run.WaitTransaction(a.ctx, inSnapshot))
	a.ok(a.run.WaitTransaction(a.ctx, a.tx(srv.Transact(func(tx *Tx) { // spans several responses
		for id := 1; id < 10; id++ {
			tx.Update("t", Row{"n": 1}, id)
		}
	}))))
	a.expect(query.Eq("n", 0))
	a.expect(query.ByKey("7"), `{"id":7,"grp":7,"n":1}`)
}

func TestANewServerWithTheSameHistoryResumes(t *testing.T) {
	a := newApp(t)
	first, shape := a.server(electrictest.Options{}, 100)
	a.sync(shape, cache.Identity("t"))
	a.ok(a.run.WaitTransaction(a.ctx, a.tx(first.Update("t", Row{"n": 1}, 1))))
	a.stop()

	second, shape := a.server(electrictest.Options{}, 100)
	a.tx(second.Update("t", Row{"n": 1}, 1))
	a.tx(second.Update("t", Row{"n": 2}, 2))
	a.sync(shape, cache.Identity("t"))
	if a.converges(second); second.Stats().Rows != 1 {
		t.Errorf("the second server has %+v, want one row sent", second.Stats())
	}
}

func TestAServerThatWentBackwardsIsLoadedAgain(t *testing.T) {
	for name, history := range map[string][]Row{"a shorter log": nil, "another log": {{"n": 8}, {"n": 9}}} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t)
			first, shape := a.server(electrictest.Options{}, 3)
			a.sync(shape, cache.Identity("t"))
			a.ok(a.run.WaitTransaction(a.ctx, a.tx(first.Insert("t", Row{"id": 4}))))

			restored, shape := a.server(electrictest.Options{}, 3)
			for _, set := range history {
				a.tx(restored.Update("t", set, 1))
			}
			a.sync(shape, cache.Identity("t"))
			a.converges(restored)
		})
	}
}

func TestAFirstLoadGoesOnFromItsLastChunk(t *testing.T) {
	a := newApp(t)
	var requests atomic.Int64
	srv, shape := a.server(electrictest.Options{ChunkBytes: 1500, Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 6 {
				http.Error(w, "down", http.StatusBadGateway)
				return
			}
			next.ServeHTTP(w, r)
		})
	}}, 100)
	inSnapshot := a.tx(srv.Update("t", Row{"n": 1}, 1))
	a.start(shape)
	_ = a.failure()
	a.sync(shape)
	a.ok(a.run.WaitTransaction(a.ctx, inSnapshot))
	if a.converges(srv); srv.Stats().Rows != 100 {
		t.Errorf("the server has %+v, want each row sent once", srv.Stats())
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		a := newApp(t)
		srv, shape := a.server(electrictest.Options{}, 3)
		srv.Fail(1, status, 5*time.Second)
		began := a.clock.Now()
		a.start(shape)
		if err := a.failure(); errors.Is(err, source.ErrPermanent) {
			t.Errorf("%v is permanent", err)
		}
		if a.retry(1); a.clock.Since(began) < 5*time.Second {
			t.Errorf("the retry after a %d came in %v", status, a.clock.Since(began))
		}
		a.converges(srv)
	}
}

func TestASilentServerIsGivenUp(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{}, 3)
	release := srv.Hold()
	a.start(shape, cache.Lifetime(time.Hour), cache.Lease(10*time.Minute))
	a.await(srv, func(s Stats) bool { return s.Held == 1 })
	a.clock.Add(fetch.IdleTimeout)
	if err := a.failure(); !errors.Is(err, fetch.ErrIdle) {
		t.Errorf("got %v", err)
	}
	release()
	a.retry(1)
	a.converges(srv)
}

// A cdn keeps each response that is not live for ever, by URL.
type cdn struct {
	mu       sync.Mutex
	kept     map[string]*httptest.ResponseRecorder
	careless bool // it takes all requests from the start for one
	requests int
}

func (c *cdn) wrap(next http.Handler) http.Handler {
	c.kept = map[string]*httptest.ResponseRecorder{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked, key := r.URL.Query(), r.URL.RawQuery
		if asked.Has("live") {
			next.ServeHTTP(w, r)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.requests++; c.careless && asked.Get("offset") == "-1" {
			key = "table=t&offset=-1"
		}
		if c.kept[key] == nil {
			c.kept[key] = httptest.NewRecorder()
			next.ServeHTTP(c.kept[key], r)
		}
		for name, values := range c.kept[key].Header() {
			w.Header()[name] = values
		}
		w.WriteHeader(c.kept[key].Code)
		_, _ = w.Write(c.kept[key].Body.Bytes())
	})
}

func (c *cdn) mend() (requests int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.careless = false
	return c.requests
}

func TestACDNDoesNotMakeACopyStale(t *testing.T) {
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		a := newApp(t)
		srv, shape := a.server(electrictest.Options{Wrap: new(cdn).wrap}, 3)
		shape.Mode = mode
		for n := range 4 {
			a.sync(shape, cache.Scope(fmt.Sprint(n%2)))
			a.ok(a.run.WaitFresh(a.ctx))
			a.expect(query.ByKey("1"), fmt.Sprintf(`{"id":1,"grp":1,"n":%d}`, n))
			a.stop()
			if a.tx(srv.Update("t", Row{"n": n + 1}, 1)); n == 2 {
				srv.MustRefetch()
			}
		}
	}
}

func TestACacheThatIgnoresBustersCausesNoLoop(t *testing.T) {
	a := newApp(t)
	proxy := &cdn{careless: true}
	srv, shape := a.server(electrictest.Options{Wrap: proxy.wrap}, 3)
	a.sync(shape)
	a.await(srv, isLive)
	pulls := a.pulls.Load()
	srv.MustRefetch()
	a.tx(srv.Delete("t", 2))
	if err := a.failure(); !strings.Contains(err.Error(), "stale response") || errors.Is(err, source.ErrPermanent) {
		t.Errorf("got %v", err)
	}
	if rows, requests := a.find(query.All()), proxy.mend(); len(rows) != 3 || requests > 6 {
		t.Errorf("%d rows after %d requests, want the 3 old rows after a few", len(rows), requests)
	}
	a.retry(pulls)
	a.converges(srv)
}

func TestTheMarkFromAWrong409Lapses(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{Wrap: func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Query().Get("offset") == "0_inf" {
				w.WriteHeader(http.StatusConflict) // every time and with no body, though the handle stands
				return
			}
			next.ServeHTTP(w, r)
		})
	}}, 3)
	a.sync(shape, cache.Lifetime(time.Hour), cache.Lease(10*time.Minute))
	_ = a.failure()
	a.tx(srv.Delete("t", 2))
	for srv.Stats().Live == 0 && a.ctx.Err() == nil {
		a.clock.Add(time.Second)
	}
	if a.converges(srv); a.clock.Now().Unix() < 60 {
		t.Errorf("the handle was taken again after %d s", a.clock.Now().Unix())
	}
}

func TestRowsFollowSubqueries(t *testing.T) {
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		t.Run(string(mode), func(t *testing.T) {
			a := newApp(t)
			srv, shape := a.server(electrictest.Options{}, 3)
			a.ok(srv.CreateTable("groups", "id int primary key"))
			a.ok(srv.CreateTable("stars", "id int8 primary key"))
			shape.Mode, shape.Where = mode, "grp IN (SELECT id FROM groups) AND n < 5 OR id IN (SELECT id FROM stars)"
			then := func(_ uint64, err error) string {
				a.ok(err)
				a.sync(shape) // so the tags must come from the file
				a.ok(a.run.WaitFresh(a.ctx))
				rows, err := cache.View[struct{ ID int }](a.run).Find(a.ctx, query.All())
				a.ok(err)
				return fmt.Sprint(rows)
			}
			got := []string{
				then(srv.Insert("groups", Row{"id": 1}, Row{"id": 2})),
				then(srv.Insert("stars", Row{"id": 1}, Row{"id": 3})),
				then(srv.Delete("groups", 1)),
				then(srv.Update("t", Row{"grp": 2}, 3)),
				then(srv.Transact(func(tx *Tx) { tx.Delete("stars", 1); tx.Delete("stars", 3) })),
				then(srv.Update("t", Row{"n": 5}, 2)),
				then(srv.Delete("groups", 2)),
			}
			if want := "[[{1} {2}] [{1} {2} {3}] [{1} {2} {3}] [{1} {2} {3}] [{2} {3}] [{3}] []]"; fmt.Sprint(got) != want {
				t.Errorf("got %s\nwant %s", got, want)
			}
		})
	}
}

func BenchmarkFirstSync(b *testing.B) {
	const rows = 100_000
	a := newApp(b)
	srv, _ := a.server(electrictest.Options{}, 0)
	a.ok(srv.CreateTable("big", "id int8 primary key, grp int, done bool, title text"))
	a.tx(srv.Transact(func(tx *Tx) {
		for id := range rows {
			tx.Insert("big", Row{"id": id, "grp": id % 1000, "done": id%2 == 0, "title": strings.Repeat("x", 155)})
		}
	}))
	for n := 0; b.Loop(); n++ {
		a.sync(electric.Shape{URL: srv.URL, Table: "big"}, cache.Index("grp"), cache.Scope(fmt.Sprint(n)))
	}
	b.ReportMetric(float64(b.N*rows)/b.Elapsed().Seconds(), "rows/s")
}
