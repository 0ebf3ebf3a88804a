package cachetest

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/lock"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/write"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// ErrOffline is how requests fail while a server is offline.
var ErrOffline = errors.New("cachetest: the server is offline")

// A Server is an eager [source.Source] that takes mutations. It applies each once, in its client's
// order, and tells every client at once. It lists all its rows in each pull, so it suits fixtures
// and not benchmarks. It is safe for concurrent use, but a mutator must not call it.
type Server struct {
	mutators []mutate.Mutator

	mu       lock.Mutex // held while a mutator runs
	rows     map[rowID][]byte
	applied  map[string]int64 // by client, the last number used up
	refusals []source.Refusal
	token    string        // names the three fields above as they stand
	changed  chan struct{} // closed when the token changes, or the server goes offline
	offline  bool
	refusing error
}

// NewServer returns a server with a copy of the tables. It runs the mutators given and the
// built-in ones, and refuses a mutation of any other.
func NewServer(tables Tables, mutators ...mutate.Mutator) (*Server, error) {
	s := &Server{mutators: slices.Clone(mutators), rows: map[rowID][]byte{}, applied: map[string]int64{}, changed: make(chan struct{})}
	for _, m := range mutators {
		if err := write.CheckMutator(m); err != nil {
			return nil, err
		}
	}
	fixtures := s.begin()
	for name, table := range tables {
		for key, row := range table {
			if err := fixtures.Put(context.Background(), name, key, row); err != nil {
				return nil, err
			}
		}
	}
	fixtures.commit()
	s.announce()
	return s, nil
}

// Apply runs a mutator on the server's rows, with no client, and returns its error. If that is
// not nil, nothing changes. It tests a mutator alone, or plays another user. It takes any
// mutator, and works while the server is offline or refusing.
func (s *Server) Apply(ctx context.Context, call mutate.Call) error {
	if err := write.CheckMutator(call.Mutator); err != nil {
		return err
	}
	args, err := rowjson.Marshal(call.Args)
	if err != nil {
		return fmt.Errorf("the arguments of %q: %w", call.Mutator.Name(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.run(ctx, call.Mutator, args); err != nil {
		return err
	}
	s.announce()
	return nil
}

// SetOffline makes every request fail with [ErrOffline], those that are waiting too, or ends that.
// A run tries again after its backoff.
func (s *Server) SetOffline(offline bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offline = offline
	s.wake()
}

// Refuse makes the server refuse each mutation that reaches it from now on, as if its mutator had
// returned reason. A [mutate.Code] in that reaches the client. Nil ends the refusing.
func (s *Server) Refuse(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refusing = reason
}

func (s *Server) isOffline() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.offline
}

// serve runs a mutation that a client has pushed.
func (s *Server) serve(ctx context.Context, m source.Mutation) error {
	switch {
	case m.Void:
		return nil
	case s.refusing != nil:
		return s.refusing
	}
	for _, mutator := range slices.Concat(s.mutators, mutate.Builtins()) {
		if mutator.Name() == m.Name {
			return s.run(ctx, mutator, m.Args)
		}
	}
	return fmt.Errorf("cachetest: the server has no mutator %q; give it to NewServer", m.Name)
}

func (s *Server) run(ctx context.Context, m mutate.Mutator, args json.RawMessage) error {
	t := s.begin()
	if err := m.Run(ctx, t, args); err != nil {
		return err
	}
	t.commit()
	return nil
}

// announce takes a token that no other server has had, since a file may outlast its server.
func (s *Server) announce() {
	s.token = rand.Text()
	s.wake()
}

func (s *Server) wake() {
	close(s.changed)
	s.changed = make(chan struct{})
}
