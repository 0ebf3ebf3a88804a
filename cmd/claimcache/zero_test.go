package main

import (
	"path/filepath"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/query"
)

func TestZero(t *testing.T) {
	u := newUser(t)
	list := authority.DefineQuery("list", func(_ authority.Identity, n int) (query.Query, error) {
		return query.Eq("list", n).From("todos"), nil
	})
	server, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Queries: []authority.Query{list},
	})
	u.must(err)
	defer server.Close()
	for n, id := range []string{"a", "b"} {
		_, _, err = server.PutIf(t.Context(), "todos", query.Key(n, id), 0, map[string]any{"id": id, "list": n})
		u.must(err)
	}
	line := "sync a.db app --once --zero " + u.serve(zero.Handler(server, zero.Config{}).ServeHTTP)
	u.run(2, "--zero needs --query", line)
	u.run(2, "--key issues=id", line+" --query list=1")
	u.run(2, "one --key TABLE=COLUMNS", line+" --query list=1 --key id")
	u.run(1, `the table "todos", so give its primary key`, line+" --query list=1 --key lists=id")
	u.run(1, `refuses the named query "typo"`, line+" --query typo --key todos=list,id")
	u.run(0, "1 row, 1 written", line+" --query list=1 --key todos=list,id")
	u.run(0, "1 row, 0 written", line+" --query list=1 --key todos=list,id")
	u.prints("rows a.db app --table todos", `{"id":"b","list":1}`)
}
