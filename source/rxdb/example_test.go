package rxdb_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source/rxdb"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	server := httptest.NewServer(newFake()) // in place of rxdb-server
	defer server.Close()
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	defer os.RemoveAll(dir)
	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"))
	exitOn(err)
	defer db.Close()

	// The last writer wins. Without Resolve, the server would.
	keepOurs := func(_ context.Context, _, ours, _ json.RawMessage) (json.RawMessage, error) { return ours, nil }
	run, err := db.Sync(ctx, "todos", rxdb.Server{URL: server.URL + "/todos/1", Resolve: keepOurs})
	exitOn(err)

	id, err := run.Mutate(ctx, mutate.Insert("", "pack", map[string]any{"owner": "u1", "done": false}))
	exitOn(err)
	exitOn(run.WaitConfirmed(ctx, id))

	row, err := cache.View[json.RawMessage](run).Get(ctx, "pack")
	exitOn(err)
	fmt.Println(string(row))
	// Output: {"done":false,"id":"pack","owner":"u1"}
}
