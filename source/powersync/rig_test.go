package powersync_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(time.Minute):
		t.Fatalf("timed out waiting for a %T", value)
	}
	return value
}

// A rig runs the adapter in the real engine, against a service whose every line the test
// writes. Its clock stands still, so only [rig.retry] ends a backoff.
type rig struct {
	t       *testing.T
	ctx     context.Context
	src     powersync.Service
	options []cache.Option
	db      *cache.DB
	run     *cache.Run

	calls    chan *call
	steps    chan step
	failures chan error
	rows     string // as last seen
}

// A step is what was committed when a pull began.
type step struct {
	rows  string
	count int64
}

// A call is a request that waits for its answer.
type call struct {
	request
	t    *testing.T
	http *http.Request
	w    http.ResponseWriter
	done chan struct{}
}

func newRig(t *testing.T, src powersync.Service, options ...cache.Option) *rig {
	r := &rig{
		t: t, ctx: enginetest.Context(t), src: src, options: options,
		calls: make(chan *call, 100), steps: make(chan step, 1000), failures: make(chan error, 100),
	}
	if src.URL == "" {
		ended := t.Context().Done()
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			c := &call{t: t, http: req, w: w, done: make(chan struct{})}
			_ = json.NewDecoder(req.Body).Decode(&c.request)
			r.calls <- c
			select {
			case <-c.done:
			case <-ended:
			}
		}))
		t.Cleanup(server.Close)
		r.src.URL = server.URL
	}
	still := clock.NewMock()
	still.Set(time.Now())
	r.db = enginetest.Open(t, enginetest.Blank(t), cache.Clock(still))
	return r
}

func (r *rig) start() {
	var err error
	r.run, err = r.db.Sync(r.ctx, "app", tap{Source: r.src, rig: r}, r.options...)
	check(r.t, err)
}

// started returns a rig whose first stream has been asked for.
func started(t *testing.T, src powersync.Service, options ...cache.Option) (*rig, *call) {
	t.Parallel()
	r := newRig(t, src, options...)
	r.start()
	return r, r.stream(nil)
}

// A tap reports each commit and each failure, from the engine's own goroutine.
type tap struct {
	source.Source
	source.Conn
	rig *rig
}

func (t tap) Open(ctx context.Context, env source.Env) (_ source.Conn, err error) {
	t.Conn, err = t.Source.Open(ctx, env)
	return t, err
}

func (t tap) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	return t.Conn.(source.Loader).Load(ctx, req, w)
}

func (t tap) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	t.rig.steps <- t.rig.look()
	result, err := t.Conn.Pull(ctx, req, w)
	if err != nil && ctx.Err() == nil {
		t.rig.failures <- err
	}
	return result, err
}

// look lists the confirmed rows as table/value, or as table/v if they have only that field.
func (r *rig) look() (s step) {
	var words []string
	for _, table := range []string{"lists", "notes", "todos"} {
		rows, err := cache.View[json.RawMessage](r.db.Peek("app", cache.Partial())).Confirmed().Find(r.ctx, query.All().From(table).Limit(20))
		if err != nil && !errors.Is(err, cache.ErrNotReady) && !errors.Is(err, cache.ErrClosed) {
			r.t.Errorf("reading %s: %v", table, err)
		}
		for _, row := range rows {
			text, short := strings.CutPrefix(string(row), `{"v":"`)
			if short {
				text = strings.TrimSuffix(text, `"}`)
			}
			words = append(words, table+"/"+text)
		}
	}
	if info, err := r.db.Inspect(r.ctx); err == nil {
		s.count = info.Generations[0].Rows
	}
	s.rows = strings.Join(words, " ")
	return s
}

func (r *rig) until(done func(step) bool) step {
	r.t.Helper()
	for {
		if s := receive(r.t, r.steps); done(s) {
			r.rows = s.rows
			return s
		}
	}
}

// shows requires that the next commit that changes any row leaves these.
func (r *rig) shows(want string) {
	r.t.Helper()
	if got := r.until(func(s step) bool { return s.rows != r.rows }); got.rows != want {
		r.t.Fatalf("a commit shows %q, want %q", got.rows, want)
	}
}

// stream returns the next request, which must be for a stream from these positions.
func (r *rig) stream(after map[string]int) *call {
	r.t.Helper()
	c := receive(r.t, r.calls)
	if c.http.URL.Path != "/sync/stream" || !maps.Equal(c.positions(), after) {
		r.t.Fatalf("%s was asked from %v, want a stream from %v", c.http.URL.Path, c.positions(), after)
	}
	return c
}

// fails requires that the next failure of a pull is kind, and says text.
func (r *rig) fails(kind error, text string) {
	r.t.Helper()
	if err := receive(r.t, r.failures); kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("a pull failed with %q, want %v with %q", err, kind, text)
	}
}

// background runs a call that blocks, and returns where its error goes.
func (r *rig) background(do func(context.Context) error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- do(r.ctx) }()
	return result
}

func (r *rig) retry() { r.background(r.run.WaitFresh) }

func (c *call) send(lines ...string) {
	_, _ = io.WriteString(c.w, strings.Join(lines, "\n")+"\n") // the adapter may have hung up
	_ = http.NewResponseController(c.w).Flush()
}

func (c *call) end() { close(c.done) }

func (c *call) fail(status int) {
	http.Error(c.w, "no", status)
	c.end()
}

// A bucket is a test's record of what it has put in one.
type bucket struct {
	name     string
	priority int
	sub      int
	ops      []op
	sent     int
}

func newBucket(name string, ops ...op) *bucket { return &bucket{name: name, priority: 3, ops: ops} }

func (b *bucket) add(ops ...op) *bucket {
	b.ops = append(b.ops, ops...)
	return b
}

// data returns a line with the operations that have not been sent.
func (b *bucket) data() string {
	defer func() { b.sent = len(b.ops) }()
	return encode("data", object{"bucket": b.name, "data": b.ops[b.sent:]})
}

func put(id int, row, v string) op {
	o := remove(id, row)
	o.Kind, o.Row = "PUT", new(fmt.Sprintf(`{"v":%q}`, v))
	return o.summed()
}

// remove takes a row as table/key or table/key/subkey.
func remove(id int, row string) op {
	names := append(strings.Split(row, "/"), "")
	return op{ID: id, Kind: "REMOVE", Table: names[0], Key: names[1], Subkey: names[2]}.summed()
}

func encode(kind string, value object) string {
	text, _ := json.Marshal(object{kind: value})
	return string(text)
}

func describe(buckets []*bucket) (all []object) {
	for _, b := range buckets {
		all = append(all, object{"bucket": b.name, "checksum": checksum(b.ops), "priority": b.priority, "subscriptions": []object{{"sub": b.sub}}})
	}
	return all
}

// checkpoint knows the streams "lists" and "todos".
func checkpoint(buckets ...*bucket) string {
	return encode("checkpoint", object{"buckets": describe(buckets), "streams": []object{{"name": "lists"}, {"name": "todos"}}})
}

func diff(buckets ...*bucket) string {
	return encode("checkpoint_diff", object{"updated_buckets": describe(buckets)})
}

func leave(names ...string) string {
	return encode("checkpoint_diff", object{"removed_buckets": names})
}

func partial(priority int) string {
	return encode("partial_checkpoint_complete", object{"priority": priority})
}

const complete = `{"checkpoint_complete":{"last_op_id":"0"}}`

// whole sends a first checkpoint with its data.
func (c *call) whole(buckets ...*bucket) { c.send(through(checkpoint(buckets...), buckets)...) }

// update sends a diff with its data.
func (c *call) update(buckets ...*bucket) { c.send(through(diff(buckets...), buckets)...) }

func through(head string, buckets []*bucket) (lines []string) {
	for _, b := range buckets {
		lines = append(lines, b.data())
	}
	return slices.Concat([]string{head}, lines, []string{complete})
}
