package postgres_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

const (
	collection = "copy"
	// bounded is the setting under which slots are kept.
	bounded = "max_slot_wal_keep_size=1GB"
	// large is SQL for a value that is stored out of line, and so left out of an update's message.
	large = "(SELECT string_agg(md5(g::text || '%v'), '') FROM generate_series(1, 400) g)"
)

// A rig is a database, and a cache file that copies it.
type rig struct {
	testing.TB
	ctx     context.Context // only turns a hang into a failure
	url     string          // the superuser's
	sql     *pgx.Conn
	source  postgres.Database
	path    string
	opening []cache.OpenOption
	log     *logBuffer
	gates   barrier // nil unless the test holds up the adapter
	db      *cache.DB
	run     *cache.Run
}

// newRig runs setup in a new database. It will copy the named tables.
func newRig(t testing.TB, cluster *pgtest.Cluster, setup string, tables ...string) *rig {
	t.Helper()
	r := rigOn(t, cluster.NewDatabase(t), tables...)
	r.exec(setup)
	return r
}

func rigOn(t testing.TB, url string, tables ...string) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	r := &rig{TB: t, ctx: ctx, url: url, source: postgres.Database{URL: url}, path: filepath.Join(t.TempDir(), "cache.db"), log: &logBuffer{}}
	for _, name := range tables {
		r.source.Tables = append(r.source.Tables, postgres.Table{Name: name})
	}
	t.Cleanup(func() {
		defer cancel()
		r.stop()
		if r.sql != nil {
			_ = r.sql.Close(ctx)
		}
		if t.Failed() {
			t.Log(r.log.String())
		}
	})
	return r
}

// peer returns a rig with the same source and a file of its own.
func (r *rig) peer() *rig {
	other := rigOn(r.TB, r.url)
	other.source = r.source
	return other
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) connect() *pgx.Conn {
	r.Helper()
	conn, err := pgx.Connect(r.ctx, r.url+"&timezone=UTC&intervalstyle=iso_8601&default_query_exec_mode=exec")
	r.must(err)
	return conn
}

// server returns the test's own connection, which is a new one after the server has restarted.
func (r *rig) server() *pgx.Conn {
	r.Helper()
	if r.sql == nil || r.sql.Ping(r.ctx) != nil {
		r.sql = r.connect()
	}
	return r.sql
}

func (r *rig) exec(format string, args ...any) {
	r.Helper()
	if len(args) > 0 {
		format = fmt.Sprintf(format, args...)
	}
	if _, err := r.server().Exec(r.ctx, format); err != nil {
		r.Fatalf("%.300s: %v", format, err)
	}
}

// ask returns the one column of a query's rows, as text.
func (r *rig) ask(statement string) []string {
	r.Helper()
	rows, _ := r.server().Query(r.ctx, "SELECT answer::text FROM ("+statement+") AS answers (answer)")
	answers, err := pgx.CollectRows(rows, pgx.RowTo[string])
	r.must(err)
	return answers
}

// holds reports whether a condition in SQL is true.
func (r *rig) holds(condition string) bool {
	r.Helper()
	return slices.Equal(r.ask("SELECT coalesce(("+condition+"), false)"), []string{"true"})
}

// until waits for a condition in SQL. The server has no way to signal one.
func (r *rig) until(condition string, meanwhile func()) {
	r.Helper()
	r.await(condition, func() bool {
		done := r.holds(condition)
		if !done && meanwhile != nil {
			meanwhile()
		}
		return done
	})
}

// await waits for something that the background does.
func (r *rig) await(what string, done func() bool) {
	r.Helper()
	(&enginetest.Rig{TB: r.TB, Ctx: r.ctx}).Until(what, done)
}

const ownSlots = "pg_replication_slots WHERE database = current_database()"

func (r *rig) slots() []string { return r.ask("SELECT slot_name FROM " + ownSlots + " ORDER BY 1") }

// expectLeft checks how many slots and publications the database has.
func (r *rig) expectLeft(slots, publications int) {
	r.Helper()
	if s, p := r.slots(), r.ask("SELECT pubname FROM pg_publication"); len(s) != slots || len(p) != publications {
		r.Fatalf("the server has the slots %v and the publications %v; want %d and %d", s, p, slots, publications)
	}
}

func (r *rig) open() {
	r.Helper()
	if r.db == nil {
		var err error
		r.db, err = cache.Open(r.ctx, r.path, append(r.opening, cache.Logger(slog.New(slog.NewTextHandler(r.log, nil))))...)
		r.must(err)
	}
}

func (r *rig) start(options ...cache.Option) {
	r.Helper()
	r.open()
	var err error
	// Neither a busy machine nor a test's clock may cost the run its lead, and with that its connections.
	options = append(options, cache.Lifetime(1000*time.Hour), cache.Lease(100*time.Hour))
	var from source.Source = r.source
	if r.gates != nil {
		from = barred{r.source, r.gates}
	}
	r.run, err = r.db.Sync(r.ctx, collection, from, options...)
	r.must(err)
}

func (r *rig) stop() {
	r.Helper()
	if r.db != nil {
		r.must(errors.Join(r.db.Check(r.ctx), r.db.Close()))
		r.db, r.run = nil, nil
	}
}

func (r *rig) rows(q query.Query) []string {
	r.Helper()
	found, err := cache.View[json.RawMessage](r.run).Find(r.ctx, q)
	r.must(err)
	var rows []string
	for _, row := range found {
		rows = append(rows, r.canonical(row))
	}
	return rows
}

// canonical sorts a row's fields, and keeps the digits of its numbers.
func (r *rig) canonical(row []byte) string {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(row))
	decoder.UseNumber()
	r.must(decoder.Decode(&value))
	text, err := json.Marshal(value)
	r.must(err)
	return string(text)
}

// shows checks a read against what PostgreSQL's own row_to_json makes of a query.
func (r *rig) shows(q query.Query, statement string) {
	r.Helper()
	got, want := r.rows(q), r.ask("SELECT row_to_json(wanted) FROM ("+statement+") wanted")
	for i, row := range want {
		want[i] = r.canonical([]byte(row))
	}
	if q.Order == nil {
		slices.Sort(got)
		slices.Sort(want)
	}
	if !slices.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		r.Fatal(campaign.Violated("Freshness", "%s has %d rows, and the copy %d. They part at\n got %.1500v\nwant %.1500v",
			statement, len(want), len(got), got[i:min(i+1, len(got))], want[i:min(i+1, len(want))]))
	}
}

// agrees gets fresh, and checks every table whole.
func (r *rig) agrees() {
	r.Helper()
	r.must(r.run.WaitFresh(r.ctx))
	for _, table := range r.source.Tables {
		r.shows(query.All().From(table.Name), "SELECT * FROM "+table.Name)
	}
}

// expectRestart checks that the copy has had to read its tables again since the last check.
func (r *rig) expectRestart(reason string) {
	r.Helper()
	if text := r.log.take(); !regexp.MustCompile(restartMessage + ".*" + reason).MatchString(text) {
		r.Fatalf("want a restart for %q; the log has\n%s", reason, text)
	}
}

func (r *rig) expectNoRestart() {
	r.Helper()
	if text := r.log.take(); strings.Contains(text, restartMessage) {
		r.Fatalf("want no restart; the log has\n%s", text)
	}
}

const restartMessage = "reading the tables again"

// refusal returns why a new run cannot sync, which must be for good.
func (r *rig) refusal() error {
	r.Helper()
	r.start()
	defer r.stop()
	err := r.run.WaitFresh(r.ctx)
	if !errors.Is(err, source.ErrPermanent) {
		r.Fatalf("got %v, want a permanent failure", err)
	}
	return err
}

type logBuffer struct {
	mu    sync.Mutex
	text  []byte
	taken int
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text = append(l.text, line...)
	return len(line), nil
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

// take returns what is new since the last call.
func (l *logBuffer) take() string {
	text := l.String()
	news := text[l.taken:]
	l.taken = len(text)
	return news
}

// onOneServer runs tests one after another on a cluster that they share.
func onOneServer(t *testing.T, settings []string, tests map[string]func(*testing.T, *pgtest.Cluster)) {
	t.Parallel()
	cluster := pgtest.Start(t, settings...)
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) { tests[name](t, cluster) })
	}
}

func inBothModes(t *testing.T, test func(t *testing.T, mode source.Mode)) {
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		t.Run(string(mode), func(t *testing.T) { test(t, mode) })
	}
}
