package sqltap

import (
	"context"
	"database/sql/driver"
	"errors"

	"modernc.org/sqlite"
)

// OnCopy calls fn ahead of each table that a connection inserts into outside its own
// database. That reaches inside VACUUM INTO, which is one statement to a [Hook].
func OnCopy(inner driver.Connector, fn func(table string)) driver.Connector {
	return copyConnector{inner, fn}
}

type copyConnector struct {
	driver.Connector
	fn func(table string)
}

func (c copyConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	err = conn.(sqlite.AuthorizerRegisterer).RegisterAuthorizer(func(action sqlite.AuthorizerActionCode, table, _, schema, _ string) sqlite.AuthorizerReturnCode {
		if action == sqlite.AuthInsert && schema != "main" && table != "sqlite_master" {
			c.fn(table)
		}
		return sqlite.AuthorizerOK
	})
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
