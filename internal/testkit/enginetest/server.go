package enginetest

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A Server is a data set in memory with a log of its changes. The zero value is empty.
type Server struct {
	mu      sync.Mutex
	rows    map[[2]string]source.Change
	log     [][]source.Change // by transaction; a token is a length of it
	oldest  int               // tokens below it must start over
	changed chan struct{}
}

// Put returns the change that stores a row of the default table.
func Put(key, row string) source.Change { return source.Change{Key: key, Value: []byte(row)} }

// Delete returns the change that removes a row of the default table.
func Delete(key string) source.Change { return source.Change{Op: source.Delete, Key: key} }

// Commit applies puts and deletes as one transaction, and returns its ID.
func (s *Server) Commit(changes ...source.Change) (id uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.commit(changes)
}

// StartOver is Commit, but every client must fetch everything again to see it.
func (s *Server) StartOver(changes ...source.Change) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.oldest = int(s.commit(changes))
}

func (s *Server) commit(changes []source.Change) uint64 {
	if s.rows == nil {
		s.rows = map[[2]string]source.Change{}
	}
	for _, c := range changes {
		s.rows[[2]string{c.Table, c.Key}] = c
		if c.Op == source.Delete {
			delete(s.rows, [2]string{c.Table, c.Key})
		}
	}
	s.log = append(s.log, changes)
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
	return uint64(len(s.log))
}

// A Call is one request to a [Source].
type Call struct {
	Pull   source.Request
	Subset *query.Query // nil for a pull
}

// A Source serves a [Server] in any mode. It answers each subset with all the rows of its
// table, as a source may.
type Source struct {
	Server *Server
	// Info gets a default Identity and the Subsets that its mode needs.
	Info source.Info
	// Before runs when a request arrives, and After once its answer has been written but
	// not returned. Either may block, or fail the request.
	Before, After func(ctx context.Context, call Call) error
	// Answer, if it is set, answers pulls in place of Server, Before and After.
	Answer func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error)
	// Push, if it is set, makes each connection a [source.Pusher].
	Push func(ctx context.Context, batch []source.Mutation) (source.PushResult, error)
}

// Describe implements [source.Source].
func (s Source) Describe() (source.Info, error) {
	if s.Info.Identity == "" {
		s.Info.Identity = "test"
	}
	if s.Info.Subsets == 0 && s.Info.Mode != "" && s.Info.Mode != source.Eager {
		s.Info.Subsets = source.Buffering | source.Streaming
	}
	return s.Info, nil
}

// Open implements [source.Source].
func (s Source) Open(context.Context, source.Env) (source.Conn, error) {
	if s.Push != nil {
		return pusher{s}, nil
	}
	return s, nil
}

type pusher struct{ Source }

func (p pusher) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	return p.Source.Push(ctx, batch)
}

// Close implements [source.Conn].
func (Source) Close() error { return nil }

type answer struct {
	reset   bool
	changes []source.Change
	result  source.Result
}

// Pull implements [source.Conn].
func (s Source) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	if s.Answer != nil {
		return s.Answer(ctx, req, w)
	}
	return s.serve(ctx, Call{Pull: req}, w, func() (answer, error) {
		for {
			a, changed := s.Server.since(req, s.Info.Mode != source.OnDemand)
			if changed == nil {
				return a, nil
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return answer{}, ctx.Err()
			}
		}
	})
}

// since returns the answer to a pull, or a channel to wait on for one.
func (s *Server) since(req source.Request, whole bool) (a answer, wait <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	from, err := strconv.Atoi(string(req.Token))
	a.result.Token = strconv.AppendInt(nil, int64(len(s.log)), 10)
	if err != nil || from < s.oldest {
		next := uint64(len(s.log) + 1)
		a.reset, a.result.Horizon = req.Token != nil, &source.Horizon{Min: next, Max: next}
		if whole {
			a.changes = slices.Collect(maps.Values(s.rows))
		}
		return a, nil
	}
	if from == len(s.log) && req.Wait {
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		return a, s.changed
	}
	for i := from; i < len(s.log); i++ {
		a.changes, a.result.Transactions = append(a.changes, s.log[i]...), append(a.result.Transactions, uint64(i+1))
	}
	return a, nil
}

// Load implements [source.Loader].
func (s Source) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	return s.serve(ctx, Call{Subset: &req.Subset}, w, func() (answer, error) {
		s.Server.mu.Lock()
		defer s.Server.mu.Unlock()
		a := answer{result: source.Result{Token: req.Token}}
		for _, row := range s.Server.rows {
			if row.Table == req.Subset.Table {
				a.changes = append(a.changes, row)
			}
		}
		return a, nil
	})
}

func (s Source) serve(ctx context.Context, call Call, w source.Writer, prepare func() (answer, error)) (source.Result, error) {
	if s.Before != nil {
		if err := s.Before(ctx, call); err != nil {
			return source.Result{}, err
		}
	}
	a, err := prepare()
	if err == nil && a.reset {
		err = w.Reset(ctx)
	}
	for _, c := range a.changes {
		if err == nil {
			err = w.Write(ctx, c)
		}
	}
	if err == nil && s.After != nil {
		err = s.After(ctx, call)
	}
	return a.result, err
}
