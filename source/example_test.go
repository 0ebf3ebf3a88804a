package source_test

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Ticker is a source whose server gains a row each time that it is asked.
type Ticker struct{}

func (Ticker) Describe() (source.Info, error) {
	return source.Info{Identity: "ticker", Every: time.Hour}, nil
}

func (t Ticker) Open(context.Context, source.Env) (source.Conn, error) { return t, nil }

func (Ticker) Close() error { return nil }

// Pull keeps its place in the token, which the engine commits with the rows.
func (Ticker) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	last, err := strconv.Atoi(cmp.Or(string(req.Token), "0"))
	if err != nil {
		return source.Result{}, source.ErrIncompatible // the run starts over, in a new generation
	}
	key := strconv.Itoa(last + 1)
	err = w.Write(ctx, source.Change{Op: source.Put, Key: key, Value: fmt.Appendf(nil, `{"tick":%s}`, key)})
	return source.Result{Token: []byte(key)}, err
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	exitOn(err)
	defer os.RemoveAll(dir)
	db, err := cache.Open(ctx, filepath.Join(dir, "app.db"))
	exitOn(err)
	defer db.Close()

	for range 2 { // the second run goes on from the first one's token
		run, err := db.Sync(ctx, "ticks", Ticker{})
		exitOn(err)
		exitOn(run.WaitSynced(ctx))
		fmt.Println(cache.View[struct{ Tick int }](run).Find(ctx, query.All()))
		exitOn(run.Close())
	}
	// Output:
	// [{1}] <nil>
	// [{1} {2}] <nil>
}
