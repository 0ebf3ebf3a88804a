package trailbase_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/trailbase"
)

// A rig is an imitation and a cache file, with a clock that moves only when it is told to.
type rig struct {
	*server
	t       *testing.T
	ctx     context.Context
	clock   *manualClock
	log     *logBuffer
	db      *cache.DB
	records trailbase.Records
}

func newRig(t *testing.T, columns ...string) *rig {
	t.Parallel()
	if columns == nil {
		columns = []string{"id INTEGER PRIMARY KEY", "v ANY"}
	}
	r := &rig{server: newServer(t, columns...), t: t, ctx: enginetest.Context(t), clock: &manualClock{now: time.Now()}, log: &logBuffer{}}
	r.db = enginetest.Open(t, enginetest.Blank(t), cache.Clock(r.clock), cache.Logger(slog.New(slog.NewTextHandler(r.log, nil))))
	r.records = trailbase.Records{URL: r.URL, API: apiName}
	return r
}

func (r *rig) start(options ...cache.Option) *cache.Run {
	options = append(options, cache.Lifetime(1000*time.Hour), cache.Lease(100*time.Hour), cache.Send(r.records.SendFunc(source.Env{})))
	run, err := r.db.Sync(r.ctx, "c", r.records, options...)
	must(r.t, err)
	return run
}

// synced starts a run and waits for its first listing.
func (r *rig) synced(options ...cache.Option) *cache.Run {
	run := r.start(options...)
	must(r.t, run.WaitSynced(r.ctx))
	return run
}

// exec changes the table and announces that as kind, or not at all if kind is empty.
func (r *rig) exec(kind, statement string, args ...any) {
	var err error
	r.set(func() {
		if kind == "" {
			_, err = r.server.db.Exec(statement, args...)
		} else {
			err = r.change(kind, statement, args...)
		}
	})
	must(r.t, err)
}

func (r *rig) put(id int, v any) { r.exec("Update", "REPLACE INTO t VALUES (?, ?)", id, v) }

// show returns a query's rows as "id=v", in order of id.
func (r *rig) show(run *cache.Run, q query.Query) string {
	rows, err := cache.View[row](run).Find(r.ctx, q.OrderBy("id"))
	must(r.t, err)
	return text(rows)
}

func text(rows []row) string {
	var all []string
	for _, r := range rows {
		all = append(all, fmt.Sprint(r["id"], "=", r["v"]))
	}
	return strings.Join(all, " ")
}

// table returns the server's rows as show does.
func (r *rig) table() string {
	var rows []row
	var err error
	r.set(func() { rows, _, err = r.query("SELECT _rowid_, * FROM t ORDER BY id") })
	must(r.t, err)
	return text(rows)
}

// until asks again and again, and moves the clock by step each time.
func (r *rig) until(what string, step time.Duration, met func() bool) {
	r.t.Helper()
	ticks := time.NewTicker(5 * time.Millisecond)
	defer ticks.Stop()
	for !met() {
		select {
		case <-ticks.C:
			r.clock.advance(step)
		case <-r.ctx.Done():
			r.t.Fatalf("timed out waiting for %s; the log has:\n%s", what, r.log)
		}
	}
}

// sees waits, with the clock standing still, until a live query shows want.
func (r *rig) sees(run *cache.Run, want string) {
	r.t.Helper()
	for rows, err := range cache.View[row](run).Watch(r.ctx, query.All().OrderBy("id")) {
		if must(r.t, err); text(rows) == want {
			return
		}
	}
	r.t.Fatalf("the rows never became %q", want)
}

// count returns how many requests so far have part in their method and decoded URL.
func (r *rig) count(part string) (n int) {
	r.set(func() {
		for _, req := range r.requests {
			names := slices.Sorted(maps.Keys(req.URL.Query()))
			if strings.Contains(fmt.Sprint(req.Method, " ", req.URL.Path, " ", names), part) {
				n++
			}
		}
	})
	return n
}

func (r *rig) listings() int { return r.count("count") }

func (r *rig) status(run *cache.Run) cache.Status {
	status, err := run.Status(r.ctx)
	must(r.t, err)
	return status
}

func (r *rig) onRequest(f func(http.ResponseWriter, *http.Request) bool) {
	r.set(func() { r.intercept = f })
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func mustJSON(t testing.TB, v any) json.RawMessage {
	text, err := json.Marshal(v)
	must(t, err)
	return text
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// A manualClock, unlike a mock from the clock package, takes no real time for each timer.
type manualClock struct {
	mu     sync.Mutex
	now    time.Time
	timers map[chan time.Time]time.Time
}

func (c *manualClock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *manualClock) After(d time.Duration) <-chan time.Time {
	defer c.advance(0)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timers == nil {
		c.timers = map[chan time.Time]time.Time{}
	}
	timer := make(chan time.Time, 1)
	c.timers[timer] = c.now.Add(d)
	return timer
}

func (c *manualClock) advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.now = c.now.Add(d)
	for timer, due := range c.timers {
		if !due.After(c.now) {
			timer <- c.now
			delete(c.timers, timer)
		}
	}
}
