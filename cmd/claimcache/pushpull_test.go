package main

import (
	"path/filepath"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/query"
)

func TestPushPull(t *testing.T) {
	u := newUser(t)
	list := authority.DefineQuery("list", func(_ authority.Identity, n int) (query.Query, error) {
		return query.Eq("list", n).From("todos"), nil
	})
	server, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Default: authority.Tables("todos"), Queries: []authority.Query{list}, SchemaVersions: []string{"v2"},
	})
	u.must(err)
	defer server.Close()
	for n, key := range []string{"a", "b"} {
		_, _, err = server.PutIf(t.Context(), "todos", key, 0, map[string]int{"list": n})
		u.must(err)
	}
	from := " --once --pushpull " + u.serve(server.ServeHTTP)
	u.run(1, "does not support this version of the schema", "sync a.db all"+from)
	u.run(2, "does not go with", "sync a.db all --key id"+from)
	u.run(2, "either", "sync a.db all --poll x"+from)

	from += " --schema-version v2"
	u.run(0, "2 rows, 2 written", "sync a.db all"+from)
	u.run(0, "2 rows, 0 written", "sync a.db all"+from)
	u.run(0, "1 row", "sync a.db one --query list=1"+from)
	u.run(1, `["todos"]; choose one with --table`, "rows a.db one")
	u.run(1, `no rows in a table "typo"; its tables are ["todos"]`, "rows a.db one --table typo")
	u.prints("rows a.db one --table todos --eq list=7")
	u.prints("rows a.db one --table todos", `{"list":1}`)
}
