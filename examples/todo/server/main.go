// Command server is the todo example's server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/examples/todo/internal/todo"
	"github.com/claimcache/claimcache/query"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen")
	db := flag.String("db", "todo-server.db", "a SQLite file, or a postgres:// URL")
	web := flag.String("web", "examples/todo/web", "the folder of the web page")
	flag.Parse()
	if err := serve(*addr, *db, *web); err != nil {
		log.Fatal(err)
	}
}

func serve(addr, db, web string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store := authority.SQLite(db)
	if strings.Contains(db, "://") {
		store = postgres.Store(db)
	}
	todos, err := authority.Open(ctx, store, authority.Config{
		Authenticate: authority.Anonymous, // lets everyone in: replace it before you leave loopback
		Mutators:     todo.Mutators(),
		Default:      authority.Tables(todo.Table), // for the terminal
		Queries: []authority.Query{ // for the web page
			authority.DefineQuery("todos", func(authority.Identity, any) (query.Query, error) { return query.All().From(todo.Table), nil }),
		},
	})
	if err != nil {
		return err
	}
	defer todos.Close()
	mux := http.NewServeMux()
	mux.Handle("/", todos)
	mux.Handle("/zero/", zero.Handler(todos, zero.Config{}))
	servePage(mux, web)

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("serving on http://%s\n", listener.Addr())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // clients send again what this cuts off
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
