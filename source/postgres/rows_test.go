package postgres_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

// paused keeps a run from pulling unless it is asked to.
var paused = cache.MaxAge(1000 * time.Hour)

func TestRows(t *testing.T) {
	onOneServer(t, []string{bounded}, map[string]func(*testing.T, *pgtest.Cluster){
		"names are quoted and values bound":         testNames,
		"columns and a filter leave updates alone":  testSelection,
		"a large transaction commits whole":         testLargeTransaction,
		"reads are never torn under writers":        testWriters,
		"a load does not lend its values to a move": testLoadThenMove,
		"a schema changes":                          testSchemaChanges,
		"partitions come and go":                    testPartitions,
		"subsets are selected by the server":        testSubsets,
		"a large value stays beside many subsets":   testManySubsets,
		"a row that was too large is passed":        testTooLarge,
		"a write is made exactly once":              testSend,
		"a write that cannot be made is refused":    testRefusals,
		"a replay reads rows as they were sent":     testReplayedLayout,
		"a migration with changes is never torn":    testMigrationWithChanges,
		"publishing does not deadlock a migration":  testPublishingBesideMigration,
		"an unwanted row need not fit":              testUnwantedRow,
		"a row that does not fit fails its subsets": testUnfitRowInSubset,
		"a reset passes over a refused subset":      testResetWithRefusedSubset,
		"a row outside a window need not fit":       testUnfitRowOutsideWindow,
		"a partition comes and goes during a read":  testPartitionDuringRead,
	})
}

func testNames(t *testing.T, cluster *pgtest.Cluster) {
	const name, hostile = `"a b"."T;""x"`, `'; DROP TABLE x; --`
	inBothModes(t, func(t *testing.T, mode source.Mode) {
		r := newRig(t, cluster, `CREATE SCHEMA "a b"; CREATE TYPE "a b"."E" AS ENUM ('e'); CREATE DOMAIN "a b"."D" AS "a b"."E";
			CREATE TABLE `+name+` ("$1 ""k" text, "Kind" "a b"."D", n int, g int GENERATED ALWAYS AS (n + 1) STORED, PRIMARY KEY ("Kind", "$1 ""k"))`)
		r.source.Mode, r.source.Tables = mode, []postgres.Table{{Name: name, Where: query.In(query.Field(`$1 "k`), hostile, "")}}
		r.exec("INSERT INTO %s VALUES (%s, 'e', 1), ('other', 'e', 2)", name, literal(hostile))
		r.start()
		r.shows(query.All().From(name), "SELECT * FROM "+name+" WHERE n = 1")
		r.exec("UPDATE %s SET n = n + 10; INSERT INTO %[1]s VALUES ('', 'e', 5)", name)
		r.must(r.run.WaitFresh(r.ctx))
		r.shows(query.All().From(name), "SELECT * FROM "+name+" WHERE n <> 12")
		r.shows(query.ByKey(query.Key("e", hostile)).From(name), "SELECT * FROM "+name+" WHERE n = 11")
	})
}

func testSelection(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, "CREATE TABLE t (id int PRIMARY KEY, secret text, tags text[], body text)")
	r.exec("INSERT INTO t VALUES (1, 's', '{in}', "+large+"), (2, 's', '{out}', "+large+")", 1, 2)
	r.source.Tables = []postgres.Table{{Name: "t", Columns: []string{"id", "tags", "body"}, Where: query.Contains("tags", "in")}}
	r.start()
	for _, change := range []string{
		"SELECT 1", "UPDATE t SET tags = '{in,out}' WHERE id = 2", "UPDATE t SET tags = NULL WHERE id = 1", "UPDATE t SET id = 3 WHERE id = 2",
		"ALTER TABLE t ADD other int, DROP secret", "UPDATE t SET other = 1", "DELETE FROM t",
	} {
		r.exec(change)
		r.must(r.run.WaitFresh(r.ctx))
		r.shows(query.All().From("t"), "SELECT id, tags, body FROM t WHERE 'in' = ANY (tags)")
	}
	r.expectNoRestart()
}

const accounts = `CREATE TABLE a (id int PRIMARY KEY, n int, grp int DEFAULT 0, body text); CREATE TABLE b (LIKE a INCLUDING ALL)`

// balance returns the rows of a and the sum of both tables, from one commit.
func (r *rig) balance() (rows, sum int) {
	found, err := cache.QuerySQL[struct{ Rows, Sum int }](r.ctx, r.db,
		`SELECT count(*) AS Rows, coalesce(sum(n), 0) + (SELECT coalesce(sum(n), 0) FROM b) AS Sum FROM a`, nil)
	r.must(err)
	return found[0].Rows, found[0].Sum
}

// The transaction outgrows both the adapter's memory and the engine's.
func testLargeTransaction(t *testing.T, cluster *pgtest.Cluster) {
	r, n := newRig(t, cluster, accounts+"; INSERT INTO a VALUES (0, 0); INSERT INTO b VALUES (0, 0)", "a", "b"), racetest.Size(10_000, 3000)
	r.start(cache.CommitBytes(1 << 20))
	r.agrees()
	r.exec("INSERT INTO a SELECT g, 1, 0, repeat('x', 500) FROM generate_series(1, %d) g; UPDATE b SET n = -%[1]d", n)
	for range cache.View[json.RawMessage](r.run).Watch(r.ctx, query.All().From("a").OrderByDesc("id").Limit(1)) {
		if rows, sum := r.balance(); sum != 0 || rows != 1 && rows != n+1 {
			t.Fatal(campaign.Violated("AtomicCommit", "a read has %d rows, which sum to %d", rows, sum))
		} else if rows > 1 {
			break
		}
	}
	r.agrees()
	r.expectNoRestart()
}

// Writers move amounts between the tables, and rows with large values in and out of a filter,
// from before the first snapshot. Each such row must be read from a view.
func testWriters(t *testing.T, cluster *pgtest.Cluster) {
	inBothModes(t, func(t *testing.T, mode source.Mode) {
		r := newRig(t, cluster, accounts, "a", "b")
		r.exec("INSERT INTO a SELECT i, 0, 0, "+large+" FROM generate_series(0, 7) i; INSERT INTO b SELECT * FROM a", "")
		r.source.Mode, r.source.Tables[0].Where = mode, query.Eq("grp", 0)
		ctx, stop := context.WithCancel(r.ctx)
		var writers sync.WaitGroup
		defer writers.Wait()
		defer stop()
		for id := range 2 {
			conn := r.connect()
			writers.Go(func() {
				defer conn.Close(r.ctx)
				for i := 0; ctx.Err() == nil; i++ {
					_, err := conn.Exec(r.ctx, fmt.Sprintf(`SELECT pg_sleep(0.002); UPDATE a SET n = n + 1, grp = 1 - grp WHERE id = %d;
						UPDATE b SET n = n + 1, grp = 1 - grp WHERE id = %[1]d`, 4*id+i%4))
					if err != nil {
						t.Error(err)
						return
					}
				}
			})
		}
		r.start()
		for i := range racetest.Size(40, 10) {
			r.must(r.run.WaitFresh(r.ctx))
			type pair struct {
				N    int
				Body string
				A    *pair
			}
			joined := query.Eq("grp", 0).Where(query.Gte("id", i%8)).From("b").LeftJoin("a", query.OnTable("id", "a", "id"))
			pairs, err := cache.View[pair](r.run).Find(r.ctx, joined)
			r.must(err)
			if slices.ContainsFunc(pairs, func(b pair) bool { return b.A == nil || b.A.N != b.N || b.A.Body != b.Body || b.Body == "" }) {
				t.Fatal(campaign.Violated("AtomicCommit", "a join is torn: %.20v", pairs))
			}
		}
		stop()
		writers.Wait()
		r.must(r.run.WaitFresh(r.ctx))
		r.shows(query.All().From("a"), "SELECT * FROM a WHERE grp = 0")
		r.shows(query.All().From("b"), "SELECT * FROM b")
		r.expectNoRestart()
	})
}

// The stream moves the first row away from a key under which the load has already put the second.
func testLoadThenMove(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, accounts, "a")
	r.exec("INSERT INTO a VALUES (1, 0, 0, "+large+")", "first")
	r.source.Mode = source.OnDemand
	r.start(paused)
	r.must(r.run.WaitSynced(r.ctx))
	r.exec("UPDATE a SET id = 2; INSERT INTO a VALUES (1, 0, 0, "+large+")", "second")
	r.shows(query.All().From("a"), "SELECT * FROM a")
}

func testSchemaChanges(t *testing.T, cluster *pgtest.Cluster) {
	inBothModes(t, func(t *testing.T, mode source.Mode) {
		r := newRig(t, cluster, `CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, n int, mood mood);
			INSERT INTO t VALUES (1, 2, 'sad')`, "t")
		r.source.Mode = mode
		r.start()
		r.agrees()
		for _, change := range []string{
			"ALTER TABLE t ADD added int DEFAULT 7", "ALTER TABLE t RENAME added TO renamed", "ALTER TABLE t DROP renamed; UPDATE t SET n = 3",
			"ALTER TABLE t ALTER n TYPE int USING n + 1", "ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'",
			"ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (n, id)",
			"DROP TABLE t; CREATE TABLE t (id text PRIMARY KEY); INSERT INTO t VALUES ('new')",
			`DO $$ DECLARE p text := (SELECT pubname FROM pg_publication); BEGIN EXECUTE format('ALTER PUBLICATION %s DROP TABLE t', p);
				INSERT INTO t VALUES ('unpublished'); EXECUTE format('ALTER PUBLICATION %s ADD TABLE t', p); END $$`,
		} {
			r.exec(change)
			r.agrees()
			r.expectRestart("has changed")
		}
		r.must(r.run.Resync(r.ctx))
		r.expectLeft(1, 1)
		r.exec("CREATE INDEX ON t (id); ANALYZE t; ALTER TABLE t REPLICA IDENTITY FULL; CLUSTER t USING t_pkey; UPDATE t SET id = id || '!'")
		r.agrees()
		r.expectNoRestart()

		// With the publication, the table's updates would now fail.
		r.exec("ALTER TABLE t REPLICA IDENTITY NOTHING")
		if err := r.run.WaitFresh(r.ctx); !errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), "REPLICA IDENTITY DEFAULT") {
			t.Errorf("got %v", err)
		}
		r.shows(query.All().From("t"), "SELECT * FROM t")
		r.exec("UPDATE t SET id = id")
	})
}

func testPartitions(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, `CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
		CREATE TABLE p1 PARTITION OF t FOR VALUES FROM (0) TO (10) PARTITION BY HASH (id);
		CREATE TABLE p1a PARTITION OF p1 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
		CREATE TABLE p2 (v text, id int PRIMARY KEY); INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO p2 VALUES ('c', 11)`, "t", "p1")
	r.start()
	const attach, detach = "ALTER TABLE t ATTACH PARTITION p2 FOR VALUES FROM (10) TO (20)", "ALTER TABLE t DETACH PARTITION p2"
	for _, change := range []string{
		"SELECT 1", attach, "UPDATE t SET id = 12 WHERE id = 2", "UPDATE t SET v = v || '!'", detach + "; UPDATE p2 SET v = 'apart'; " + attach,
		"TRUNCATE p1a", "INSERT INTO t VALUES (3, 'd')", detach, "DROP TABLE p1a",
	} {
		r.exec(change)
		r.agrees()
	}
}

// An update leaves out a large value that it has not changed. Past 64 subsets, none is asked whether it wants the row.
func testManySubsets(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, accounts, "a")
	r.exec("INSERT INTO a VALUES (0, 0, 0, "+large+")", "")
	r.source.Mode = source.OnDemand
	r.start()
	for _, subsets := range []int{1, 70} {
		for id := range subsets {
			r.rows(query.Eq("id", id).From("a"))
		}
		r.exec("UPDATE a SET n = n + 1")
		r.must(r.run.WaitFresh(r.ctx))
		r.shows(query.Eq("id", 0).From("a"), "SELECT * FROM a")
	}
}

func testSubsets(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, `CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN small AS int2; CREATE TYPE pair AS (a int, b int);
		CREATE TABLE t (id small PRIMARY KEY, at timestamptz, price numeric(6,2), name text, mood mood, f float4, pair pair);
		INSERT INTO t SELECT g, '2024-01-01Z'::timestamptz + g * '1 hour'::interval, g / 4.0, 'n' || g, CASE g % 100 WHEN 0 THEN 'glad'::mood END, g / 10.0
		FROM generate_series(1, 1000) g`, "t")
	r.source.Mode = source.OnDemand
	r.start()
	for clauses, q := range map[string]query.Query{
		"WHERE id = 7":                                 query.ByKey("7"),
		"WHERE id < 3":                                 query.Lt("id", 2.5),
		"WHERE id IN (11, 12)":                         query.In("id", 11, 12, 70000),
		"ORDER BY at DESC LIMIT 3":                     query.All().OrderByDesc("at").Limit(3),
		"WHERE price > 100 ORDER BY price LIMIT 2":     query.Gt("price", 100).OrderBy("price").Limit(2),
		"WHERE at = '2024-01-02Z'":                     query.Eq("at", "2024-01-02T01:00:00+01:00"),
		"WHERE name LIKE 'n55_'":                       query.Like("name", "n55_"),
		"WHERE mood = 'glad'":                          query.In("mood", "glad", "no such label"),
		"WHERE f = 0.3::float4":                        query.Eq("f", 0.3),
		"WHERE id > 600 ORDER BY id LIMIT 2 OFFSET 10": query.Gt("id", 600).OrderBy("id").Offset(10).Limit(2),
	} {
		r.shows(q.From("t"), "SELECT * FROM t "+clauses)
	}
	status, err := r.run.Status(r.ctx)
	if err != nil || status.Received > 100 {
		t.Errorf("%d of 1000 rows were fetched: %v", status.Received, err)
	}
	// To PostgreSQL, such a value is neither null nor not null.
	r.exec("INSERT INTO t (id, pair) VALUES (2000, (1, NULL))")
	r.must(r.run.WaitFresh(r.ctx))
	if got := r.rows(query.Not(query.IsNull("pair")).From("t")); len(got) != 1 || !strings.Contains(got[0], `"pair":"(1,)"`) {
		t.Errorf("got %v", got)
	}
}
