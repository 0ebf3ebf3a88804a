package poll_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/poll"
)

type User struct {
	ID   int    `json:"id"`
	Name string `json:"name"`
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// exampleDB returns an empty cache file.
func exampleDB() (db *cache.DB, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	db, err = cache.Open(context.Background(), filepath.Join(dir, "app.db"))
	exitOn(err)
	return db, func() { exitOn(errors.Join(db.Close(), os.RemoveAll(dir))) }
}

func ExampleURL() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("cursor") == "" {
			fmt.Fprint(w, `{"users": [{"id": 1, "name": "Ann"}], "next": "p2"}`)
		} else {
			fmt.Fprint(w, `{"users": [{"id": 2, "name": "Bob"}], "next": null}`)
		}
	}))
	defer api.Close()
	ctx := context.Background()
	db, remove := exampleDB()
	defer remove()

	run, err := db.Sync(ctx, "users", poll.URL{
		URL: api.URL, Key: []string{"id"}, Array: "users",
		Pages: poll.Pages{Next: "next", CursorParam: "cursor"},
	})
	exitOn(err)
	fmt.Println(cache.View[User](run).Find(ctx, query.All()))
	// Output: [{1 Ann} {2 Bob}] <nil>
}

func ExampleFunc() {
	ctx := context.Background()
	db, remove := exampleDB()
	defer remove()

	run, err := db.Sync(ctx, "users", poll.Func[User]{
		Name: "directory", Key: []string{"id"}, Every: time.Hour,
		Rows: func(context.Context) ([]User, error) { return []User{{1, "Ann"}, {2, "Bob"}}, nil },
	})
	exitOn(err)
	fmt.Println(cache.View[User](run).Get(ctx, query.Key(2)))
	// Output: {2 Bob} <nil>
}

func ExampleSubsets() {
	ctx := context.Background()
	db, remove := exampleDB()
	defer remove()

	run, err := db.Sync(ctx, "users", poll.Subsets[User]{
		Name: "directory", Key: []string{"id"}, Every: time.Hour,
		Rows: func(_ context.Context, subset query.Query) ([]User, error) {
			f := subset.Filter
			fmt.Println("asked for", f.Field, f.Op, f.Values)
			return []User{{1, "Ann"}, {2, "Bob"}}, nil // too many rows do no harm
		},
	})
	exitOn(err)
	for range 2 {
		fmt.Println(cache.View[User](run).Find(ctx, query.Eq("name", "Ann")))
	}
	// Output:
	// asked for name eq [Ann]
	// [{1 Ann}] <nil>
	// [{1 Ann}] <nil>
}
