package authority_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func Example() {
	type Todo struct {
		ID    string `json:"id"`
		Owner string `json:"owner"`
		List  int    `json:"list"`
	}
	add := mutate.Define("add", func(ctx context.Context, tx mutate.Tx, todo Todo) error {
		if server, ok := tx.(*authority.Tx); ok && server.Caller().User != todo.Owner {
			return errors.New("you can only add your own")
		}
		return tx.Insert(ctx, "todos", todo.ID, todo)
	})
	list := authority.DefineQuery("list", func(_ authority.Identity, id int) (query.Query, error) {
		return query.Eq("list", id).From("todos"), nil
	})

	dir, _ := os.MkdirTemp("", "authority")
	defer os.RemoveAll(dir)
	ctx := context.Background()
	server, err := authority.Open(ctx, authority.SQLite(filepath.Join(dir, "server.db")), authority.Config{
		Authenticate: authority.Anonymous,
		Mutators:     []mutate.Mutator{add},
		Queries:      []authority.Query{list},
		Default:      authority.Tables("todos"),
		Indexes:      map[string][]string{"todos": {"owner", "list"}},
		Permission: func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
			return query.Eq("owner", who.User), nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	http.NewServeMux().Handle("/sync/", server)

	for range 2 {
		now, written, err := server.PutIf(ctx, "todos", "7", 0, Todo{ID: "7", Owner: "ann"})
		fmt.Println(written, now.Revision, err)
	}
	// Output:
	// true 1 <nil>
	// false 1 <nil>
}

// The app's own code writes rows in a transaction, and clients get them like any others.
func ExampleServer_Write() {
	dir, _ := os.MkdirTemp("", "authority")
	defer os.RemoveAll(dir)
	ctx := context.Background()
	server, err := authority.Open(ctx, authority.SQLite(filepath.Join(dir, "server.db")), authority.Config{Authenticate: authority.Anonymous})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer server.Close()

	type Stock struct{ Left int }
	fmt.Println(server.Write(ctx, func(tx *authority.Tx) error {
		return errors.Join(tx.Put(ctx, "stock", "tea", Stock{3}), tx.Put(ctx, "stock", "milk", Stock{0}))
	}))
	var found []Stock
	err = server.Read(ctx, func(rows authority.Reader) error { return rows.Find(ctx, query.Gt("Left", 0).From("stock"), &found) })
	fmt.Println(found, err)
	// Output:
	// <nil>
	// [{3}] <nil>
}
