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
	"github.com/claimcache/claimcache/examples/todo/internal/todo"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "where to listen")
	db := flag.String("db", "todo-server.db", "a SQLite file, or a postgres:// URL")
	flag.Parse()
	if err := serve(*addr, *db); err != nil {
		log.Fatal(err)
	}
}

func serve(addr, db string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	store := authority.SQLite(db)
	if strings.Contains(db, "://") {
		store = postgres.Store(db)
	}
	todos, err := authority.Open(ctx, store, authority.Config{
		Authenticate: authority.Anonymous, // lets everyone in: replace it before you leave loopback
		Mutators:     todo.Mutators(),
		Default:      authority.Tables(todo.Table),
	})
	if err != nil {
		return err
	}
	defer todos.Close()

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	fmt.Printf("serving on http://%s\n", listener.Addr())
	server := &http.Server{Handler: todos, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // clients send again what this cuts off
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
