package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// tooLarge is SQL for a value that no row of the copy has room for.
const tooLarge = "repeat('x', 17 << 20)"

// unfitValue is SQL for a JSON value that the copy cannot store, and that is cheap to send.
const unfitValue = "(repeat('[', 600) || repeat(']', 600))::json"

const documents = "CREATE TABLE t (id text PRIMARY KEY, grp int, body text, doc json); INSERT INTO t VALUES ('a', 0), ('b', 1), ('c', 2)"

func testTooLarge(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, documents, "t")
	r.start(paused)
	r.agrees()
	r.exec("UPDATE t SET " + racetest.Size("body = "+tooLarge, "doc = "+unfitValue) + " WHERE id = 'a'")
	if err := r.run.WaitFresh(r.ctx); !errors.Is(err, source.ErrPermanent) {
		t.Fatalf("got %v", err)
	}
	r.exec("UPDATE t SET body = 'short', doc = NULL")
	r.agrees()
	r.expectNoRestart()
}

func testUnwantedRow(t *testing.T, cluster *pgtest.Cluster) {
	inBothModes(t, func(t *testing.T, mode source.Mode) {
		r := newRig(t, cluster, documents, "t")
		wanted := query.Eq("grp", 0).Where(query.IsNull("body"))
		r.source.Mode = mode
		if mode == source.Eager {
			r.source.Tables[0].Where = wanted
		}
		r.start(paused)
		changes := []string{
			"SELECT 1", "INSERT INTO t VALUES ('deep', 1, NULL, " + unfitValue + ")", `INSERT INTO t VALUES ('not text', 1, NULL, '"\ud800"')`,
			"INSERT INTO t VALUES (repeat('k', 5000), 1)", "UPDATE t SET grp = 2 WHERE grp = 1", "DELETE FROM t WHERE grp = 2",
			"UPDATE t SET body = " + tooLarge + " WHERE id = 'a'",
		}
		for _, change := range racetest.Size(changes, changes[:len(changes)-1]) {
			r.exec(change)
			r.must(r.run.WaitFresh(r.ctx))
			r.shows(wanted.From("t"), "SELECT * FROM t WHERE grp = 0 AND body IS NULL")
		}
		r.expectNoRestart()
	})
}

// watch keeps a subset in use until the test ends.
func (r *rig) watch(q query.Query) {
	ctx, cancel := context.WithCancel(r.ctx)
	next, stop := iter.Pull2(cache.View[struct{}](r.run).Watch(ctx, q))
	r.Cleanup(stop)
	r.Cleanup(cancel)
	_, err, _ := next()
	r.must(err)
}

func (r *rig) expectUnfit(q query.Query) {
	r.Helper()
	if _, err := cache.View[struct{}](r.run).Find(r.ctx, q); err == nil || !strings.Contains(err.Error(), "nesting") {
		r.Fatalf("a read of a row that cannot be stored gave %v", err)
	}
}

func testUnfitRowInSubset(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, documents, "t")
	r.source.Mode = source.OnDemand
	r.start(paused)
	good, bad := query.Eq("grp", 0).From("t"), query.Eq("grp", 1).From("t")
	r.rows(good)
	r.rows(bad)
	r.exec("UPDATE t SET body = 'new'; UPDATE t SET doc = " + unfitValue + " WHERE grp = 1")
	r.must(r.run.WaitFresh(r.ctx))
	r.shows(good, "SELECT * FROM t WHERE grp = 0")
	r.expectUnfit(bad)

	// The stream brings such a row with the load of a window that ends before it.
	r.exec("INSERT INTO t VALUES ('first', -1); UPDATE t SET doc = " + unfitValue + " WHERE grp = 2")
	r.shows(query.All().From("t").OrderBy("grp").Limit(1), "SELECT * FROM t WHERE grp = -1")
}

// The refused subset is loaded between the others, from the view that they share.
func testResetWithRefusedSubset(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, documents, "t")
	r.source.Mode = source.OnDemand
	r.start(paused)
	for group := range 3 {
		r.watch(query.Eq("grp", group).From("t"))
	}
	r.exec("ALTER TABLE t ADD added int DEFAULT 7; UPDATE t SET doc = " + unfitValue + " WHERE grp = 1; INSERT INTO t VALUES ('d', 1)")
	r.must(r.run.WaitFresh(r.ctx))
	r.shows(query.Eq("grp", 0).From("t"), "SELECT * FROM t WHERE grp = 0")
	r.shows(query.Eq("grp", 2).From("t"), "SELECT * FROM t WHERE grp = 2")
	r.expectUnfit(query.Eq("grp", 1).From("t"))
	if restarts := strings.Count(r.log.take(), restartMessage); restarts != 1 {
		t.Errorf("the copy started over %d times", restarts)
	}
}

// The server sends more than a window: a row to spare, ties, the row at a cursor, or all if it cannot follow the order.
func testUnfitRowOutsideWindow(t *testing.T, cluster *pgtest.Cluster) {
	all := query.All().From("t")
	one, err := query.ValueOf(1)
	if err != nil {
		t.Fatal(err)
	}
	pastC := query.Position{Values: []query.Value{one}, Key: "c"}.Cursor()
	r := newRig(t, cluster, `CREATE TABLE t (id text PRIMARY KEY, grp int, doc json);
		INSERT INTO t VALUES ('e', 2, NULL), ('d', 1, NULL), ('c', 1, `+unfitValue+`), ('b', 1, NULL), ('a', 0, NULL)`, "t")
	r.source.Mode = source.OnDemand
	for _, c := range []struct {
		window query.Query
		ids    string
	}{
		{all.OrderBy("grp").Limit(1), "a"},
		{all.OrderBy("grp").Limit(2), "ab"},
		{all.OrderBy("grp").Offset(1).Limit(1), "b"},
		{all.OrderByDesc("id").Limit(2), "ed"},
		{all.Limit(2), "ab"},
		{all.OrderBy("grp").After(pastC).Limit(5), "de"},
	} {
		r := r.peer() // so that no stored subset answers
		r.start(paused)
		r.shows(c.window, fmt.Sprintf("SELECT * FROM t WHERE strpos('%s', id) > 0 ORDER BY strpos('%[1]s', id)", c.ids))
		if c.window.Start == nil {
			r.expectUnfit(c.window.Limit(3))
		}
		r.stop()
	}
}
