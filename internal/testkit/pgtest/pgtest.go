// Package pgtest gives a test a PostgreSQL schema of its own on a shared server, or a whole cluster.
package pgtest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
)

const variable = "CLAIMCACHE_POSTGRES"

// URL returns a connection URL whose search path is a new schema, which is dropped when the
// test ends. The schema's name is also the application_name. Without a server, it skips the
// test, or fails it if CI is true.
func URL(t testing.TB) string {
	t.Helper()
	server := os.Getenv(variable)
	if server == "" {
		unavailable(t, "set "+variable+" to the URL of a PostgreSQL server, such as postgres://postgres@127.0.0.1:5432/postgres")
	}
	u, err := url.Parse(server)
	if err != nil || u.Scheme == "" {
		t.Fatal(variable + " is not a URL")
	}
	schema := "test_" + strings.ToLower(rand.Text())
	Exec(t, server, "CREATE SCHEMA "+schema)
	t.Cleanup(func() { Exec(t, server, "DROP SCHEMA "+schema+" CASCADE") })

	params := u.Query()
	params.Set("search_path", schema)
	params.Set("application_name", schema)
	u.RawQuery = strings.ReplaceAll(params.Encode(), "+", "%20")
	return u.String()
}

func unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal(reason)
	}
	t.Skip(reason)
}

// Exec runs statements on a connection of their own.
func Exec(t testing.TB, server, statement string) {
	t.Helper()
	ctx := context.Background() // the test's own has ended by the time of its cleanup
	conn, err := pgx.Connect(ctx, server)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, statement); err != nil {
		t.Fatal(err)
	}
}
