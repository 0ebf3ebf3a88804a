package zero

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

// slowLink is how many bytes a second the wait for a push allows for.
const slowLink = 16 << 10

// Push implements [source.Pusher]. It returns once the server has counted the mutations, and
// leaves their results to the pull that brings their rows.
func (c *conn) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	for _, m := range batch {
		if err := checkNumbers(m.Args); err != nil {
			return source.PushResult{}, fmt.Errorf("%w: %w", source.ErrBadMutation, err)
		}
	}
	for len(batch) > 0 {
		end := slices.IndexFunc(batch, func(m source.Mutation) bool { return m.Client != batch[0].Client })
		if end < 0 {
			end = len(batch)
		}
		if err := c.pushOfClient(ctx, batch[:end]); err != nil {
			return source.PushResult{}, c.client.Redact(err)
		}
		batch = batch[end:]
	}
	return source.PushResult{}, nil
}

func (c *conn) pushOfClient(ctx context.Context, batch []source.Mutation) error {
	first := batch[0]
	from, _ := resume(first.Token, first.Group) // without a cookie it only costs more
	var mutations []zerowire.Mutation
	for _, m := range batch {
		if m.Void {
			m.Name = wire.Void // the API server refuses a name that it does not know, which uses up the number
		}
		mutations = append(mutations, zerowire.Mutation{
			Type: zerowire.Custom, ID: m.Number, Client: m.Client, Name: m.Name,
			Args: []json.RawMessage{m.Args}, Timestamp: float64(m.CreatedAt.UnixMilli()),
		})
	}
	err := c.persist(ctx, func() error {
		s := c.speakFor(first.Client, from)
		// A purged group would still apply them, and no poke could say so.
		if err := s.await(ctx, hydrateWithin, func() bool { return s.poked }); err != nil {
			return err
		}
		return s.push(ctx, mutations)
	})
	return c.judgePush(zerowire.MutationID{Client: first.Client, ID: first.Number}, err)
}

// speakFor returns a socket of a client, since only that is told why its push has failed. It
// desires nothing, and resumes from the stored cookie so that it is not sent every row.
func (c *conn) speakFor(client string, from token) *socket {
	if s := c.socket; s == nil || s.client != client || s.from.Group != from.Group {
		c.hangUp()
		from.Got = nil // it stores no rows, so it need not know whether they are whole
		c.socket = c.open(greeting{from: from, client: client, init: zerowire.Init{Patch: []zerowire.QueryOp{}, Schema: c.schemaFor(from)}})
	}
	c.socket.update(func() { c.socket.take() })
	c.socket.used.Store(true)
	return c.socket
}

// judgePush returns the error of a push that began with first, as the engine must see it.
func (c *conn) judgePush(first zerowire.MutationID, err error) error {
	e, _ := said(err, zerowire.PushFailed)
	switch {
	case e.Reason == zerowire.OutOfOrder && c.gap == first:
		// Each earlier mutation had been counted before this one was sent.
		return fmt.Errorf("%w: it has gone backwards: %w", source.ErrForgotten, err)
	case e.Reason == zerowire.OutOfOrder:
		c.gap = first
	case errors.Is(err, errTooLarge):
		return fmt.Errorf("%w: %w", source.ErrBadMutation, err)
	}
	return err
}

// push sends mutations of the socket's own client, and returns once a poke has counted them.
func (s *socket) push(ctx context.Context, mutations []zerowire.Mutation) error {
	last, size := mutations[len(mutations)-1].ID, 0
	for _, m := range mutations {
		size += len(m.Args[0])
	}
	counted := func() bool { return s.applied[s.client] >= last }
	if s.is(counted) {
		return nil
	}
	err := send(ctx, s, zerowire.NamePush, zerowire.Push{
		Group: s.from.Group, Version: zerowire.PushVersion, RequestID: rand.Text(), Timestamp: float64(s.clock.Now().UnixMilli()), Mutations: mutations,
	})
	if err == nil {
		err = s.await(ctx, answerWithin+time.Duration(size/slowLink)*time.Second, counted)
	}
	if ctx.Err() != nil {
		s.fail(errClosed) // or the push's failure would pass for that of a later call
	}
	return err
}
