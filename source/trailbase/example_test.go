package trailbase_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/trailbase"
)

func Example() {
	// This stands in for a TrailBase server that has no subscriptions.
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/records/v1/todos", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"records": [{"id": 1, "title": "Pack", "done": 1}, {"id": 2, "title": "Leave", "done": 0}]}`)
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"), cache.Logger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()

	todos := trailbase.Records{URL: server.URL, API: "todos"}
	run, err := db.Sync(ctx, "todos", todos, cache.Send(todos.SendFunc(source.Env{})))
	if err != nil {
		log.Fatal(err)
	}
	type Todo struct{ Title string }
	open, err := cache.View[Todo](run).Find(ctx, query.Eq("done", 0))
	fmt.Println(open, err)
	// Output: [{Leave}] <nil>
}
