// Command prometheus keeps a JSON file's rows in a cache, and serves the cache's metrics.
//
//	go run . app.db users.json
//	curl http://127.0.0.1:9464/metrics
package main

import (
	"context"
	"errors"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source/poll"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: prometheus DB ROWS.json")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:9464")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = serve(ctx, listener, os.Args[1], os.Args[2])
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, listener net.Listener, path, rows string) (err error) {
	m := newMetrics(time.Now)
	db, err := cache.Open(ctx, path, cache.Trace(m.trace))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	m.addFile(ctx, db) // ahead of Sync, so that no event is missed

	users, err := db.Sync(ctx, "users", poll.File{Path: rows, Key: []string{"id"}})
	if err != nil {
		return err
	}
	m.addRun("users", users)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", m.handler())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
