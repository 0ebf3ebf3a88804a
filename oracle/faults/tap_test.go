//go:build linux || darwin

package faults

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgconn"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/internal/history"
)

var (
	errBefore = errors.New("a fault in place of the statement")
	errAfter  = errors.New("a fault after the statement had run")
)

// A trap springs once, at one of a child's real statements.
type trap struct {
	ID    history.Stamp
	At    string // one of points
	Skip  int    // matches to let by
	After bool
	Hold  bool // until it is disarmed, where it would otherwise fail
}

// A point says which statements a trap is for.
type point struct {
	request   string // that the server is serving, if it matters
	statement kind   // nil for any
	follows   []kind // of earlier statements in its transaction
}

type kind func(sqltap.Statement) bool

// purpose is the context key for what a statement is run for: a request, or evidence.
type purpose struct{}

// forEvidence marks the test's own reads, which spring no trap and do not count as work.
func forEvidence() context.Context {
	return context.WithValue(context.Background(), purpose{}, "evidence")
}

// A tap sees every statement of a child.
type tap struct {
	emit    func(event)
	failure func(marker error) error // makes a fault look like one of the store
	running atomic.Int64
	ran     atomic.Bool

	mu           sync.Mutex
	armed        []*trap
	holding      map[history.Stamp]chan struct{}
	transactions map[int64][]sqltap.Statement // the statements so far, by connection
}

func newTap(emit func(event)) *tap {
	return &tap{emit: emit, failure: storageError, holding: map[history.Stamp]chan struct{}{}, transactions: map[int64][]sqltap.Statement{}}
}

// busy reports whether any statement has run since the last call.
func (t *tap) busy() bool { return t.ran.Swap(false) || t.running.Load() > 0 }

func (t *tap) arm(tr trap) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.armed, t.holding[tr.ID] = append(t.armed, &tr), make(chan struct{})
}

func (t *tap) disarm(id history.Stamp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.armed = slices.DeleteFunc(t.armed, func(tr *trap) bool { return tr.ID == id })
	if release := t.holding[id]; release != nil {
		close(release)
		delete(t.holding, id)
	}
}

// spring takes the trap that s springs, if there is one.
func (t *tap) spring(request string, s sqltap.Statement) (sprung *trap, release <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.Begins() {
		t.transactions[s.Conn] = nil
	}
	t.transactions[s.Conn] = append(t.transactions[s.Conn], s)
	for i, tr := range t.armed {
		if !points()[tr.At].matches(request, t.transactions[s.Conn]) {
			continue
		}
		if tr.Skip--; tr.Skip < 0 {
			t.armed = slices.Delete(t.armed, i, i+1)
			return tr, t.holding[tr.ID]
		}
	}
	return nil, nil
}

func (p point) matches(request string, transaction []sqltap.Statement) bool {
	onSocket := request == socketRoute && (p.request == "push" || p.request == "pull")
	if p.request != "" && p.request != request && !onSocket || p.statement != nil && !p.statement(transaction[len(transaction)-1]) {
		return false
	}
	return !slices.ContainsFunc(p.follows, func(k kind) bool { return !slices.ContainsFunc(transaction, k) })
}

func (t *tap) hook(ctx context.Context, s sqltap.Statement, run func() error) error {
	request, _ := ctx.Value(purpose{}).(string)
	if request == "evidence" {
		return run()
	}
	tr, release := t.spring(request, s)
	if tr == nil {
		return t.watch(run)
	}
	var err error
	if tr.After {
		err = t.watch(run)
	}
	t.emit(event{Sprung: tr.ID})
	switch {
	case !tr.Hold && tr.After:
		return t.failure(errAfter)
	case !tr.Hold:
		return t.failure(errBefore)
	}
	if <-release; !tr.After {
		err = t.watch(run)
	}
	return err
}

func (t *tap) watch(run func() error) error {
	t.running.Add(1)
	defer t.running.Add(-1)
	err := run()
	if failure, ok := errors.AsType[*sqlite.Error](err); !ok {
		t.ran.Store(true)
	} else if code := failure.Code() & 0xff; code == codes.SQLITE_FULL || code == codes.SQLITE_IOERR {
		t.emit(event{NoSpace: err.Error()})
	}
	return err
}

// storageError adds an error of the driver's own making, so that it is classified as one.
func storageError(marker error) error {
	db, err := sql.Open("sqlite", ":memory:")
	if err == nil {
		defer db.Close()
		_, err = db.Exec("PRAGMA max_page_count = 1; CREATE TABLE t (x)")
	}
	return fmt.Errorf("%w: %w", marker, err)
}

// postgresError is storageError for PostgreSQL, whose code here is that of a full disk.
func postgresError(marker error) error {
	return fmt.Errorf("%w: %w", marker, &pgconn.PgError{Severity: "ERROR", Code: "53100"})
}

// wrap is the server's connector.
func (t *tap) wrap(inner driver.Connector) driver.Connector { return sqltap.Wrap(inner, t.hook) }

func (t *tap) wrapPostgres(inner driver.Connector) driver.Connector {
	return sqltap.WrapForeign(inner, t.hook)
}
