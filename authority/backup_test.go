package authority_test

import (
	"database/sql/driver"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// A push commits ahead of each table that is copied, so a torn copy has a counter that
// differs from its client's last mutation ID.
func TestBackupIsOneSnapshot(t *testing.T) {
	t.Parallel()
	var c *client
	var tables []string
	push := func(table string) {
		tables = append(tables, table)
		if r := c.push(call(int64(len(tables)), "increment", "a")); r.status != http.StatusOK {
			t.Errorf("a push during the backup got %d %+v", r.status, r.Failure)
		}
	}
	s := newPlace(t, "sqlite").open(t, authority.Config{
		WrapConnector: func(inner driver.Connector) driver.Connector { return sqltap.OnCopy(inner, push) },
	})
	c = newClient(t, s, "ann", "g")
	push("")
	early := c.fork()
	early.pull()

	restored := newPlace(t, "sqlite")
	check(t, s.Backup(t.Context(), restored.source))
	if !slices.Contains(tables, "claimcache_rows") || !slices.Contains(tables, "claimcache_clients") {
		t.Fatalf("the pushes fell only ahead of %q", tables)
	}
	file, err := os.Stat(restored.source)
	check(t, err)
	if runtime.GOOS != "windows" {
		equal(t, "the mode", file.Mode(), fs.FileMode(0o600))
	}
	equal(t, "a second backup is refused", errors.Is(s.Backup(t.Context(), restored.source), fs.ErrExist), true)

	early.server = restored.open(t, authority.Config{})
	fresh := newClient(t, early.server, "ann", "g")
	if fresh.pull(); fresh.last != 1 || fresh.rows["t/a"] != `{"n":1}` {
		t.Fatalf("law AtomicCommit violated: the backup has %q at mutation %d", fresh.rows, fresh.last)
	}
	early.push(call(2, "increment", "a")).ok(t)
	equal(t, "a cookie from before the backup resets", early.sees(2, rows{"t/a": `{"n":2}`}).resets(), false)

	check(t, s.Close())
	equal(t, "a backup after Close is refused", errors.Is(s.Backup(t.Context(), restored.source+"2"), authority.ErrClosed), true)
}

func TestBackupOfPostgresIsLeftToItsOwnTools(t *testing.T) {
	t.Parallel()
	err := newPlace(t, "postgres").open(t, authority.Config{}).Backup(t.Context(), newPlace(t, "sqlite").source)
	equal(t, "it is unsupported", errors.Is(err, errors.ErrUnsupported), true)
}
