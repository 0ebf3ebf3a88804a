package zero_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/clocktest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/query"
)

func TestRowsFollowTheQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, store authority.Store) {
		r := start(t, store, authority.Config{})
		r.write("notes/a", `{"id":"a"}`, "tasks/7", `{"id":7,"more":[1]}`, `links/["7","a"]`, `{"task":7,"note":"a"}`)
		ann := r.tab("ann", "g", "c").connect(put("n", notes()))
		ann.has("n", "notes/a")
		r.same("a row that lacks a column", string(ann.Rows[`notes/["a"]`]), `{"id":"a","owner":null}`)
		ann.change(put("t", tasks().Include("links", query.OnTable("id", "links", "task")))).poked().has("n t", "links/7,a notes/a tasks/7")
		r.write(`links/["7","a"]`, "", "notes/a", "", "notes/b", `{"id":"b"}`)
		ann.poked().has("n t", "notes/b tasks/7")
		ann.change(del("t")).poked().has("n", "notes/b")
		ann.change(put("n", tasks())).poked().has("n", "tasks/7")
	})
}

func TestACookieResumesOnAnotherReplica(t *testing.T) {
	onBoth(t, func(t *testing.T, store authority.Store) {
		first, second := start(t, store, authority.Config{}), start(t, store, authority.Config{})
		first.write("notes/a", `{"id":"a"}`, "notes/b", `{"id":"b"}`, "tasks/1", `{"id":1}`)
		many := []zerowire.QueryOp{put("n", notes())}
		for i := range 200 { // too many for the cookie itself
			many = append(many, put(fmt.Sprint("t", i), query.Eq("id", i).From("tasks")))
		}
		ann := first.tab("ann", "g", "c").connect(many[:20]...)
		ann.change(many[20:]...).poked().Close()
		if len(ann.Cookie) > 1300 {
			t.Fatalf("the cookie has %d bytes", len(ann.Cookie))
		}
		first.write("notes/a", "", "notes/c", `{"id":"c"}`)
		delete(ann.Rows, `notes/["b"]`) // to show that it is not sent again
		ann.on(second).connect(many[0]).has("n", "notes/c")

		second.write("notes/d", `{"id":"d"}`)
		ann.Close()
		second.write("notes/c", "")
		second.write("notes/e", `{"id":"e"}`)
		second.ok(second.server.Prune(second.ctx, 0))
		ann.on(second).connect(many[0]).has("n", "notes/b notes/d notes/e")
	})
}

func TestAQueryLastsForItsTTL(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	r.note("a", "ann")
	lasting := zerotest.Put("n", "claimcache.subset", 60_000, notes())
	ann := r.tab("ann", "g", "c").connect(lasting)
	ann.change(del("n")).poked()
	r.clock.Add(59 * time.Second)
	r.note("b", "ann")
	ann.gets("n", "notes/a notes/b")
	ann.connect().has("n", "notes/a notes/b")
	r.clock.Add(time.Second)
	ann.gets("", "")

	// One that was dropped while the client was away begins its time at the next connection.
	ann.change(lasting).gets("n", "notes/a notes/b")
	ann.Close()
	r.clock.Add(time.Hour)
	ann.connect().has("n", "notes/a notes/b")
	r.clock.Add(time.Minute)
	ann.gets("", "")
}

func TestTabsHoldEachOthersRows(t *testing.T) {
	onBoth(t, func(t *testing.T, store authority.Store) {
		r := start(t, store, authority.Config{})
		r.write("notes/a", `{"id":"a"}`, "tasks/1", `{"id":1}`)
		left := r.tab("ann", "g", "left").connect(put("n", notes()))
		right := r.tab("ann", "g", "right").connect(put("t", tasks()))
		right.has("n t", "notes/a tasks/1")
		left.gets("n t", "notes/a tasks/1")
		r.tab("ann", "other", "c").connect().has("", "")

		// A hidden tab has no socket. Its queries outlast the replica's memory of the group.
		left.Close()
		right.Close()
		again := start(t, store, authority.Config{})
		left.Store = right.Clone()
		right = right.on(again).connect(put("t", tasks()))
		right.has("n t", "notes/a tasks/1")
		right.send(zerowire.NameDeleteClients, zerowire.Deleted{Clients: []string{"left"}})
		right.gets("t", "tasks/1")
		r.same("receipts", right.Heard[zerowire.NameDeleteClients], 1)

		right.Close()
		again.awaitSockets(0) // a tab that still has a socket keeps its queries
		r.ok(left.on(again).Dial(r.ctx, &zerowire.Init{Patch: []zerowire.QueryOp{put("n", notes())}, ActiveClients: []string{"left"}}))
		left.gets("n", "notes/a")
	})
}

func TestASecondSocketOfAClientClosesTheFirst(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	old := r.tab("ann", "g", "c").connect(put("n", notes()))
	r.tab("ann", "g", "c").connect(put("t", tasks())).has("t", "")
	if err := old.Until(r.ctx, func() bool { return false }); r.ctx.Err() != nil {
		t.Fatal(err)
	}
}

func TestARefusedQueryFailsAlone(t *testing.T) {
	define := func(name string, build func() error) authority.Query {
		return authority.DefineQuery(name, func(authority.Identity, any) (query.Query, error) { return notes(), build() })
	}
	r := start(t, sqlite(t), authority.Config{
		Queries: []authority.Query{
			define("denied", func() error { return errors.New("not for you") }),
			define("panics", func() error { panic("a secret") }),
		},
		Permission: func(_ context.Context, _ authority.Identity, table string, _ authority.Reader) (query.Query, error) {
			if table == "hidden" {
				return query.All(), errors.New("a secret")
			}
			return query.All(), nil
		},
	})
	r.write("notes/a", `{"id":"a"}`, "tasks/1", `{"id":2}`, "tasks/2", `{"id":2,"due":5}`, "tasks/3", `{"due":null}`,
		"tasks/9007199254740993", `{"id":9007199254740993}`, "tasks/4.0", `{"id":4.0}`, `pairs/["x","y"]`, `{"a":"x","b":"y"}`)
	task := func(key string) zerowire.QueryOp { return put("q", query.ByKey(key).From("tasks")) }
	ann := r.tab("ann", "g", "c").connect(put("n", notes()))
	for _, c := range []struct {
		op   zerowire.QueryOp
		says string
	}{
		{zerotest.Put("q", "denied", 0), "not for you"},
		{zerotest.Put("q", "unknown", 0), "no query named"},
		{zerotest.Put("q", "panics", 0), "reference"},
		{zerotest.Put("q", "claimcache.subset", 0, 5), "its arguments"},
		{zerotest.Put("q", "denied", 0, 1, 2), "at most one argument"},
		{zerotest.Put("q", "", 0), "only named queries"},
		{zerotest.Put("q", "denied", 0, strings.Repeat("x", 5<<20)), "past the limit"},
		{put("q", query.All().From("hidden")), "reference"},
		{put("q", tasks().Count("n")), "totals"},
		{put("q", query.All().From("pairs")), "Config.Keys"},
		{task("1"), "do not hold its key"},
		{task("2"), `"due" is not a string`},
		{task("3"), "do not hold its key"},
		{task("4.0"), "would change the number"},
		{task("9007199254740993"), "would change the number"},
	} {
		clear(ann.Refused)
		ann.change(c.op).until(func() bool { return len(ann.Refused) > 0 })
		if r.contains(ann.Refused["q"], c.says); strings.Contains(ann.Refused["q"], "secret") {
			t.Fatal(ann.Refused["q"])
		}
		ann.has("n", "notes/a")
	}
}

// The stock client drops the error of a query that has been complete, and would show it as empty.
func TestAQueryThatBreaksAfterItWasCompleteStopsTheTabsThatShowIt(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	r.write("tasks/5", `{"id":5}`)
	ann, other := r.tab("ann", "g", "c").connect(put("t", tasks())), r.tab("ann", "g", "other").connect(put("n", notes()))
	ann.gets("n t", "tasks/5")
	r.write("tasks/6", `{"id":6,"due":true}`, "notes/a", `{"id":"a"}`)
	r.contains(ann.fails(zerowire.ServerOverloaded), `"6" of "tasks"`)
	other.gets("n", "notes/a")
	r.ok(ann.Connect(r.ctx, put("t", tasks())))
	ann.fails(zerowire.ServerOverloaded)
	ann.has("n t", "tasks/5")

	reloaded := r.tab("ann", "g", "reloaded")
	reloaded.Store = ann.Clone()
	reloaded.connect(put("t", tasks())).has("n", "notes/a")
	r.contains(reloaded.Refused["t"], `"6" of "tasks"`)

	r.write("tasks/6", "")
	ann.connect(put("t", tasks())).has("n t", "notes/a tasks/5")
	other.gets("n t", "notes/a tasks/5")
}

func TestAQueryFailsAloneThoughItsRowIsMendedDuringThePull(t *testing.T) {
	var r *rig
	var mended atomic.Bool
	r = start(t, sqlite(t), authority.Config{Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
		if !mended.Swap(true) {
			r.write("tasks/6", "")
		}
		return query.All(), nil
	}})
	r.write("tasks/6", `{"id":6,"due":true}`, "notes/a", `{"id":"a"}`)
	ann := r.tab("ann", "g", "c").connect(put("t", tasks()), put("n", notes()))
	ann.has("n", "notes/a")
	r.contains(ann.Refused["t"], `"6" of "tasks"`)
}

func TestAQueryThatNobodyWantsStopsNothing(t *testing.T) {
	var down atomic.Bool
	flaky := authority.DefineQuery("flaky", func(authority.Identity, any) (query.Query, error) {
		return tasks(), map[bool]error{true: authority.ErrTemporary}[down.Load()]
	})
	r := start(t, sqlite(t), authority.Config{Queries: []authority.Query{flaky}})
	ann := r.tab("ann", "g", "c").connect(zerotest.Put("f", "flaky", -1))
	ann.Close()
	down.Store(true)
	ann.connect(put("n", notes())).has("n", "")
}

func TestACookieWhoseQueriesAreLostStartsOver(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
		return query.Not(query.ByKey(strings.Repeat("long", 500))), nil
	}})
	r.write("notes/a", `{"id":"a"}`)
	ann := r.tab("ann", "g", "c").connect(put("n", notes()), put("none", query.ByKey("x").From("notes")))
	ann.Close()
	r.clock.Jump(time.Hour)
	r.ok(r.server.Prune(r.ctx, 0))
	ann.connect(put("n", notes())).has("n", "notes/a")
}

func TestAPassingFaultHasTheClientReconnect(t *testing.T) {
	var down atomic.Bool
	r := start(t, sqlite(t), authority.Config{Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
		if down.Load() {
			return query.All(), authority.ErrTemporary
		}
		return query.All(), nil
	}})
	r.note("a", "ann")
	ann := r.tab("ann", "g", "c").connect(put("n", notes()))
	down.Store(true)
	r.contains(ann.change(put("t", tasks())).fails(zerowire.ServerOverloaded), "reference")
	ann.has("n", "notes/a")
	down.Store(false)
	ann.connect(put("n", notes()), put("t", tasks())).has("n t", "notes/a")
}

func TestQueriesThatNobodyWantsMakeRoom(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	var patch []zerowire.QueryOp
	for i := range 1001 {
		patch = append(patch, zerotest.Put(fmt.Sprint(i), "claimcache.subset", -1, notes()))
	}
	ann := r.tab("ann", "g", "c").connect()
	ann.change(patch...).poked()
	r.same("got", len(ann.Got), 1000)
	r.contains(ann.Refused["1000"], "past the limit of 1000 queries")
	ann.change(del("5"), patch[1000]).poked()
	r.same("the old and the new are got", []bool{ann.Got["5"], ann.Got["1000"]}, []bool{false, true})
}

func TestALargePokeComesInParts(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{})
	var rows []string
	for i := range 300 {
		rows = append(rows, fmt.Sprint("notes/", i), fmt.Sprintf(`{"id":"%d","owner":%q}`, i, strings.Repeat("é", 5000)))
	}
	r.write(rows...)
	ann := r.tab("ann", "g", "c").connect(put("n", notes()))
	r.same("rows, and whether they came in many parts", []any{len(ann.Rows), ann.Heard[zerowire.NamePokePart] > 30}, []any{300, true})
}

func TestACommitIsSentOnlyToThoseItConcerns(t *testing.T) {
	r := start(t, sqlite(t), authority.Config{Permission: ownNotes})
	ann := r.tab("ann", "g", "c").connect(put("n", notes().OrderBy("id").Limit(1)))
	r.note("b", "ann")
	ann.poked()
	r.note("a", "bo")  // is hidden
	r.note("c", "ann") // is past the limit
	r.write("tasks/1", `{"id":1}`)
	r.ok(clocktest.Idle(r.ctx))
	r.note("a", "ann")
	ann.poked().has("n", "notes/a")
}

// Zero's clients do not poll, and SQLite tells a process nothing of another's commits.
func TestAPingFindsTheCommitsOfAnotherProcess(t *testing.T) {
	t.Parallel()
	r := start(t, sqlite(t), authority.Config{})
	other := open(t, r.store, authority.Config{})
	ann := r.tab("ann", "g", "c").connect(put("n", notes()))
	var keys []string
	for _, id := range []string{"a", "b", "c"} {
		other.note(id, "ann")
		r.clock.Add(5 * time.Second)
		ann.send(zerowire.NamePing, struct{}{})
		keys = append(keys, "notes/"+id)
		ann.gets("n", strings.Join(keys, " "))
	}
}
