package cache_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// sourceWithKey returns a source whose one row is named after its key. gate may hold it up.
func sourceWithKey(key string, gate *enginetest.Gate) enginetest.Source {
	src := enginetest.Source{
		Server: new(enginetest.Server), Info: source.Info{Secret: key},
		Before: func(ctx context.Context, _ enginetest.Call) error { return gate.Pass(ctx) },
	}
	src.Server.Commit(enginetest.Put("me", `{"id":1,"k":"`+key+`"}`))
	return src
}

func (r *rig) syncAs(db *cache.DB, collection, key string, gate *enginetest.Gate) *cache.Run {
	r.Helper()
	return sure(db.Sync(r.Ctx, collection, sourceWithKey(key, gate)))(r)
}

func (r *rig) syncedAs(db *cache.DB, collection, key string) *cache.Run {
	r.Helper()
	run := r.syncAs(db, collection, key, new(enginetest.Gate))
	r.OK(run.WaitSynced(r.Ctx))
	return run
}

// readersShow checks what each reader with no source makes of the collection c.
func (r *rig) readersShow(db *cache.DB, key string) {
	r.Helper()
	r.shows(db.Peek("c"), key)
	r.Same("SQL", sure(cache.QuerySQL[string](r.Ctx, db, `SELECT k FROM c`, nil))(r), []string{key})
	follower := sure(db.Follow(r.Ctx, "c"))(r)
	r.shows(follower, key)
	r.OK(follower.Close())
}

// peeksFail checks that those which do not wait are not ready, for a reason that has some words.
func (r *rig) peeksFail(db *cache.DB, words string) {
	r.Helper()
	r.notReady(errOnly(r.find(db.Peek("c"))), words)
	r.notReady(errOnly(cache.QuerySQL[string](r.Ctx, db, `SELECT k FROM c`, nil)), words)
	r.notReady(db.Export(r.Ctx, filepath.Join(r.TempDir(), "export.db")), words)
}

func (r *rig) notReady(err error, words string) {
	r.Helper()
	if !errors.Is(err, cache.ErrNotReady) || !strings.Contains(err.Error(), words) {
		r.Fatalf("got the error %v, want ErrNotReady with %q", err, words)
	}
}

func TestReadersWithNoSourceGoOnToANewKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.OK(r.syncedAs(r.DB, "c", "old").Close())
	other := r.Open()
	r.readersShow(other, "old")
	here, there := sure(r.DB.Follow(r.Ctx, "c"))(r), sure(other.Follow(r.Ctx, "c"))(r)

	var loading enginetest.Gate
	loading.Shut()
	run := r.syncAs(r.DB, "c", "new", &loading)
	r.peeksFail(r.DB, "no first load")
	r.peeksFail(other, "no first load")
	r.Same("a follower is ready", sure(here.Status(r.Ctx))(r).Ready, false)
	r.Until("the other process's follower leaves the old copy", func() bool { return !sure(there.Status(r.Ctx))(r).Ready })

	loading.Open(nil)
	r.shows(here, "new")
	r.shows(there, "new")
	r.OK(run.Close())
	r.readersShow(r.DB, "new")
	r.readersShow(other, "new")
}

// openCountingLooks opens the file, and counts how often that lists the heads of a collection. gate may
// hold up the making of a generation.
func (r *rig) openCountingLooks(gate *enginetest.Gate) (*cache.DB, *atomic.Int64) {
	looks := new(atomic.Int64)
	return r.Open(cache.Connector(sqltap.Connector(func(ctx context.Context, s sqltap.Statement, run func() error) error {
		if strings.Contains(s.SQL, "AS led") {
			looks.Add(1)
		}
		if strings.Contains(s.SQL, "INSERT INTO generations") {
			if err := gate.Pass(ctx); err != nil {
				return err
			}
		}
		return run()
	}))), looks
}

func TestAFollowerDoesNotFailWhileANewKeyIsBeingClaimed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var claiming enginetest.Gate
	db, looks := r.openCountingLooks(&claiming)
	r.OK(r.syncedAs(db, "c", "old").Close())
	// A renewal would wait for the write lock that the gate holds, so none may fall due.
	follower := sure(db.Follow(r.Ctx, "c", cache.Lifetime(24*time.Hour)))(r)

	claiming.Shut()
	synced := make(chan error, 1)
	go func() {
		_, err := db.Sync(r.Ctx, "c", sourceWithKey("new", new(enginetest.Gate)))
		synced <- err
	}()
	r.UntilHeld(&claiming)
	before := looks.Load()
	r.Elapse("the follower has taken a whole turn", 100*time.Millisecond, func() bool { return looks.Load() >= before+2 })
	status := sure(follower.Status(r.Ctx))(r)
	claiming.Open(nil)
	r.OK(errors.Join(<-synced, status.Err))
	r.shows(follower, "new")
}

func TestAPeekUnderAKeyOfItsOwnLooksAtNoOtherCollection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.syncedAs(r.DB, "c", "ann")
	db, looks := r.openCountingLooks(new(enginetest.Gate))
	r.syncedAs(db, "orders", "ann")
	r.shows(db.Peek("c"), "ann")
	r.Same("the looks", looks.Load(), 1)
}

func TestReadersWithNoSourceDoNotChooseBetweenTwoKeysInUse(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	anns, bobs := r.Open(), r.Open()
	ann := r.syncedAs(anns, "c", "ann")
	early := sure(r.DB.Follow(r.Ctx, "c"))(r)
	r.shows(early, "ann")
	r.syncedAs(bobs, "c", "") // no key is a user too
	r.readersShow(anns, "ann")
	r.readersShow(bobs, "")

	r.peeksFail(r.DB, "scope")
	late := sure(r.DB.Follow(r.Ctx, "c"))(r)
	r.notReady(errOnly(r.find(late)), "scope")
	r.notReady(late.WaitReady(r.Ctx), "scope")
	r.Until("the early follower has noticed", func() bool { return !sure(early.Status(r.Ctx))(r).Ready })
	r.notReady(errOnly(r.find(early)), "scope")

	second := r.syncedAs(anns, "c", "")
	r.peeksFail(anns, "scope")
	r.OK(second.Close())
	r.peeksFail(anns, "scope")

	r.OK(ann.Close())
	r.readersShow(anns, "")
	for _, follower := range []*cache.Run{early, late} {
		r.Elapse("a follower reads again", 100*time.Millisecond, func() bool { return sure(follower.Status(r.Ctx))(r).Ready })
		r.shows(follower, "")
	}
}

func TestAKeyIsInUseUntilTheLastOfItsRunsCloses(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	first, second := r.syncedAs(r.DB, "c", "ann"), r.syncedAs(r.DB, "c", "ann")
	r.OK(first.Close())
	r.syncedAs(r.DB, "c", "bob")
	r.peeksFail(r.DB, "scope")
	r.OK(second.Close())
	r.readersShow(r.DB, "bob")
}

func TestRelationsStayWithOneKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	related := func(from cache.Readable, key string) (int, error) {
		return cache.View[keyedRow](from).Count(r.Ctx, query.Exists(query.On("id", "c", "id").Select(query.Eq("k", key))))
	}
	ann, annsC := r.syncedAs(r.DB, "orders", "ann"), r.syncedAs(r.DB, "c", "ann")
	bob := r.syncedAs(r.DB, "orders", "bob")
	r.Is(errOnly(related(bob, "ann")), query.ErrInvalid)
	bobsC := r.syncedAs(r.DB, "c", "bob")
	r.Same("Ann's own", sure(related(ann, "ann"))(r), 1)
	r.Same("Bob's own", sure(related(bob, "bob"))(r), 1)

	// Another collection may well have a key of its own.
	r.OK(errors.Join(annsC.Close(), bobsC.Close(), ann.Close()))
	r.syncedAs(r.DB, "c", "")
	r.Same("a public one", sure(related(bob, ""))(r), 1)
}

func TestACollectionIsNotReadUnderAKeyThatIsKnownToBeAnothers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.OK(errors.Join(r.syncedAs(r.DB, "c", "ann").Close(), r.syncedAs(r.DB, "orders", "ann").Close()))
	bobs := r.Open()
	r.syncedAs(bobs, "unrelated", "bob")
	r.readersShow(bobs, "ann") // so far that may be Bob's key for another API
	r.syncedAs(bobs, "orders", "bob")
	r.peeksFail(bobs, "another key")
	r.OK(errors.Join(r.syncedAs(r.DB, "c", "bob").Close(), r.syncedAs(r.DB, "c", "ann").Close()))
	r.readersShow(bobs, "bob")
}
