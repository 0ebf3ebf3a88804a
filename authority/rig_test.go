package authority_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"go.uber.org/goleak"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A place is an empty database, which any number of servers may open.
type place struct {
	store          authority.Store
	driver, source string // for sql.Open
}

func newPlace(t testing.TB, kind string) place {
	if kind == "postgres" {
		url := pgtest.URL(t)
		return place{postgres.Store(url), "pgx", url}
	}
	path := filepath.Join(t.TempDir(), "server.db")
	return place{authority.SQLite(path), "sqlite", path}
}

func onBoth(t *testing.T, test func(t *testing.T, p place)) {
	t.Parallel()
	for _, kind := range []string{"sqlite", "postgres"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newPlace(t, kind))
		})
	}
}

type counter struct {
	N int `json:"n"`
}

func increment(ctx context.Context, tx mutate.Tx, key string) error {
	var c counter
	if err := tx.Get(ctx, "t", key, &c); err != nil && !errors.Is(err, mutate.ErrNotFound) {
		return err
	}
	return tx.Put(ctx, "t", key, counter{c.N + 1})
}

func byHeader(r *http.Request) (authority.Identity, error) {
	if user := r.Header.Get("Authorization"); user != "" {
		return authority.Identity{User: user}, nil
	}
	return authority.Identity{}, errors.New("no header")
}

// open starts a server that gives the table t by default, and any subset on request. By default its
// callers are who their Authorization header says.
func (p place) open(t testing.TB, config authority.Config) *authority.Server {
	t.Helper()
	if config.Authenticate == nil {
		config.Authenticate = byHeader
	}
	config.Mutators = append(config.Mutators,
		mutate.Define("increment", increment),
		mutate.Define("refuse", func(ctx context.Context, tx mutate.Tx, reason string) error {
			return errors.Join(increment(ctx, tx, "a"), tx.Put(ctx, "t", "refused", counter{}), errors.New(reason))
		}))
	config.Queries = append(config.Queries, authority.AnySubset())
	if config.Default == nil {
		config.Default = authority.Tables("t")
	}
	config.Logger = cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	s, err := authority.Open(t.Context(), p.store, config)
	check(t, err)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

// fataler is a test, or one run of a property.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
	Context() context.Context
}

func check(t fataler, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func equal[T comparable](t fataler, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func marshal(v any) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}

// rows maps wire keys to values.
type rows map[string]string

// write stores rows outside a push. An empty value deletes.
func write(t fataler, s *authority.Server, changes rows) {
	t.Helper()
	check(t, s.Write(t.Context(), func(tx *authority.Tx) (err error) {
		for wireKey, value := range changes {
			if table, key := wire.SplitKey(wireKey); value == "" {
				err = errors.Join(err, tx.Delete(t.Context(), table, key))
			} else {
				err = errors.Join(err, tx.Put(t.Context(), table, key, json.RawMessage(value)))
			}
		}
		return err
	}))
}

func request(h http.Handler, user, method, target string, body io.Reader, headers ...string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, target, body)
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Authorization", user)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

type reply struct {
	status int
	wire.Failure
	wire.PullResponse
}

func (r reply) is(t fataler, status int, name string) {
	t.Helper()
	if r.status != status || r.Error != name {
		t.Fatalf("got %d %+v, want %d %q", r.status, r.Failure, status, name)
	}
}

func (r reply) ok(t fataler) { t.Helper(); r.is(t, http.StatusOK, "") }

func (r reply) resets() bool { return len(r.Patch) > 0 && r.Patch[0].Op == wire.OpClear }

// A client keeps what pulls give it, and holds the server to the protocol. Its ID is its group's.
type client struct {
	t           fataler
	server      http.Handler
	user, group string
	schema      string
	queries     []wire.Query
	onDemand    bool
	base        string
	listener    string // the ID of its poke stream, if it has given that one
	edition     int

	cookie   json.RawMessage
	rows     rows
	last     int64
	refusals map[int64]string
}

func newClient(t fataler, server http.Handler, user, group string) *client {
	return &client{t: t, server: server, user: user, group: group, rows: rows{}, refusals: map[int64]string{}}
}

func (c *client) fork() *client {
	other := *c
	other.rows, other.refusals = maps.Clone(c.rows), maps.Clone(c.refusals)
	return &other
}

func (c *client) want(queries ...query.Query) *client {
	c.queries = []wire.Query{}
	c.edition++
	for _, q := range queries {
		c.queries = append(c.queries, wire.Query{Name: wire.Subset, Args: marshal(q)})
	}
	return c
}

func (c *client) post(path string, body any) reply {
	c.t.Helper()
	var headers []string
	if c.listener != "" {
		headers = []string{wire.ListenerHeader, fmt.Sprint(c.listener, " ", c.edition)}
	}
	w := request(c.server, c.user, http.MethodPost, "/sync"+path, bytes.NewReader(marshal(body)), headers...)
	r := reply{status: w.Code}
	check(c.t, json.Unmarshal(w.Body.Bytes(), &r))
	return r
}

func call(id int64, name string, args any) wire.Mutation {
	return wire.Mutation{ID: id, Name: name, Args: marshal(args)}
}

func (c *client) push(mutations ...wire.Mutation) reply {
	c.t.Helper()
	for i := range mutations {
		if mutations[i].ClientID == "" {
			mutations[i].ClientID = c.group
		}
	}
	return c.post(wire.PushPath, wire.PushRequest{PushVersion: 1, SchemaVersion: c.schema, ClientGroupID: c.group, Mutations: mutations})
}

func (c *client) ask() reply {
	c.t.Helper()
	return c.post(wire.PullPath, wire.PullRequest{
		PullVersion: 1, SchemaVersion: c.schema, ClientGroupID: c.group, Cookie: c.cookie, Queries: c.queries, OnDemand: c.onDemand, Base: c.base,
	})
}

func (c *client) pull() reply {
	c.t.Helper()
	r := c.ask()
	r.ok(c.t)
	if r.Patch == nil || r.LastMutationIDChanges == nil {
		c.t.Fatalf("a stock client ignores a pull with a null member: %+v", r)
	}
	news := len(r.Patch) + len(r.LastMutationIDChanges)
	if order := bytes.Compare(r.Cookie, c.cookie); order < 0 || order == 0 && news > 0 {
		c.t.Fatalf("the cookie went from %s to %s", c.cookie, r.Cookie)
	}
	named := map[string]bool{}
	for i, op := range r.Patch {
		switch {
		case op.Op == wire.OpClear && i == 0:
			clear(c.rows)
			continue
		case op.Op == wire.OpPut && !named[op.Key]:
			c.rows[op.Key] = string(op.Value)
		case op.Op == wire.OpDel && !named[op.Key] && c.rows[op.Key] != "":
			delete(c.rows, op.Key)
		default:
			c.t.Fatalf("%s of %q is a repeat, or tells of a row that the client never had", op.Op, op.Key)
		}
		named[op.Key] = true
	}
	if last, ok := r.LastMutationIDChanges[c.group]; ok {
		c.last = last
	}
	for _, refusal := range r.Refusals {
		c.refusals[refusal.ID] = refusal.Reason
	}
	c.cookie = r.Cookie
	return r
}

// sees pulls, and checks all that the client then holds.
func (c *client) sees(last int64, want rows) reply {
	c.t.Helper()
	r := c.pull()
	if !maps.Equal(c.rows, want) || c.last != last {
		c.t.Fatalf("the client is at mutation %d with %q, want %d with %q", c.last, c.rows, last, want)
	}
	return r
}
