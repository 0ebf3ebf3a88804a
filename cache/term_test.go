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
func (r *rig) stored(c *cache.Claim) string {
	r.Helper()
	s := sure(c.ResumeWithRows(r.Ctx))(r)
	return fmt.Sprintf("%d %s %q %q %s", s.Version, s.Evidence, s.Token, s.Metadata, s.Rows)
}

func TestOneWriterLeadsUntilItsLeaseEnds(t *testing.T) {
	r := newRig(t)
	a, b := r.load(r.claim()), sure(r.Open().Claim(r.Ctx, "todos", "test"))(t)
	held := r.lead(a)
	r.Clock.Add(10*time.Second - 1)
	r.Is(errOnly(b.Lead(r.Ctx)), cache.ErrFollower)
	r.Clock.Add(1)
	r.Same("the next term", r.lead(b).Number(), held.Number()+1)
	r.commit(b, keyed("b")...)
	r.Is(errOnly(a.Lead(r.Ctx)), cache.ErrFollower)
	r.OK(b.Release(r.Ctx))

	current := r.lead(a)
	r.Is(held.Commit(r.Ctx, cache.Commit{Changes: keyed("held")}), cache.ErrFenced)
	r.Is(held.Resign(r.Ctx), cache.ErrFenced)
	r.OK(current.Commit(r.Ctx, cache.Commit{Changes: keyed("c")}))
	r.shows(a, "b c")
}

func TestNoLateFetchLandsAfterItsTerm(t *testing.T) {
	for name, end := range map[string]func(*rig, *cache.Claim){
		"rotation":      func(r *rig, c *cache.Claim) { r.OK(c.Rotate(r.Ctx)) },
		"reset":         func(r *rig, c *cache.Claim) { r.load(c, keyed("new")...) },
		"reset begun":   func(r *rig, c *cache.Claim) { sure(r.lead(c).Reset(r.Ctx))(r) },
		"resignation":   func(r *rig, c *cache.Claim) { r.OK(r.lead(c).Resign(r.Ctx)) },
		"second leader": func(r *rig, _ *cache.Claim) { r.Clock.Add(time.Minute); r.lead(r.claim()) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			c := r.load(r.claim(), keyed("a")...)
			reset := sure(r.lead(c).Reset(r.Ctx))(t)
			term := r.lead(c)
			end(r, c)
			before, late := r.stored(c), cache.Commit{Changes: keyed("late"), Token: []byte("late")}
			for _, err := range []error{
				term.Commit(r.Ctx, late), term.Distrust(r.Ctx), errOnly(term.Reset(r.Ctx)),
				reset.Stage(r.Ctx, late.Changes...), reset.Commit(r.Ctx, cache.Commit{}), reset.Abort(r.Ctx),
			} {
				r.Is(err, cache.ErrFenced)
			}
			r.Same("the copy", r.stored(c), before)
		})
	}
}

var errPlanted = errors.New("a planted fault")

// failEach fails each of write's statements in turn, and then lets it succeed.
func (r *rig) failEach(c *cache.Claim, write func(context.Context) error) {
	r.Helper()
	before := r.stored(c)
	for step := 0; ; step++ {
		left := step
		err := write(r.Tap(func(_ sqltap.Statement, run func() error) error {
			if left--; left == -1 {
				return errPlanted
			}
			return run()
		}))
		if left >= 0 {
			r.OK(err)
			r.Same("the faults were many", step > 5, true)
			return
		}
		r.Is(err, errPlanted)
		r.Same(fmt.Sprint("after failing statement ", step), r.stored(c), before)
		r.OK(r.DB.Check(r.Ctx))
	}
}

func TestAtomicCommitWhicheverStatementFails(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), keyed("a", "b")...)
	term := r.lead(c)
	changes := append(keyed("c"), enginetest.Delete("a"), patchOf("b", `{"n":1}`))
	r.failEach(c, func(ctx context.Context) error {
		return term.Commit(ctx, cache.Commit{Changes: changes, Token: []byte("2"), Metadata: []byte("m")})
	})
	r.Same("the copy", r.stored(c), `2 complete "2" "m" [{ b {"k":"b","n":1}  []} { c {"k":"c"}  []}]`)
}

func TestAtomicResetWhicheverStatementFails(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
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
	r.Same("the copy", r.stored(c), `2 complete "" "" [{ x {"k":"x"}  []} { y {"k":"y"}  []}]`)
}

func TestRotationIsAtomicWhicheverStatementFails(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), keyed("a")...)
	r.failEach(c, c.Rotate)
	r.Same("the copy", r.stored(c), `0 unknown "" "" []`)
}

func TestAtomicResetShowsNothingThatWasOnlyStaged(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("a")...)
	aborted := sure(r.lead(c).Reset(r.Ctx))(t)
	r.OK(aborted.Stage(r.Ctx, keyed("x")...))
	r.shows(c, "a")
	r.OK(aborted.Abort(r.Ctx))
	r.Is(aborted.Commit(r.Ctx, cache.Commit{}), cache.ErrFenced)

	r.OK(sure(r.lead(c).Reset(r.Ctx))(t).Stage(r.Ctx, keyed("y")...))
	r.Restart()
	c = r.claim()
	r.shows(c, "a")
	reset := sure(r.lead(c).Reset(r.Ctx))(t)
	r.OK(reset.Commit(r.Ctx, cache.Commit{Changes: keyed("z")}))
	r.OK(reset.Abort(r.Ctx))
	r.shows(c, "z")
}

func TestPatchReplacesTopLevelFieldsOfARowThatExists(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), enginetest.Put("a", `{"keep":1.0,"gone":2,"deep":{"x":1,"y":2}}`))
	r.commit(c, patchOf("a", `{"gone":null}`), patchOf("a", `{"deep":{"z":3},"new":true}`))
	r.Same("the row", r.row(c, "a"), `{"keep":1.0,"gone":null,"deep":{"z":3},"new":true}`)

	before := r.stored(c)
	for _, changes := range [][]source.Change{{patchOf("nobody", `{}`)}, {enginetest.Delete("a"), patchOf("a", `{}`)}} {
		r.Is(r.lead(c).Commit(r.Ctx, cache.Commit{Changes: append(keyed("0"), changes...), Token: []byte("x")}), source.ErrAbsentRow)
	}
	r.Same("the copy", r.stored(c), before)
}

func TestMetadataAndHoldersAreStoredWithTheirRow(t *testing.T) {
	r := newRig(t)
	row := source.Change{Table: "t", Key: "a", Value: []byte(`{}`), Meta: []byte("m"), Holders: []string{"B", "A", "B"}}
	r.OK(r.lead(r.load(r.claim(), row)).Commit(r.Ctx, cache.Commit{Metadata: []byte("note")}))
	r.Restart()
	c := r.claim()
	r.commit(c, source.Change{Op: source.Patch, Table: "t", Key: "a", Value: []byte(`{"n":1}`)})
	r.Same("after a patch of fields", r.stored(c), `3 complete "loaded" "note" [{t a {"n":1} m [A B]}]`)
	r.commit(c, source.Change{Op: source.Patch, Table: "t", Key: "a", Holders: []string{"B"}})
	r.Same("after a patch of holders", r.stored(c), `3 complete "loaded" "note" [{t a {"n":1} m [B]}]`)
	r.commit(c, source.Change{Table: "t", Key: "a", Value: []byte(`{}`)})
	r.Same("after a put", r.stored(c), `4 complete "loaded" "note" [{t a {}  []}]`)
	r.Same("rows by table", []int{r.count(c, query.All().From("u")), r.count(c, query.All().From("t"))}, "[0 1]")
	r.Same("after a reset", r.stored(r.load(c)), `5 complete "loaded" "" []`)
}

func TestCancellationNeverLeavesTheWriteLockHeld(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c, peer := r.load(r.claim()), sure(r.Open().Claim(r.Ctx, "other", "test"))(t)
	for step, reached := 0, true; reached; step++ {
		left, cancel := step, context.CancelFunc(nil)
		ctx, cancel := context.WithCancel(r.Tap(func(_ sqltap.Statement, run func() error) error {
			if left--; left == -1 {
				cancel()
			}
			return run()
		}))
		r.OK(r.lead(c).Commit(ctx, cache.Commit{Changes: keyed(fmt.Sprint(step))}))
		cancel()
		r.Is(c.Renew(ctx), context.Canceled)
		r.OK(peer.Renew(r.Ctx))
		r.Same("rows", r.count(c, query.All()), step+1)
		reached = left < 0
	}
}

func TestFrozenWriterMakesOthersBusyButNotBlind(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), keyed("a")...)
	ctx := r.At(sqltap.Statement.Commits, func() {
		other := r.Open(cache.BusyTimeout(time.Millisecond))
		r.Is(errOnly(other.Claim(r.Ctx, "todos", "test")), cache.ErrBusy)
		r.shows(other.Peek("todos"), "a")
	})
	r.OK(r.lead(c).Commit(ctx, cache.Commit{Changes: keyed("b")}))
	r.shows(c, "a b")
}

func TestFetchBegunDuringAResetDoesNotLandAfterIt(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("old")...)
	reset := sure(r.lead(c).Reset(r.Ctx))(t)
	during := r.lead(c)
	r.OK(reset.Commit(r.Ctx, cache.Commit{Changes: keyed("new")}))

	r.Is(during.Commit(r.Ctx, cache.Commit{Changes: keyed("late")}), cache.ErrFenced)
	r.commit(c, keyed("next")...)
	r.shows(c, "new next")
}
