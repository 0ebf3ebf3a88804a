package cache_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// An engineRig is one cache file on a clock that only the test moves.
type engineRig struct {
	*testing.T
	ctx   context.Context
	path  string
	clock *handClock
	db    *cache.DB
}

func newEngineRig(t *testing.T, options ...cache.OpenOption) *engineRig {
	t.Helper()
	r := &engineRig{T: t, ctx: enginetest.Context(t), path: rigPath(t), clock: &handClock{now: time.Unix(1_700_000_000, 0)}}
	r.db = r.open(options...)
	return r
}

// open opens the file once more, as another process would.
func (r *engineRig) open(options ...cache.OpenOption) *cache.DB {
	r.Helper()
	return enginetest.Open(r, r.path, append(options, cache.Clock(r.clock))...)
}

func (r *engineRig) restart() {
	r.Helper()
	r.ok(r.db.Close())
	r.db = r.open()
}

// sure unwraps a result, as in sure(db.Inspect(ctx))(t).
func sure[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func errOnly[T any](_ T, err error) error { return err }

func (r *engineRig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *engineRig) is(err error, targets ...error) {
	r.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			r.Fatalf("got the error %.300v, want %v", err, target)
		}
	}
}

// same compares values as they print.
func (r *engineRig) same(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("%s: got %.400q, want %.400q", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// until waits for something that the background does and does not announce.
func (r *engineRig) until(what string, done func() bool) {
	r.Helper()
	for !done() {
		select {
		case <-time.After(time.Millisecond):
		case <-r.ctx.Done():
			r.Fatalf("it never happened that %s", what)
		}
	}
}

// keyed returns a put of {"k":key} for each key.
func keyed(keys ...string) (changes []source.Change) {
	for _, key := range keys {
		changes = append(changes, enginetest.Put(key, fmt.Sprintf(`{"k":%q}`, key)))
	}
	return changes
}

// padded returns puts of n rows of about size bytes, which differ with fill.
func padded(n, size int, fill string) (changes []source.Change) {
	pad := strings.Repeat(fill, size/len(fill))
	for i := range n {
		changes = append(changes, enginetest.Put(fmt.Sprintf("%05d", i), fmt.Sprintf(`{"k":"%05d","n":%d,"pad":"%s"}`, i, i, pad)))
	}
	return changes
}

func (r *engineRig) claim(options ...cache.Option) *cache.Claim {
	r.Helper()
	return sure(r.db.Claim(r.ctx, "todos", "test", options...))(r)
}

func (r *engineRig) lead(c *cache.Claim) *cache.Term {
	r.Helper()
	return sure(c.Lead(r.ctx))(r)
}

// load makes changes the whole data set, under the token "loaded".
func (r *engineRig) load(c *cache.Claim, changes ...source.Change) *cache.Claim {
	r.Helper()
	reset := sure(r.lead(c).Reset(r.ctx))(r)
	r.ok(reset.Commit(r.ctx, cache.Commit{Changes: changes, Token: []byte("loaded")}))
	return c
}

// store leaves a loaded collection in the file, with no claim on it.
func (r *engineRig) store(collection string, changes []source.Change, options ...cache.Option) {
	r.Helper()
	r.ok(r.load(sure(r.db.Claim(r.ctx, collection, "test", options...))(r), changes...).Release(r.ctx))
}

func (r *engineRig) commit(c *cache.Claim, changes ...source.Change) {
	r.Helper()
	r.ok(r.lead(c).Commit(r.ctx, cache.Commit{Changes: changes}))
}

type keyedRow struct {
	K string `json:"k"`
}

func (r *engineRig) find(from cache.Readable) ([]keyedRow, error) {
	return cache.View[keyedRow](from).Find(r.ctx, query.All())
}

// shows checks the keys of all the rows, which want separates with spaces.
func (r *engineRig) shows(from cache.Readable, want string) {
	r.Helper()
	var keys []string
	for _, row := range sure(r.find(from))(r) {
		keys = append(keys, row.K)
	}
	r.same("the rows", strings.Join(keys, " "), want)
}

func (r *engineRig) row(from cache.Readable, key string) string {
	r.Helper()
	return string(sure(cache.View[json.RawMessage](from).Get(r.ctx, key))(r))
}

func (r *engineRig) count(from cache.Readable, q query.Query) int {
	r.Helper()
	return sure(cache.View[keyedRow](from).Count(r.ctx, q))(r)
}

func (r *engineRig) generations() []cache.GenerationInfo {
	r.Helper()
	return sure(r.db.Inspect(r.ctx))(r).Generations
}

// raw opens a database without the engine.
func (r *engineRig) raw(path string) *sql.DB {
	r.Helper()
	db := sure(sql.Open("sqlite", path+"?_pragma=busy_timeout(60000)"))(r)
	db.SetMaxOpenConns(1)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

func (r *engineRig) tamper(path, statements string) {
	r.Helper()
	db := r.raw(path)
	r.ok(errors.Join(errOnly(db.Exec(statements)), db.Close()))
}

type tapKey struct{}

// tapped lets [engineRig.tap] work.
func tapped() cache.OpenOption {
	return cache.Connector(sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if hook, ok := ctx.Value(tapKey{}).(func(sqltap.Statement, func() error) error); ok {
			return hook(s, run)
		}
		return run()
	}))
}

// tap returns a context whose calls pass their statements through hook.
func (r *engineRig) tap(hook func(s sqltap.Statement, run func() error) error) context.Context {
	return context.WithValue(r.ctx, tapKey{}, hook)
}

// at returns a context that calls do just ahead of its first statement with text in it.
func (r *engineRig) at(text string, do func()) context.Context {
	var fired atomic.Bool
	r.Cleanup(func() {
		if !fired.Load() {
			r.Errorf("no statement had %q in it", text)
		}
	})
	return r.tap(func(s sqltap.Statement, run func() error) error {
		if strings.Contains(s.SQL, text) && !fired.Swap(true) {
			do()
		}
		return run()
	})
}

// timer waits until a timer whose length fits has been set, and returns that length.
func (r *engineRig) timer(fits func(time.Duration) bool) (length time.Duration) {
	r.Helper()
	r.until("the timer was set", func() bool {
		r.clock.mu.Lock()
		defer r.clock.mu.Unlock()
		return slices.ContainsFunc(r.clock.timers, func(t handTimer) bool {
			length = t.length
			return fits(length)
		})
	})
	return length
}
