package session_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/source"
)

// slowRows is too few to end a step by their number or size, and enough for three that end by time.
const slowRows = 600

// A slowRig leads a generation whose every insert takes a second. It is in a bubble, where
// that time passes at once.
type slowRig struct {
	*testing.T
	ctx       context.Context
	term      session.Term
	committed func() // after each transaction that inserted rows
}

func withSlowRig(t *testing.T, fn func(*slowRig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &slowRig{T: t, ctx: t.Context(), committed: func() {}}
		file, err := session.Open(r.ctx, enginetest.Path(t), sqlite.Config{Connector: sqltap.Connector(r.hook())}, clock.NewMock(), slog.New(slog.DiscardHandler))
		r.ok(err)
		defer file.Close()
		s, err := session.New(file, session.Config{
			Fingerprint: generation.Fingerprint{Collection: "c", Identity: "i", Mode: source.Eager}, Lifetime: time.Hour, Lease: time.Hour,
		})
		r.ok(err)
		r.ok(s.Open(r.ctx))
		defer func() { r.ok(s.Binding().Release(r.ctx)) }()
		r.term, err = s.Binding().Lead(r.ctx)
		r.ok(err)
		r.term, err = r.term.BeginReset(r.ctx)
		r.ok(err)
		r.ctx = context.WithValue(r.ctx, inserted{}, new(bool))
		fn(r)
	})
}

// inserted is the context key of whether the test's open transaction has inserted rows.
type inserted struct{}

func (r *slowRig) hook() sqltap.Hook {
	return func(ctx context.Context, s sqltap.Statement, run func() error) error {
		err := run()
		switch wrote, ours := ctx.Value(inserted{}).(*bool); {
		case !ours:
		case s.Inserts("stored_rows"):
			*wrote = true
			time.Sleep(time.Second)
		case s.Commits() && *wrote:
			*wrote = false
			r.committed()
		}
		return err
	}
}

func (r *slowRig) ok(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

// stage stages rows under a checkpoint. It would refuse one that came twice.
func (r *slowRig) stage(prefix string, rows int, checkpoint string) (changed int) {
	batch := change.Batch{Unique: true}
	for i := range rows {
		r.ok(batch.Add(change.PutOf(source.Row{Key: fmt.Sprint(prefix, i), Value: []byte(`{}`)})))
	}
	changed, err := r.term.Stage(r.ctx, store.Staging, &batch, []byte(checkpoint))
	r.ok(err)
	return changed
}

// stored returns what a crash would leave: an area's rows, the count of those staged, and the checkpoint.
func (r *slowRig) stored(area store.Area) (rows, staged int64, checkpoint string) {
	r.ok(r.term.Read(r.ctx, func(w store.Writer) error {
		in, err := w.In(area)
		r.ok(err)
		rows, err = in.Len()
		r.ok(err)
		_, err = w.Admission().Scan([]any{&staged, &checkpoint}, `SELECT staged, coalesce(checkpoint, '') FROM positions`)
		return err
	}))
	return rows, staged, checkpoint
}

func TestStagingThatRunsOutOfTimeStoresEachRowOnceAndItsCheckpointLast(t *testing.T) {
	withSlowRig(t, func(r *slowRig) {
		r.stage("early", 1, "old")
		var steps []string
		r.committed = func() { steps = append(steps, fmt.Sprintln(r.stored(store.Staging))) }
		changed := r.stage("late", slowRows, "new")
		if got, want := strings.Join(steps, ""), "257 257 old\n513 513 old\n601 601 new\n"; got != want || changed != slowRows {
			r.Errorf("%d rows changed, in steps that left\n%swant\n%s", changed, got, want)
		}
	})
}

func TestACopyThatRunsOutOfTimeGoesOnWhereItEnded(t *testing.T) {
	withSlowRig(t, func(r *slowRig) {
		r.stage("", slowRows, "all")
		r.ok(r.term.Write(r.ctx, func(w store.Writer) error {
			return w.Swap(store.Staging, generation.Complete, store.Update{})
		}))
		r.ok(r.term.Write(r.ctx, store.Writer.BeginSpill))
		var steps []int64
		r.committed = func() {
			rows, _, _ := r.stored(store.Spill)
			steps = append(steps, rows)
		}
		for after, more := int64(0), true; more; more = after != 0 {
			r.ok(r.term.Write(r.ctx, func(w store.Writer) (err error) {
				after, err = w.Copy(after, func(id int64) bool { return id%2 == 1 })
				return err
			}))
		}
		if got, want := fmt.Sprint(steps), "[128 256 300]"; got != want {
			r.Errorf("the steps left %s rows, want %s", got, want)
		}
	})
}
