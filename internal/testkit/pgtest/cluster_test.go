package pgtest_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
)

func TestAClusterKeepsItsRowsAndSettingsWhenKilled(t *testing.T) {
	cluster := pgtest.Start(t, "max_slot_wal_keep_size=1GB")
	url := cluster.NewDatabase(t)
	pgtest.Exec(t, url, "CREATE TABLE kept AS SELECT 'row' AS word")
	cluster.Kill(t)
	cluster.Restart(t)

	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(t.Context())
	const ask = "SELECT concat_ws(' ', word, current_setting('wal_level'), current_setting('max_slot_wal_keep_size')) FROM kept"
	var got string
	if err := conn.QueryRow(t.Context(), ask).Scan(&got); err != nil || got != "row logical 1GB" {
		t.Fatalf("got %q, %v", got, err)
	}
}
