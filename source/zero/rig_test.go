package zero_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
	"github.com/claimcache/claimcache/source/zero"
)

func TestMain(m *testing.M) {
	if processtest.Role() != "" {
		processtest.Serve(obey)
		return
	}
	os.Exit(m.Run())
}

type (
	object = map[string]any
	item   = sourcetest.Row
)

// forbiddenGroup is the group of items whose query the API server refuses.
const forbiddenGroup = 99

// A site is a zero-cache, real or not, with its database and its API server.
type site struct {
	url   string
	write func(table string, row any, exists bool) error
	purge func(groups ...string) error
	// results and queries count what the server keeps for a group.
	results, queries func(group string) int
}

func keyOf(table string) []string {
	if table == "pairs" {
		return []string{"name", "rank"}
	}
	return []string{"num"}
}

func all(table string) zero.Query { return zero.Query{Name: "all", Args: object{"table": table}} }

func ofGroup(table string, n any) zero.Query {
	return zero.Query{Name: "group", Args: object{"table": table, "grp": n}}
}

// byGroup gives subsets queries that overlap.
func byGroup(subset query.Query) (zero.Query, error) {
	if f := subset.Filter; f.Op == query.OpEq && f.Field.String() == "grp" {
		return ofGroup(subset.Table, f.Values[0].Any()), nil
	}
	return all(subset.Table), nil
}

// items returns a source with the key of that table, which is on demand if it has no queries.
func items(url string, queries ...zero.Query) zero.Server {
	src := zero.Server{URL: url, Keys: map[string][]string{"items": keyOf("items")}, Queries: queries}
	if queries == nil {
		src.OnDemand = byGroup
	}
	return src
}

type bumpArgs struct {
	Num int   `json:"num"`
	By  int64 `json:"by"`
}

// bump shows how often it is applied. The server refuses to go down.
var bump = mutate.Define("bump", func(ctx context.Context, tx mutate.Tx, a bumpArgs) error {
	var row item
	if err := tx.Get(ctx, "items", query.Key(a.Num), &row); err != nil {
		return err
	}
	return tx.Patch(ctx, "items", query.Key(a.Num), object{"rev": int64(row.Rev) + a.By})
})

// tokens gives one bearer token after another, and then the last for ever.
func tokens(list ...string) cache.Option {
	var asked atomic.Int64
	return cache.Credentials(func(context.Context) (source.Credentials, error) {
		token := list[min(int(asked.Add(1)), len(list))-1]
		return source.Credentials{Header: http.Header{"Authorization": {"Bearer " + token}}}, nil
	})
}

// A network notes the groups that sockets are opened for, and can be down.
type network struct {
	next http.RoundTripper
	down atomic.Bool

	mu     sync.Mutex
	groups []string // in the order in which they were first seen
	dials  []*http.Request
}

func (n *network) RoundTrip(req *http.Request) (*http.Response, error) {
	if n.down.Load() {
		return nil, errors.New("the network is down")
	}
	n.mu.Lock()
	if group := req.URL.Query().Get("clientGroupID"); !slices.Contains(n.groups, group) {
		n.groups = append(n.groups, group)
	}
	n.dials = append(n.dials, req)
	n.mu.Unlock()
	return n.next.RoundTrip(req)
}

func (n *network) seen() (groups []string, dials []*http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.groups), slices.Clone(n.dials)
}

// A rig is a cache file on the real clock, with a site.
type rig struct {
	*enginetest.Rig
	site
	net *network
}

func newRig(t *testing.T, s site) *rig {
	transport := &http.Transport{}
	t.Cleanup(transport.CloseIdleConnections)
	r := &rig{Rig: enginetest.NewRig(t, enginetest.Blank(t)), site: s, net: &network{next: transport}}
	r.DB = enginetest.Open(t, r.Path)
	return r
}

func (r *rig) sync(src source.Source, options ...cache.Option) *cache.Run {
	r.Helper()
	return r.syncIn(r.DB, src, options...)
}

func (r *rig) syncIn(db *cache.DB, src source.Source, options ...cache.Option) *cache.Run {
	r.Helper()
	run, err := db.Sync(r.Ctx, "app", src, append(options, cache.Mutators(bump), cache.HTTPClient(&http.Client{Transport: r.net}))...)
	r.OK(err)
	return run
}

// fresh starts a run, and waits until it has what the database has.
func (r *rig) fresh(src source.Source, options ...cache.Option) *cache.Run {
	r.Helper()
	run := r.sync(src, options...)
	r.OK(run.WaitFresh(r.Ctx))
	return run
}

// replicated returns once zero-cache has what the database has.
func (r *rig) replicated() {
	r.Helper()
	run, err := enginetest.Open(r, enginetest.Blank(r)).Sync(r.Ctx, "other", items(r.url))
	r.OK(err)
	r.OK(errors.Join(run.WaitFresh(r.Ctx), run.Close()))
}

func (r *rig) put(rows ...item) {
	r.Helper()
	for _, row := range rows {
		r.OK(r.write("items", row, true))
	}
}

// group returns the first group that a socket was opened for.
func (r *rig) group() string {
	groups, _ := r.net.seen()
	return groups[0]
}

func (r *rig) bump(run *cache.Run, num int, by int64) int64 {
	r.Helper()
	id, err := run.Mutate(r.Ctx, bump.With(bumpArgs{num, by}))
	r.OK(err)
	return id
}

// revs returns the confirmed items that a filter selects, as in "1:0 2:5".
func (r *rig) revs(run *cache.Run, filters ...query.Query) (text string) {
	r.Helper()
	q := query.All().From("items").OrderBy("num")
	for _, filter := range filters {
		q = q.Where(filter)
	}
	rows, err := cache.View[item](run).Confirmed().Find(r.Ctx, q)
	r.OK(err)
	for _, row := range rows {
		text += fmt.Sprintf(" %d:%d", row.Num, row.Rev)
	}
	return text[min(1, len(text)):]
}

// states returns those of the outbox's mutations.
func (r *rig) states(db *cache.DB) (states []cache.MutationState) {
	r.Helper()
	list, err := db.Mutations(r.Ctx, "app")
	r.OK(err)
	for _, m := range list {
		states = append(states, m.State)
	}
	return states
}

func (r *rig) untilStates(db *cache.DB, want ...cache.MutationState) {
	r.Helper()
	r.Until(fmt.Sprint("the outbox is ", want), func() bool { return slices.Equal(r.states(db), want) })
}

func (r *rig) status(run *cache.Run) cache.Status {
	r.Helper()
	status, err := run.Status(r.Ctx)
	r.OK(err)
	return status
}

// A tampered is a source whose connections a test changes.
type tampered struct {
	zero.Server
	env  func(*source.Env)
	pull func(ctx context.Context, inner source.Conn, req source.Request, w source.Writer) (source.Result, error)
}

type everyCall interface {
	source.Conn
	source.Loader
	source.Pusher
}

type tamperedConn struct {
	everyCall
	by tampered
}

func (s tampered) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	if s.env != nil {
		s.env(&env)
	}
	conn, err := s.Server.Open(ctx, env)
	if err != nil || s.pull == nil {
		return conn, err
	}
	return tamperedConn{conn.(everyCall), s}, nil
}

func (c tamperedConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	return c.by.pull(ctx, c.everyCall, req, w)
}

// deaf returns a source that pushes, and never hears what came of it.
func deaf(src zero.Server) source.Source {
	return tampered{Server: src, pull: func(ctx context.Context, _ source.Conn, _ source.Request, _ source.Writer) (source.Result, error) {
		<-ctx.Done()
		return source.Result{}, ctx.Err()
	}}
}
