package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/claimcache/claimcache/source"
)

// A logServer serves the model's own states as a log, to an adapter such as an app would write. That
// adapter does what no other in the simulation does: it patches rows, returns early, sets checkpoints
// in a load, finds its token incompatible, and cannot tell that its server lags.
type logServer struct {
	sim *sim

	mu      sync.Mutex
	format  int           // of tokens
	oldest  int           // the first state that it has changes after
	changed chan struct{} // closed at the next news
}

// A logToken is a state, or with Loading the rows of it that come before the one at Next.
type logToken struct {
	Format, State int
	Loading       bool
	Next          int
}

// logEnds is what the server says of its log.
type logEnds struct{ format, oldest, newest int }

func (g *logServer) announce() {
	g.mu.Lock()
	defer g.mu.Unlock()
	close(g.changed)
	g.changed = make(chan struct{})
}

// ends answers a pull. One that may wait, and has every state, is answered at the next news.
func (g *logServer) ends(from logToken, wait bool) logEnds {
	g.mu.Lock()
	ends, changed := logEnds{g.format, g.oldest, g.sim.replicated()}, g.changed
	g.mu.Unlock()
	if !wait || ends.format != from.Format || ends.newest > from.State {
		return ends
	}
	select {
	case <-changed:
	case <-time.After(g.sim.reserve(40 * time.Second)):
	case <-g.sim.serving.Done():
	}
	return g.ends(from, false)
}

// write gives a transaction the number of its state. One that changes nothing has none.
func (g *logServer) write(before, after table) (uint64, error) {
	g.announce()
	if _, n := g.sim.present(); before != after {
		return uint64(n), nil
	}
	return 0, nil
}

func (g *logServer) undergo(step Step) error {
	defer g.announce()
	g.mu.Lock()
	defer g.mu.Unlock()
	switch step.Kind {
	case Reset:
		g.oldest = g.sim.replicated()
	case Reformat:
		g.format++
	case Lag:
		g.sim.lagFor(step, g.announce)
	default:
	}
	return nil
}

func (*logServer) ServeHTTP(w http.ResponseWriter, r *http.Request) { http.NotFound(w, r) }
func (*logServer) startsOver(*http.Request, []byte) bool            { return false }
func (*logServer) close() error                                     { return nil }
func (g *logServer) source(l *life) source.Source                   { return logAdapter{g, l} }

// A logAdapter is both the source and its connection.
type logAdapter struct {
	server *logServer
	*life
}

func (logAdapter) Describe() (source.Info, error) { return source.Info{Identity: "log"}, nil }
func (logAdapter) Close() error                   { return nil }

func (a logAdapter) Open(context.Context, source.Env) (source.Conn, error) { return a, nil }

func (a logAdapter) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	var at logToken
	if req.Token == nil {
		a.startOver()
	} else if err := json.Unmarshal(req.Token, &at); err != nil {
		return source.Result{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, a.sim.reserve(time.Minute))
	defer cancel()
	ends, cut, err := exchange(ctx, a.life, "log", func() logEnds { return a.server.ends(at, req.Wait) })
	switch {
	case err != nil || cut:
		return source.Result{}, errors.Join(err, errLink)
	case req.Token != nil && at.Format != ends.format:
		return source.Result{}, source.ErrIncompatible
	case req.Token == nil || at.State < ends.oldest:
		at = logToken{Format: ends.format, State: ends.newest, Loading: true}
		if err := w.Reset(ctx); err != nil {
			return source.Result{}, err
		}
	}
	var result source.Result
	if at.Loading {
		if err := a.load(ctx, at, w); err != nil {
			return result, err
		}
	}
	last := ends.newest
	if req.Early && !at.Loading && at.State+2 < last {
		last, result.Early = at.State+2, true
	}
	for n := at.State + 1; n <= last; n++ {
		if err := a.writeChanges(ctx, n, w); err != nil {
			return result, err
		}
		result.Transactions = append(result.Transactions, uint64(n))
	}
	if at.Loading || req.Confirm {
		result.Horizon = &source.Horizon{Min: uint64(last + 1), Max: uint64(last + 1)}
	}
	result.Token = []byte(text(logToken{Format: at.Format, State: last}))
	return result, nil
}

// load writes the rest of a state's rows, a few at a time.
func (a logAdapter) load(ctx context.Context, at logToken, w source.Writer) error {
	const page = 5
	for rows := a.sim.rowsAt(at.State); at.Next < keys; {
		if a.fate(a.gate(ctx, "page")) != delivered {
			return errLink
		}
		var err error
		for _, r := range rows[at.Next:min(at.Next+page, keys)] {
			if r.ID != "" {
				err = errors.Join(err, w.Write(ctx, source.Change{Key: r.ID, Value: []byte(text(r))}))
			}
		}
		at.Next += page
		if err != nil {
			return err
		}
		if err := w.Checkpoint(ctx, []byte(text(at))); err != nil {
			return err
		}
	}
	return nil
}

// writeChanges writes what has led to state n. It patches a row where that is enough.
func (a logAdapter) writeChanges(ctx context.Context, n int, w source.Writer) error {
	before := a.sim.rowsAt(n - 1)
	for i, r := range a.sim.rowsAt(n) {
		patched := before[i]
		patched.Group, patched.N, patched.By = r.Group, r.N, r.By
		c := source.Change{Key: key(i), Value: []byte(text(r))}
		switch {
		case r == before[i]:
			continue
		case r.ID == "":
			c.Op = source.Delete
		case r == patched:
			c.Op, c.Value = source.Patch, []byte(text(map[string]int{"g": r.Group, "n": r.N, "writer": r.By}))
		}
		if err := w.Write(ctx, c); err != nil {
			return err
		}
	}
	return nil
}
