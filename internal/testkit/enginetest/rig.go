package enginetest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
)

// A Rig is one cache file on a clock that only the test moves. Its checks end the test if they fail.
type Rig struct {
	testing.TB
	Ctx   context.Context
	Path  string
	Clock *clocktest.Clock
	DB    *cache.DB // nil until Start
}

// NewRig returns a rig that has not opened the file at path.
func NewRig(t testing.TB, path string) *Rig {
	return &Rig{TB: t, Ctx: Context(t), Path: path, Clock: new(clocktest.Clock)}
}

// Start opens the file as r.DB, and returns r.
func (r *Rig) Start(options ...cache.OpenOption) *Rig {
	r.Helper()
	r.DB = r.Open(options...)
	return r
}

// Open opens the file once more, as another process would.
func (r *Rig) Open(options ...cache.OpenOption) *cache.DB {
	r.Helper()
	return Open(r, r.Path, append(options, cache.Clock(r.Clock))...)
}

// Restart closes r.DB and opens it again.
func (r *Rig) Restart() {
	r.Helper()
	r.OK(r.DB.Close())
	r.Start()
}

// NextRound gives one round of a long test its own time in which to hang.
func (r *Rig) NextRound() { r.Ctx = Context(r) }

// OK checks that err is nil.
func (r *Rig) OK(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// Is checks that err is each of targets.
func (r *Rig) Is(err error, targets ...error) {
	r.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			r.Fatalf("got the error %.300v, want %v", err, target)
		}
	}
}

// Same checks that two values print alike.
func (r *Rig) Same(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("%s: got %.400q, want %.400q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Until waits for something that the background does, while the clock stands still.
func (r *Rig) Until(what string, done func() bool) {
	r.Helper()
	for pause := 100 * time.Microsecond; !done(); pause = min(2*pause, 2*time.Millisecond) {
		r.pause(what, pause)
	}
}

// Elapse moves the clock on by step until done holds.
func (r *Rig) Elapse(what string, step time.Duration, done func() bool) {
	r.Helper()
	for !done() {
		r.Clock.Add(step)
		r.pause(what, 2*time.Millisecond) // only keeps the clock from racing ahead
	}
}

func (r *Rig) pause(what string, d time.Duration) {
	r.Helper()
	select {
	case <-time.After(d):
	case <-r.Ctx.Done():
		r.Fatalf("gave up waiting: %s", what)
	}
}

// UntilHeld waits until g holds a call.
func (r *Rig) UntilHeld(g *Gate) {
	r.Helper()
	r.Until("a call is held", func() bool { return g.Held.Load() > 0 })
}

// Idle waits until the engine has done all that it will do at the present time, as
// [clocktest.Idle] does. The test must not be parallel.
func (r *Rig) Idle() {
	r.Helper()
	r.OK(clocktest.Idle(r.Ctx))
}

// Ticking moves the clock on until stop is called or the test ends, so that every backoff ends.
func (r *Rig) Ticking() (stop func()) {
	ctx, cancel := context.WithCancel(r.Ctx)
	var ticker sync.WaitGroup
	ticker.Go(func() {
		for ctx.Err() == nil {
			r.Clock.Add(50 * time.Millisecond)
			time.Sleep(time.Millisecond) // only keeps the clock from racing ahead
		}
	})
	stop = func() {
		cancel()
		ticker.Wait()
	}
	r.Cleanup(stop)
	return stop
}

// Raw opens a database without the engine.
func (r *Rig) Raw(path string) *sql.DB {
	r.Helper()
	db, err := sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)")
	r.OK(err)
	db.SetMaxOpenConns(1)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

// Tamper runs statements on a database without the engine.
func (r *Rig) Tamper(path, statements string) {
	r.Helper()
	db := r.Raw(path)
	_, err := db.ExecContext(r.Ctx, statements)
	r.OK(errors.Join(err, db.Close()))
}
