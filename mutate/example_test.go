package mutate_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
)

// A mutator runs on any [mutate.Tx]: a client's, or as here a server's.
func ExampleDefine() {
	type Seat struct{ Number, Guest string }
	book := mutate.Define("book", func(ctx context.Context, tx mutate.Tx, seat Seat) error {
		return tx.Insert(ctx, "seats", seat.Number, seat)
	})

	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	defer os.RemoveAll(dir)
	server, err := authority.Open(ctx, authority.SQLite(filepath.Join(dir, "server.db")), authority.Config{Authenticate: authority.Anonymous})
	exitOn(err)
	defer server.Close()

	for _, guest := range []string{"Ann", "Bob"} {
		args, err := json.Marshal(Seat{"7A", guest})
		exitOn(err)
		fmt.Println(guest, server.Write(ctx, func(tx *authority.Tx) error { return book.Run(ctx, tx, args) }))
	}
	// Output:
	// Ann <nil>
	// Bob a row already has that key
}

func ExampleUpdate() {
	call := mutate.Update("todos", "7", map[string]bool{"done": true})
	args, err := json.Marshal(call.Args) // as a server gets them
	exitOn(err)
	fmt.Println(call.Mutator.Name(), string(args))
	// Output: update {"table":"todos","key":"7","value":{"done":true}}
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
