package pushpull_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

type incArgs struct {
	K   string `json:"k"`
	By  int    `json:"by"`
	Pad string `json:"pad,omitempty"`
}

// inc is the recordings' mutator. Applying it twice shows.
var inc = mutate.Define("inc", func(ctx context.Context, tx mutate.Tx, args incArgs) error {
	var row number
	if err := tx.Get(ctx, "", args.K, &row); err != nil && !errors.Is(err, mutate.ErrNotFound) {
		return err
	}
	row.N += args.By
	return tx.Put(ctx, "", args.K, row)
})

// A rig is a real cache file.
type rig struct {
	*testing.T
	ctx  context.Context
	path string
	db   *cache.DB
}

func newRig(t *testing.T, options ...cache.OpenOption) *rig {
	path := enginetest.Blank(t)
	return &rig{t, enginetest.Context(t), path, enginetest.Open(t, path, options...)}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) start(src source.Source, options ...cache.Option) *cache.Run {
	r.Helper()
	run, err := r.db.Sync(r.ctx, "c", src, append(options, cache.Mutators(inc))...)
	r.must(err)
	r.Cleanup(func() { _ = run.Close() })
	return run
}

func (r *rig) mutate(run *cache.Run, call mutate.Call) int64 {
	r.Helper()
	id, err := run.Mutate(r.ctx, call)
	r.must(err)
	return id
}

// rows returns the stored rows of a table, under the overlay, as key=row in order of key.
func (r *rig) rows(table string) string {
	r.Helper()
	view := cache.View[json.RawMessage](r.db.Peek("c", cache.Partial()))
	var rows []string
	for q := query.All().From(table).Limit(1); ; {
		page, next, err := view.Page(r.ctx, q)
		if errors.Is(err, cache.ErrNotReady) {
			return ""
		}
		if r.must(err); len(page) == 0 {
			return strings.Join(rows, " ")
		}
		q = q.After(next)
		rows = append(rows, q.Start.Key+"="+string(page[0]))
	}
}

func (r *rig) has(table, want string) {
	r.Helper()
	if got := r.rows(table); got != want {
		r.Fatalf("the table %q has %.300s, want %.300s", table, got, want)
	}
}

// outbox returns the states of the mutations. Pending and accepted ones are both "waiting".
func (r *rig) outbox() string {
	r.Helper()
	list, err := r.db.Mutations(r.ctx, "c")
	r.must(err)
	var states []string
	for _, m := range list {
		if m.State == cache.Pending || m.State == cache.Accepted {
			m.State = "waiting"
		}
		states = append(states, string(m.State))
	}
	return strings.Join(states, " ")
}

func (r *rig) refused(run *cache.Run, id int64) *cache.RefusedError {
	r.Helper()
	err := run.WaitConfirmed(r.ctx, id)
	refusal, ok := errors.AsType[*cache.RefusedError](err)
	if !ok {
		r.Fatalf("mutation %d ended with %v, want a refusal", id, err)
	}
	return refusal
}

func receive[T any](r *rig, c <-chan T) (value T) {
	r.Helper()
	select {
	case value = <-c:
	case <-r.ctx.Done():
		r.Fatal("nothing came")
	}
	return value
}

// A reply is a status, 200 if it is 0, and a body in which $C stands for the client that pushed last.
type reply struct {
	status int
	body   string
}

func patch(cookie any, operations ...string) reply { return confirm(cookie, 0, operations...) }

func confirm(cookie any, applied int, operations ...string) reply {
	changes := ""
	if applied > 0 {
		changes = fmt.Sprintf(`"$C":%d`, applied)
	}
	return reply{body: fmt.Sprintf(`{"cookie":%v,"lastMutationIDChanges":{%s},"patch":[%s]}`, cookie, changes, strings.Join(operations, ","))}
}

func put(key, value string) string {
	return fmt.Sprintf(`{"op":"put","key":%q,"value":%s}`, key, value)
}

type request struct {
	*http.Request
	body []byte
}

func (q request) pull() (pull wire.PullRequest) {
	_ = json.Unmarshal(q.body, &pull)
	return pull
}

func (q request) push() (push wire.PushRequest) {
	_ = json.Unmarshal(q.body, &push)
	return push
}

// A script is a server that answers a pull only with a reply that the test has given it.
type script struct {
	*rig
	server  pushpull.Server
	clock   *clock.Mock
	replies chan reply
	pulls   chan request // those that were answered
	pushes  chan request
	onPush  func(request) reply
	onPoke  http.HandlerFunc
	pusher  atomic.Pointer[string] // the client of the last mutation
}

func newScript(t *testing.T) *script {
	t.Parallel()
	s := &script{
		clock: clock.NewMock(), replies: make(chan reply, 100), pulls: make(chan request, 100), pushes: make(chan request, 1000),
		onPush: func(request) reply { return reply{body: "{}"} }, onPoke: http.NotFound,
	}
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.rig, s.server = newRig(t, cache.Clock(s.clock)), pushpull.Server{URL: server.URL}
	return s
}

func (s *script) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	q, answer := request{r, body}, reply{}
	switch {
	case err != nil:
		return
	case r.Method == http.MethodGet:
		s.onPoke(w, r)
		return
	case strings.HasSuffix(r.URL.Path, "push"):
		for _, m := range q.push().Mutations {
			s.pusher.Store(&m.ClientID)
		}
		answer = s.onPush(q)
		s.pushes <- q
	default:
		select {
		case answer = <-s.replies:
			s.pulls <- q
		case <-r.Context().Done():
			return
		}
	}
	if answer.status != 0 {
		w.WriteHeader(answer.status)
	}
	_, _ = io.WriteString(w, strings.ReplaceAll(answer.body, "$C", *cmp.Or(s.pusher.Load(), new("nobody"))))
}

// pull makes one pull in a run of its own, and returns its failure.
func (s *script) pull(answer reply, options ...cache.Option) error {
	s.Helper()
	s.replies <- answer
	run := s.start(limited{s.server, 1}, options...)
	defer func() { s.must(run.Close()) }()
	return run.WaitSynced(s.ctx)
}

// push makes mutations in a run that does not pull, and returns once the server has had them all.
func (s *script) push(calls ...mutate.Call) {
	s.Helper()
	run := s.start(limited{s.server, 0})
	defer func() { s.must(run.Close()) }()
	for _, call := range calls {
		s.mutate(run, call)
	}
	for seen := map[int64]bool{}; len(seen) < len(calls); {
		for _, m := range receive(s.rig, s.pushes).push().Mutations {
			seen[m.ID] = true
		}
	}
}

// A limited source makes only so many pulls, and their failures are final, so a wait returns them.
type limited struct {
	pushpull.Server
	pulls int
}

func (l limited) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := l.Server.Open(ctx, env)
	if err != nil {
		return nil, err
	}
	return &limitedConn{conn, conn.(source.Pusher), l.pulls}, nil
}

type limitedConn struct {
	source.Conn
	source.Pusher
	left int
}

func (c *limitedConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if c.left--; c.left < 0 {
		<-ctx.Done()
		return source.Result{}, ctx.Err()
	}
	result, err := c.Conn.Pull(ctx, req, w)
	return result, source.Permanent(err)
}

func mutationNames(push wire.PushRequest) string {
	var list []string
	for _, m := range push.Mutations {
		list = append(list, fmt.Sprint(m.ID, m.Name))
	}
	return strings.Join(list, " ")
}

type number struct {
	N int `json:"$value"`
}

// sees waits until a live query shows n under key.
func (r *rig) sees(run *cache.Run, key string, n int) {
	r.Helper()
	for row, err := range cache.View[number](run).WatchFirst(r.ctx, query.ByKey(key)) {
		if r.must(err); row != nil && row.N == n {
			return
		}
	}
}
