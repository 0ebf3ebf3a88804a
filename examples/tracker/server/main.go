// Command server is the tracker's server. Its first start makes up the issues.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/examples/tracker/internal/sample"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen")
	path := flag.String("db", "tracker-server.db", "the SQLite file")
	n := flag.Int("issues", 100_000, "how many issues to make up")
	flag.Parse()
	issues, err := sample.Open(context.Background(), *path, *n)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("serving on http://%s", *addr)
	log.Fatal((&http.Server{Addr: *addr, Handler: issues, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}
