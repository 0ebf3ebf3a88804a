package sqlite

import (
	"database/sql"
	"errors"

	modernc "modernc.org/sqlite"
)

// ErrDenied refuses SQL that does more than read what it was offered.
var ErrDenied = errors.New("only a SELECT on collections is allowed")

// Untrusted is [Tx.Each] for SQL that a user wrote. SQLite refuses it unless all that it
// does is select, from tables that readable accepts. It is also given the innermost view, if any.
func (tx *Tx) Untrusted(query string, args []any, readable func(schema, table, view string) bool, fn func(*sql.Rows) error) error {
	if tx.finished() {
		return errFinished
	}
	denied := false
	err := tx.conn.authorize(func(action modernc.AuthorizerActionCode, table, _, schema, view string) modernc.AuthorizerReturnCode {
		switch {
		case action == modernc.AuthSelect, action == modernc.AuthFunction, action == modernc.AuthRecursive:
		case action == modernc.AuthRead && readable(schema, table, view):
		default:
			denied = true
			return modernc.AuthorizerDeny
		}
		return modernc.AuthorizerOK
	})
	if err != nil {
		return err
	}
	if err = tx.query(query, args, fn); err != nil && denied {
		err = ErrDenied
	}
	return errors.Join(err, tx.conn.authorize(nil))
}

// query goes through database/sql, which knows the types that users pass as arguments.
func (tx *Tx) query(query string, args []any, fn func(*sql.Rows) error) error {
	rows, err := tx.conn.conn.QueryContext(tx.scans, query, args...)
	if err != nil {
		return tx.conn.classify(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := fn(rows); err != nil {
			return err
		}
	}
	return tx.conn.classify(rows.Err())
}

func (c *conn) authorize(fn modernc.AuthorizerFn) error {
	return c.conn.Raw(func(driverConn any) error {
		registerer, ok := driverConn.(modernc.AuthorizerRegisterer)
		if !ok {
			return errors.New("the connector's connections have no RegisterAuthorizer method, so SQL cannot be kept read-only")
		}
		return registerer.RegisterAuthorizer(fn)
	})
}
