// Mirror searches the issues of a paged JSON API, such as GitHub's, and still answers when the
// API is out of reach. It sends $MIRROR_TOKEN, if that is set.
//
//	go run ./examples/mirror https://api.github.com/repos/OWNER/NAME/issues crash
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

type issue struct {
	Number int    `json:"number"`
	Title  string `json:"title"`
}

type mirror struct {
	path, url, token string
	maxAge           time.Duration
	out, warnings    io.Writer
}

func main() {
	m := mirror{token: os.Getenv("MIRROR_TOKEN"), out: os.Stdout, warnings: os.Stderr}
	flag.StringVar(&m.path, "db", "mirror.db", "the cache `file`")
	flag.DurationVar(&m.maxAge, "max-age", 5*time.Minute, "ask the API only if the copy is older than this")
	flag.Parse()
	if flag.NArg() != 2 {
		log.Fatal("usage: mirror [-db FILE] [-max-age 5m] URL TEXT")
	}
	m.url = flag.Arg(0)
	if err := m.search(context.Background(), flag.Arg(1)); err != nil {
		log.Fatal(err)
	}
}

// search prints the newest issues whose titles contain text.
func (m mirror) search(ctx context.Context, text string) error {
	db, err := cache.Open(ctx, m.path)
	if err != nil {
		return err
	}
	defer db.Close()

	// By default, pages are found by their Link headers.
	run, err := db.Sync(ctx, "issues", poll.URL{URL: m.url, Key: []string{"number"}},
		cache.MaxAge(m.maxAge), cache.Index("number"), cache.Credentials(m.credentials))
	if err != nil {
		return err
	}
	if err := m.refresh(ctx, run); err != nil {
		return err
	}

	literal := strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`).Replace(text)
	found, err := cache.View[issue](run).Find(ctx, query.Like("title", "%"+literal+"%").OrderByDesc("number").Limit(20))
	for _, i := range found {
		fmt.Fprintf(m.out, "#%d %q\n", i.Number, i.Title)
	}
	return err
}

// refresh tries the API once. It fails only if there is no copy to fall back on.
func (m mirror) refresh(ctx context.Context, run *cache.Run) error {
	wait, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	stale := run.TrySync(wait)
	if stale == nil {
		return nil
	}
	status, err := run.Status(ctx)
	if err != nil || !status.Ready {
		return stale
	}
	fmt.Fprintf(m.warnings, "answering as of %s: %v\n", status.ConfirmedAt.Local().Format(time.DateTime), stale)
	return nil
}

func (m mirror) credentials(context.Context) (source.Credentials, error) {
	if m.token == "" {
		return source.Credentials{}, nil
	}
	return source.Credentials{Header: http.Header{"Authorization": {"Bearer " + m.token}}}, nil
}
