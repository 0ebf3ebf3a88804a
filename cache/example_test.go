package cache_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

type Todo struct {
	ID    int    `json:"id"`
	Title string `json:"title"`
	Done  bool   `json:"done"`
}

// exampleWorld returns a server with three todos, and an empty cache file.
func exampleWorld() (server *electrictest.Server, db *cache.DB, stop func()) {
	dir := orExit(os.MkdirTemp("", "example"))
	server = orExit(electrictest.Start(electrictest.Options{}))
	exitOn(server.CreateTable("todos", "id int primary key, title text, done bool"))
	orExit(server.Insert("todos",
		electrictest.Row{"id": 1, "title": "Pack", "done": true},
		electrictest.Row{"id": 2, "title": "Book a taxi", "done": false},
		electrictest.Row{"id": 3, "title": "Water the plants", "done": false}))
	db = orExit(cache.Open(context.Background(), filepath.Join(dir, "app.db")))
	return server, db, func() {
		exitOn(db.Close())
		server.Close()
		exitOn(os.RemoveAll(dir))
	}
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func orExit[T any](v T, err error) T {
	exitOn(err)
	return v
}

func Example() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()

	run, err := db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"}, cache.Index("done"))
	exitOn(err)
	open, err := cache.View[Todo](run).Find(ctx, query.Eq("done", false).OrderBy("title").Limit(20))
	exitOn(err)
	fmt.Println(open)
	// Output: [{2 Book a taxi false} {3 Water the plants false}]
}

func ExampleCollection_Watch() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	run := orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos", Mode: source.OnDemand}))

	for open, err := range cache.View[Todo](run).Watch(ctx, query.Eq("done", false)) {
		exitOn(err)
		if fmt.Println(open); len(open) == 0 {
			break
		}
		orExit(server.Update("todos", electrictest.Row{"done": true}, open[0].ID))
	}
	// Output:
	// [{2 Book a taxi false} {3 Water the plants false}]
	// [{3 Water the plants false}]
	// []
}

func ExampleCollection_Page() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	todos := cache.View[Todo](orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"})))

	for cursor := query.Cursor(""); ; {
		page, next, err := todos.Page(ctx, query.All().OrderByDesc("title").After(cursor).Limit(2))
		exitOn(err)
		fmt.Println(page)
		if cursor = next; cursor == "" {
			break
		}
	}
	// Output:
	// [{3 Water the plants false} {1 Pack true}]
	// [{2 Book a taxi false}]
}

func ExampleDB_SQL() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	exitOn(orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"})).WaitReady(ctx))

	for row, err := range db.SQL(ctx, "SELECT count(*) AS n FROM todos WHERE done = ?", []any{false}) {
		exitOn(err)
		fmt.Println(string(row))
	}
	// Output: {"n":2}
}

func ExampleRun_Mutate() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()

	finish := mutate.Define("finish", func(ctx context.Context, tx mutate.Tx, id int) error {
		return tx.Patch(ctx, "", query.Key(id), map[string]bool{"done": true})
	})
	online := make(chan struct{})
	send := func(_ context.Context, m source.Mutation) (source.Receipt, error) {
		<-online
		var id int
		exitOn(json.Unmarshal(m.Args, &id))
		txid, err := server.Update("todos", electrictest.Row{"done": true}, id) // the app's own API
		return source.Receipt{Transaction: txid}, err
	}
	run := orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"}, cache.Mutators(finish), cache.Send(send)))
	todos, open := cache.View[Todo](run), query.Eq("done", false)
	exitOn(run.WaitReady(ctx))

	id, err := run.Mutate(ctx, finish.With(2))
	exitOn(err)
	fmt.Println("open:", orExit(todos.Count(ctx, open)), "confirmed:", orExit(todos.Confirmed().Count(ctx, open)))

	close(online)
	exitOn(run.WaitConfirmed(ctx, id))
	fmt.Println("open:", orExit(todos.Count(ctx, open)), "confirmed:", orExit(todos.Confirmed().Count(ctx, open)))
	// Output:
	// open: 1 confirmed: 2
	// open: 1 confirmed: 1
}
