package outbox_test

import (
	"context"
	"database/sql/driver"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	modernc "modernc.org/sqlite"
	lib "modernc.org/sqlite/lib"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A rig is one write transaction on an outbox and the generation that it leads.
type rig struct {
	*testing.T
	admit.Admission
	box        outbox.Box
	author     outbox.Author
	client     string // of its mutations
	generation generation.Generation
	term       int64
	writer     driver.Conn
}

type spy struct {
	driver.Connector
	conn *driver.Conn
}

func (s spy) Connect(ctx context.Context) (conn driver.Conn, err error) {
	*s.conn, err = s.Connector.Connect(ctx)
	return *s.conn, err
}

func withRig(t *testing.T, fn func(*rig)) {
	r, ctx := &rig{T: t}, t.Context()
	config := sqlite.Config{Connector: func(dsn string) (driver.Connector, error) {
		inner, err := modernc.NewConnector(dsn)
		if strings.Contains(dsn, "foreign_keys") {
			inner = spy{inner, &r.writer}
		}
		return inner, err
	}}
	file, err := session.Open(ctx, enginetest.Path(t), config, clock.NewMock(), slog.New(slog.DiscardHandler))
	r.ok(err)
	defer file.Close()
	s, err := session.New(file, session.Config{
		Fingerprint: generation.Fingerprint{Collection: "c", Identity: "i", Mode: source.Eager},
		Lifetime:    time.Hour, Lease: time.Hour, Indexes: []store.Index{{Fields: []query.Path{{"n"}}}},
	})
	r.ok(err)
	r.ok(s.Open(ctx))
	b := s.Binding()
	defer func() { r.ok(b.Release(ctx)) }()
	term, err := b.Lead(ctx)
	r.ok(err)
	r.ok(b.WriteOutbox(ctx, false, func(a admit.Admission, box outbox.Box) error {
		r.Admission, r.box, r.term, r.generation = a, box, term.Number, b.Generation
		fn(r)
		return nil
	}))
}

func (r *rig) ok(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *rig) sure(_ any, err error) { r.Helper(); r.ok(err) }

func checked(op source.Op, key, value string) change.Checked {
	c := change.Checked{Change: source.Change{Op: op, Key: key}}
	if op != source.Delete {
		c.Value = []byte(value)
	}
	return c
}

func (r *rig) enqueue(effects ...change.Checked) int64 {
	trial := outbox.Trial{On: r.PhysicalID(), Effects: effects}
	for _, e := range effects {
		trial.Reads = append(trial.Reads, outbox.Read{Row: outbox.Row{Key: e.Key}})
	}
	id, err := r.box.Enqueue(&r.author, outbox.Mutation{Name: "m", Args: []byte("1"), Reads: true}, trial)
	r.ok(err)
	m, _, err := outbox.Get(r.Admission, id, r.Now())
	r.ok(err)
	r.client = m.Client
	return id
}

// commit is a commit of the source that has applied the mutations up to a number.
func (r *rig) commit(applied int64, changes ...change.Checked) {
	var batch change.Batch
	for _, c := range changes {
		r.ok(batch.Add(c))
	}
	c, _, err := outbox.Begin(r.Admission, outbox.Findings{Name: r.box.Name, Applied: map[string]int64{r.client: applied}, Fetched: 1})
	r.ok(err)
	w, err := store.Fence(r.Admission, r.term)
	r.ok(err)
	r.sure(w.Watched(c).Commit(&batch, store.Update{}))
	r.ok(c.End())
}

func (r *rig) view() store.View {
	view, err := store.ReadView(r.Admission)
	r.ok(err)
	return view
}

// work returns how many instructions SQLite runs for fn. Unlike a count of statements, that
// shows a scan. The driver does not offer the counters, so this reaches into its connection.
func (r *rig) work(fn func()) int {
	conn := reflect.ValueOf(r.writer).Elem()
	takeSteps(conn, lib.Xsqlite3_next_stmt, lib.Xsqlite3_stmt_status)
	fn()
	return takeSteps(conn, lib.Xsqlite3_next_stmt, lib.Xsqlite3_stmt_status)
}

func takeSteps[TLS any](conn reflect.Value, next func(*TLS, uintptr, uintptr) uintptr, status func(*TLS, uintptr, int32, int32) int32) (steps int) {
	tls, db := (*TLS)(conn.FieldByName("tls").UnsafePointer()), uintptr(conn.FieldByName("db").Uint())
	for stmt := next(tls, db, 0); stmt != 0; stmt = next(tls, db, stmt) {
		steps += int(status(tls, stmt, lib.SQLITE_STMTSTATUS_VM_STEP, 1))
	}
	return steps
}
