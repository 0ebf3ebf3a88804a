package electric_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	server, err := electrictest.Start(electrictest.Options{}) // in place of Electric and Postgres
	exitOn(err)
	defer server.Close()
	exitOn(server.CreateTable("todos", "id int primary key, owner text, tags text[]"))
	_, err = server.Insert("todos",
		electrictest.Row{"id": 1, "owner": "ann", "tags": []string{"home"}},
		electrictest.Row{"id": 2, "owner": "bob"})
	exitOn(err)

	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	defer os.RemoveAll(dir)
	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"))
	exitOn(err)
	defer db.Close()

	run, err := db.Sync(ctx, "todos", electric.Shape{
		URL: server.URL, Table: "todos", Columns: []string{"id", "tags"},
		Where: "owner = $1", Params: []string{"ann"},
	})
	exitOn(err)
	rows, err := cache.View[json.RawMessage](run).Find(ctx, query.All())
	fmt.Printf("%s %v\n", rows, err)
	// Output: [{"id":1,"tags":["home"]}] <nil>
}
