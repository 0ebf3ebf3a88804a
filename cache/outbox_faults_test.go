package cache_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
)

func TestOutboxWritesAreFullAndSourceCommitsNormal(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	var levels []string // written only on the one write connection
	db := r.Open(cache.Connector(sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		for what, is := range map[string]bool{
			"enqueue": s.Inserts("mutations"), "attempt": s.Updates("mutations", "attempted"), "confirm": s.Updates("positions", "seen"),
		} {
			if is {
				level, err := s.Synchronous(ctx)
				levels = append(levels, fmt.Sprint(what, " ", level, " ", err))
			}
		}
		return run()
	})))
	run, err := db.Sync(r.Ctx, "bins", r.pusher(5))
	r.OK(err)
	id, err := run.Mutate(r.Ctx, insertBin("a", 1))
	r.OK(err)
	r.OK(run.WaitConfirmed(r.Ctx, id))
	r.OK(db.Close())
	r.Same("synchronous, where 2 is FULL and 1 NORMAL", strings.Join(levels, ", "), "enqueue 2 <nil>, attempt 2 <nil>, confirm 1 <nil>")
}

// A tripwire counts the statements of write transactions, and trips at one of them.
type tripwire struct {
	mu      sync.Mutex
	left    int
	only    func(sqltap.Statement) bool // if set, no other statement counts
	tripped string
}

func (w *tripwire) trips(s sqltap.Statement) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !s.InWrite || w.only != nil && !w.only(s) {
		return false
	}
	w.left--
	if w.left == -1 {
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
			r.NextRound()
			wire := &tripwire{left: at}
			a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
				if wire.trips(s) {
					return errDepotDown
				}
				return run()
			})
			if _, err := a.run.Mutate(r.Ctx, addToBin.With(bin{"a", 1})); err == nil {
				n++
			} else {
				r.Is(err, errDepotDown)
			}
			want := fmt.Sprint("a=", n)
			r.Elapse("confirmation", 100*time.Millisecond, func() bool {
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
				r.Same("the watcher's results", len(w.all()), n+1)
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
			wire := &tripwire{left: at, only: sqltap.Statement.Commits}
			a.tap(func(_ context.Context, s sqltap.Statement, run func() error) error {
				if wire.trips(s) {
					a.killed.Store(true)
					return errDepotDown
				}
				return run()
			})
			want, next := "a=0", r.open()
			if _, err := a.run.Mutate(r.Ctx, addToBin.With(bin{"a", 1})); err == nil {
				want = "a=1"
			}
			r.Until("the kill or the end", func() bool { return a.killed.Load() || next.states() == "" })
			a.kill()

			next = r.start(route(r))
			next.shows(want)
			r.Elapse("confirmation", time.Second, func() bool { return next.states() == "" })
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
