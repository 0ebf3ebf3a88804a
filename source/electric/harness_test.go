package electric_test

import (
	"bytes"
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

type (
	Row   = electrictest.Row
	Tx    = electrictest.Tx
	Stats = electrictest.Stats
)

// An app is a real cache file on a mock clock, with at most one run.
type app struct {
	testing.TB
	ctx   context.Context // ends only if the test hangs
	path  string
	clock *clock.Mock
	db    *cache.DB
	run   *cache.Run
	rows  cache.Collection[json.RawMessage]

	pulls    atomic.Int64 // begun
	failures chan error   // of pulls
	token    atomic.Pointer[[]byte]
}

func newApp(tb testing.TB) *app {
	ctx, cancel := context.WithTimeout(tb.Context(), time.Minute)
	tb.Cleanup(cancel)
	a := &app{TB: tb, ctx: ctx, path: enginetest.Blank(tb), clock: clock.NewMock(), failures: make(chan error, 100)}
	var err error
	a.db, err = cache.Open(ctx, a.path, cache.Clock(a.clock))
	a.ok(err)
	tb.Cleanup(func() {
		a.stop()
		a.ok(a.db.Check(context.Background()))
		a.ok(a.db.Close())
	})
	return a
}

func (a *app) ok(err error) {
	if a.Helper(); err != nil {
		a.Fatal(err)
	}
}

func (a *app) tx(txid uint64, err error) uint64 {
	a.Helper()
	a.ok(err)
	return txid
}

func (a *app) stop() {
	if a.run != nil {
		a.ok(a.run.Close())
	}
	a.run = nil
}

// start ends the run, if there is one, and begins another.
func (a *app) start(shape electric.Shape, options ...cache.Option) {
	a.Helper()
	a.stop()
	var err error
	a.run, err = a.db.Sync(a.ctx, "c", watched{shape, a}, options...)
	a.ok(err)
	a.rows = cache.View[json.RawMessage](a.run)
}

func (a *app) sync(shape electric.Shape, options ...cache.Option) {
	a.Helper()
	a.start(shape, options...)
	a.ok(a.run.WaitSynced(a.ctx))
}

// failure waits for a pull to fail.
func (a *app) failure() error {
	a.Helper()
	select {
	case err := <-a.failures:
		return err
	case <-a.ctx.Done():
		a.Fatal("no pull failed")
		return nil
	}
}

// retry moves the clock until the engine has begun more pulls than it had.
func (a *app) retry(had int64) {
	for a.pulls.Load() == had && a.ctx.Err() == nil {
		a.clock.Add(100 * time.Millisecond)
	}
}

func (a *app) find(q query.Query) []json.RawMessage {
	a.Helper()
	rows, err := a.rows.Find(a.ctx, q)
	a.ok(err)
	return rows
}

// canonical sorts the rows and their fields, and keeps the digits of numbers.
func (a *app) canonical(rows []json.RawMessage) []string {
	texts := make([]string, len(rows))
	for i, row := range rows {
		var fields map[string]json.RawMessage
		a.ok(json.Unmarshal(row, &fields))
		var text bytes.Buffer
		a.ok(json.NewEncoder(&text).Encode(fields))
		texts[i] = text.String()
	}
	slices.Sort(texts)
	return texts
}

func (a *app) expect(q query.Query, rows ...string) {
	a.Helper()
	var want []json.RawMessage
	for _, row := range rows {
		want = append(want, json.RawMessage(row))
	}
	a.same(a.find(q), want)
}

func (a *app) same(got, want []json.RawMessage) {
	a.Helper()
	if got, want := a.canonical(got), a.canonical(want); !slices.Equal(got, want) {
		a.Fatalf("the cache has\n%.2000s\nwant\n%.2000s", got, want)
	}
}

// converges checks that the cache, once fresh, has the server's table t.
func (a *app) converges(srv *electrictest.Server) {
	a.Helper()
	a.ok(a.run.WaitFresh(a.ctx))
	want, err := srv.Rows("t")
	a.ok(err)
	a.same(a.find(query.All()), want)
}

// server starts a server whose table t has n rows, with ids from 1.
func (a *app) server(options electrictest.Options, n int) (*electrictest.Server, electric.Shape) {
	a.Helper()
	srv, err := electrictest.Start(options)
	a.ok(err)
	a.Cleanup(srv.Close)
	a.ok(srv.CreateTable("t", "id int8 primary key, grp int, n int"))
	a.tx(srv.Transact(func(tx *Tx) {
		for id := 1; id <= n; id++ {
			tx.Insert("t", Row{"id": id, "grp": id % 10, "n": 0})
		}
	}))
	return srv, electric.Shape{URL: srv.URL, Table: "t"}
}

func (a *app) await(srv *electrictest.Server, done func(Stats) bool) {
	a.Helper()
	a.ok(srv.Await(a.ctx, done))
}

func isLive(s Stats) bool { return s.Live == 1 }

// watched is a shape whose pulls the test can see.
type watched struct {
	electric.Shape
	app *app
}

type watchedConn struct {
	source.Conn
	source.Loader
	app *app
}

func (w watched) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := w.Shape.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn, conn.(source.Loader), w.app}, nil
}

func (c watchedConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	c.app.token.Store(&req.Token)
	c.app.pulls.Add(1)
	result, err := c.Conn.Pull(ctx, req, w)
	if err != nil && ctx.Err() == nil {
		c.app.failures <- err
	}
	return result, err
}
