package cache_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// An on-demand collection holds only the subsets that reads have asked for.
func Example_subsets() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	run := orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos", Mode: source.OnDemand}))

	fmt.Println(cache.View[Todo](run).Find(ctx, query.Eq("done", true)))
	fmt.Println("stored:", orExit(run.Status(ctx)).Rows)

	// A peek cannot ask for more, and does not pass off a part as the whole.
	_, err := cache.View[Todo](db.Peek("todos")).Find(ctx, query.All())
	fmt.Println("not ready:", errors.Is(err, cache.ErrNotReady))
	// Output:
	// [{1 Pack true}] <nil>
	// stored: 1
	// not ready: true
}

// A query can relate the rows of two collections, if each has an open run.
func Example_joins() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	exitOn(server.CreateTable("notes", "id int primary key, todo_id int, text text"))
	orExit(server.Insert("notes",
		electrictest.Row{"id": 1, "todo_id": 2, "text": "at six"},
		electrictest.Row{"id": 2, "todo_id": 2, "text": "four seats"}))
	todos := orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"}))
	notes := orExit(db.Sync(ctx, "notes", electric.Shape{URL: server.URL, Table: "notes"}, cache.Index("todo_id")))

	type Joined struct {
		Text string
		Todo Todo
	}
	fmt.Println(cache.View[Joined](notes).Find(ctx, query.All().Join("todo", query.On("todo_id", "todos", "id"))))

	type Nested struct {
		Title string
		Notes []struct{ Text string }
	}
	fmt.Println(cache.View[Nested](todos).Find(ctx, query.Eq("done", false).Include("notes", query.On("id", "notes", "todo_id"))))
	// Output:
	// [{at six {2 Book a taxi false}} {four seats {2 Book a taxi false}}] <nil>
	// [{Book a taxi [{at six} {four seats}]} {Water the plants []}] <nil>
}

func ExampleCollection_Diffs() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	todos := cache.View[Todo](orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"})))

	for diffs, err := range todos.Diffs(ctx, query.Eq("done", false)) {
		exitOn(err)
		for _, d := range diffs {
			fmt.Println(d.Key, d.Kind)
		}
		if diffs[0].Kind == cache.Left {
			break
		}
		orExit(server.Update("todos", electrictest.Row{"done": true}, 2))
	}
	// Output:
	// 2 entered
	// 3 entered
	// 2 left
}
