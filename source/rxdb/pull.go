package rxdb

import (
	"bytes"
	"context"
	"net/url"
	"strconv"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// writeSpan is how many milliseconds older than their event the documents of one push may be.
const writeSpan = 1000

// A conn pulls pages until it has caught up, and then follows the stream. Only a pull moves
// the checkpoint: the server may send events out of order, so none vouches for those before it.
type conn struct {
	endpoint
	stream *stream

	last   []byte  // the token of the last pull, unless that failed
	opened float64 // the checkpoint's time when the stream opened

	// longest is the most documents that a page has had. A server may cap its pages below PageSize,
	// so only a shorter page than that is known to be the last.
	longest int

	streamed float64 // the time of the newest event that was written
	unpulled int     // documents written from events since the last pull
}

// Close implements [source.Conn].
func (c *conn) Close() error {
	c.stream.listener.Close()
	return nil
}

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	// Events that went into a step which was not committed are gone, so it must pull.
	follows := req.Wait && req.Token != nil && bytes.Equal(req.Token, c.last)
	c.last = nil
	t, err := c.begin(ctx, req.Token, w)
	switch {
	case err != nil:
	case follows && !t.Whole.IsZero():
		t.checkpoint, err = c.follow(ctx, t, w)
	default:
		t.checkpoint, err = c.catchUp(ctx, t.checkpoint, w)
	}
	if err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	if t.Whole.IsZero() {
		t.Whole = wall.Now(c.env.Clock).UTC()
	}
	t.Streamed = c.streamed
	c.last = t.encode()
	return source.Result{Token: bytes.Clone(c.last)}, nil
}

// begin returns where a pull starts. That is from nothing once it is time to reconcile, since the
// server does not report every removal.
func (c *conn) begin(ctx context.Context, stored []byte, w source.Writer) (token, error) {
	if stored != nil {
		t, err := parseToken(stored)
		if err != nil || t.Whole.IsZero() || wall.At(t.Whole).Within(c.server.Reconcile, wall.Now(c.env.Clock)) {
			return t, err
		}
	}
	return token{}, w.Reset(ctx)
}

// catchUp writes every document after a checkpoint.
func (c *conn) catchUp(ctx context.Context, at checkpoint, w source.Writer) (checkpoint, error) {
	c.unpulled = 0
	for {
		next, n, err := c.page(ctx, at, w)
		switch {
		case err != nil || n == 0:
			return at, err
		case next == at || next.LWT < at.LWT:
			return at, jsonstream.Malformed("the server sent documents, but its checkpoint did not advance")
		case n < c.longest:
			return next, nil
		}
		c.longest = n
		if err := w.Checkpoint(ctx, (token{checkpoint: next}).encode()); err != nil {
			return at, err
		}
		at = next
	}
}

func (c *conn) page(ctx context.Context, at checkpoint, w source.Writer) (next checkpoint, n int, err error) {
	params := url.Values{"lwt": {strconv.FormatFloat(at.LWT, 'f', -1, 64)}, "id": {at.ID}, "limit": {strconv.Itoa(c.server.PageSize)}}
	resp, err := c.call(ctx, fetch.Request{URL: c.url.JoinPath("pull"), Params: params, Accept: "application/json"})
	if err != nil {
		return at, 0, err
	}
	defer resp.Body.Close()
	next, err = readPage(resp.Body, c.server.Key, func(d document) error {
		n++
		return w.Write(ctx, d.change())
	})
	return next, n, err
}

// follow waits for news, and writes that with the events which are queued behind it.
func (c *conn) follow(ctx context.Context, from token, w source.Writer) (checkpoint, error) {
	at, reconcile := from.checkpoint, wall.Until(c.env.Clock, from.Whole.Add(c.server.Reconcile))
	for written := 0; written == 0 || written < queuedEvents && c.stream.ready(); {
		e, err := c.stream.next(ctx, reconcile)
		if e.opens {
			c.opened = at.LWT
		}
		switch {
		case err != nil:
			return at, err
		case e.resync:
			return c.catchUp(ctx, at, w)
		case e.end.LWT > at.LWT && (e.end.LWT <= c.streamed || c.unpulled >= c.server.PageSize):
			// A later event has passed this one, or the next pull would have a long way to go.
			return c.catchUp(ctx, at, w)
		case e.end.LWT > at.LWT:
			for _, d := range e.documents {
				if err := w.Write(ctx, d.change()); err != nil {
					return at, err
				}
			}
			c.streamed, c.unpulled = e.end.LWT, c.unpulled+len(e.documents)
			written++
		case e.end.LWT < c.opened, e.end.LWT == at.LWT && e.end != at:
			// The server's clock has stepped back, or the order is unclear. The event could take a
			// row back in time, and a pull from its place cannot.
			return c.catchUp(ctx, checkpoint{LWT: max(e.end.LWT-writeSpan, 0)}, w)
		}
		// Any other event was overtaken by a pull.
	}
	return at, nil
}
