package pushpull_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source/pushpull"
)

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A client and an authority run the same mutator.
func Example() {
	type Poll struct {
		Votes int `json:"votes"`
	}
	vote := mutate.Define("vote", func(ctx context.Context, tx mutate.Tx, key string) error {
		var poll Poll
		if err := tx.Get(ctx, "polls", key, &poll); err != nil && !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
		return tx.Put(ctx, "polls", key, Poll{poll.Votes + 1})
	})

	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	defer os.RemoveAll(dir)
	handler, err := authority.Open(ctx, authority.SQLite(filepath.Join(dir, "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Mutators: []mutate.Mutator{vote}, Default: authority.Tables("polls"),
	})
	exitOn(err)
	defer handler.Close()
	server := httptest.NewServer(handler)
	defer server.Close()

	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"))
	exitOn(err)
	defer db.Close()
	run, err := db.Sync(ctx, "app", pushpull.Server{URL: server.URL}, cache.Mutators(vote))
	exitOn(err)
	for range 2 {
		_, err = run.Mutate(ctx, vote.With("lunch"))
		exitOn(err)
	}
	exitOn(run.WaitAllConfirmed(ctx))
	fmt.Println(cache.View[Poll](run).From("polls").Confirmed().Get(ctx, "lunch"))
	// Output: {2} <nil>
}
