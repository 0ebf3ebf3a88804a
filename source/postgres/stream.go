package postgres

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

const (
	// reportEvery is the pause between reports to the server, which answers each.
	reportEvery = 10 * time.Second
	// silentReports is how many in a row the server may leave unanswered.
	silentReports = 12
	// idleReports is how many may pass between steps, with the copy getting no further. Then the
	// connection ends, since its slot keeps the server's log from being removed.
	idleReports = 60
	// A server that is shutting down asks for reports without pause until all that it has sent is
	// acknowledged, or the connection ends. Any other asks only when none has come for long.
	shutdownRequests = 10
)

var (
	errSilent   = errors.New("the server has stopped answering on the replication connection")
	errIdle     = errors.New("the replication connection was closed, since the copy got no further")
	errShutdown = errors.New("the server is shutting down")
)

// A stream is a replication connection that has started. One goroutine fills its backlog, and
// another reports to the server, so that a slow step does not make the server give up.
type stream struct {
	slot, boot string
	backlog    *backlog

	// These belong to the steps.
	catalog catalog
	layouts map[uint32]layouts // by relation, for the description that was last used
	// trusted says that the stream is known to have the history of the stored rows. Acknowledging
	// any sooner would drop the evidence that it does not.
	trusted  bool
	returned lsn // the furthest that a pull has got

	conn     *pgconn.PgConn
	config   *config
	stop     context.CancelFunc
	running  sync.WaitGroup
	urgent   chan struct{} // asks for a report now
	acked    atomic.Uint64
	inStep   atomic.Bool
	idle     atomic.Int32 // see idleReports
	silent   atomic.Int32
	requests atomic.Int32
}

// A history is what a stream must show to be the one that a token came from.
type history struct {
	last    landmark
	reached lsn  // nothing lies between last and this
	awaited bool // last has yet to come
}

// follow takes over a connection whose slot has confirmed a place.
func (c *conn) follow(replication *pgconn.PgConn, at *token, confirmed lsn, tables catalog) *stream {
	life, stop := context.WithCancel(context.Background())
	s := &stream{
		slot: at.Slot, boot: at.Boot, backlog: newBacklog(confirmed), catalog: tables, layouts: map[uint32]layouts{},
		conn: replication, config: c.config, stop: stop, urgent: make(chan struct{}, 1),
	}
	s.acked.Store(uint64(confirmed))
	s.inStep.Store(true)
	r := &receiver{stream: s, history: history{at.Last, at.Reached, confirmed <= at.Last.Commit}}
	r.relations = map[uint32]*pglogrepl.RelationMessage{}
	s.running.Go(func() { r.receive(life) })
	s.running.Go(func() { s.report(life, c.env.Clock) })
	return s
}

// close returns once the server has let go of the slot, if it answers.
func (s *stream) close() {
	s.stop()
	s.running.Wait()
	_ = s.conn.Conn().Close()
}

func (s *stream) fail(err error) {
	s.backlog.fail(err)
	s.stop()
}

// acknowledge lets the server forget the transactions before a place.
func (s *stream) acknowledge(before lsn) {
	if s.trusted && uint64(before) > s.acked.Load() {
		s.acked.Store(uint64(before))
		s.backlog.release(before)
		signal(s.urgent)
	}
}

func (s *stream) report(life context.Context, clock source.Clock) {
	send := func(ask bool) {
		status := pglogrepl.StandbyStatusUpdate{WALWritePosition: lsn(s.acked.Load()), ReplyRequested: ask}
		if err := pglogrepl.SendStandbyStatusUpdate(life, s.conn, status); err != nil {
			s.fail(err)
		}
	}
	for due := clock.After(reportEvery); life.Err() == nil; {
		select {
		case <-life.Done():
		case <-s.urgent:
			send(false)
		case <-due:
			due = clock.After(reportEvery)
			s.checkHealth(life)
			send(true)
		}
	}
	_ = s.conn.Conn().SetDeadline(time.Now().Add(closeTimeout))
	send(false)
	s.conn.Frontend().Send(&pgproto3.Terminate{})
	_ = s.conn.Frontend().Flush() // the receiver ends either way
}

func (s *stream) checkHealth(life context.Context) {
	s.requests.Store(0)
	switch full := s.backlog.full(); {
	case full && s.serverIsStopping(life):
		s.fail(errShutdown)
	case !full && s.silent.Add(1) > silentReports:
		s.fail(errSilent)
	}
	if !s.inStep.Load() && s.idle.Add(1) > idleReports {
		s.fail(errIdle)
	}
}

// serverIsStopping finds out by trying to connect. While the backlog is full, nothing reads the
// requests that would tell, and the server's shutdown waits for this stream.
func (s *stream) serverIsStopping(life context.Context) bool {
	ctx, cancel := context.WithTimeout(life, closeTimeout)
	defer cancel()
	config, server := s.config.Config.Copy(), s.conn.Conn().RemoteAddr()
	config.DialFunc = func(ctx context.Context, _, _ string) (net.Conn, error) { // the URL may name others too
		return s.config.DialFunc(ctx, server.Network(), server.String())
	}
	conn, err := pgconn.ConnectConfig(ctx, config)
	if err == nil {
		hangUp(conn)
	}
	return hasCode(err, notAccepting)
}

// A receiver reads a stream's connection.
type receiver struct {
	*stream
	history   history
	begun     *pglogrepl.BeginMessage // nil between transactions
	relations map[uint32]*pglogrepl.RelationMessage
}

// receive reads until the connection ends, which is how close knows that the slot is free.
func (r *receiver) receive(life context.Context) {
	for {
		message, err := r.conn.Frontend().Receive()
		if err != nil {
			r.fail(fmt.Errorf("the replication connection has ended: %w", err))
			return
		}
		r.silent.Store(0)
		if life.Err() != nil {
			continue
		}
		if err := r.handle(message); err != nil {
			r.fail(err)
		}
		for r.backlog.full() && life.Err() == nil {
			select {
			case <-r.backlog.taken:
			case <-life.Done():
			}
		}
	}
}

func (r *receiver) handle(message pgproto3.BackendMessage) (err error) {
	defer func() {
		if recover() != nil { // pglogrepl does not check lengths
			err = jsonstream.Malformed("a replication message is cut short or out of place")
		}
	}()
	switch m := message.(type) {
	case *pgproto3.ErrorResponse:
		return pgconn.ErrorResponseToPgError(m)
	case *pgproto3.CopyDone, *pgproto3.CommandComplete:
		return errShutdown
	case *pgproto3.CopyData:
		if m.Data[0] == pglogrepl.PrimaryKeepaliveMessageByteID {
			return r.keepalive(m.Data[1:])
		}
		return r.data(m.Data[1:])
	}
	return nil
}

func (r *receiver) keepalive(data []byte) error {
	m, err := pglogrepl.ParsePrimaryKeepaliveMessage(data)
	if err != nil {
		return jsonstream.Malformed("a keepalive: %v", err)
	}
	if m.ReplyRequested {
		if r.requests.Add(1) > shutdownRequests {
			return errShutdown
		}
		signal(r.urgent)
	}
	if r.begun != nil {
		return nil
	}
	if r.history.awaited && m.ServerWALEnd > r.history.last.Commit {
		return diverged()
	}
	r.backlog.advance(m.ServerWALEnd)
	return nil
}

func (r *receiver) data(data []byte) error {
	frame, err := pglogrepl.ParseXLogData(data)
	var message pglogrepl.Message
	if err == nil {
		message, err = pglogrepl.Parse(frame.WALData)
	}
	if err != nil {
		return jsonstream.Malformed("a replication message: %v", err)
	}
	if begin, ok := message.(*pglogrepl.BeginMessage); ok {
		r.begun = begin
		if !r.history.allows(landmark{begin.FinalLSN, begin.CommitTime.UnixMicro()}) {
			return diverged()
		}
	}
	const growth, overhead = 4, 128 // roughly, from a message's bytes to its memory
	r.backlog.add(event{message, r.relationOf(message), r.begun.FinalLSN, r.begun.Xid, growth*len(data) + overhead})
	if commit, ok := message.(*pglogrepl.CommitMessage); ok {
		r.begun = nil
		r.backlog.advance(commit.TransactionEndLSN)
	}
	return nil
}

// relationOf takes note of a description, and returns the one in force for a change to a row.
func (r *receiver) relationOf(message pglogrepl.Message) *pglogrepl.RelationMessage {
	switch m := message.(type) {
	case *pglogrepl.RelationMessage:
		r.relations[m.RelationID] = m
	case *pglogrepl.InsertMessage:
		return r.relations[m.RelationID]
	case *pglogrepl.UpdateMessage:
		return r.relations[m.RelationID]
	case *pglogrepl.DeleteMessage:
		return r.relations[m.RelationID]
	}
	return nil
}

// allows reports whether the next transaction of the stream fits the history. A server that was
// restored from a copy of its disk has its old slots and timeline, and only this gives it away.
func (h *history) allows(next landmark) bool {
	switch {
	case next.Commit < h.last.Commit:
		return true
	case next == h.last:
		h.awaited = false
		return true
	}
	return !h.awaited && next.Commit >= h.reached
}

// hangUp closes a connection that no stream has taken over.
func hangUp(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = conn.Close(ctx) // it is closed either way
	select {
	case <-conn.CleanupDone():
	case <-ctx.Done():
	}
}
