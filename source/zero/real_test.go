package zero_test

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
	"github.com/claimcache/claimcache/source/zero"
)

// One zero-cache serves all of these, since it takes long to start.
func TestStockZeroCache(t *testing.T) {
	if !zerotest.Isolate(t) {
		return
	}
	s, empty := startStock(t)
	for _, sc := range scenarios() {
		t.Run(sc.name, func(t *testing.T) {
			empty(t, "items, pairs")
			r := newRig(t, s)
			r.replicated()
			sc.play(r)
		})
	}
	t.Run("conformance", func(t *testing.T) {
		sourcetest.Run(t, harnesses(func(t testing.TB, gate *sourcetest.Gate, src zero.Server, table string) sourcetest.Backend {
			empty(t, table)
			net := &network{next: gate}
			return s.backend(net, tampered{Server: src, pull: afterReplication(net)}, table)
		})...)
	})
}

// afterReplication ends each pull that follows a new socket with a barrier. The suite requires
// that a new request sees every write so far, and zero-cache's replica lags.
func afterReplication(net *network) func(context.Context, source.Conn, source.Request, source.Writer) (source.Result, error) {
	var settled int // sockets
	return func(ctx context.Context, conn source.Conn, req source.Request, w source.Writer) (source.Result, error) {
		first, err := conn.Pull(ctx, req, w)
		_, dials := net.seen()
		if err != nil || len(dials) == settled {
			return first, err
		}
		req.Token, req.Wait, req.Fresh = first.Token, false, true
		second, err := conn.Pull(ctx, req, w)
		if err != nil {
			return second, err
		}
		settled = len(dials)
		maps.Copy(first.Clients, second.Clients)
		second.Clients, second.Refused = first.Clients, append(first.Refused, second.Refused...)
		return second, nil
	}
}

// startStock starts PostgreSQL, the API server and zero-cache. empty deletes the rows of some tables.
func startStock(t *testing.T) (s site, empty func(t testing.TB, tables string)) {
	check := func(t testing.TB, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, upstream := t.Context(), pgtest.Start(t).URL()
	pgtest.Exec(t, upstream, `CREATE TABLE items (num int PRIMARY KEY, grp int, pos int, parent int, rev int);
		CREATE TABLE eager (LIKE items INCLUDING ALL);
		CREATE TABLE demand (LIKE items INCLUDING ALL);
		CREATE TABLE pairs (name text, rank int, note text NOT NULL UNIQUE, PRIMARY KEY (name, rank))`)
	pool, err := pgxpool.New(ctx, upstream)
	check(t, err)
	t.Cleanup(pool.Close)

	api := zerotest.Node(t, "api.mjs", upstream)
	api.Stderr = t.Output()
	in, inErr := api.StdinPipe()
	out, outErr := api.StdoutPipe()
	check(t, errors.Join(inErr, outErr, api.Start()))
	t.Cleanup(func() { check(t, errors.Join(in.Close(), api.Wait())) })
	line, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	apiURL := strings.TrimSpace(line)

	count := func(statement string) func(string) int {
		return func(group string) (n int) {
			if err := pool.QueryRow(ctx, statement, group).Scan(&n); err != nil {
				t.Error(err)
			}
			return n
		}
	}
	s = site{
		url:     zerotest.StartCache(t, zerotest.Config{Upstream: upstream, QueryURL: apiURL + "/query", MutateURL: apiURL + "/mutate"}).URL,
		results: count(`SELECT count(*) FROM zero_0.mutations WHERE "clientGroupID" = $1`),
		queries: count(`SELECT count(*) FROM "zero_0/cvr".queries WHERE "clientGroupID" = $1 AND "queryName" IN ('all', 'group') AND NOT deleted`),
		write: func(table string, row any, exists bool) error {
			_, err := pool.Exec(ctx, writeSQL(table, exists), string(marshal(row)))
			return err
		},
		// zero-cache's own purge leaves this mark, by which it refuses the group.
		purge: func(groups ...string) error {
			_, err := pool.Exec(ctx, `UPDATE "zero_0/cvr".instances SET deleted = true, version = '00' WHERE "clientGroupID" = ANY($1)`, groups)
			return err
		},
	}
	return s, func(t testing.TB, tables string) {
		for table := range strings.SplitSeq(tables, ", ") {
			_, err := pool.Exec(ctx, "DELETE FROM "+table)
			check(t, err)
		}
	}
}

// writeSQL returns the statement that stores or deletes the row whose JSON is its parameter.
func writeSQL(table string, exists bool) string {
	key, given := strings.Join(keyOf(table), ", "), "FROM json_populate_record(NULL::"+table+", $1)"
	if !exists {
		return "DELETE FROM " + table + " WHERE (" + key + ") IN (SELECT " + key + " " + given + ")"
	}
	set := "(grp, pos, parent, rev) = (excluded.grp, excluded.pos, excluded.parent, excluded.rev)"
	if table == "pairs" {
		set = "note = excluded.note"
	}
	return "INSERT INTO " + table + " SELECT * " + given + " ON CONFLICT (" + key + ") DO UPDATE SET " + set
}
