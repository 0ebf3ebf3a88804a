package cachetest

import (
	"context"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// Describe implements [source.Source].
func (s *Server) Describe() (source.Info, error) {
	return source.Info{Identity: "cachetest", PushBatch: 100, Groups: true}, nil
}

// Open implements [source.Source].
func (s *Server) Open(context.Context, source.Env) (source.Conn, error) { return conn{s}, nil }

type conn struct{ server *Server }

// An answer is one state of the server. Its rows are nil if the client has them.
type answer struct {
	source.Result
	rows    map[rowID][]byte
	changed <-chan struct{}
}

func (s *Server) answer(token []byte) (answer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.offline {
		return answer{}, ErrOffline
	}
	a := answer{changed: s.changed}
	a.Token, a.Clients, a.Refused = []byte(s.token), maps.Clone(s.applied), slices.Clone(s.refusals)
	if string(token) != s.token {
		a.rows = maps.Clone(s.rows)
	}
	return a, nil
}

func (c conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	for {
		switch a, err := c.server.answer(req.Token); {
		case err != nil:
			return source.Result{}, err
		case a.rows != nil:
			return a.Result, list(ctx, a.rows, w)
		case !req.Wait:
			return a.Result, nil
		default:
			select {
			case <-a.changed:
			case <-ctx.Done():
				return source.Result{}, ctx.Err()
			}
		}
	}
}

func list(ctx context.Context, rows map[rowID][]byte, w source.Writer) error {
	if err := w.Replace(ctx); err != nil {
		return err
	}
	for id, value := range rows {
		if err := w.Write(ctx, source.Change{Table: id.table, Key: id.key, Value: rowjson.Restore(value)}); err != nil {
			return err
		}
	}
	return nil
}

// Push leaves it to the next pull to tell of refusals.
func (c conn) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	s := c.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.offline {
		return source.PushResult{}, ErrOffline
	}
	defer s.announce()
	for _, m := range batch {
		switch next := s.applied[m.Client] + 1; {
		case m.Number < next:
			continue
		case m.Number > next:
			return source.PushResult{}, source.ErrForgotten
		}
		switch err := s.serve(ctx, m); {
		case err != nil && ctx.Err() != nil: // a call that was cut short says nothing of the mutation
			return source.PushResult{}, ctx.Err()
		case err != nil:
			s.refusals = append(s.refusals, source.Refusal{Client: m.Client, Number: m.Number, Reason: err.Error(), Code: mutate.CodeOf(err)})
		}
		s.applied[m.Client] = m.Number
	}
	return source.PushResult{}, nil
}

func (conn) Close() error { return nil }
