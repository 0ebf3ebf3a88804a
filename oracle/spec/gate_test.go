package spec

import (
	"context"
	"database/sql/driver"
	"errors"

	modernc "modernc.org/sqlite"
)

// A store reclaims in the background, at moments that no trace could name. The gate
// refuses those queries, so that only the Reclaim step reclaims.

type stepKey struct{}

func inStep(ctx context.Context) context.Context { return context.WithValue(ctx, stepKey{}, true) }

var errNotInStep = errors.New("this query belongs to no step")

type (
	gate      struct{ driver.Connector }
	gatedConn struct{ driver.Conn }
	gatedStmt struct{ statement }
	statement interface {
		driver.Stmt
		driver.StmtExecContext
		driver.StmtQueryContext
	}
)

func newGate(dsn string) (driver.Connector, error) {
	connector, err := modernc.NewConnector(dsn)
	return gate{connector}, err
}

func (g gate) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := g.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return gatedConn{conn}, nil
}

func (c gatedConn) Prepare(query string) (driver.Stmt, error) {
	stmt, err := c.Conn.Prepare(query)
	if err != nil {
		return nil, err
	}
	return gatedStmt{stmt.(statement)}, nil
}

func (s gatedStmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	if ctx.Value(stepKey{}) == nil {
		return nil, errNotInStep
	}
	return s.statement.QueryContext(ctx, args)
}
