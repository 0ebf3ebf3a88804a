package oracle

// What every driver stands on: a cache file, a mock clock, and processes that open the file.

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

const collection, identity = "todos", "oracle"

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }

// A rig is one history's file and clock. The file's invariants are checked when it ends.
type rig struct {
	ctx     context.Context // marks the driver's own calls, and the runs that they start
	path    string
	clock   *leapingClock
	commits chan struct{} // has a value if a transaction has ended since it was emptied
	witness *sqlite.DB    // see [rig.file]
	closers []func()
}

type driven struct{}

func newRig(t testing.TB) *rig {
	r := &rig{path: enginetest.Path(t), clock: &leapingClock{Mock: clock.NewMock()}, commits: make(chan struct{}, 1)}
	r.ctx = context.WithValue(enginetest.Context(t), driven{}, true)
	r.setClock(epoch)
	do(os.WriteFile(r.path, emptyFile(), 0o600))
	t.Cleanup(func() {
		if len(r.closers) > 0 {
			r.close()
			if err := r.check(); err != nil {
				t.Error(err)
			}
		}
	})
	return r
}

// close ends all that has the file open, last first. A rig that is closed early is not checked.
func (r *rig) close() {
	for _, closer := range slices.Backward(r.closers) {
		closer()
	}
	r.closers = nil
}

// emptyFile is a cache file with nothing in it. Copying one is quicker than creating one.
var emptyFile = sync.OnceValue(func() []byte {
	dir := must(os.MkdirTemp("", "oracle"))
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "cache.db")
	do(must(cache.Open(context.Background(), path)).Close())
	return must(os.ReadFile(path))
})

// A leapingClock is a mock clock that is never seen between two settings, like that of a
// machine that sleeps. The mock alone stops at each timer on its way, and a run would renew there.
type leapingClock struct {
	*clock.Mock
	now atomic.Int64
}

func (c *leapingClock) Now() time.Time { return time.UnixMilli(c.now.Load()) }

func (r *rig) setClock(now int) {
	r.clock.now.Store(int64(now))
	r.clock.Set(r.clock.Now())
}

// await tests done after each transaction of any process, until it holds.
func (r *rig) await(what string, done func() bool) {
	for !done() {
		receive(r, what, r.commits)
	}
}

// receive turns a hang into a failure that says what was awaited.
func receive[T any](r *rig, what string, from <-chan T) T {
	select {
	case v := <-from:
		return v
	case <-r.ctx.Done():
		panic("gave up waiting for " + what)
	}
}

// check verifies the file's stored invariants. Each line of its error starts with a law.
func (r *rig) check() error {
	err := enginetest.Check(r.path)
	if errors.Is(err, cache.ErrDamaged) {
		_, lines, _ := strings.Cut(err.Error(), "\n")
		if law, detail, found := strings.Cut(lines, ": "); found {
			return campaign.Violated(law, "%s", detail)
		}
	}
	return err
}

// A process is an open file with connections of its own. Its background work is parked, so
// nothing is swept or reclaimed except where the history says so.
type process struct {
	*cache.DB
	kill func() // closes the file and writes nothing more, so its claims stay until they expire
}

// open starts a process. hook, if not nil, stands in for each statement of the driver's calls.
func (r *rig) open(hook sqltap.Hook) *process {
	killed := make(chan struct{})
	db := must(cache.Open(r.ctx, r.path, cache.Clock(r.clock), cache.Connector(r.tap(killed, hook))))
	return &process{db, r.killer(killed, db)}
}

// openSession starts a process one level below the public API, where steps can be taken singly.
func (r *rig) openSession(mode source.Mode, lifetime int, log slog.Handler, hook sqltap.Hook) *session.Session {
	killed := make(chan struct{})
	opened := must(session.Open(r.ctx, r.path, sqlite.Config{Connector: r.tap(killed, hook)}, r.clock, slog.New(log)))
	r.killer(killed, opened)
	return must(session.New(opened, session.Config{
		Fingerprint: generation.Fingerprint{Collection: collection, Identity: identity, Mode: mode},
		Lifetime:    millis(lifetime), Lease: millis(lifetime),
	}))
}

func (r *rig) killer(killed chan struct{}, file io.Closer) func() {
	kill := sync.OnceFunc(func() {
		close(killed)
		_ = file.Close() // it cannot release its claims, which is the point
	})
	r.closers = append(r.closers, kill)
	return kill
}

func (r *rig) tap(killed <-chan struct{}, hook sqltap.Hook) func(string) (driver.Connector, error) {
	return sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if ctx.Value(driven{}) == nil {
			<-killed
		}
		select {
		case <-killed:
			return errors.New("the process was killed")
		default:
		}
		if hook == nil {
			return r.announce(ctx, s, run)
		}
		return hook(ctx, s, func() error { return r.announce(ctx, s, run) })
	})
}

// announce runs a statement, and tells [rig.await] of a commit.
func (r *rig) announce(_ context.Context, s sqltap.Statement, run func() error) error {
	err := run()
	if s.Commits() {
		select {
		case r.commits <- struct{}{}:
		default:
		}
	}
	return err
}

// calledFrom tells a hook which of a run's goroutines it is on, since they share one context.
func calledFrom(function string) bool {
	callers := make([]uintptr, 64)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		frame, more := frames.Next()
		if found := strings.HasSuffix(frame.Function, function); found || !more {
			return found
		}
	}
}

// verify runs a property. A short test has its fixed histories and a few generated ones.
func verify[H any](t *testing.T, p campaign.Property[H]) {
	t.Helper()
	t.Parallel()
	if racetest.Short() {
		p.Runs = 1
		for i := range p.Reach.States {
			p.Reach.States[i].Min = 1
		}
	}
	campaign.Run(t, p)
}

// must and do are for steps that only set a history up. Their failure breaks no law.
func must[T any](v T, err error) T {
	do(err)
	return v
}

func do(err error) {
	if err != nil {
		panic(err)
	}
}
