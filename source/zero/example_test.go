package zero_test

import (
	"context"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/authority"
	zeroserver "github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/zero"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	// This stands in for zero-cache and the app's API server.
	open := authority.DefineQuery("issues.open", func(authority.Identity, struct{}) (query.Query, error) {
		return query.Eq("open", true).From("issues"), nil
	})
	server, err := authority.Open(ctx, authority.SQLite(filepath.Join(dir, "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Queries: []authority.Query{open}, Mutators: mutate.Builtins(),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	web := httptest.NewServer(zeroserver.Handler(server, zeroserver.Config{}))
	defer web.Close()

	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	run, err := db.Sync(ctx, "app", zero.Server{
		URL:     web.URL,
		Keys:    map[string][]string{"issues": {"id"}},
		Queries: []zero.Query{{Name: "issues.open"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	id, err := run.Mutate(ctx, mutate.Insert("issues", "a", map[string]any{"id": "a", "title": "Pack", "open": true}))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(run.WaitConfirmed(ctx, id), run.WaitFresh(ctx))
	fmt.Println(cache.View[struct{ Title string }](run).Confirmed().Find(ctx, query.All().From("issues")))
	// Output:
	// <nil> <nil>
	// [{Pack}] <nil>
}
