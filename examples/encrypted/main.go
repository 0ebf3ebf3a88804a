// Command encrypted keeps a JSON file's rows in a cache file that is encrypted at rest.
//
//	CACHE_KEY=$(openssl rand -hex 32) go run . app.db users.json
package main

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/poll"
)

func main() {
	key, err := hex.DecodeString(os.Getenv("CACHE_KEY"))
	if err != nil || len(key) != 32 || len(os.Args) != 3 {
		log.Fatal("usage: CACHE_KEY=<64 hex digits> encrypted DB ROWS.json")
	}
	if err := run(context.Background(), [32]byte(key), os.Args[1], os.Args[2], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, key [32]byte, path, rows string, out io.Writer) (err error) {
	db, err := cache.Open(ctx, path, encrypted(key))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	users, err := db.Sync(ctx, "users", poll.File{Path: rows, Key: []string{"id"}})
	if err != nil {
		return err
	}
	if err := users.WaitSynced(ctx); err != nil {
		return err
	}
	for row, err := range cache.View[json.RawMessage](users).All(ctx, query.All()) {
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\n", row)
	}
	return nil
}
