package authority_test

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
)

func TestOpenRefusesMistakes(t *testing.T) {
	t.Parallel()
	dir, anyone := t.TempDir(), authority.Anonymous
	file, notes := authority.SQLite(filepath.Join(dir, "server.db")), filepath.Join(dir, "notes.txt")
	check(t, os.WriteFile(notes, []byte(strings.Repeat("notes\n", 200)), 0o600))
	for _, c := range []struct {
		store  authority.Store
		config authority.Config
		want   string
	}{
		{file, authority.Config{}, "authority.Anonymous"},
		{nil, authority.Config{Authenticate: anyone}, "needs a store"},
		{file, authority.Config{Authenticate: anyone, Mutators: append(mutate.Builtins(), mutate.Builtins()...)}, "is taken"},
		{file, authority.Config{Authenticate: anyone, Queries: []authority.Query{authority.AnySubset(), authority.AnySubset()}}, "is taken"},
		{file, authority.Config{Authenticate: anyone, Queries: []authority.Query{{}}}, "no name"},
		{file, authority.Config{Authenticate: anyone, Indexes: map[string][]string{"a/b": {"n"}}}, "no slash"},
		{authority.SQLite(notes), authority.Config{Authenticate: anyone}, "not a database"},
		{authority.SQLite(""), authority.Config{Authenticate: anyone}, "path"},
		{postgres.Store("postgres://ann:hunter2#@[/db"), authority.Config{Authenticate: anyone}, "connection string"},
	} {
		if _, err := authority.Open(t.Context(), c.store, c.config); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestFileIsPrivateWhateverItsName(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "new", "a #%41.db")
	write(t, place{store: authority.SQLite(path)}.open(t, authority.Config{}), rows{"t/a": `{}`})
	info, err := os.Stat(path)
	check(t, err)
	equal(t, "it is in use and private", info.Size() > 0 && (info.Mode().Perm() == 0o600 || runtime.GOOS == "windows"), true)
}

func TestNewerTablesAreRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		check(t, p.open(t, authority.Config{}).Close())
		p.exec(t, "UPDATE claimcache_head SET format = format + 1")
		_, err := authority.Open(t.Context(), p.store, authority.Config{Authenticate: authority.Anonymous})
		equal(t, "refused", err != nil && strings.Contains(err.Error(), "upgrade"), true)
	})
}

// spaces is a body with no end.
type spaces struct{ read int }

func (s *spaces) Read(p []byte) (int, error) {
	s.read += len(p)
	return copy(p, strings.Repeat(" ", len(p))), nil
}

func TestBadRequests(t *testing.T) {
	t.Parallel()
	s := newPlace(t, "sqlite").open(t, authority.Config{SchemaVersions: []string{"2"}})
	const push, pull = `{"pushVersion":1,"schemaVersion":"2","clientGroupID":"g"`, `{"pullVersion":1,"schemaVersion":"2"`
	for _, c := range []struct {
		user, method, path, body string
		status                   int
		says                     string
	}{
		{"", "POST", "/push", push + `,"mutations":[]}`, 401, "Unauthorized"},
		{"", "POST", "/pull", pull + `,"clientGroupID":"g"}`, 401, "Unauthorized"},
		{"", "GET", "/poke", "", 401, "Unauthorized"},
		{"ann", "GET", "/pull", "", 405, "POST"},
		{"ann", "GET", "/row?table=t&key=a", "", 404, "paths"},
		{"ann", "POST", "/push", `{"pushVersion":0,"clientID":"c","mutations":[{"id":1}]}`, 200, `"VersionNotSupported","versionType":"push"`},
		{"ann", "POST", "/pull", `{"pullVersion":2}`, 200, `"VersionNotSupported","versionType":"pull"`},
		{"ann", "POST", "/pull", `{"pullVersion":1,"schemaVersion":"1"}`, 200, `"versionType":"schema"`},
		{"ann", "POST", "/push", `{"pushVersion":1}`, 200, `"versionType":"schema"`},
		{"ann", "POST", "/pull", pull + `}`, 400, "clientGroupID"},
		{"ann", "POST", "/pull", pull + `,"clientGroupID":"` + strings.Repeat("g", 257) + `"}`, 400, "256"},
		{"ann", "POST", "/pull", pull, 400, "JSON"},
		{"ann", "POST", "/pull", pull + `,"cookie":` + strings.Repeat("[", 20000), 400, "depth"},
		{"ann", "POST", "/push", push + `}`, 400, "mutations"},
		{"ann", "POST", "/push", push + `,"mutations":[null]}`, 400, "id"},
		{"ann", "POST", "/push", push + `,"mutations":[{"id":1}]}`, 400, "clientID"},
		{"ann", "POST", "/push", push + `,"mutations":[{"id":1.5,"clientID":"c"}]}`, 400, "id"},
		{"ann", "POST", "/push", push + `,"mutations":[]}`, 200, "{}"},
	} {
		if w := request(s, c.user, c.method, c.path, strings.NewReader(c.body)); w.Code != c.status || !strings.Contains(w.Body.String(), c.says) {
			t.Errorf("%s %s %.90s: got %d %s, want %d with %s", c.method, c.path, c.body, w.Code, w.Body, c.status, c.says)
		}
	}
	equal(t, "a form", request(s, "ann", "POST", "/push", strings.NewReader(push+"}"), "Content-Type", "text/plain").Code, 415)

	var body spaces
	equal(t, "an endless pull", request(s, "ann", "POST", "/pull", &body).Code, 413)
	equal(t, "it was cut off", body.read < 2*wire.PullBytes, true)
	body.read = 0
	declared := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { r.ContentLength = wire.PushBytes + 1; s.ServeHTTP(w, r) })
	equal(t, "a long push", request(declared, "ann", "POST", "/push", &body).Code, 413)
	equal(t, "bytes read of it", body.read, 0)
}

// listen opens a poke stream, and returns a function that reads its next event.
func listen(t *testing.T, s *authority.Server, headers ...string) func() string {
	web := httptest.NewServer(s)
	t.Cleanup(web.Close)
	r, err := http.NewRequestWithContext(enginetest.Context(t), http.MethodGet, web.URL+wire.PokePath, nil)
	check(t, err)
	r.Header.Set("Authorization", "ann")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response, err := web.Client().Do(r)
	check(t, err)
	t.Cleanup(func() { _ = response.Body.Close() })
	equal(t, "content type", response.Header.Get("Content-Type"), "text/event-stream")
	lines := bufio.NewScanner(response.Body)
	return func() string {
		for lines.Scan() {
			if lines.Text() != "" {
				return lines.Text()
			}
		}
		check(t, lines.Err())
		return ""
	}
}

const poke = "data: poke"

func TestPokes(t *testing.T) {
	t.Parallel()
	clock := new(clocktest.Clock)
	s := newPlace(t, "sqlite").open(t, authority.Config{Clock: clock})
	next, c := listen(t, s), newClient(t, s, "ann", "g")
	equal(t, "on subscribing", next(), poke)
	c.push(call(1, "refuse", "no")).ok(t)
	equal(t, "after a refusal", next(), poke)
	s.SetPermission(nil)
	equal(t, "after new permissions", next(), poke)
	c.push(call(1, "refuse", "no")).ok(t)
	c.pull()
	clock.Add(wire.KeepAlive)
	equal(t, "after a replay, a pull and a silence", next(), ":")
	check(t, s.Close())
	equal(t, "after Close", next(), "")
}

// listeners returns the SQL for the connections on which p's replicas listen.
func (p place) listeners(t *testing.T) string {
	source, err := url.Parse(p.source)
	check(t, err)
	return "pg_stat_activity WHERE state = 'idle' AND query LIKE 'LISTEN%' AND application_name = '" + source.Query().Get("application_name") + "'"
}

func (p place) awaitListeners(t *testing.T, clock *clocktest.Clock, n int) {
	for ctx := enginetest.Context(t); p.count(t, p.listeners(t)) < n; {
		check(t, ctx.Err())
		clock.Add(100 * time.Millisecond) // ends the pause before a replica listens again
	}
}

func TestPokesCrossReplicas(t *testing.T) {
	t.Parallel()
	p, clock := newPlace(t, "postgres"), new(clocktest.Clock)
	a, b := p.open(t, authority.Config{Clock: clock}), p.open(t, authority.Config{Clock: clock})
	p.awaitListeners(t, clock, 2)
	next, c := listen(t, b), newClient(t, b, "ann", "g")
	// Beginning to listen pokes too, so one round would prove nothing.
	equal(t, "on subscribing", next(), poke)
	for range 3 {
		write(t, a, rows{"t/a": `{}`})
		equal(t, "after another replica's commit", next(), poke)
	}
	p.exec(t, "SELECT pg_terminate_backend(pid, 60000) FROM "+p.listeners(t))
	p.awaitListeners(t, clock, 2)
	for range 5 {
		write(t, a, rows{"t/b": `{}`})
		event := next()
		for event == ":" { // the clock may have moved far enough for a keep-alive
			event = next()
		}
		equal(t, "after listening again", event, poke)
	}
	c.sees(0, rows{"t/a": `{}`, "t/b": `{}`})
}

func TestHistoryIsPrunedUnasked(t *testing.T) {
	p, clock := newPlace(t, "sqlite"), new(clocktest.Clock)
	s := p.open(t, authority.Config{Clock: clock, History: time.Hour})
	for range 3 {
		write(t, s, rows{"t/a": `{}`})
	}
	p.exec(t, "UPDATE claimcache_commits SET made_at = made_at - 3600e9 WHERE version < 3")
	ctx := enginetest.Context(t)
	check(t, clocktest.Idle(ctx))
	clock.Add(10 * time.Minute)
	check(t, clocktest.Idle(ctx))
	check(t, s.Close())
	equal(t, "history", p.count(t, "claimcache_history"), 1)
}

func TestCloseLetsAPushFinish(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		entered, release := make(chan struct{}), make(chan struct{})
		slow := mutate.Define("slow", func(ctx context.Context, tx mutate.Tx, key string) error {
			close(entered)
			<-release
			return increment(ctx, tx, key)
		})
		s := p.open(t, authority.Config{Mutators: []mutate.Mutator{slow}})
		c, next := newClient(t, s, "ann", "g"), listen(t, s)
		pushed, closed := make(chan reply, 1), make(chan error, 1)
		go func() { pushed <- c.push(call(1, "slow", "a")) }()
		<-entered
		go func() { closed <- s.Close() }()
		equal(t, "on subscribing", next(), poke)
		for event := poke; event != ""; {
			event = next()
		}
		c.ask().is(t, http.StatusServiceUnavailable, unavailable)
		equal(t, "Close has returned", len(closed), 0)
		close(release)
		(<-pushed).ok(t)
		check(t, <-closed)
		_, err := s.Get(t.Context(), "t", "a")
		equal(t, "closed", errors.Is(err, authority.ErrClosed), true)
		c.server = p.open(t, authority.Config{})
		c.sees(1, rows{"t/a": `{"n":1}`})
	})
}

func TestClientThatHangsUpIsNotRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		interrupted := mutate.Define("interrupted", func(ctx context.Context, tx mutate.Tx, key string) error {
			hangUp()
			return errors.Join(increment(ctx, tx, key), ctx.Err())
		})
		s := p.open(t, authority.Config{Mutators: []mutate.Mutator{interrupted}})
		c := newClient(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.ServeHTTP(w, r.WithContext(ctx)) }), "ann", "g")
		c.push(call(1, "interrupted", "a")).is(t, http.StatusServiceUnavailable, unavailable)
		c.server = s
		c.push(call(1, "interrupted", "a")).ok(t)
		c.sees(1, rows{"t/a": `{"n":1}`})
	})
}

func FuzzRequests(f *testing.F) {
	s := newPlace(f, "sqlite").open(f, authority.Config{Mutators: mutate.Builtins()})
	c := newClient(f, s, "ann", "g")
	c.pull()
	f.Add(`{"pushVersion":1,"clientGroupID":"g","mutations":[{"id":1,"clientID":"c","name":"insert","args":{"table":"t","key":"k","value":{"a":1}}}]}`)
	f.Add(`{"pullVersion":1,"clientGroupID":"g","cookie":` + string(c.cookie) + `}`)
	f.Add(`{"pullVersion":1,"clientGroupID":"g","queries":[{"name":"claimcache.subset","args":{"table":"t","take":1,"related":[{"link":"join","as":"r","local":["a"],"foreign":["a"]}]}}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, path := range []string{wire.PushPath, wire.PullPath} {
			w := request(s, "ann", http.MethodPost, path, strings.NewReader(body))
			if text, _ := io.ReadAll(w.Body); w.Code >= 500 || !json.Valid(text) {
				t.Fatalf("%s: %d %s", path, w.Code, text)
			}
		}
	})
}
