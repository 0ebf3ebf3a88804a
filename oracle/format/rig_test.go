package format

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

// released is the last format that has stored samples.
const released = 1

const (
	samples       = "../../testdata/format"
	cacheFile     = "cache.db"
	authorityFile = "authority.db"
)

var errOffline = errors.New("offline")

// made is the time at which every sample is made.
func made() time.Time { return time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC) }

func clockAt(t time.Time) *clock.Mock {
	c := clock.NewMock()
	c.Set(t)
	return c
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// eachFormat runs test on a copy of each format's samples.
func eachFormat(t *testing.T, test func(t *testing.T, dir string)) {
	for format := 1; format <= sqlite.FormatVersion; format++ {
		t.Run(strconv.Itoa(format), func(t *testing.T) { test(t, copyOf(t, format)) })
	}
}

// copyOf returns a directory with a format's samples. Those of an unreleased format are made now.
func copyOf(t *testing.T, format int) string {
	if format > released {
		return makeSamples(t)
	}
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(filepath.Join(samples, strconv.Itoa(format)))))
	return dir
}

// reopen opens a sample a minute after it was made, when its leases are over and its claims live.
func reopen(t *testing.T, dir string, options ...cache.OpenOption) *cache.DB {
	return enginetest.Open(t, filepath.Join(dir, cacheFile), append(options, cache.Clock(clockAt(made().Add(time.Minute))))...)
}

// column returns a query's only column, through a connection of its own.
func column(t *testing.T, file, statement string, args ...any) (values []string) {
	t.Helper()
	db := must(sqlx.Open("sqlite", file))
	defer db.Close()
	check(t, db.Select(&values, statement, args...))
	return values
}

func found(t *testing.T, rows cache.Collection[json.RawMessage], q query.Query) string {
	t.Helper()
	all, err := rows.Find(enginetest.Context(t), q)
	check(t, err)
	return fmt.Sprintf("%s", all)
}

func raw(from cache.Readable) cache.Collection[json.RawMessage] {
	return cache.View[json.RawMessage](from)
}

// A script is a source whose steps a test writes. A step that it lacks never answers.
type script struct {
	info source.Info
	pull func(context.Context, source.Request, source.Writer) (source.Result, error)
	load func(context.Context, source.LoadRequest, source.Writer) (source.Result, error)
}

func (s script) Describe() (source.Info, error)                        { return s.info, nil }
func (s script) Open(context.Context, source.Env) (source.Conn, error) { return s, nil }
func (script) Close() error                                            { return nil }

func (s script) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if s.pull == nil || req.Wait && req.Token != nil {
		return silence(ctx)
	}
	return s.pull(ctx, req, w)
}

func (s script) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	if s.load == nil {
		return silence(ctx)
	}
	return s.load(ctx, req, w)
}

func silence(ctx context.Context) (source.Result, error) {
	<-ctx.Done()
	return source.Result{}, ctx.Err()
}

func write(ctx context.Context, w source.Writer, changes ...source.Change) (err error) {
	for _, c := range changes {
		err = errors.Join(err, w.Write(ctx, c))
	}
	return err
}

func put(table, key, row string, holders ...string) source.Change {
	return source.Change{Table: table, Key: key, Value: json.RawMessage(row), Holders: holders}
}

// A link takes requests to an authority with no network, and keeps the answers to pulls.
type link struct {
	server  *authority.Server
	offline atomic.Bool

	mu    sync.Mutex
	pulls []string
}

func (l *link) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	switch endpoint := path.Base(r.URL.Path); {
	case l.offline.Load():
		return nil, errOffline
	case endpoint == "poke":
		w.WriteHeader(http.StatusNotFound)
	default:
		l.server.ServeHTTP(w, r)
		if l.mu.Lock(); endpoint == "pull" {
			l.pulls = append(l.pulls, w.Body.String())
		}
		l.mu.Unlock()
	}
	return w.Result(), nil
}

// vote adds one to a row's votes, so it shows how often it has been applied.
func vote() mutate.Definition[mutate.RowArgs] {
	return mutate.Define("vote", func(ctx context.Context, tx mutate.Tx, at mutate.RowArgs) error {
		var row struct {
			Votes int `json:"votes"`
		}
		if err := tx.Get(ctx, at.Table, at.Key, &row); err != nil {
			return err
		}
		row.Votes++
		return tx.Patch(ctx, at.Table, at.Key, row)
	})
}

func serve(t *testing.T, dir string, now time.Time, indexes map[string][]string) *link {
	server, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(dir, authorityFile)), authority.Config{
		Authenticate: func(*http.Request) (authority.Identity, error) { return authority.Identity{User: "ada"}, nil },
		Mutators:     []mutate.Mutator{vote()},
		Default:      authority.Tables("todos"),
		Indexes:      indexes,
		Clock:        clockAt(now),
	})
	check(t, err)
	t.Cleanup(func() { check(t, server.Close()) })
	return &link{server: server}
}

func syncTodos(t *testing.T, db *cache.DB, l *link) *cache.Run {
	return must(db.Sync(t.Context(), "todos", pushpull.Server{URL: "https://authority.example/sync"},
		cache.HTTPClient(&http.Client{Transport: l}), cache.Mutators(vote())))
}

func syncLibrary(t *testing.T, db *cache.DB, s script, options ...cache.Option) *cache.Run {
	s.info.Identity = "the library"
	return must(db.Sync(t.Context(), "library", s, append(options, cache.Scope("ada"), cache.SchemaVersion(3))...))
}

func syncTickets(t *testing.T, db *cache.DB, s script) *cache.Run {
	s.info = source.Info{Identity: "the help desk", Mode: source.OnDemand, Subsets: source.Streaming}
	return must(db.Sync(t.Context(), "tickets", s))
}

func syncAtlas(t *testing.T, db *cache.DB, s script) *cache.Run {
	s.info.Identity = "the atlas"
	return must(db.Sync(t.Context(), "atlas", s))
}

// subsets are those that a sample has settled, with their answers. They use every operator and kind of value.
func subsets() map[string]query.Query {
	return map[string]query.Query{
		"1 3": query.Eq("open", true),
		"2":   query.And(query.In("team", "blue", "green"), query.Not(query.IsNull("owner.name"))),
		"3":   query.Or(query.Like("title", "Pr%"), query.Lt("cost", 0.5)),
		"2 3": query.Gte("due", made()).Where(query.Lte("cost", 9007199254740993)),
		"4":   query.ByKey("4"),
		"4 3": query.Gt("cost", 1).OrderByDesc("cost").Limit(2),
		"":    query.Eq("team", "<none>").From("archive"),
	}
}

func longKey() string { return strings.Repeat("long", 150) }
