package postgres_test

import (
	"context"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

// A barrier has a gate for each of some tables. The adapter passes that as it writes a row, in the
// middle of a read or of a transaction.
type barrier map[string]*enginetest.Gate

func (r *rig) untilHeld(gate *enginetest.Gate) {
	r.Helper()
	r.await("a call at a gate", func() bool { return gate.Held.Load() > 0 })
}

func shutGate() *enginetest.Gate {
	gate := &enginetest.Gate{}
	gate.Shut()
	return gate
}

type barred struct {
	postgres.Database
	barrier barrier
}

func (b barred) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	conn, err := b.Database.Open(ctx, env)
	return barredConn{conn, b.barrier}, err
}

type barredConn struct {
	source.Conn
	barrier barrier
}

func (c barredConn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	return c.Conn.Pull(ctx, req, barredWriter{w, c.barrier})
}

func (c barredConn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	return c.Conn.(source.Loader).Load(ctx, req, barredWriter{w, c.barrier})
}

type barredWriter struct {
	source.Writer
	barrier barrier
}

func (w barredWriter) Write(ctx context.Context, c source.Change) error {
	if gate := w.barrier[c.Table]; gate != nil {
		if err := gate.Pass(ctx); err != nil {
			return err
		}
	}
	return w.Writer.Write(ctx, c)
}
