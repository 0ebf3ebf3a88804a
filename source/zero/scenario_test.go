package zero_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/zero"
)

// A scenario is played against the fake and against stock zero-cache, which holds the one to the other.
type scenario struct {
	name string
	play func(*rig)
}

func scenarios() []scenario {
	return []scenario{
		{"compound keys", compoundKeys},
		{"wrong keys", wrongKeys},
		{"a restart catches up", restartCatchesUp},
		{"results", results},
		{"a long integer", longInteger},
		{"a purged group", purgedGroup},
		{"other queries and keys", otherQueriesAndKeys},
		{"another unique column", func(r *rig) { anotherUniqueColumn(r, withPairs(r.url)) }},
		{"a new table's unique column", func(r *rig) { anotherUniqueColumn(r, items(r.url, all("items"))) }},
		{"two lists at once", twoListsAtOnce},
		{"copies of the file", copiesOfTheFile},
		{"a refused query", refusedQuery},
		{"tokens", tokensAreRenewed},
		{"no barrier", noBarrier},
		{"offline and killed", offlineAndKilled},
	}
}

func TestScenarios(t *testing.T) {
	t.Parallel()
	for _, sc := range scenarios() {
		t.Run(sc.name, func(t *testing.T) {
			t.Parallel()
			sc.play(newRig(t, newFake(t).site()))
		})
	}
}

func (r *rig) says(err error, text string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.Fatalf("got the error %v, want one with %q", err, text)
	}
}

func withPairs(url string, queries ...zero.Query) zero.Server {
	src := items(url, append(queries, all("pairs"))...)
	src.Keys["pairs"] = keyOf("pairs")
	return src
}

func compoundKeys(r *rig) {
	stays, goes := object{"name": `a"<é`, "rank": 7, "note": "stays"}, object{"name": `a"<é`, "rank": 8, "note": "goes"}
	r.OK(errors.Join(r.write("pairs", stays, true), r.write("pairs", goes, true)))
	run := r.fresh(withPairs(r.url))
	pairs := cache.View[struct{ Note string }](run).From("pairs")
	row, err := pairs.Get(r.Ctx, query.Key(`a"<é`, 8))
	r.OK(err)
	r.Same("the row", row.Note, "goes")

	r.OK(errors.Join(r.write("pairs", goes, false), run.WaitFresh(r.Ctx)))
	left, err := pairs.Find(r.Ctx, query.All())
	r.OK(err)
	r.Same("the rows", left, []struct{ Note string }{{"stays"}})
}

func wrongKeys(r *rig) {
	r.put(item{Num: 1}, item{Num: 2})
	r.OK(r.write("pairs", object{"name": "a", "rank": 1, "note": ""}, true))
	r.replicated()
	fails := func(src zero.Server, text string) {
		r.Helper()
		run := r.sync(src)
		err := run.WaitReady(r.Ctx)
		r.Is(err, zero.ErrKeys, source.ErrPermanent)
		r.says(err, text)
		r.OK(run.Close())
	}
	notUnique := items(r.url, all("items"))
	notUnique.Keys["items"] = []string{"grp"}
	fails(notUnique, "unique index")
	// The group now has that schema for good, and the right keys must get past it.
	run := r.fresh(items(r.url, all("items")))
	r.Same("the rows", r.revs(run), "1:0 2:0")
	r.OK(run.Close())
	fails(notUnique, "unique index")
	fails(items(r.url, all("pairs")), `the table "pairs"`)
}

func restartCatchesUp(r *rig) {
	r.put(item{Num: 1}, item{Num: 2})
	src := items(r.url, all("items"))
	r.OK(r.fresh(src).Close())
	for rev, want := range []string{"2:0", "2:1"} {
		r.put(item{Num: 2, Rev: rev})
		r.OK(r.write("items", item{Num: 1}, false))
		r.replicated()
		run := r.sync(src)
		r.OK(run.WaitSynced(r.Ctx))
		r.Same("the rows", r.revs(run), want)
		r.OK(run.Close())
		_, dials := r.net.seen()
		r.Same("it has resumed", dials[len(dials)-1].URL.Query().Get("baseCookie") != "", true)
	}
}

func results(r *rig) {
	r.put(item{Num: 1})
	run := r.fresh(items(r.url, all("items")))
	first, refused, last := r.bump(run, 1, 1), r.bump(run, 1, -5), r.bump(run, 1, 10)
	r.OK(run.WaitConfirmed(r.Ctx, first)) // its result is what the mutator returned
	err := run.WaitConfirmed(r.Ctx, refused)
	r.Is(err, mutate.Code("downward"))
	r.says(err, "it only goes up")
	r.OK(run.WaitConfirmed(r.Ctx, last))
	r.Same("the rows", r.revs(run), "1:11")
	r.Until("the results are acknowledged", func() bool { return r.results(r.group()) == 0 })
	r.Same("the outbox", r.states(r.DB), []cache.MutationState{cache.Refused})
}

func longInteger(r *rig) {
	r.put(item{Num: 1})
	run := r.fresh(items(r.url, all("items")))
	refused, next := r.bump(run, 1, 1<<53+1), r.bump(run, 1, 1)
	r.says(run.WaitConfirmed(r.Ctx, refused), "would round the integer 9007199254740993")
	r.OK(run.WaitConfirmed(r.Ctx, next))
	r.Same("the rows", r.revs(run), "1:1")
}

func purgedGroup(r *rig) {
	r.put(item{Num: 1})
	src := items(r.url, all("items"))
	r.OK(r.fresh(src).Close())
	run := r.sync(deaf(src))
	r.bump(run, 1, 1)
	r.untilStates(r.DB, cache.Accepted)
	r.OK(errors.Join(run.Close(), r.purge(r.group())))

	run = r.fresh(src)
	r.Same("the outbox", r.states(r.DB), []cache.MutationState{cache.Doubtful})
	r.OK(run.WaitConfirmed(r.Ctx, r.bump(run, 1, 10)))
	r.Same("the rows", r.revs(run), "1:11")
}

func otherQueriesAndKeys(r *rig) {
	r.put(item{Num: 1, Group: 1}, item{Num: 2, Group: 2})
	old := items(r.url, all("items"))
	r.OK(r.fresh(old).Close())
	run := r.sync(deaf(old))
	id := r.bump(run, 1, 1)
	r.untilStates(r.DB, cache.Accepted)
	r.OK(run.Close())

	run = r.sync(withPairs(r.url, ofGroup("items", 1)))
	r.OK(run.WaitConfirmed(r.Ctx, id))
	r.Same("the rows", r.revs(run), "1:1")
	r.OK(run.WaitConfirmed(r.Ctx, r.bump(run, 1, 10)))
	r.OK(run.Resync(r.Ctx))
	r.Same("the rows after a resync", r.revs(run), "1:11")
}

// The group that was begun for old knows pairs by name and rank, so it has no delete for a note that changes.
func anotherUniqueColumn(r *rig, old zero.Server) {
	r.OK(r.fresh(old).Close())
	src := withPairs(r.url)
	src.Keys["pairs"] = []string{"note"}
	run := r.fresh(src)
	for _, note := range []string{"first", "second"} {
		r.OK(errors.Join(r.write("pairs", object{"name": "a", "rank": 1, "note": note}, true), run.WaitFresh(r.Ctx)))
		rows, err := cache.View[struct{ Note string }](run).From("pairs").Find(r.Ctx, query.All())
		r.OK(err)
		r.Same("the rows", rows, []struct{ Note string }{{note}})
	}
}

// The old group sends a change of grp as a put and a delete, which both have the narrower key.
func TestANarrowerKeyLosesNoRow(t *testing.T) {
	t.Parallel()
	r := newRig(t, newFake(t).site())
	r.put(item{Num: 2, Group: 2})
	wide := items(r.url, all("items"))
	wide.Keys["items"] = otherIndex["items"]
	r.OK(r.fresh(wide).Close())

	run := r.fresh(items(r.url, all("items")))
	r.put(item{Num: 2, Group: 1, Rev: 1})
	r.OK(run.WaitFresh(r.Ctx))
	r.Same("the rows", r.revs(run), "2:1")
}

func TestAGroupWhoseKeysAgreeIsKeptAndCheckedOnce(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	r := newRig(t, f.site())
	r.OK(r.fresh(items(r.url)).Close())
	src := items(r.url)
	src.Keys["pairs"] = keyOf("pairs")
	for rev := range 3 {
		r.put(item{Num: 1, Group: 1, Rev: rev})
		run := r.fresh(src)
		r.Same("the rows", r.revs(run, query.Eq("grp", 1)), fmt.Sprint("1:", rev))
		r.OK(run.Close())
	}
	r.Same("the queries that were given up", f.sent(zerowire.NameChange, `"del"`), 1)
	r.Same("the queries of the first group", f.site().queries(r.group()), 1)
}

func twoListsAtOnce(r *rig) {
	r.put(item{Num: 1, Group: 1}, item{Num: 2, Group: 2})
	one := r.fresh(items(r.url, ofGroup("items", 1)))
	two := r.syncIn(enginetest.Open(r, r.Path), items(r.url, ofGroup("items", 2)))
	r.OK(two.WaitFresh(r.Ctx))
	r.put(item{Num: 1, Group: 1, Rev: 1}, item{Num: 2, Group: 2, Rev: 2})
	r.OK(errors.Join(one.WaitFresh(r.Ctx), two.WaitFresh(r.Ctx)))
	r.Same("the first list", r.revs(one), "1:1")
	r.Same("the second list", r.revs(two), "2:2")
}

func copiesOfTheFile(r *rig) {
	r.put(item{Num: 1, Group: 1}, item{Num: 2, Group: 2})
	src, first, second := items(r.url), query.Eq("grp", 1), query.Eq("grp", 2)
	run := r.fresh(src)
	r.Same("the rows", r.revs(run, first), "1:0")
	r.OK(run.Close())
	r.net.down.Store(true)
	run = r.sync(src)
	refused, applied := r.bump(run, 1, -5), r.bump(run, 1, 1)
	path := enginetest.Path(r)
	r.OK(errors.Join(run.Close(), r.DB.Backup(r.Ctx, path)))

	r.net.down.Store(false)
	run = r.sync(src)
	r.Is(run.WaitConfirmed(r.Ctx, refused), mutate.Code("downward"))
	r.OK(run.WaitConfirmed(r.Ctx, applied))
	r.Until("the results are acknowledged", func() bool { return r.results(r.group()) == 0 })
	r.OK(run.WaitFresh(r.Ctx))

	// The copy finds both counted and their results gone, so it must not call the first confirmed.
	db := enginetest.Open(r, path)
	copied := r.syncIn(db, src)
	r.OK(copied.WaitFresh(r.Ctx))
	r.Same("the copy's outbox", r.states(db), []cache.MutationState{cache.Doubtful, cache.Doubtful})
	r.Same("the copy's other subset", r.revs(copied, second), "2:0")
	r.OK(copied.WaitConfirmed(r.Ctx, r.bump(copied, 1, 10)))
	r.OK(run.WaitConfirmed(r.Ctx, r.bump(run, 1, 100)))
	r.OK(copied.WaitFresh(r.Ctx))
	r.Same("the original", r.revs(run, first), "1:111")
	r.Same("the copy", r.revs(copied, first), "1:111")
}

func refusedQuery(r *rig) {
	r.put(item{Num: 1, Group: 1})
	r.OK(r.write("pairs", object{"name": "a", "rank": 1, "note": ""}, true))
	run := r.fresh(items(r.url))
	r.Same("the rows", r.revs(run, query.Eq("grp", 1)), "1:0")
	_, err := cache.View[item](run).Find(r.Ctx, query.Eq("grp", forbiddenGroup).From("items"))
	r.Is(err, zero.ErrQuery, cache.ErrNotReady)
	r.says(err, `"group": not a member`)
	_, err = cache.View[object](run).Find(r.Ctx, query.All().From("pairs"))
	r.Is(err, zero.ErrKeys, cache.ErrNotReady)
	r.put(item{Num: 2, Group: 1})
	r.OK(run.WaitFresh(r.Ctx))
	r.Same("the other subset", r.revs(run, query.Eq("grp", 1)), "1:0 2:0")
	r.OK(run.Close())

	// No read of a fixed list is whole without one of its queries.
	r.Is(r.sync(items(r.url, all("items"), zero.Query{Name: "unknown"})).WaitReady(r.Ctx), zero.ErrQuery, source.ErrPermanent)
}

func tokensAreRenewed(r *rig) {
	r.put(item{Num: 1})
	src := items(r.url, all("items"))
	src.UserID = "alice"
	run := r.fresh(src, tokens("expired-alice", "good-alice"))
	r.OK(run.Close())
	run = r.sync(src, tokens("reader-alice", "reader-alice", "good-alice"))
	r.OK(run.WaitConfirmed(r.Ctx, r.bump(run, 1, 1)))
	r.Same("the rows", r.revs(run), "1:1")
	r.OK(run.Close())

	for _, token := range []string{"expired-alice", "good-bob"} {
		run = r.sync(src, tokens(token))
		err := run.WaitFresh(r.Ctx)
		answer, _ := errors.AsType[*source.HTTPError](err)
		if answer == nil || answer.Status != http.StatusUnauthorized || strings.Contains(err.Error(), token) {
			r.Fatalf("with the token %s: %v", token, err)
		}
		r.OK(run.Close())
	}
}

func noBarrier(r *rig) {
	src := items(r.url, all("items"))
	src.UserID = "alice"
	run := r.sync(src, tokens("reader-alice"))
	r.OK(run.WaitSynced(r.Ctx))
	err := run.WaitFresh(r.Ctx)
	r.Is(err, source.ErrUnprovable)
	r.says(err, "403")
	r.put(item{Num: 1})
	r.Until("the copy goes on following", func() bool { return r.revs(run) == "1:0" })
	r.OK(run.Close())
	r.OK(r.sync(src, tokens("good-alice")).WaitFresh(r.Ctx))
}

// An order tells a child process to bump the first item so many times.
type order struct {
	Path, URL string
	Offline   bool
	Bumps     int
}

// obey leaves the run going, to be killed.
func obey(o order) (struct{}, error) {
	ctx := context.Background()
	db, err := cache.Open(ctx, o.Path)
	if err != nil {
		return struct{}{}, err
	}
	net := &network{next: &http.Transport{}}
	net.down.Store(o.Offline)
	run, err := db.Sync(ctx, "app", items(o.URL, all("items")), cache.Mutators(bump), cache.HTTPClient(&http.Client{Transport: net}))
	for i := 0; i < o.Bumps && err == nil; i++ {
		_, err = run.Mutate(ctx, bump.With(bumpArgs{1, 1}))
	}
	return struct{}{}, err
}

func offlineAndKilled(r *rig) {
	r.put(item{Num: 1})
	src := items(r.url, all("items"))
	r.OK(r.fresh(src).Close())
	witness := r.syncIn(enginetest.Open(r, enginetest.Blank(r)), src)
	live := func(o order, until func()) {
		r.Helper()
		child, err := processtest.Start[order, struct{}]("app")
		r.OK(err)
		defer func() {
			_, err := child.Kill()
			r.OK(err)
		}()
		_, err = child.Ask(o)
		r.OK(err)
		until()
	}
	live(order{r.Path, r.url, true, 20}, func() {})
	live(order{r.Path, r.url, true, 20}, func() {})
	r.OK(witness.WaitFresh(r.Ctx))
	r.Same("the server's rows", r.revs(witness), "1:0")
	live(order{r.Path, r.url, false, 0}, func() {
		r.Until("the first write is applied", func() bool { return r.revs(witness) != "1:0" })
	})

	run := r.sync(src)
	r.OK(errors.Join(run.WaitAllConfirmed(r.Ctx), witness.WaitFresh(r.Ctx)))
	r.Same("the server's rows", r.revs(witness), "1:40")
	r.Same("the copy", r.revs(run), "1:40")
	r.Same("the outbox", len(r.states(r.DB)), 0)
}
