//go:build linux || darwin

package faults

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/oracle/internal/history"
	"github.com/claimcache/claimcache/query"
)

// A server is the child that runs the authority.
type server struct {
	*child
	authority *authority.Server
	sockets   http.Handler
}

func (s *server) do(o order, e *event) error {
	ctx := context.WithValue(context.Background(), purpose{}, o.Do)
	switch o.Do {
	case "open":
		return s.open(ctx, o)
	case "write":
		return s.authority.Write(ctx, func(tx *authority.Tx) error { return apply(ctx, tx, o.Write) })
	case "permit":
		s.authority.SetPermission(hide(o.Hidden))
		return nil
	case "prune":
		return s.authority.Prune(ctx, o.Age)
	case "read":
		// A write that changes nothing is the one way to see rows and SQL in one snapshot.
		return s.authority.Write(forEvidence(), func(tx *authority.Tx) error { return readDirectly(forEvidence(), tx, &e.Read) })
	}
	return unknown(o)
}

// userOf returns the user that a request's path starts with.
func userOf(r *http.Request) string { return strings.Split(r.URL.Path, "/")[1] }

func (s *server) open(ctx context.Context, o order) (err error) {
	store, wrap := authority.SQLite(o.Path), s.tap.wrap
	if o.Postgres != "" {
		store, wrap, s.tap.failure = postgres.Store(o.Postgres), s.tap.wrapPostgres, postgresError
	}
	s.authority, err = authority.Open(ctx, store, authority.Config{
		Authenticate:  func(r *http.Request) (authority.Identity, error) { return authority.Identity{User: userOf(r)}, nil },
		Mutators:      []mutate.Mutator{mutator()},
		Default:       authority.Tables(table),
		Queries:       []authority.Query{authority.DefineQuery(table, everyList)},
		Permission:    hide(o.Hidden),
		AllowRow:      func(authority.Identity, string, string, string) bool { return true },
		Clock:         &s.clock,
		Logger:        slog.New(slog.DiscardHandler),
		WrapConnector: wrap,
	})
	if err != nil {
		return err
	}
	err = s.authority.Write(ctx, func(tx *authority.Tx) error {
		_, err := tx.SQL().ExecContext(ctx, "CREATE TABLE IF NOT EXISTS journal (place INTEGER PRIMARY KEY, txn INTEGER)")
		return err
	})
	if err != nil {
		return err
	}
	s.sockets = zero.Handler(s.authority, zero.Config{})
	_ = os.Remove(o.Address) // a killed server leaves it
	listener, err := net.Listen("unix", o.Address)
	if err != nil {
		return err
	}
	go func() { _ = http.Serve(listener, s) }() // until it is killed
	return nil
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route, handler := path.Base(r.URL.Path), http.Handler(s.authority)
	if route == socketRoute {
		handler = s.sockets
	}
	handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), purpose{}, route)))
}

// everyList answers each subset of an on-demand client. Its limit is never reached, but keeps the
// client from asking for a window, so that every answer is a whole state that the checkers know.
func everyList(authority.Identity, struct{}) (query.Query, error) {
	return flatQuery().Limit(1000), nil
}

func hide(shelves map[string]string) authority.Permission {
	return func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
		if hidden := shelves[who.User]; hidden != "" {
			return query.Not(query.In("shelf", strings.Split(hidden, "")...)), nil
		}
		return query.All(), nil
	}
}

func readDirectly(ctx context.Context, tx *authority.Tx, r *history.Read) error {
	var lists []list
	if err := tx.Find(ctx, flatQuery(), &lists); err != nil {
		return err
	}
	journal, journalErr := selectAll[struct{ Txn int }](ctx, tx.SQL(), "SELECT txn FROM journal ORDER BY place")
	clients, clientsErr := selectAll[struct {
		ID       string
		Mutation int64
	}](ctx, tx.SQL(), "SELECT id, mutation FROM claimcache_clients")
	r.Rows, r.Last = rowsOf(lists), map[string]int64{}
	for _, entry := range journal {
		r.Journal = append(r.Journal, entry.Txn)
	}
	for _, c := range clients {
		r.Last[c.ID] = c.Mutation
	}
	return errors.Join(journalErr, clientsErr)
}

func selectAll[T any](ctx context.Context, tx *sql.Tx, statement string) (all []T, err error) {
	rows, err := tx.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	err = sqlx.StructScan(rows, &all)
	return all, err
}
