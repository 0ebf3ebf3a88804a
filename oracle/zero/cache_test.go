package zero_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
)

// An upstream is a PostgreSQL database with the tables, and the API server over it.
type upstream struct {
	t           testing.TB
	url, apiURL string
	conn        *pgx.Conn
}

func startUpstream(t testing.TB, cluster *pgtest.Cluster) upstream {
	u := upstream{t: t, url: cluster.NewDatabase(t)}
	for name, table := range tables {
		var columns []string
		for _, column := range sorted(table.Columns) {
			columns = append(columns, column+" "+map[string]string{"string": "text", "number": "float8", "boolean": "boolean"}[table.Columns[column]])
		}
		pgtest.Exec(t, u.url, fmt.Sprintf("CREATE TABLE %s (%s, PRIMARY KEY (%s))", name, strings.Join(columns, ", "), strings.Join(table.Key, ", ")))
	}
	var err error
	u.conn, err = pgx.Connect(t.Context(), u.url)
	must(t, err)
	t.Cleanup(func() { _ = u.conn.Close(t.Context()) })
	u.apiURL, err = ask[string](startScript(t, "api.mjs", u.url), "")
	must(t, err)
	return u
}

func (u upstream) startCache(settings ...string) zerotest.Cache {
	return zerotest.StartCache(u.t, zerotest.Config{Upstream: u.url, QueryURL: u.apiURL + "/query", MutateURL: u.apiURL + "/mutate", Env: settings})
}

// commit makes some writes in one transaction.
func (u upstream) commit(writes []write) error {
	var batch pgx.Batch
	for _, w := range writes {
		key := strings.Join(tables[w.Table].Key, ", ")
		given := fmt.Sprintf("jsonb_populate_record(NULL::%s, $1)", w.Table)
		if w.Delete {
			batch.Queue(fmt.Sprintf("DELETE FROM %s WHERE (%s) IN (SELECT %[2]s FROM %s)", w.Table, key, given), w.Row)
			continue
		}
		var sets []string
		for _, column := range sorted(tables[w.Table].Columns) {
			if !slices.Contains(tables[w.Table].Key, column) {
				sets = append(sets, column+" = excluded."+column)
			}
		}
		batch.Queue(fmt.Sprintf("INSERT INTO %s SELECT * FROM %s ON CONFLICT (%s) DO UPDATE SET %s", w.Table, given, key, strings.Join(sets, ", ")), w.Row)
	}
	return u.conn.SendBatch(u.t.Context(), &batch).Close()
}

func (u upstream) empty() error {
	_, err := u.conn.Exec(u.t.Context(), "DELETE FROM "+strings.Join(drawnTables(), "; DELETE FROM "))
	return err
}
