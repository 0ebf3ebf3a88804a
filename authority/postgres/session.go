package postgres

import (
	"context"
	"database/sql/driver"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/claimcache/claimcache/authority/internal/store"
)

func writerConfig(config *pgx.ConnConfig, witness *store.Witness) *pgx.ConnConfig {
	writer := config.Copy()
	// A frozen replica must not hold up every other writer for good.
	for name, value := range map[string]string{"lock_timeout": "10s", "idle_in_transaction_session_timeout": "30s"} {
		if _, set := writer.RuntimeParams[name]; !set {
			writer.RuntimeParams[name] = value
		}
	}
	// A writer that has waited for the lock must see what its holder wrote.
	writer.RuntimeParams["default_transaction_isolation"] = "read committed"
	writer.Tracer = tracer{witness}
	setAfterConnecting(writer)
	return writer
}

// setAfterConnecting takes a session's settings out of its startup message, since PgBouncer
// refuses a connection that has them there.
func setAfterConnecting(config *pgx.ConnConfig) {
	var settings [][][]byte
	for _, name := range []string{"search_path", "lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout", "default_transaction_isolation"} {
		if value, set := config.RuntimeParams[name]; set {
			settings = append(settings, [][]byte{[]byte(name), []byte(value)})
			delete(config.RuntimeParams, name)
		}
	}
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		for _, setting := range settings {
			if err := conn.ExecParams(ctx, "SELECT set_config($1, $2, false)", setting, nil, nil, nil).Read().Err; err != nil {
				return err
			}
		}
		return nil
	}
}

// A tracer shows a witness the error of every statement that fails.
type tracer struct{ witness *store.Witness }

func (tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (tracer) TracePrepareStart(ctx context.Context, _ *pgx.Conn, _ pgx.TracePrepareStartData) context.Context {
	return ctx
}

func (t tracer) TraceQueryEnd(_ context.Context, _ *pgx.Conn, end pgx.TraceQueryEndData) {
	_ = t.witness.Note(end.Err) // pgx itself returns it
}

func (t tracer) TracePrepareEnd(_ context.Context, _ *pgx.Conn, end pgx.TracePrepareEndData) {
	_ = t.witness.Note(end.Err) // pgx itself returns it
}

// planning keeps the app's statements out of pgx's cache. After an ALTER TABLE a cached one fails
// once, with errors that a wrong statement has too, and its mutation would be refused.
func planning(connector driver.Connector, config *pgx.ConnConfig) driver.Connector {
	if mode := config.DefaultQueryExecMode; mode != pgx.QueryExecModeCacheStatement && mode != pgx.QueryExecModeCacheDescribe {
		return connector // the connection string has turned the cache off
	}
	return planningConnector{connector}
}

type planningConnector struct{ driver.Connector }

func (c planningConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if pgxConn, ok := conn.(*stdlib.Conn); ok {
		return planningConn{pgxConn}, err
	}
	return conn, err
}

type planningConn struct{ *stdlib.Conn }

func (c planningConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.Conn.ExecContext(ctx, query, uncached(ctx, args))
}

func (c planningConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.Conn.QueryContext(ctx, query, uncached(ctx, args))
}

// uncached puts pgx's option to describe a statement afresh ahead of the app's arguments.
func uncached(ctx context.Context, args []driver.NamedValue) []driver.NamedValue {
	if store.IsOwn(ctx) {
		return args
	}
	return slices.Concat([]driver.NamedValue{{Value: pgx.QueryExecModeDescribeExec}}, args)
}
