// Quickstart syncs a table from an in-process Electric server into a file. Run it twice:
// the second run has the rows at once, and fetches only what changed.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/electric"
)

type todo struct {
	ID    int    `json:"id"`
	Title string `json:"title"`
	Done  bool   `json:"done"`
}

func main() {
	path := flag.String("db", filepath.Join(os.TempDir(), "claimcache-quickstart.db"), "the cache `file`")
	flag.Parse()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	err := quickstart(ctx, *path, os.Stdout)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func quickstart(ctx context.Context, path string, out io.Writer) error {
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	defer db.Close()

	// A peek reads what is stored, with no server. It fails if nothing is yet.
	stored, err := cache.View[todo](db.Peek("todos")).Count(ctx, query.All())
	resumed := err == nil

	server, err := startServer(stored)
	if err != nil {
		return err
	}
	defer server.Close()

	// The identity stands for the URL, whose port differs from run to run.
	run, err := db.Sync(ctx, "todos", electric.Shape{URL: server.URL, Table: "todos"},
		cache.Identity("quickstart"), cache.Index("done", "id"))
	if err != nil {
		return err
	}
	if err := run.WaitSynced(ctx); err != nil {
		return err
	}

	status, err := run.Status(ctx)
	if err != nil {
		return err
	}
	if resumed {
		fmt.Fprintf(out, "Resumed from %d stored rows and fetched only %d.\n", stored, status.Received)
	} else {
		fmt.Fprintf(out, "First sync: fetched %d rows. Run this again to resume.\n", status.Received)
	}

	open, err := cache.View[todo](run).Find(ctx, query.Eq("done", false).OrderByDesc("id").Limit(3))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s has %d todos. The newest open ones:\n", path, status.Rows)
	for _, t := range open {
		fmt.Fprintf(out, "  %d %s\n", t.ID, t.Title)
	}
	return nil
}
