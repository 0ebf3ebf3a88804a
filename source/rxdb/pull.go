package rxdb

import (
	"bytes"
	"context"
	"fmt"
	"net/url"
	"strconv"

	"github.com/claimcache/claimcache/internal/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// A conn pulls pages until it has caught up, and then follows the stream.
type conn struct {
	endpoint
	stream *stream

	last   []byte  // the token of the last pull, unless that failed
	opened float64 // the checkpoint's time when the stream opened
}

// Close implements [source.Conn].
func (c *conn) Close() error {
	c.stream.close()
	return nil
}

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (_ source.Result, err error) {
	// Events that went into a step which was not committed are gone, so it must pull.
	follows := req.Wait && req.Token != nil && bytes.Equal(req.Token, c.last)
	c.last = nil
	var at checkpoint
	if req.Token == nil {
		err = w.Reset(ctx)
	} else if at, err = parseCheckpoint(req.Token); err != nil {
		err = fmt.Errorf("%w: its token is not a checkpoint", source.ErrIncompatible)
	}
	switch {
	case err != nil:
	case follows:
		at, err = c.follow(ctx, at, w)
	default:
		at, err = c.catchUp(ctx, at, w)
	}
	if err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	c.last = at.token()
	return source.Result{Token: at.token()}, nil
}

// catchUp writes every document after a checkpoint.
func (c *conn) catchUp(ctx context.Context, at checkpoint, w source.Writer) (checkpoint, error) {
	for {
		next, n, err := c.page(ctx, at, w)
		switch {
		case err != nil || n == 0:
			return at, err
		case next == at || next.LWT < at.LWT:
			return at, jsonstream.Malformed("the server sent documents, but its checkpoint did not advance")
		case n < c.Batch:
			return next, nil
		}
		if err := w.Checkpoint(ctx, next.token()); err != nil {
			return at, err
		}
		at = next
	}
}

func (c *conn) page(ctx context.Context, at checkpoint, w source.Writer) (next checkpoint, n int, err error) {
	params := url.Values{"lwt": {strconv.FormatFloat(at.LWT, 'f', -1, 64)}, "id": {at.ID}, "limit": {strconv.Itoa(c.Batch)}}
	resp, err := c.get(ctx, "pull", params, "application/json")
	if err != nil {
		return at, 0, err
	}
	defer resp.Body.Close()
	next, err = readPage(resp.Body, c.Key, func(d document) error {
		n++
		return w.Write(ctx, d.change())
	})
	return next, n, err
}

// follow waits for news, and writes that with the events which are queued behind it.
func (c *conn) follow(ctx context.Context, at checkpoint, w source.Writer) (checkpoint, error) {
	for written := 0; written == 0 || written < queuedEvents && c.stream.ready(); {
		e, err := c.stream.next(ctx)
		if e.opens {
			c.opened = at.LWT
		}
		switch {
		case err != nil:
			return at, err
		case e.resync:
			return c.catchUp(ctx, at, w)
		case e.end.LWT > at.LWT:
			for _, d := range e.documents {
				if err := w.Write(ctx, d.change()); err != nil {
					return at, err
				}
			}
			at = e.end
			written++
		case e.end.LWT < c.opened, e.end.LWT == at.LWT && e.end != at:
			// The server's clock has stepped back, or the order is unclear. The event could take a
			// row back in time, and a pull from its place cannot.
			return c.catchUp(ctx, checkpoint{LWT: e.end.LWT}, w)
		}
		// Any other event was overtaken by a pull.
	}
	return at, nil
}
