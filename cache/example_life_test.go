package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
)

// A stored copy answers while its server cannot be reached.
func Example_offline() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	shape := electric.Shape{URL: server.URL, Table: "todos"}
	run := orExit(db.Sync(ctx, "todos", shape))
	exitOn(run.WaitReady(ctx))
	exitOn(run.Close())

	server.Fail(1000, http.StatusServiceUnavailable, 0)
	run = orExit(db.Sync(ctx, "todos", shape))
	if err := run.TrySync(ctx); err != nil {
		fmt.Println("the run is", orExit(run.Status(ctx)).State)
	}
	fmt.Println(cache.View[Todo](run).Get(ctx, "1"))
	// Output:
	// the run is offline
	// {1 Pack true} <nil>
}

// Handles on one file, in one process or in several, share one connection to the server.
func Example_sharedFile() {
	ctx := context.Background()
	server, _, stop := exampleWorld()
	defer stop()
	dir := orExit(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)

	for range 2 {
		db := orExit(cache.Open(ctx, filepath.Join(dir, "shared.db")))
		defer db.Close()
		run := orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"}))
		n := orExit(cache.View[Todo](run).Count(ctx, query.All()))
		fmt.Println("rows:", n, "leader:", orExit(run.Status(ctx)).Leader)
	}
	fmt.Println("downloads:", server.Stats().Snapshots)
	// Output:
	// rows: 3 leader: true
	// rows: 3 leader: false
	// downloads: 1
}

// A new version of an app gets a copy of its own, and the old version's pending writes.
func ExampleSchemaVersion() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	shape := electric.Shape{URL: server.URL, Table: "todos"}
	unreachable := cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		return source.Receipt{}, errors.New("the API is down")
	})

	old := orExit(db.Sync(ctx, "todos", shape, cache.SchemaVersion(1), unreachable))
	exitOn(old.WaitReady(ctx))
	orExit(old.Mutate(ctx, mutate.Update("", "2", map[string]string{"title": "Take the bus"})))
	exitOn(old.Close())

	run := orExit(db.Sync(ctx, "todos", shape, cache.SchemaVersion(2), unreachable))
	fmt.Println(cache.View[Todo](run).Get(ctx, "2"))
	fmt.Println("copies:", len(orExit(db.Inspect(ctx)).Generations))
	// Output:
	// {2 Take the bus false} <nil>
	// copies: 2
}

// Signing out sends what the user has written, and then erases their copy.
func ExampleDB_Purge() {
	ctx := context.Background()
	server, db, stop := exampleWorld()
	defer stop()
	online := make(chan struct{})
	send := func(_ context.Context, m source.Mutation) (source.Receipt, error) {
		<-online
		var args mutate.RowArgs
		exitOn(json.Unmarshal(m.Args, &args))
		txid, err := server.Delete("todos", args.Key) // the app's own API
		return source.Receipt{Transaction: txid}, err
	}
	run := orExit(db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"}, cache.Scope("ann"), cache.Send(send)))
	exitOn(run.WaitReady(ctx))
	orExit(run.Mutate(ctx, mutate.Delete("", "1")))
	fmt.Println("too early:", errors.Is(db.Purge(ctx, "ann"), cache.ErrUnsent))

	close(online)
	exitOn(run.WaitAllConfirmed(ctx))
	exitOn(db.Purge(ctx, "ann"))
	_, err := cache.View[Todo](run).Get(ctx, "2")
	fmt.Println("revoked:", errors.Is(err, cache.ErrRevoked))
	// Output:
	// too early: true
	// revoked: true
}

// A client with its own loop takes the steps of a run one by one.
func ExampleDB_Claim() {
	ctx := context.Background()
	_, db, stop := exampleWorld()
	defer stop()
	claim := orExit(db.Claim(ctx, "todos", "our feed")) // closing db releases it

	for _, id := range []string{"1", "2"} {
		exitOn(claim.Renew(ctx))
		term := orExit(claim.Lead(ctx)) // ahead of the fetch, so that a late answer is refused
		at := orExit(claim.Resume(ctx))
		fmt.Printf("%s: fetching what follows %q\n", at.Evidence, at.Token)
		commit := cache.Commit{Token: []byte(id), Changes: []source.Change{{Key: id, Value: []byte(`{"title":"Pack"}`)}}}
		if at.Evidence == cache.Complete {
			exitOn(term.Commit(ctx, commit))
		} else {
			exitOn(orExit(term.Reset(ctx)).Commit(ctx, commit)) // a first load is a reset
		}
	}
	fmt.Println(cache.View[Todo](claim).Count(ctx, query.All()))
	// Output:
	// unknown: fetching what follows ""
	// complete: fetching what follows "1"
	// 2 <nil>
}
