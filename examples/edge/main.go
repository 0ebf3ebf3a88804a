// Edge serves an Electric table over HTTP. Start any number of workers on one file: they share
// one copy and one connection to Electric, and go on when either a worker or Electric is gone.
// The table needs the columns id and category.
//
//	go run ./examples/edge -electric http://127.0.0.1:3000 -addr 127.0.0.1:8081
//	go run ./examples/edge -electric http://127.0.0.1:3000 -addr 127.0.0.1:8082
//	curl '127.0.0.1:8082/products?category=tea'
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/electric"
)

func main() {
	path := flag.String("db", "edge.db", "the cache `file`, the same for every worker")
	url := flag.String("electric", "http://127.0.0.1:3000", "Electric's `URL`")
	addr := flag.String("addr", "127.0.0.1:8081", "where to listen")
	flag.Parse()
	if err := serve(*path, *url, *addr); err != nil {
		log.Fatal(err)
	}
}

func serve(path, url, addr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	db, err := cache.Open(ctx, path)
	if err != nil {
		return err
	}
	defer db.Close() // hands over the lead at once
	handler, err := worker(ctx, db, url)
	if err != nil {
		return err
	}
	server := &http.Server{Addr: addr, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// worker starts a run and returns its routes. Whether it leads or follows makes no difference to them.
func worker(ctx context.Context, db *cache.DB, url string) (http.Handler, error) {
	run, err := db.Sync(ctx, "products", electric.Shape{URL: url, Table: "products"}, cache.Index("category", "id"))
	if err != nil {
		return nil, err
	}
	products := cache.View[json.RawMessage](run)

	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", answer(func(ctx context.Context, r *http.Request) (json.RawMessage, error) {
		return products.Get(ctx, r.PathValue("id"))
	}))
	mux.Handle("GET /products", answer(func(ctx context.Context, r *http.Request) (p page, err error) {
		q := query.Eq("category", r.FormValue("category")).OrderBy("id").Limit(100)
		p.Rows, p.Next, err = products.Page(ctx, q.After(query.Cursor(r.FormValue("after"))))
		return p, err
	}))
	mux.Handle("GET /status", answer(func(ctx context.Context, _ *http.Request) (cache.Status, error) {
		return run.Status(ctx)
	}))
	return mux, nil
}

type page struct {
	Rows []json.RawMessage `json:"rows"`
	Next query.Cursor      `json:"next,omitempty"`
}

// answer sends what read returns as JSON, or its error as a status.
func answer[T any](read func(context.Context, *http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 10*time.Second) // a read waits for the very first load
		defer cancel()
		switch result, err := read(ctx, r); {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(result)
		case errors.Is(err, cache.ErrNotFound):
			http.NotFound(w, r)
		case errors.Is(err, query.ErrInvalid):
			http.Error(w, err.Error(), http.StatusBadRequest)
		default:
			log.Print(err)
			http.Error(w, "the copy cannot be read yet", http.StatusServiceUnavailable)
		}
	}
}
