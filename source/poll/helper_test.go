package poll_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

func id() []string { return []string{"id"} }

// A rig is a real cache file under a mock clock.
type rig struct {
	*testing.T
	db    *cache.DB
	clock *clock.Mock
	dir   string
}

func newRig(t *testing.T, options ...cache.OpenOption) *rig {
	path := enginetest.Blank(t)
	r := &rig{T: t, clock: clock.NewMock(), dir: filepath.Dir(path)}
	r.clock.Set(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	var err error
	r.db, err = cache.Open(t.Context(), path, append(options, cache.Clock(r.clock))...)
	r.must(err)
	t.Cleanup(func() { r.must(errors.Join(r.db.Check(context.Background()), r.db.Close())) })
	return r
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// start starts a run that ends with the test.
func (r *rig) start(src source.Source, options ...cache.Option) *cache.Run {
	r.Helper()
	run, err := r.db.Sync(r.Context(), "c", src, options...)
	r.must(err)
	return run
}

// pass makes one pass in a run of its own, and returns how many rows it wrote.
func (r *rig) pass(src source.Source, options ...cache.Option) (int64, error) {
	r.Helper()
	run := r.start(oneTry{src}, options...)
	defer func() { r.must(run.Close()) }()
	failure := run.WaitSynced(r.Context())
	status, err := run.Status(r.Context())
	r.must(err)
	return status.Written, failure
}

// passes checks that a pass writes this many rows, and leaves want.
func (r *rig) passes(src source.Source, written int64, want string) {
	r.Helper()
	n, err := r.pass(src)
	if got := r.rows(); err != nil || n != written || got != want {
		r.Fatalf("wrote %d rows and left %.200s, %v; want %d and %.200s", n, got, err, written, want)
	}
}

// fails checks that a pass fails with kind and text, and changes no row.
func (r *rig) fails(src source.Source, kind error, text string) error {
	r.Helper()
	before := r.rows()
	_, err := r.pass(src)
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		r.Errorf("got %.400v; want %v with %q", err, kind, text)
	}
	if after := r.rows(); after != before {
		r.Errorf("a failed pass turned %.200s into %.200s", before, after)
	}
	return err
}

// rows returns the stored rows in order of key, with nothing between them.
func (r *rig) rows() string {
	r.Helper()
	var text strings.Builder
	for row, err := range cache.View[json.RawMessage](r.db.Peek("c")).All(r.Context(), query.All()) {
		if errors.Is(err, cache.ErrNotReady) {
			return "not ready"
		}
		r.must(err)
		text.Write(row)
	}
	return text.String()
}

func (r *rig) file(content string) poll.File {
	path := filepath.Join(r.dir, "rows.json")
	r.must(os.WriteFile(path, []byte(content), 0o600))
	return poll.File{Path: path, Key: id()}
}

// A oneTry source makes its first failure final, so that a wait returns it.
type oneTry struct{ source.Source }

func (s oneTry) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := s.Source.Open(ctx, env)
	return oneTryConn{conn}, err
}

type oneTryConn struct{ source.Conn }

func (c oneTryConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	result, err := c.Conn.Pull(ctx, req, w)
	return result, source.Permanent(err)
}

// A reply is a body with pairs of header names and values. Status 0 is 200.
type reply struct {
	status int
	body   string
	header []string
}

func ok(body string, header ...string) reply { return reply{body: body, header: header} }

// An api answers by query string, and honours validators.
type api struct {
	poll.URL
	mu       sync.Mutex
	replies  map[string]reply
	requests []string // the query, and any validator
}

func (r *rig) api(replies map[string]reply) *api {
	a := &api{replies: replies}
	server := httptest.NewServer(a)
	r.Cleanup(server.Close)
	a.URL = poll.URL{URL: server.URL + "/rows", Key: id()}
	return a
}

func (a *api) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	a.mu.Lock()
	defer a.mu.Unlock()
	validator := req.Header.Get("If-None-Match") + req.Header.Get("If-Modified-Since")
	asked := strings.Replace(req.URL.RawQuery, "cache-buster="+req.URL.Query().Get("cache-buster"), "cache-buster", 1)
	a.requests = append(a.requests, "?"+asked+validator)
	reply, found := a.replies[asked]
	for i := 0; i < len(reply.header); i += 2 {
		w.Header().Add(reply.header[i], reply.header[i+1])
	}
	switch {
	case !found:
		w.WriteHeader(http.StatusNotFound)
	case validator != "" && validator == w.Header().Get("ETag")+w.Header().Get("Last-Modified"):
		w.WriteHeader(http.StatusNotModified)
	case reply.status != 0:
		w.WriteHeader(reply.status)
	}
	_, _ = w.Write([]byte(reply.body))
}

func (a *api) set(query string, r reply) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.replies[query] = r
}

// asked returns the requests since the last call.
func (a *api) asked() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	text := strings.Join(a.requests, " ")
	a.requests = nil
	return text
}

func (r *rig) expectAsked(a *api, want string) {
	r.Helper()
	if got := a.asked(); got != want {
		r.Errorf("the server was asked %s, want %s", got, want)
	}
}
