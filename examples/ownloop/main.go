// Ownloop is a sync client with its own loop, on the low-level API. Each run of it
// goes on from where the last one stopped.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

func main() {
	if err := sync(context.Background(), filepath.Join(os.TempDir(), "claimcache-ownloop.db")); err != nil {
		log.Fatal(err)
	}
}

func sync(ctx context.Context, path string) error {
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	defer db.Close() // releases the claim too
	claim, err := db.Claim(ctx, "events", "example-feed")
	for i := 0; i < 3 && err == nil; i++ {
		err = step(ctx, claim)
	}
	return err
}

func step(ctx context.Context, claim *cache.Claim) error {
	if err := claim.Renew(ctx); err != nil {
		return err // on cache.ErrExpired, take a new claim
	}
	term, err := claim.Lead(ctx) // ahead of the fetch, so that a late answer is refused
	if err != nil {
		return err // on cache.ErrFollower, range over claim.Notices instead
	}
	at, err := claim.Resume(ctx)
	if err != nil {
		return err
	}
	commit := fetch(at.Token)
	fmt.Printf("version %d, token %q: committing token %q\n", at.Version, at.Token, commit.Token)
	if at.Evidence == cache.Complete {
		return term.Commit(ctx, commit)
	}
	reset, err := term.Reset(ctx) // only a whole replacement makes a copy complete
	if err != nil {
		return err
	}
	return reset.Commit(ctx, commit)
}

// fetch stands in for a server that always has one more event.
func fetch(token []byte) cache.Commit {
	last, _ := strconv.Atoi(string(token))
	id := strconv.Itoa(last + 1)
	event := source.Change{Op: source.Put, Key: id, Value: []byte(`{"id":` + id + `}`)}
	return cache.Commit{Changes: []source.Change{event}, Token: []byte(id)}
}
