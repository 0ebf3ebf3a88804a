package postgres

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/claimcache/claimcache/internal/base/wall"
)

//go:embed warden.sql
var wardenSQL string

// A warden is a statement that runs on the server for as long as one replication connection lasts.
// The server ends that connection when the client is killed or freezes, and the statement goes on
// without the client. It then removes the two things that the server would not:
//
//   - A view, with its locks. No timeout ends a process that is blocked in sending to a Unix socket.
//   - A publication that has no slot, which would make updates fail if its table lost its key.
type warden struct {
	config   *config
	viewLock int64 // the advisory lock by which it finds a view

	conn  *pgconn.PgConn
	ended chan struct{} // closed once the statement or its connection has ended
}

// guard starts a warden for a replication connection, in place of any other.
func (c *conn) guard(ctx context.Context, r *replicator) error {
	c.leaveWarden()
	ctx, cancel := wall.WithTimeout(ctx, c.env.Clock, answerTimeout, errNoAnswer)
	defer cancel()
	streamLock := rand.Int64()
	if err := r.conn.Exec(ctx, fmt.Sprintf("SELECT pg_advisory_lock(%d)", streamLock)).Close(); err != nil {
		return err
	}
	w := &warden{config: c.config.Copy(), viewLock: rand.Int64()}
	set(w.config, map[string]string{
		"claimcache.stream_lock": fmt.Sprint(streamLock), "claimcache.stream_pid": fmt.Sprint(r.conn.PID()),
		"claimcache.owner_lock": fmt.Sprint(lockOf(c.owner)), "claimcache.owner": c.owner, "claimcache.view_lock": fmt.Sprint(w.viewLock),
		// It must neither find out nor be told by a failed notice that its client has gone.
		"client_connection_check_interval": "0", "client_min_messages": "error",
		"lock_timeout": lockTimeout,
	})
	if err := w.start(ctx); err != nil {
		return fmt.Errorf("starting the statement that cleans up after a client: %w", err)
	}
	c.warden = w
	return nil
}

// start returns once the statement is running. It reads the connection itself, since pgconn would
// cancel the statement when that is closed.
func (w *warden) start(ctx context.Context) error {
	conn, err := pgconn.ConnectConfig(ctx, &w.config.Config)
	if err != nil {
		return connectError{err}
	}
	hangUp := func() { _ = conn.Conn().Close() }
	defer context.AfterFunc(ctx, hangUp)()
	conn.Frontend().Send(&pgproto3.Query{String: wardenSQL})
	err = conn.Frontend().Flush()
	if err == nil {
		err = awaitMessage[*pgproto3.NoticeResponse](conn)
	}
	if err != nil {
		hangUp()
		if hasCode(err, insufficientPrivilege) {
			return missing(err.Error(), "GRANT USAGE ON LANGUAGE plpgsql TO %s", quote(w.config.User))
		}
		return err
	}
	ended := make(chan struct{})
	w.conn, w.ended = conn, ended
	go func() {
		defer close(ended)
		_ = awaitMessage[*pgproto3.CommandComplete](conn) // however it has ended, the next view starts it again
		hangUp()
	}()
	return nil
}

func awaitMessage[M pgproto3.BackendMessage](conn *pgconn.PgConn) error {
	for {
		message, err := conn.Frontend().Receive()
		if err != nil {
			return err
		}
		switch m := message.(type) {
		case M:
			return nil
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(m)
		}
	}
}

// revive starts the statement again if it has ended, as when an administrator has cancelled it.
func (w *warden) revive(ctx context.Context) error {
	select {
	case <-w.ended:
		return w.start(ctx)
	default:
		return nil
	}
}

// leaveWarden lets the warden finish by itself.
func (c *conn) leaveWarden() {
	if c.warden != nil {
		_ = c.warden.conn.Conn().Close()
		<-c.warden.ended
		c.warden = nil
	}
}

// dismissWarden ends the warden, for a client that is about to clean up after itself.
func (c *conn) dismissWarden(ctx context.Context) {
	if c.warden == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	if c.warden.conn.CancelRequest(ctx) == nil {
		select {
		case <-c.warden.ended:
		case <-ctx.Done():
		}
	}
	c.leaveWarden()
}
