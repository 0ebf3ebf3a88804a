package cache_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func patchOf(key, fields string) source.Change {
	return source.Change{Op: source.Patch, Key: key, Value: []byte(fields)}
}

// stored prints all that a commit may change.
func (r *engineRig) stored(c *cache.Claim) string {
	r.Helper()
	s := sure(c.ResumeWithRows(r.ctx))(r)
	return fmt.Sprintf("%d %s %q %q %s", s.Version, s.Evidence, s.Token, s.Metadata, s.Rows)
}

func TestOneWriterLeadsUntilItsLeaseEnds(t *testing.T) {
	r := newEngineRig(t)
	a, b := r.load(r.claim()), sure(r.open().Claim(r.ctx, "todos", "test"))(t)
	held := r.lead(a)
	r.clock.Add(10*time.Second - 1)
	r.is(errOnly(b.Lead(r.ctx)), cache.ErrFollower)
	r.clock.Add(1)
	r.same("the next term", r.lead(b).Number(), held.Number()+1)
	r.commit(b, keyed("b")...)
	r.is(errOnly(a.Lead(r.ctx)), cache.ErrFollower)
	r.ok(b.Release(r.ctx))

	current := r.lead(a)
	r.is(held.Commit(r.ctx, cache.Commit{Changes: keyed("held")}), cache.ErrFenced)
	r.is(held.Resign(r.ctx), cache.ErrFenced)
	r.ok(current.Commit(r.ctx, cache.Commit{Changes: keyed("c")}))
	r.shows(a, "b c")
}

func TestNoLateFetchLandsAfterItsTerm(t *testing.T) {
	for name, end := range map[string]func(*engineRig, *cache.Claim){
		"rotation":      func(r *engineRig, c *cache.Claim) { r.ok(c.Rotate(r.ctx)) },
		"reset":         func(r *engineRig, c *cache.Claim) { r.load(c, keyed("new")...) },
		"reset begun":   func(r *engineRig, c *cache.Claim) { sure(r.lead(c).Reset(r.ctx))(r) },
		"resignation":   func(r *engineRig, c *cache.Claim) { r.ok(r.lead(c).Resign(r.ctx)) },
		"second leader": func(r *engineRig, _ *cache.Claim) { r.clock.Add(time.Minute); r.lead(r.claim()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newEngineRig(t)
			c := r.load(r.claim(), keyed("a")...)
			reset := sure(r.lead(c).Reset(r.ctx))(t)
			term := r.lead(c)
			end(r, c)
			before, late := r.stored(c), cache.Commit{Changes: keyed("late"), Token: []byte("late")}
			for _, err := range []error{
				term.Commit(r.ctx, late), term.Distrust(r.ctx), errOnly(term.Reset(r.ctx)),
				reset.Stage(r.ctx, late.Changes...), reset.Commit(r.ctx, cache.Commit{}), reset.Abort(r.ctx),
			} {
				r.is(err, cache.ErrFenced)
			}
			r.same("the copy", r.stored(c), before)
		})
	}
}

var errPlanted = errors.New("a planted fault")

// failEach fails each of write's statements in turn, and then lets it succeed.
func (r *engineRig) failEach(c *cache.Claim, write func(context.Context) error) {
	r.Helper()
	before := r.stored(c)
	for step := 0; ; step++ {
		left := step
		err := write(r.tap(func(_ sqltap.Statement, run func() error) error {
			if left--; left == -1 {
				return errPlanted
			}
			return run()
		}))
		if left >= 0 {
			r.ok(err)
			r.same("the faults were many", step > 5, true)
			return
		}
		r.is(err, errPlanted)
		r.same(fmt.Sprint("after failing statement ", step), r.stored(c), before)
		r.ok(r.db.Check(r.ctx))
	}
}

func TestAtomicCommitWhicheverStatementFails(t *testing.T) {
	r := newEngineRig(t, tapped())
	c := r.load(r.claim(), keyed("a", "b")...)
	term := r.lead(c)
	changes := append(keyed("c"), enginetest.Delete("a"), patchOf("b", `{"n":1}`))
	r.failEach(c, func(ctx context.Context) error {
		return term.Commit(ctx, cache.Commit{Changes: changes, Token: []byte("2"), Metadata: []byte("m")})
	})
	r.same("the copy", r.stored(c), `2 complete "2" "m" [{ b {"k":"b","n":1}  []} { c {"k":"c"}  []}]`)
}

func TestAtomicResetWhicheverStatementFails(t *testing.T) {
	r := newEngineRig(t, tapped())
	c := r.load(r.claim(cache.Index("k")), keyed("a")...)
	r.failEach(c, func(ctx context.Context) error {
		reset, err := r.lead(c).Reset(ctx)
		if err == nil {
			err = reset.Stage(ctx, keyed("x")...)
		}
		if err == nil {
			err = reset.Commit(ctx, cache.Commit{Changes: keyed("y")})
		}
		return err
	})
	r.same("the copy", r.stored(c), `2 complete "" "" [{ x {"k":"x"}  []} { y {"k":"y"}  []}]`)
}

func TestRotationIsAtomicWhicheverStatementFails(t *testing.T) {
	r := newEngineRig(t, tapped())
	c := r.load(r.claim(), keyed("a")...)
	r.failEach(c, c.Rotate)
	r.same("the copy", r.stored(c), `0 unknown "" "" []`)
}

func TestAtomicResetShowsNothingThatWasOnlyStaged(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(), keyed("a")...)
	aborted := sure(r.lead(c).Reset(r.ctx))(t)
	r.ok(aborted.Stage(r.ctx, keyed("x")...))
	r.shows(c, "a")
	r.ok(aborted.Abort(r.ctx))
	r.is(aborted.Commit(r.ctx, cache.Commit{}), cache.ErrFenced)

	r.ok(sure(r.lead(c).Reset(r.ctx))(t).Stage(r.ctx, keyed("y")...))
	r.restart()
	c = r.claim()
	r.shows(c, "a")
	reset := sure(r.lead(c).Reset(r.ctx))(t)
	r.ok(reset.Commit(r.ctx, cache.Commit{Changes: keyed("z")}))
	r.ok(reset.Abort(r.ctx))
	r.shows(c, "z")
}

func TestPatchReplacesTopLevelFieldsOfARowThatExists(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(), enginetest.Put("a", `{"keep":1.0,"gone":2,"deep":{"x":1,"y":2}}`))
	r.commit(c, patchOf("a", `{"gone":null}`), patchOf("a", `{"deep":{"z":3},"new":true}`))
	r.same("the row", r.row(c, "a"), `{"keep":1.0,"gone":null,"deep":{"z":3},"new":true}`)

	before := r.stored(c)
	for _, changes := range [][]source.Change{{patchOf("nobody", `{}`)}, {enginetest.Delete("a"), patchOf("a", `{}`)}} {
		r.is(r.lead(c).Commit(r.ctx, cache.Commit{Changes: append(keyed("0"), changes...), Token: []byte("x")}), source.ErrAbsentRow)
	}
	r.same("the copy", r.stored(c), before)
}

func TestMetadataAndHoldersAreStoredWithTheirRow(t *testing.T) {
	r := newEngineRig(t)
	row := source.Change{Table: "t", Key: "a", Value: []byte(`{}`), Meta: []byte("m"), Holders: []string{"B", "A", "B"}}
	r.ok(r.lead(r.load(r.claim(), row)).Commit(r.ctx, cache.Commit{Metadata: []byte("note")}))
	r.restart()
	c := r.claim()
	r.commit(c, source.Change{Op: source.Patch, Table: "t", Key: "a", Value: []byte(`{"n":1}`)})
	r.same("after a patch of fields", r.stored(c), `3 complete "loaded" "note" [{t a {"n":1} m [A B]}]`)
	r.commit(c, source.Change{Op: source.Patch, Table: "t", Key: "a", Holders: []string{"B"}})
	r.same("after a patch of holders", r.stored(c), `3 complete "loaded" "note" [{t a {"n":1} m [B]}]`)
	r.commit(c, source.Change{Table: "t", Key: "a", Value: []byte(`{}`)})
	r.same("after a put", r.stored(c), `4 complete "loaded" "note" [{t a {}  []}]`)
	r.same("rows by table", []int{r.count(c, query.All()), r.count(c, query.All().From("t"))}, "[0 1]")
	r.same("after a reset", r.stored(r.load(c)), `5 complete "loaded" "" []`)
}

func TestCancellationNeverLeavesTheWriteLockHeld(t *testing.T) {
	r := newEngineRig(t, tapped())
	c, peer := r.load(r.claim()), sure(r.open().Claim(r.ctx, "other", "test"))(t)
	for step, reached := 0, true; reached; step++ {
		left, cancel := step, context.CancelFunc(nil)
		ctx, cancel := context.WithCancel(r.tap(func(_ sqltap.Statement, run func() error) error {
			if left--; left == -1 {
				cancel()
			}
			return run()
		}))
		r.ok(r.lead(c).Commit(ctx, cache.Commit{Changes: keyed(fmt.Sprint(step))}))
		cancel()
		r.is(c.Renew(ctx), context.Canceled)
		r.ok(peer.Renew(r.ctx))
		r.same("rows", r.count(c, query.All()), step+1)
		reached = left < 0
	}
}

func TestFrozenWriterMakesOthersBusyButNotBlind(t *testing.T) {
	r := newEngineRig(t, tapped())
	c := r.load(r.claim(), keyed("a")...)
	ctx := r.at("COMMIT", func() {
		other := r.open(cache.BusyTimeout(time.Millisecond))
		r.is(errOnly(other.Claim(r.ctx, "todos", "test")), cache.ErrBusy)
		r.shows(other.Peek("todos"), "a")
	})
	r.ok(r.lead(c).Commit(ctx, cache.Commit{Changes: keyed("b")}))
	r.shows(c, "a b")
}

func TestFetchBegunDuringAResetDoesNotLandAfterIt(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(), keyed("old")...)
	reset := sure(r.lead(c).Reset(r.ctx))(t)
	during := r.lead(c)
	r.ok(reset.Commit(r.ctx, cache.Commit{Changes: keyed("new")}))

	r.is(during.Commit(r.ctx, cache.Commit{Changes: keyed("late")}), cache.ErrFenced)
	r.commit(c, keyed("next")...)
	r.shows(c, "new next")
}
