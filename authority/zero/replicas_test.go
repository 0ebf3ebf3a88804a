package zero_test

import (
	"database/sql"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/query"
)

// A tab that loses its socket takes over the store of another, and still calls its queries complete.
// So each tab must hold the rows of the others, wherever they are connected.

// twoTabs returns two tabs of one group, on two replicas that listen to each other.
func twoTabs(t *testing.T, store authority.Store) (left, right tab) {
	first, second := start(t, store, authority.Config{}), start(t, store, authority.Config{})
	first.write("notes/a", `{"id":"a"}`, "tasks/1", `{"id":1}`)
	for _, pair := range [][2]*rig{{first, second}, {second, first}} { // until each listens to the other
		probe := pair[0].tab("bo", "probe"+pair[0].url, "c").connect(put("p", query.ByKey("p").From("notes")))
		pair[1].note("p", "bo")
		probe.gets("p", "notes/p")
		pair[1].write("notes/p", "")
		probe.gets("p", "")
	}
	return first.tab("ann", "g", "left"), second.tab("ann", "g", "right")
}

// longNotes asks for all notes, in 200 kB that compress to half of that.
func longNotes() query.Query {
	noise := make([]byte, 100_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	return query.Not(query.Eq("id", fmt.Sprintf("%x", noise))).From("notes")
}

func TestTabsOnTwoReplicasHoldEachOthersRows(t *testing.T) {
	left, right := twoTabs(t, onPostgres(t))
	left.connect(put("n", notes()))
	right.connect(put("t", tasks()))
	left.gets("n t", "notes/a tasks/1")
	right.gets("n t", "notes/a tasks/1")
	right.change(del("t"))
	left.gets("n", "notes/a")
	left.change(del("n"))
	right.gets("", "")
	left.change(put("long", longNotes()))
	right.gets("long", "notes/a")
}

func TestTabsTellTheirQueriesAgainWhenTheirReplicaHasNotListened(t *testing.T) {
	url := pgtest.URL(t)
	left, right := twoTabs(t, postgres.Store(url))
	db, err := sql.Open("pgx", url)
	left.r.ok(err)
	defer db.Close()
	const listeners = ` FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND application_name = current_setting('application_name')`
	_, err = db.ExecContext(left.r.ctx, "SELECT pg_terminate_backend(pid, 60000)"+listeners)
	left.r.ok(err)
	left.connect(put("n", notes())).pinged()
	right.connect(put("t", tasks())).pinged()
	for listening := 0; listening < 2; {
		left.r.clock.Add(time.Second)
		right.r.clock.Add(time.Second)
		left.r.ok(db.QueryRowContext(left.r.ctx, "SELECT count(*)"+listeners).Scan(&listening))
	}
	left.gets("n t", "notes/a tasks/1")
	right.gets("n t", "notes/a tasks/1")
}

// pinged waits for a pong, by which time the server has dealt with the tab's earlier messages.
func (t tab) pinged() tab {
	t.r.Helper()
	before := t.Heard[zerowire.NamePong]
	t.send(zerowire.NamePing, struct{}{})
	t.until(func() bool { return t.Heard[zerowire.NamePong] > before })
	return t
}

// connectBeside connects a new tab that knows of the tabs that are open, as the stock client does.
func (t tab) connectBeside(open []string, patch ...zerowire.QueryOp) tab {
	t.r.Helper()
	t.r.ok(t.Dial(t.r.ctx, &zerowire.Init{Patch: patch, Schema: new(schema()), ActiveClients: open}))
	return t.poked().pinged()
}

func TestTabsInTwoProcessesOnOneFileHoldEachOthersRows(t *testing.T) {
	store := sqlite(t)
	first, second := start(t, store, authority.Config{}), start(t, store, authority.Config{})
	first.write("notes/a", `{"id":"a"}`, "tasks/1", `{"id":1}`)
	left := first.tab("ann", "g", "left").connectBeside([]string{"left"}, put("none", query.Or().From("notes")))
	right := second.tab("ann", "g", "right").connectBeside([]string{"left", "right"}, put("t", tasks()))
	left.change(del("none"), put("n", notes())).gets("n t", "notes/a tasks/1")
	second.clock.Add(time.Second)
	right.pinged().gets("n t", "notes/a tasks/1")

	// The right tab's next cookie is the highest, so the left one will take over its store.
	left.change(del("n"), put("long", longNotes())).gets("long t", "notes/a tasks/1")
	left.Close()
	second.write("tasks/2", `{"id":2}`)
	right.poked().has("long t", "notes/a tasks/1 tasks/2")
}

// A page adds most of its queries just after it connects, when the other process has yet to answer.
func TestATabTellsOfAChangeBeforeTheOtherProcessHasAnswered(t *testing.T) {
	store := sqlite(t)
	first, second := start(t, store, authority.Config{}), start(t, store, authority.Config{})
	first.write("notes/a", `{"id":"a"}`, "tasks/1", `{"id":1}`)
	left := first.tab("ann", "g", "left").connectBeside([]string{"left"})
	right := second.tab("ann", "g", "right").connectBeside([]string{"left", "right"}, put("t", tasks()))
	right.change(put("n", notes())).gets("n t", "notes/a tasks/1")
	right.Close()
	second.awaitSockets(0)
	first.clock.Jump(time.Second)
	left.pinged().until(func() bool { return left.Got["t"] })
	left.has("n t", "notes/a tasks/1")
}

func TestTabsTellTheirQueriesAgainWhenTheirProcessHasMissedNotes(t *testing.T) {
	store := sqlite(t)
	first, second := start(t, store, authority.Config{}), start(t, store, authority.Config{})
	first.write("notes/a", `{"id":"a"}`, "tasks/1", `{"id":1}`)
	right := second.tab("ann", "g", "right").connectBeside([]string{"right"}, put("t", tasks()))
	left := first.tab("ann", "g", "left").connectBeside([]string{"left", "right"}, put("n", notes()))
	first.clock.Jump(time.Hour)
	first.tab("bo", "other", "c").connectBeside([]string{"c", "d"}, put("t", tasks())) // its note drops the left tab's
	for !right.Got["n"] && right.r.ctx.Err() == nil {
		first.clock.Jump(time.Second)
		second.clock.Jump(time.Second)
		left.pinged()
		right.pinged()
	}
	right.has("n t", "notes/a tasks/1")
}
