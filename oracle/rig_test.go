package oracle

// What every driver stands on: a cache file, a mock clock, and processes that open the file.

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/enginetest"
	"github.com/claimcache/claimcache/internal/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
)

// Histories tell time in milliseconds, and begin at epoch.
const epoch = 1000

const collection, identity = "todos", "oracle"

func millis(n int) time.Duration { return time.Duration(n) * time.Millisecond }

// A rig is one history's file and clock.
type rig struct {
	t     testing.TB
	ctx   context.Context // marks the driver's own calls, and the runs that they start
	path  string
	clock *clock.Mock
}

type driven struct{}

func newRig(t testing.TB) *rig {
	r := &rig{t: t, path: enginetest.Path(t), clock: clock.NewMock()}
	r.ctx = context.WithValue(enginetest.Context(t), driven{}, true)
	r.setClock(epoch)
	t.Cleanup(func() {
		if err := r.check(); err != nil {
			t.Error(err)
		}
	})
	return r
}

func (r *rig) setClock(now int) { r.clock.Set(time.UnixMilli(int64(now))) }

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

// A process is an open file with connections of its own. Unless it was opened with
// [rig.openAwake], its background work is parked, so nothing is swept or reclaimed except
// where the history says so.
type process struct {
	*cache.DB
	killed chan struct{}
	kill   func() // closes the file and writes nothing more, so its claims stay until they expire
}

var errKilled = errors.New("the process was killed")

// open starts a process. hook, if not nil, stands in for each statement of the driver's calls.
func (r *rig) open(hook sqltap.Hook, options ...cache.OpenOption) *process {
	p := &process{killed: make(chan struct{})}
	options = append(options, cache.Clock(r.clock), cache.Connector(sqltap.Connector(parked(p.killed, hook))))
	p.DB = must(cache.Open(r.ctx, r.path, options...))
	p.kill = sync.OnceFunc(func() {
		close(p.killed)
		_ = p.Close() // it cannot release its claims, which is the point
	})
	r.t.Cleanup(p.kill)
	return p
}

func parked(killed <-chan struct{}, hook sqltap.Hook) sqltap.Hook {
	return func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if ctx.Value(driven{}) == nil {
			<-killed
		}
		select {
		case <-killed:
			return errKilled
		default:
		}
		if hook == nil {
			return run()
		}
		return hook(ctx, s, run)
	}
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
