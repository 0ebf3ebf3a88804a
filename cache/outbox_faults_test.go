package cache_test

import (
	"context"
	"database/sql/driver"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
)

// A connectSpy reports each connection that it makes.
type connectSpy struct {
	driver.Connector
	connected func(driver.Conn)
}

func (p connectSpy) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := p.Connector.Connect(ctx)
	if err == nil {
		p.connected(conn)
	}
	return conn, err
}

// synchronousOf asks a connection for its own setting.
func synchronousOf(ctx context.Context, conn driver.Conn) (driver.Value, error) {
	stmt, err := conn.(driver.ConnPrepareContext).PrepareContext(ctx, "PRAGMA synchronous")
	if err != nil {
		return nil, err
	}
	defer stmt.Close()
	rows, err := stmt.(driver.StmtQueryContext).QueryContext(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	row := make([]driver.Value, 1)
	err = rows.Next(row)
	return row[0], err
}

func TestOutboxWritesAreFullAndSourceCommitsNormal(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	var conns sync.Map  // by the tap's number
	var levels []string // written only on the one write connection
	type numbering struct{}
	tap := sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if conn := ctx.Value(numbering{}); conn != nil {
			conns.Store(s.Conn, conn)
		}
		for what, text := range map[string]string{"enqueue": "INSERT INTO mutations", "attempt": "SET attempted = 1", "confirm": "SET seen = "} {
			if conn, _ := conns.Load(s.Conn); strings.Contains(s.SQL, text) {
				level, err := synchronousOf(ctx, conn.(driver.Conn))
				levels = append(levels, fmt.Sprint(what, " ", level, " ", err))
			}
		}
		return run()
	})
	db := enginetest.Open(t, r.path, cache.Clock(r.clock), cache.Connector(func(dsn string) (driver.Connector, error) {
		inner, err := tap(dsn)
		return connectSpy{inner, func(conn driver.Conn) {
			_, _ = synchronousOf(context.WithValue(r.ctx, numbering{}, conn), conn) // shows the tap which it is
		}}, err
	}))
	run, err := db.Sync(r.ctx, "bins", r.pusher(5))
	r.ok(err)
	id, err := run.Mutate(r.ctx, insertBin("a", 1))
	r.ok(err)
	r.ok(run.WaitConfirmed(r.ctx, id))
	r.ok(db.Close())
	r.equal("synchronous, where 2 is FULL and 1 NORMAL", strings.Join(levels, ", "), "enqueue 2 <nil>, attempt 2 <nil>, confirm 1 <nil>")
}

// A tripwire counts the statements of write transactions, and trips at one of them.
type tripwire struct {
	mu      sync.Mutex
	left    int
	only    string // if set, no other statement counts
	writing map[int64]bool
	tripped string
}

func (w *tripwire) trips(s sqltap.Statement) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if strings.HasPrefix(s.SQL, "BEGIN") {
		w.writing[s.Conn] = s.SQL != "BEGIN"
	}
	if !w.writing[s.Conn] || w.only != "" && s.SQL != w.only {
		return false
	}
	if w.left--; w.left == -1 {
		w.tripped = s.SQL
	}
	return w.left == -1
}

// disarm returns the statement that it has tripped at, or "".
func (w *tripwire) disarm() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.left = -1
	return w.tripped
}

func TestOutboxSurvivesEachStatementFailingInTurn(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		r := newOutboxRig(t, bin{"a", 0})
		a := r.synced(route(r))
		a.confirmed(a.mutate(setBin("a", 0))) // makes the overlay
		w := a.watch(a.view, query.All())
		stride, n := 1, 0
		if racetest.Short() {
			stride = 7
		}
		for at := 0; ; at += stride {
			r.nextRound()
			wire := &tripwire{left: at, writing: map[int64]bool{}}
			a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
				if wire.trips(s) {
					return errDepotDown
				}
				return run()
			})
			if _, err := a.run.Mutate(r.ctx, addToBin.With(bin{"a", 1})); err == nil {
				n++
			} else {
				r.fails(err, errDepotDown)
			}
			want := fmt.Sprint("a=", n)
			r.elapse("confirmation", 100*time.Millisecond, func() bool {
				a.shows(want)
				return a.states() == ""
			})
			a.hasConfirmed(want)
			r.serverHas(want)
			w.reaches(want)
			if wire.disarm() == "" {
				if at < 60 {
					t.Errorf("a mutation took only %d statements, so they were not recognised", at)
				}
				r.equal("the watcher's results", len(w.all()), n+1)
				return
			}
		}
	})
}

func TestOutboxSurvivesAKillAtEachCommit(t *testing.T) {
	eachOutboxRoute(t, func(t *testing.T, route outboxRoute) {
		for at := 0; ; at++ {
			r := newOutboxRig(t, bin{"a", 0})
			a := r.synced(route(r))
			wire := &tripwire{left: at, only: "COMMIT", writing: map[int64]bool{}}
			a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
				if wire.trips(s) {
					a.killed.Store(true)
					return errDepotDown
				}
				return run()
			})
			want, next := "a=0", r.open()
			if _, err := a.run.Mutate(r.ctx, addToBin.With(bin{"a", 1})); err == nil {
				want = "a=1"
			}
			r.await("the kill or the end", func() bool { return a.killed.Load() || next.states() == "" })
			a.kill()

			next = r.start(route(r))
			next.shows(want)
			r.elapse("confirmation", time.Second, func() bool { return next.states() == "" })
			next.hasConfirmed(want)
			r.serverHas(want)
			if wire.disarm() == "" {
				if at < 3 {
					t.Errorf("a mutation took only %d commits, so they were not recognised", at)
				}
				return
			}
		}
	})
}
