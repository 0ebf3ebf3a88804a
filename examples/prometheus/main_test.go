package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// scrapeUntil scrapes until the page has every line. Events are counted a moment after they happen.
func scrapeUntil(t *testing.T, url string, lines ...string) {
	t.Helper()
	for backstop := time.Now().Add(time.Minute); ; <-time.After(5 * time.Millisecond) {
		answer, err := http.Get(url + "/metrics")
		must(t, err)
		page, err := io.ReadAll(answer.Body)
		must(t, errors.Join(err, answer.Body.Close()))
		i := slices.IndexFunc(lines, func(line string) bool { return !strings.Contains(string(page), "\n"+line+"\n") })
		if i < 0 {
			return
		}
		if time.Now().After(backstop) {
			t.Fatalf("there is no line %s in\n%s", lines[i], page)
		}
	}
}

func events(kind cache.EventKind, n int) string {
	return fmt.Sprintf(`claimcache_events_total{collection="users",kind=%q} %d`, kind, n)
}

func TestTheProgramServesItsMetrics(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "users.json"), []byte(`[{"id":1},{"id":2}]`), 0o600))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, listener, filepath.Join(dir, "app.db"), filepath.Join(dir, "users.json")) }()
	scrapeUntil(t, "http://"+listener.Addr().String(), `claimcache_rows{collection="users"} 2`, events(cache.EventReset, 1))
	stop()
	must(t, <-served)
}

// A stillClock shows the time that the test has set. Its timers are real.
type stillClock struct{ seconds atomic.Int64 }

func (c *stillClock) Now() time.Time                       { return time.Unix(1_700_000_000+c.seconds.Load(), 0) }
func (*stillClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

type user struct {
	ID int `json:"id"`
}

func TestEachMetricFollowsTheCache(t *testing.T) {
	ctx, clock, path := t.Context(), &stillClock{}, filepath.Join(t.TempDir(), "app.db")
	m := newMetrics(clock.Now)
	server := httptest.NewServer(m.handler())
	defer server.Close()
	db, err := cache.Open(ctx, path, cache.Clock(clock), cache.Trace(m.trace))
	must(t, err)
	defer db.Close()
	m.addFile(ctx, db)

	var passes atomic.Int64
	var incompatible atomic.Bool
	src := poll.Func[user]{Name: "users", Key: []string{"id"}, Every: 24 * time.Hour, Rows: func(context.Context) ([]user, error) {
		if incompatible.Swap(false) {
			return nil, source.ErrIncompatible
		}
		return []user{{1}, {2}, {3}}[:min(3, 1+passes.Add(1))], nil
	}}
	neverAnswers := cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	})
	run, err := db.Sync(ctx, "users", src, neverAnswers, cache.Lease(time.Minute))
	must(t, err)
	m.addRun("users", run)
	must(t, run.WaitSynced(ctx))
	must(t, run.WaitFresh(ctx))
	scrapeUntil(t, server.URL, events(cache.EventReset, 1), events(cache.EventCommit, 1), events(cache.EventLeadTaken, 1), events(cache.EventRotation, 0),
		`claimcache_written_rows_total{collection="users"} 3`, `claimcache_leader{collection="users"} 1`, `claimcache_state{collection="users",state="live"} 1`,
		`claimcache_request_duration_seconds_count{collection="users",outcome="ok",request="pull",wait="false"} 2`)

	clock.seconds.Add(5)
	for id := range 2 {
		_, err = run.Mutate(ctx, mutate.Delete("", fmt.Sprint(1+id)))
		must(t, err)
		clock.seconds.Add(4)
	}
	scrapeUntil(t, server.URL, `claimcache_lag_seconds{collection="users"} 13`, `claimcache_rows{collection="users"} 3`,
		`claimcache_outbox_mutations{collection="users",state="unconfirmed"} 2`, `claimcache_outbox_age_seconds{collection="users"} 8`)

	clock.seconds.Add(3600) // past the claim's lifetime
	scrapeUntil(t, server.URL, events(cache.EventClaimLost, 1), events(cache.EventLeadEnded, 1), events(cache.EventLeadTaken, 2))

	must(t, run.WaitFresh(ctx))
	incompatible.Store(true)
	must(t, run.WaitFresh(ctx))
	must(t, db.Reclaim(ctx))
	scrapeUntil(t, server.URL, events(cache.EventRotation, 1), events(cache.EventReset, 2), `claimcache_lag_seconds{collection="users"} 0`,
		`claimcache_reclaimed_generations_total 1`,
		`claimcache_request_duration_seconds_count{collection="users",outcome="failed",request="pull",wait="false"} 1`)

	must(t, db.Close())
	file, err := os.Stat(path)
	must(t, err)
	scrapeUntil(t, server.URL, fmt.Sprint("claimcache_file_bytes ", float64(file.Size())), "claimcache_wal_bytes 0")
}
