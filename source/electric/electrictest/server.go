// Package electrictest is an in-process Electric server with tables of its own, for
// tests, examples and benchmarks.
//
//	srv, err := electrictest.Start(electrictest.Options{})
//	defer srv.Close()
//	err = srv.CreateTable("todos", "id int8 primary key, title text, done bool")
//	txid, err := srv.Insert("todos", electrictest.Row{"id": 1, "title": "pack", "done": false})
//	shape := electric.Shape{URL: srv.URL, Table: "todos"}
//
// It serves chunked snapshots, long polls, where with params, columns, replica,
// changes-only logs, subsets and tags. Handles and offsets depend only on the
// transactions so far, so a client can resume from a new server that has repeated
// them.
//
// A where clause may use AND, OR, NOT, comparisons, IS NULL, IN, LIKE and ::text.
// IN (SELECT column FROM table WHERE …) may stand in an OR of ANDs. Text sorts
// without regard to case first, as under most Postgres collations. There is no SSE
// and no ALTER TABLE, and every version of every row stays in memory.
package electrictest

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/claimcache/claimcache/source"
)

// Options configure a [Server]. The zero value is ready for use.
type Options struct {
	// Addr is the loopback address to listen on. The default has a free port.
	Addr string
	// Secret, if set, is what each request's secret parameter must be.
	Secret string
	// ChunkBytes is roughly the size at which a response is cut. The default is 10 MiB.
	ChunkBytes int
	// LongPoll is how long a live request waits for a change. The default is 20 s.
	LongPoll time.Duration
	// Clock times long polls. The default is the real one.
	Clock source.Clock
	// Wrap, if set, puts a handler in front of the server, as a proxy would.
	Wrap func(http.Handler) http.Handler
}

// Stats counts what a [Server] has done.
type Stats struct {
	Requests  int // all requests, failed and held ones too
	Snapshots int // requests for a shape from its start
	Subsets   int // subsets answered
	Rows      int // inserts, updates and deletes sent
	Live      int // live requests waiting now
	Held      int // requests held now
}

// A Server is a database and the Electric in front of it. It is safe for concurrent
// use.
type Server struct {
	// URL is the base URL, such as http://127.0.0.1:49152.
	URL string

	options Options
	handler http.Handler
	http    *http.Server  // nil unless it listens
	done    chan struct{} // closed once http has stopped accepting

	mu       sync.Mutex
	changed  chan struct{} // closed and replaced by each commit, release and change of stats
	db       database
	shapes   map[string]*shape // the current one for each definition
	stats    Stats
	failures []failure
	holds    int
	lags     int
	lagAt    int // while lags > 0, the commits that logs may have
}

type failure struct {
	count, status int
	retryAfter    time.Duration
}

// New returns a server with no tables that does not listen, and so has no URL. Hand it requests
// through [Server.ServeHTTP], as a test in a [testing/synctest] bubble must.
func New(options Options) *Server {
	options.ChunkBytes = cmp.Or(options.ChunkBytes, 10<<20)
	options.LongPoll = cmp.Or(options.LongPoll, 20*time.Second)
	s := &Server{options: options, changed: make(chan struct{}), db: newDatabase(), shapes: map[string]*shape{}}
	s.handler = http.HandlerFunc(s.serve)
	if options.Wrap != nil {
		s.handler = options.Wrap(s.handler)
	}
	return s
}

// ServeHTTP answers one request.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.handler.ServeHTTP(w, r) }

// Start starts a server with no tables.
func Start(options Options) (*Server, error) {
	addr, err := net.ResolveTCPAddr("tcp", cmp.Or(options.Addr, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	if !addr.IP.IsLoopback() {
		return nil, errors.New("electrictest: Addr must be a loopback address, such as 127.0.0.1:3000")
	}
	listener, err := net.ListenTCP("tcp", addr)
	if err != nil {
		return nil, err
	}
	s := New(options)
	s.URL, s.done = "http://"+listener.Addr().String(), make(chan struct{})
	s.http = &http.Server{Handler: s}
	go func() {
		defer close(s.done)
		_ = s.http.Serve(listener) // it ends with Close
	}()
	return s, nil
}

// Close stops the server and cuts its connections.
func (s *Server) Close() {
	if s.http != nil {
		_ = s.http.Close()
		<-s.done
	}
}

// update runs f under the lock and wakes whoever waits.
func (s *Server) update(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.wake()
}

func (s *Server) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}

// MustRefetch drops every shape, so that its clients get a 409 and start over.
func (s *Server) MustRefetch() {
	s.update(func() {
		for _, t := range s.db.tables {
			t.resetAt = len(s.db.commits)
		}
		s.db.commit(s.db.begin(), nil, "must-refetch")
	})
}

// Fail answers the next n requests with status, and with a Retry-After header if
// retryAfter is not zero. Requests that are already waiting go on.
func (s *Server) Fail(n, status int, retryAfter time.Duration) {
	if n > 0 {
		s.update(func() { s.failures = append(s.failures, failure{n, status, retryAfter}) })
	}
}

// Hold keeps every request unanswered until release is called, as a server that
// has gone silent would.
func (s *Server) Hold() (release func()) {
	s.update(func() { s.holds++ })
	return sync.OnceFunc(func() { s.update(func() { s.holds-- }) })
}

// Lag keeps new transactions out of logs until release is called, as slow
// replication would. Snapshots and subsets see them at once.
func (s *Server) Lag() (release func()) {
	s.update(func() {
		s.lagAt = s.replicated()
		s.lags++
	})
	return sync.OnceFunc(func() { s.update(func() { s.lags-- }) })
}

// replicated returns the last commit that logs may have.
func (s *Server) replicated() int {
	if s.lags > 0 {
		return s.lagAt
	}
	return s.db.now()
}

// Stats returns the counts so far.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stats
}

// Await waits until the counts satisfy done, so that a test need not sleep.
func (s *Server) Await(ctx context.Context, done func(Stats) bool) error {
	for {
		s.mu.Lock()
		stats, changed := s.stats, s.changed
		s.mu.Unlock()
		if done(stats) {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
