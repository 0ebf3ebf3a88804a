package powersync_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
)

func Example() {
	// This stands in for a PowerSync service.
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, `{"checkpoint":{"last_op_id":"1","buckets":[{"bucket":"todos[7]","checksum":42}],"streams":[{"name":"list"}]}}
{"data":{"bucket":"todos[7]","data":[{"op_id":"1","op":"PUT","object_type":"todos","object_id":"a","checksum":42,"data":"{\"title\":\"Pack\"}"}]}}
{"checkpoint_complete":{"last_op_id":"1"}}`)
	}))
	defer service.Close()
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"))
	if err != nil {
		log.Fatal(err)
	}
	defer db.Close()
	run, err := db.Sync(ctx, "app",
		powersync.Service{URL: service.URL, Streams: []powersync.Stream{{Name: "list", Parameters: map[string]any{"id": 7}}}},
		cache.Credentials(func(context.Context) (source.Credentials, error) { // asked again when the token expires
			return source.Credentials{Header: http.Header{"Authorization": {"Bearer a-signed-token"}}}, nil
		}))
	if err != nil {
		log.Fatal(err)
	}
	todos, err := cache.View[struct{ Title string }](run).Find(ctx, query.All().From("todos"))
	fmt.Println(todos, err)
	// Output: [{Pack}] <nil>
}
