package sqltap

import (
	"context"
	"database/sql/driver"
	"strings"
	"sync/atomic"

	"modernc.org/sqlite"
)

// WrapForeign is [Wrap] for a database other than SQLite. With no authorizer to ask, it goes by a
// statement's first words, and knows only Begins, Commits, RollsBackToSavepoint and Inserts.
func WrapForeign(inner driver.Connector, hook Hook) driver.Connector {
	return foreignConnector{inner, hook, new(atomic.Int64)}
}

type foreignConnector connector

// foreignConn passes on what a driver needs to convert its arguments.
type foreignConn struct {
	driver.Conn
	driver.NamedValueChecker
	directCalls
}

func (c foreignConnector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	id := c.conns.Add(1)
	tap := func(ctx context.Context, query string, args []driver.NamedValue, run func() error) error {
		return c.hook(ctx, Statement{Conn: id, SQL: query, Args: args, actions: byFirstWords(query)}, run)
	}
	return foreignConn{inner, inner.(driver.NamedValueChecker), directCalls{inner.(direct), tap}}, nil
}

func byFirstWords(query string) []action {
	words := append(strings.Fields(query), "", "", "")
	switch {
	case words[0] == "BEGIN", words[0] == "COMMIT":
		return []action{{sqlite.AuthTransaction, words[0], ""}}
	case words[0] == "ROLLBACK" && words[1] == "TO":
		return []action{{sqlite.AuthSavepoint, words[0], ""}}
	case words[0] == "INSERT":
		return []action{{sqlite.AuthInsert, words[2], ""}}
	}
	return nil
}
