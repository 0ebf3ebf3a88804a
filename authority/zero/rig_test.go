package zero_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func schema() zerowire.Schema {
	text, number := zerowire.Column{Type: "string"}, zerowire.Column{Type: "number"}
	return zerowire.Schema{Tables: map[string]zerowire.Table{
		"notes": {PrimaryKey: []string{"id"}, Columns: map[string]zerowire.Column{"id": text, "owner": text}},
		"tasks": {PrimaryKey: []string{"id"}, Columns: map[string]zerowire.Column{"id": number, "due": text}},
		"links": {PrimaryKey: []string{"task", "note"}, Columns: map[string]zerowire.Column{"task": number, "note": text}},
		"pairs": {PrimaryKey: []string{"a", "b"}, Columns: map[string]zerowire.Column{"a": text, "b": text}},
	}}
}

// A rig is one replica. A token is a user's name, perhaps with a colon and a role, and "bad" is none.
type rig struct {
	*testing.T
	ctx    context.Context
	clock  *clocktest.Clock
	store  authority.Store
	server *authority.Server
	url    string

	serving int // requests, each for as long as its socket lasts
	served  *sync.Cond
}

func sqlite(t *testing.T) authority.Store {
	return authority.SQLite(filepath.Join(t.TempDir(), "server.db"))
}

func onBoth(t *testing.T, test func(t *testing.T, store authority.Store)) {
	t.Parallel()
	t.Run("sqlite", func(t *testing.T) { test(t, sqlite(t)) })
	t.Run("postgres", func(t *testing.T) { test(t, onPostgres(t)) })
}

func onPostgres(t *testing.T) authority.Store { return postgres.Store(pgtest.URL(t)) }

func authenticate(r *http.Request) (authority.Identity, error) {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if token == "bad" {
		return authority.Identity{}, errors.New("the secret " + token)
	}
	user, role, _ := strings.Cut(token, ":")
	return authority.Identity{User: user, Claims: map[string]string{"role": role}}, nil
}

const errNotYours = mutate.Code("not-yours")

func open(t *testing.T, store authority.Store, config authority.Config) *rig {
	r := &rig{T: t, ctx: enginetest.Context(t), clock: new(clocktest.Clock), store: store}
	if config.Authenticate == nil {
		config.Authenticate = authenticate
	}
	config.Clock, config.Logger = r.clock, cmp.Or(config.Logger, slog.New(slog.DiscardHandler))
	config.Queries = append(config.Queries, authority.AnySubset())
	config.Mutators = append(config.Mutators,
		mutate.Define("add", func(ctx context.Context, tx mutate.Tx, id string) error {
			return tx.Insert(ctx, "notes", id, map[string]string{"id": id, "owner": tx.(*authority.Tx).Caller().User})
		}),
		mutate.Define("refuse", func(context.Context, mutate.Tx, any) error { return fmt.Errorf("no: %w", errNotYours) }))
	var err error
	r.server, err = authority.Open(r.ctx, store, config)
	r.ok(err)
	t.Cleanup(func() { r.ok(r.server.Close()) })
	return r
}

func start(t *testing.T, store authority.Store, config authority.Config) *rig {
	r := open(t, store, config)
	handler := zero.Handler(r.server, zero.Config{
		Origins: []string{"https://*.example.com"}, Keys: map[string][]string{"links": {"task", "note"}},
	})
	r.served = sync.NewCond(new(sync.Mutex))
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.countServing(1)
		defer r.countServing(-1)
		handler.ServeHTTP(w, req)
	}))
	t.Cleanup(front.Close)
	r.url = front.URL + "/zero"
	return r
}

func (r *rig) countServing(more int) {
	r.served.L.Lock()
	defer r.served.L.Unlock()
	r.serving += more
	r.served.Broadcast()
}

// awaitSockets returns once the server has at most n. It learns of a tab's Close a moment later.
func (r *rig) awaitSockets(n int) {
	r.served.L.Lock()
	defer r.served.L.Unlock()
	for r.serving > n {
		r.served.Wait()
	}
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) same(what string, got, want any) {
	r.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// write takes pairs of a row's table/key and its value, which is empty to delete it.
func (r *rig) write(pairs ...string) {
	r.Helper()
	r.ok(r.server.Write(r.ctx, func(tx *authority.Tx) (err error) {
		for pair := range slices.Chunk(pairs, 2) {
			if table, key, _ := strings.Cut(pair[0], "/"); pair[1] == "" {
				err = errors.Join(err, tx.Delete(r.ctx, table, key))
			} else {
				err = errors.Join(err, tx.Put(r.ctx, table, key, json.RawMessage(pair[1])))
			}
		}
		return err
	}))
}

func (r *rig) note(id, owner string) {
	r.Helper()
	r.write("notes/"+id, fmt.Sprintf(`{"id":%q,"owner":%q}`, id, owner))
}

// A tab ends its test at any fault.
type tab struct {
	*zerotest.Tab
	r *rig
}

func (r *rig) tab(token, group, client string) tab {
	user, _, _ := strings.Cut(token, ":")
	t := &zerotest.Tab{URL: r.url, Group: group, Client: client, User: user, Token: token, Schema: schema()}
	r.Cleanup(t.Close)
	return tab{t, r}
}

// on returns t as a client of another replica.
func (t tab) on(r *rig) tab {
	t.URL, t.r = r.url, r
	return t
}

func put(hash string, q query.Query) zerowire.QueryOp {
	return zerotest.Put(hash, "claimcache.subset", 0, q)
}

func del(hash string) zerowire.QueryOp { return zerowire.QueryOp{Op: zerowire.OpDel, Hash: hash} }

func notes() query.Query { return query.All().From("notes") }
func tasks() query.Query { return query.All().From("tasks") }

func call(id int64, name, arg string) zerowire.Mutation {
	text, _ := json.Marshal(arg)
	return zerowire.Mutation{ID: id, Name: name, Args: []json.RawMessage{text}}
}

// connect waits for the first poke.
func (t tab) connect(patch ...zerowire.QueryOp) tab {
	t.r.Helper()
	t.r.ok(t.Connect(t.r.ctx, patch...))
	return t.poked()
}

func (t tab) poked() tab {
	t.r.Helper()
	before := t.Pokes
	t.until(func() bool { return t.Pokes > before })
	return t
}

func (t tab) until(done func() bool) {
	t.r.Helper()
	if err := t.Until(t.r.ctx, done); err != nil {
		t.r.Fatalf("%v, with the rows %s and the queries %s", err, t.keys(), t.gots())
	}
}

func (t tab) change(patch ...zerowire.QueryOp) tab {
	t.r.Helper()
	t.r.ok(t.Change(t.r.ctx, patch...))
	return t
}

func (t tab) send(name string, body any) {
	t.r.Helper()
	t.r.ok(t.Send(t.r.ctx, name, body))
}

func (t tab) push(mutations ...zerowire.Mutation) {
	t.r.Helper()
	t.r.ok(t.Push(t.r.ctx, mutations...))
}

func (t tab) keys() string {
	return strings.NewReplacer(`"`, "", "[", "", "]", "").Replace(strings.Join(slices.Sorted(maps.Keys(t.Rows)), " "))
}

func (t tab) gots() string { return strings.Join(slices.Sorted(maps.Keys(t.Got)), " ") }

// has checks what the tab holds now.
func (t tab) has(gots, keys string) {
	t.r.Helper()
	t.r.same("got queries and rows", t.gots()+"; "+t.keys(), gots+"; "+keys)
}

// gets waits until it does.
func (t tab) gets(gots, keys string) {
	t.r.Helper()
	t.until(func() bool { return t.gots() == gots && t.keys() == keys })
}

// fails waits for an error of a kind, and returns its message.
func (t tab) fails(kind zerowire.Kind) string {
	t.r.Helper()
	err := t.Until(t.r.ctx, func() bool { return false })
	told, ok := errors.AsType[*zerotest.ServerError](err)
	if !ok || told.Body.Kind != kind {
		t.r.Fatalf("got %v, want %s", err, kind)
	}
	t.Close()
	return told.Body.Message
}

func (t tab) isRefused(kind zerowire.Kind) string {
	t.r.Helper()
	t.r.ok(t.Connect(t.r.ctx, put("n", notes())))
	before := t.Pokes
	message := t.fails(kind)
	t.r.same("pokes before the error", t.Pokes, before)
	return message
}

func (r *rig) contains(text, part string) {
	r.Helper()
	if !strings.Contains(text, part) {
		r.Fatalf("%q does not say %q", text, part)
	}
}

func ownNotes(_ context.Context, who authority.Identity, table string, _ authority.Reader) (query.Query, error) {
	if table != "notes" || who.Claims["role"] == "admin" {
		return query.All(), nil
	}
	return query.Eq("owner", who.User), nil
}
