package cache_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// indexed reports whether an index answers q. Counting by one reads no row.
func (r *rig) indexed(from cache.Readable, q query.Query) bool {
	r.Helper()
	reads := 0
	sure(cache.View[keyedRow](from).Count(r.Tap(func(s sqltap.Statement, run func() error) error {
		if s.Reads("stored_rows") {
			reads++
		}
		return run()
	}), q))(r)
	return reads == 0
}

func (r *rig) entries() (n int) {
	r.Helper()
	r.OK(r.Raw(r.Path).QueryRow(`SELECT count(*) FROM index_entries`).Scan(&n))
	return n
}

func numbered(key string, n int) source.Change {
	return enginetest.Put(key, fmt.Sprintf(`{"k":%q,"n":%d}`, key, n))
}

func addsEntries(s sqltap.Statement) bool { return s.Inserts("index_entries") }

func TestDeclaredIndexesAreUsedAndSurviveAReset(t *testing.T) {
	for _, size := range []int{3, 1500} { // with and without a tail and a build in steps
		r := newRig(t, enginetest.Tapped())
		rows := padded(size, 1, "x")
		c := r.load(r.claim(), rows...)
		used := func(want bool) {
			t.Helper()
			for _, q := range []query.Query{query.Eq("n", 1), query.Gt("n", size-2), query.Eq("pad", "x").Where(query.Eq("k", "00001"))} {
				r.Same("an index serves it", r.indexed(c, q), want)
				r.Same("its rows", r.count(c, q), 1)
			}
		}
		used(false)
		underWay := sure(r.lead(c).Reset(r.Ctx))(t)
		r.OK(underWay.Stage(r.Ctx, rows...))
		r.OK(r.claim(cache.Index("n"), cache.Index("pad", "k")).Release(r.Ctx))
		used(true)
		r.OK(underWay.Commit(r.Ctx, cache.Commit{}))
		used(true)
		r.load(c, rows...)
		used(true)
	}
}

func TestAnIndexOfOneTableCostsTheOthersNothing(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	named := numbered("a", 1)
	named.Table = "t"
	c := r.load(r.claim(cache.TableIndex("t", "n")), numbered("a", 1), named)
	r.Same("entries", r.entries(), 3)
	for table, indexed := range map[string]bool{"": false, "t": true} {
		q := query.Eq("n", 1).From(table)
		r.Same(table, []any{r.indexed(c, q), r.count(c, q)}, []any{indexed, 1})
	}
}

func TestAnIndexIsBuiltBesideALeaderThatCommits(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), padded(600, 1, "x")...)
	peer, writes := r.Open(enginetest.Tapped()), 0
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		if s.BeginsWrite() {
			if writes++; writes == 2 { // the rows have been read, and none of their entries added
				r.commit(c, numbered("00001", 2), source.Change{Op: source.Delete, Key: "00003"}, numbered("new", 3))
				r.Same("reads use it early", r.indexed(c, query.Eq("n", 1)), false)
			}
		}
		return run()
	})
	r.OK(sure(peer.Claim(ctx, "todos", "test", cache.Index("n")))(t).Release(r.Ctx))
	r.Same("the build took steps", writes > 2, true)
	for n, want := range []int{1, 0, 2, 1} {
		r.Same(fmt.Sprint("rows with ", n), []any{r.indexed(c, query.Eq("n", n)), r.count(c, query.Eq("n", n))}, []any{true, want})
	}
	r.OK(r.DB.Check(r.Ctx))
}

// failingAtCommit returns a hook under which the first transaction that adds entries takes effect,
// and every later one fails.
func failingAtCommit() enginetest.CallHook {
	added, committed := false, false
	return func(s sqltap.Statement, run func() error) error {
		if committed && s.Writes("*") && !s.Deletes("claims") && !s.Updates("positions", "signal") {
			return errCutOff
		}
		added = added || addsEntries(s)
		committed = committed || added && s.Commits()
		return run()
	}
}

func TestABuildThatWasCutOffIsFinishedByTheNextRun(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), padded(600, 1, "x")...)
	r.OK(sure(r.DB.Claim(r.Tap(failingAtCommit()), "todos", "test", cache.Index("n")))(t).Release(r.Ctx))
	r.OK(r.claim().Release(r.Ctx)) // a run that has not declared it is not held up
	r.commit(c, numbered("00001", 2))
	r.Same("meanwhile", []any{r.indexed(c, query.Eq("n", 2)), r.count(c, query.Eq("n", 2))}, []any{false, 2})
	r.OK(r.claim(cache.Index("n")).Release(r.Ctx))
	r.Same("afterwards", []any{r.indexed(c, query.Eq("n", 2)), r.count(c, query.Eq("n", 2))}, []any{true, 2})
	r.OK(r.DB.Check(r.Ctx))
}

func TestALoadGoesOnAfterItsIndexingWasCutOff(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.claim(cache.Index("n"))
	reset := sure(r.lead(c).Reset(r.Ctx))(t)
	r.OK(reset.Stage(r.Ctx, padded(1500, 1, "x")...))
	r.OK(reset.Checkpoint(r.Ctx, []byte("all")))
	r.Same("entries before the end of the load", r.entries(), 0)
	r.Is(reset.Commit(r.Tap(failingAtCommit()), cache.Commit{}), errCutOff)
	r.Same("some entries were added", r.entries() > 0, true)
	r.OK(c.Release(r.Ctx))

	c = sure(r.Open().Claim(r.Ctx, "todos", "test"))(t)
	reset = r.resumeReset(c, "all")
	patch := source.Change{Op: source.Patch, Key: "00004", Value: []byte(`{"n":2}`)}
	r.OK(reset.Commit(r.Ctx, cache.Commit{Changes: []source.Change{numbered("00001", 2), patch, {Op: source.Delete, Key: "00000"}}}))
	r.Same("the counts", []int{r.count(c, query.All()), r.count(c, query.Lt("n", 2)), r.count(c, query.Eq("n", 2))}, []int{1499, 0, 3})
	r.OK(r.DB.Check(r.Ctx))
}

func TestAnIndexThatNoRunDeclaresGoesAfterAMonth(t *testing.T) {
	r := newRig(t)
	r.store("todos", padded(3, 1, "x"), cache.Index("n"), cache.Index("k"))
	after := func(days int, options ...cache.Option) int {
		r.Idle()
		r.Clock.Add(time.Duration(days) * 24 * time.Hour)
		r.OK(r.claim(options...).Release(r.Ctx))
		r.OK(r.DB.Reclaim(r.Ctx))
		return r.entries()
	}
	r.Same("within the month", after(29, cache.Index("k")), 9)
	peer := r.claim(cache.Lifetime(1000 * time.Hour))
	r.Same("beside another run", after(2), 9)
	r.OK(peer.Release(r.Ctx))
	r.Same("alone", after(0), 6)
	r.Same("declared again", after(0, cache.Index("n")), 9)
	r.OK(r.DB.Check(r.Ctx))
}

func TestARunThatLastsKeepsItsIndex(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(cache.Index("n"), cache.Lifetime(1000*time.Hour)), padded(3, 1, "x")...)
	r.Idle()
	r.Clock.Add(31 * 24 * time.Hour)
	r.OK(c.Renew(r.Ctx))
	r.OK(c.Release(r.Ctx))
	r.OK(r.claim().Release(r.Ctx))
	r.OK(r.DB.Reclaim(r.Ctx))
	r.Same("entries", r.entries(), 6)
}

func TestAFollowerBuildsItsIndexOnANewHead(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	r.store("todos", padded(3, 1, "x"))
	follower := sure(r.DB.Follow(r.Ctx, "todos", cache.Index("n")))(t)
	r.Same("the first head's rows", r.count(follower, query.All()), 3)
	r.store("todos", padded(600, 1, "x"), cache.SchemaVersion(2))
	r.Until("it is built", func() bool { return r.count(follower, query.All()) == 600 && r.indexed(follower, query.Eq("n", 1)) })
}

func TestALoadAndASortNeedNoTemporaryDirectory(t *testing.T) {
	r := newRig(t)
	t.Setenv("TMPDIR", r.Path+"-missing")
	c := r.load(r.claim(cache.Index("pad")), padded(1100, 5000, "x")...)
	r.Same("rows", len(sure(cache.View[keyedRow](c).Find(r.Ctx, query.All().OrderByDesc("n").Offset(1)))(t)), 1099)
}
