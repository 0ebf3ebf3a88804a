package zero

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

// turn is how long a run that is only waiting for changes leaves the group to another list of queries.
const turn = 10 * time.Second

// A pull waits until the socket has what a request asks for, and then takes its backlog.
type pull struct {
	*conn
	from    token
	want    wishes
	req     source.Request
	barrier bool

	news *backlog
}

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	p := &pull{conn: c, req: req, barrier: req.Fresh || req.Confirm}
	result, err := p.run(ctx, w)
	return result, c.client.Redact(c.blame(err, req.Subsets))
}

func (p *pull) run(ctx context.Context, w source.Writer) (result source.Result, err error) {
	p.from, err = resume(p.req.Token, p.req.Client)
	if err != nil {
		return result, err
	}
	p.want, err = p.wanted(p.req.Subsets)
	if err != nil {
		return result, err
	}
	err = p.persist(ctx, func() error { return p.receive(ctx, w) })
	var unprovable error
	if p.barrier && (hasKind(err, zerowire.PushFailed, zerowire.InvalidPush) || errors.Is(err, errBarrierLost)) {
		unprovable = p.client.Redact(fmt.Errorf("only a mutation can show that zero-cache has caught up with its database, and that failed: %w", err))
		p.barrier = false
		err = p.persist(ctx, func() error { return p.receive(ctx, w) })
	}
	if p.news != nil {
		defer p.news.rows.Close()
	}
	if err == nil {
		err = p.write(ctx, w)
	}
	if err != nil {
		if p.news != nil {
			p.hangUp() // it has gone on past what is stored
		}
		return result, err
	}

	next := p.from.after(p.news)
	next.OtherSchema = p.hasOtherSchema(p.from)
	if next.OtherSchema {
		next.SameKeys, _ = p.from.compareKeys(p.news)
	}
	p.socket.at = next.position
	result = p.news.findings(p.socket.client, p.client.Printable)
	result.Token, result.Unprovable, result.Unproven = next.encode(), unprovable, p.req.Confirm && unprovable != nil
	if result.Unproven {
		p.env.Logger.Warn("cannot confirm a write", "error", unprovable)
	}
	return result, nil
}

func (p *pull) write(ctx context.Context, w source.Writer) error {
	if p.news.cleared && p.req.Token != nil {
		if err := w.Reset(ctx); err != nil {
			return err
		}
	}
	return p.news.rows.replay(ctx, w)
}

// receive sets news, at the end of a poke that leaves every wanted query whole.
func (p *pull) receive(ctx context.Context, w source.Writer) error {
	s, isNew := p.follow(p.from, p.want)
	s.meter, _ = w.(source.Meter)
	if err := p.prepare(ctx, s, isNew); err != nil {
		return err
	}
	err := p.takeNews(ctx, s)
	if p.req.Wait && errors.Is(err, errDisplaced) {
		p.env.Logger.Warn("waiting for a turn", "error", err)
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-p.env.Clock.After(turn):
		}
	}
	return err
}

// takeNews waits for a backlog that can be stored, and takes it.
//
// A group that was begun with other keys may know a table's rows by other columns. It would send a change
// of our key as a put alone, and the old row would stay. Only a delete names those columns, so the
// queries are given up and asked for again until each table has had one. See [keys.ofID] and [keySign].
func (p *pull) takeNews(ctx context.Context, s *socket) error {
	patience := hydrateWithin
	if p.req.Wait {
		patience = 0
	}
	leastSign := func() keySign {
		if !p.hasOtherSchema(p.from) {
			return sameKey
		}
		_, least := p.from.compareKeys(&s.backlog)
		return least
	}
	for {
		var sign keySign
		err := s.obtain(ctx, p.want, patience, func() bool {
			due := s.backlog.pokes > 0 || !p.req.Wait
			sign = leastSign()
			if due && sign == sameKey {
				p.news = s.take()
			}
			return due
		})
		if err != nil || p.news != nil {
			return err
		}
		if sign == widerKey {
			return fmt.Errorf("%w: the server deletes a table's rows by more columns than its key has", errOtherKey)
		}
		if _, err := s.keepOnly(ctx, nil); err != nil {
			return err
		}
		if err := s.await(ctx, answerWithin, func() bool { return leastSign() != noDelete }); err != nil {
			return err
		}
	}
}

// prepare tells the server what has changed here, and waits for as much as the request asks.
func (p *pull) prepare(ctx context.Context, s *socket, isNew bool) error {
	dropped, err := s.keepOnly(ctx, p.want)
	if err != nil {
		return err
	}
	if err := p.acknowledge(ctx, s); err != nil {
		return err
	}
	if p.req.Wait && !isNew && !dropped {
		return nil
	}
	if err := s.obtain(ctx, p.want, hydrateWithin, func() bool { return true }); err != nil {
		return err
	}
	if p.barrier {
		return s.passBarrier(ctx)
	}
	if len(p.want) > 0 { // otherwise there is no row to be behind
		if err := s.catchUp(ctx); err != nil {
			return err
		}
	}
	if dropped || !isNew && !p.req.Lagging {
		return s.roundTrip(ctx)
	}
	return nil
}

// follow returns a socket whose pokes go on from a token, and reports whether it has just opened it.
func (c *conn) follow(from token, want wishes) (s *socket, isNew bool) {
	if c.socket != nil && c.socket.at == from.position {
		return c.socket, false
	}
	c.hangUp()
	// The client is new, since a copy of the file has the same token and must not close this socket.
	// Naming it as the only one ends the queries that earlier clients have left.
	g := greeting{from: from, client: wire.NewClient(c.env.Clock.Now()), keys: c.keys}
	if from.position == c.spoilt || !from.checkable(want) {
		g.from = token{position: position{Group: from.Group}, OtherSchema: from.OtherSchema}
	}
	g.init = zerowire.Init{Patch: []zerowire.QueryOp{}, Schema: c.schemaFor(g.from), ActiveClients: []string{g.client}}
	for _, hash := range slices.Sorted(maps.Keys(want)) {
		g.init.Patch = append(g.init.Patch, want[hash])
	}
	if c.onDemand == nil {
		g.only = c.fixed
	}
	c.socket = c.open(g)
	c.socket.at = from.position
	return c.socket, true
}

// acknowledge lets the server delete the results that are stored for good. The request's own token
// may never be committed, and a commit may be lost in a power cut.
func (p *pull) acknowledge(ctx context.Context, s *socket) error {
	due := false
	for client, last := range p.from.Results {
		due = due || s.acked[client] < last
	}
	if !due {
		return nil
	}
	secured, err := p.env.Copy.Secure(ctx)
	if err != nil {
		return err
	}
	stored, _ := resume(secured, p.from.Group) // one that cannot be read has no results
	for client, last := range stored.Results {
		if s.acked[client] >= last {
			continue
		}
		// Nothing is sent before the first poke, so the queue would fill.
		if err := s.await(ctx, hydrateWithin, func() bool { return s.poked }); err != nil {
			return err
		}
		if err := send(ctx, s, zerowire.NameAck, zerowire.MutationID{Client: client, ID: last}); err != nil {
			return err
		}
		s.acked[client] = last
	}
	return nil
}

var errBarrierLost = fmt.Errorf("it has not come back within %v; check that the API server counts a mutation whose name it does not know", answerWithin)

// passBarrier returns once the pokes have all that the database had at the call. No message of the
// protocol says that, but a mutation comes back through the database's log, behind all of it.
func (s *socket) passBarrier(ctx context.Context) error {
	s.barriers++
	barrier := zerowire.Mutation{Type: zerowire.Custom, ID: s.barriers, Client: s.client, Name: zerowire.Barrier, Args: []json.RawMessage{nil}}
	barrier.Timestamp = float64(s.clock.Now().UnixMilli())
	err := s.push(ctx, []zerowire.Mutation{barrier})
	if errors.Is(err, errLate) {
		return errBarrierLost
	}
	return err
}

// Load implements [source.Loader]. It only waits until the subset's query is got, so that a bad
// one fails its own reads. The pull after it writes the rows.
func (c *conn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	err := c.load(ctx, req, w)
	return source.Result{Token: req.Token}, c.client.Redact(c.blame(err, nil))
}

func (c *conn) load(ctx context.Context, req source.LoadRequest, w source.Writer) error {
	from, err := resume(req.Token, req.Client)
	if err != nil {
		return err
	}
	put, err := c.serving(req.Subset)
	if err != nil {
		return err
	}
	return c.persist(ctx, func() error {
		want := wishes{put.Hash: put}
		for _, subset := range req.Subsets {
			if other, err := c.serving(subset); err == nil { // the pull reports one that fails
				want[other.Hash] = other
			}
		}
		s, _ := c.follow(from, want)
		s.meter, _ = w.(source.Meter)
		if _, err := s.keepOnly(ctx, want); err != nil {
			return err
		}
		return s.obtain(ctx, wishes{put.Hash: put}, hydrateWithin, func() bool { return true })
	})
}
