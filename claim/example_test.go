package claim_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/claim"
)

func ExampleInterval_Live() {
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	interval := claim.Interval{Acquired: noon, Expiry: noon.Add(5 * time.Minute)}
	fmt.Println(interval.Live(interval.Expiry.Add(-time.Nanosecond)), interval.Live(interval.Expiry))
	// Output: true false
}

func ExampleKeep() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	defer os.RemoveAll(dir)
	db, err := cache.Open(ctx, filepath.Join(dir, "cache.db"))
	exitOn(err)
	defer db.Close() // this releases the claim
	c, err := db.Claim(ctx, "todos", "my-server")
	exitOn(err)

	err = claim.Keep(ctx, c, func(ctx context.Context) error {
		term, err := c.WaitLead(ctx)
		if err != nil {
			return err
		}
		reset, err := term.Reset(ctx)
		if err != nil {
			return err
		}
		// A fetch goes here. It may take any time, and ctx ends if the claim does.
		return reset.Commit(ctx, cache.Commit{Token: []byte("1")})
	})
	fmt.Println(err)
	// Output: <nil>
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
