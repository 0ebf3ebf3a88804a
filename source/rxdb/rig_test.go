package rxdb_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/rxdb"
)

func check(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	if t.Helper(); got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t testing.TB, err error, want string) {
	if t.Helper(); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

// A peer is another client of the server.
type peer struct {
	url    string
	client *http.Client
}

func newPeer(t testing.TB, url string) peer {
	p := peer{url, &http.Client{Transport: &http.Transport{}}}
	t.Cleanup(p.client.CloseIdleConnections)
	return p
}

func (p peer) call(method, route, body string, header http.Header) (status int, reply []byte, err error) {
	req, err := http.NewRequest(method, p.url+route, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	if header != nil {
		req.Header = header
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := p.client.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	reply, err = io.ReadAll(resp.Body)
	return resp.StatusCode, reply, err
}

// overwrite pushes documents together, and then again over any that are in the way.
func (p peer) overwrite(docs ...doc) error {
	var rows []pushRow
	for _, d := range docs {
		rows = append(rows, pushRow{New: d})
	}
	for len(rows) > 0 {
		var conflicts []doc
		_, reply, err := p.call(http.MethodPost, "/all/1/push", encode(rows), nil)
		if err = errors.Join(err, json.Unmarshal(reply, &conflicts)); err != nil {
			return err
		}
		rows = nil
		for _, theirs := range conflicts {
			rows = append(rows, pushRow{theirs, docs[slices.IndexFunc(docs, func(d doc) bool { return d["id"] == theirs["id"] })]})
		}
	}
	return nil
}

func (p peer) cleanup() error {
	_, _, err := p.call(http.MethodPost, "/cleanup", "", nil)
	return err
}

func todo(id string, n int) doc { return doc{"id": id, "owner": "u1", "n": n, "_deleted": false} }

func with(d doc, name string, value any) doc {
	d[name] = value
	return d
}

func set(id string, n any) mutate.Call { return mutate.Update("", id, doc{"n": n}) }

// A line is the network between a run and its server.
type line struct {
	http.Transport
	mu       sync.Mutex
	held     chan struct{} // pushes wait for this, if it is set
	lost     chan struct{} // if it is set, the next push is applied and then never answered
	requests []string
}

func (l *line) RoundTrip(req *http.Request) (*http.Response, error) {
	l.mu.Lock()
	l.requests = append(l.requests, path.Base(req.URL.Path)+"?"+req.URL.RawQuery)
	var held, lost chan struct{}
	if req.Method == http.MethodPost {
		held, lost, l.lost = l.held, l.lost, nil
	}
	l.mu.Unlock()
	if held != nil {
		select {
		case <-held:
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	resp, err := l.Transport.RoundTrip(req)
	if lost == nil || err != nil {
		return resp, err
	}
	_ = resp.Body.Close()
	close(lost)
	<-req.Context().Done()
	return nil, req.Context().Err()
}

func (l *line) holdPushes() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := make(chan struct{})
	l.held = held
	return func() { close(held) }
}

func (l *line) loseReply() (applied <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lost = make(chan struct{})
	return l.lost
}

// take returns the requests since it was last called.
func (l *line) take() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.requests
	l.requests = nil
	return taken
}

// A rig is a server, a cache file and at most one run.
type rig struct {
	*testing.T
	line
	ctx   context.Context
	other peer
	src   rxdb.Server
	db    *cache.DB
	run   *cache.Run
}

func newRig(t *testing.T, url string) *rig {
	r := &rig{T: t, ctx: enginetest.Context(t), other: newPeer(t, url), src: rxdb.Server{URL: url + "/todos/1"}}
	t.Cleanup(r.CloseIdleConnections)
	r.db = enginetest.Open(t, enginetest.Blank(t))
	return r
}

func (r *rig) put(docs ...doc) {
	r.Helper()
	check(r, r.other.overwrite(docs...))
}

func (r *rig) stop() {
	if r.Helper(); r.run != nil {
		check(r, r.run.Close())
	}
	r.run = nil
}

func (r *rig) start(options ...cache.Option) {
	r.Helper()
	r.stop()
	var err error
	r.run, err = r.db.Sync(r.ctx, "todos", r.src, append(options, cache.HTTPClient(&http.Client{Transport: &r.line}))...)
	check(r, err)
}

// sync puts documents on the server, and starts a run that has them.
func (r *rig) sync(docs ...doc) {
	r.Helper()
	r.put(docs...)
	r.start()
	check(r, r.run.WaitFresh(r.ctx))
}

func (r *rig) mutate(call mutate.Call) int64 {
	r.Helper()
	id, err := r.run.Mutate(r.ctx, call)
	check(r, err)
	return id
}

func (r *rig) confirmed(ids ...int64) {
	r.Helper()
	for _, id := range ids {
		check(r, r.run.WaitConfirmed(r.ctx, id))
	}
}

func (r *rig) refused(id int64, reason string) {
	r.Helper()
	err := r.run.WaitConfirmed(r.ctx, id)
	if _, ok := errors.AsType[*cache.RefusedError](err); !ok {
		r.Fatalf("the wait ended with %v, want a refusal", err)
	}
	mentions(r, err, reason)
}

func brief(rows []doc) string {
	var words []string
	for _, row := range rows {
		words = append(words, fmt.Sprint(row["id"], "=", row["n"]))
	}
	return strings.Join(words, " ")
}

// has checks the confirmed rows, once the server has been asked.
func (r *rig) has(want string) {
	r.Helper()
	check(r, r.run.WaitFresh(r.ctx))
	rows, err := cache.View[doc](r.run).Confirmed().Find(r.ctx, query.All())
	check(r, err)
	equal(r, "the rows", brief(rows), want)
}

// reaches waits for the rows without asking the server.
func (r *rig) reaches(want string) {
	r.Helper()
	for rows, err := range cache.View[doc](r.run).Watch(r.ctx, query.All()) {
		if check(r, err); brief(rows) == want {
			return
		}
	}
	r.Fatalf("the rows never became %s", want)
}

func (r *rig) row(key string) doc {
	r.Helper()
	row, err := cache.View[doc](r.run).Confirmed().Get(r.ctx, key)
	check(r, err)
	return row
}
