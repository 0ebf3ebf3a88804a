package rxdb

import (
	"bytes"
	"context"
	"net/http"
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
	read   reading // that token's, with the monotonic time that it cannot store
	opened float64 // the checkpoint's time when the stream opened

	// lookedBack says that what a step of the clock may have hidden before the stream opened has been pulled.
	lookedBack bool

	// longest is the most documents that a page has had. A server may cap its pages below PageSize,
	// so only a shorter page than that is known to be the last.
	longest int

	streamed float64 // the time of the newest write that was taken from an event or a span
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
	committed := req.Token != nil && bytes.Equal(req.Token, c.last)
	follows := req.Wait && committed
	c.last, c.lookedBack = nil, c.lookedBack && committed
	t, err := c.begin(ctx, req.Token, w)
	switch {
	case err != nil:
	case follows && !t.Whole.IsZero():
		t, err = c.follow(ctx, t, w)
	default:
		t, err = c.catchUp(ctx, t, w)
	}
	if err != nil {
		return source.Result{}, c.client.Redact(err)
	}
	if t.Whole.IsZero() {
		t.Whole = wall.Now(c.env.Clock).UTC()
	}
	t.Streamed = c.streamed
	c.last, c.read = t.encode(), t.Read
	return source.Result{Token: bytes.Clone(c.last)}, nil
}

// begin returns where a pull starts. That is from nothing once it is time to reconcile, since the
// server does not report every removal.
func (c *conn) begin(ctx context.Context, stored []byte, w source.Writer) (token, error) {
	if stored == nil {
		return token{}, w.Reset(ctx)
	}
	t, err := parseToken(stored)
	if t.Read.Asked.Equal(c.read.Asked) {
		t.Read.Asked = c.read.Asked
	}
	if err != nil || t.Whole.IsZero() || wall.At(t.Whole).Within(c.server.Reconcile, wall.Now(c.env.Clock)) {
		return t, err
	}
	return token{Behind: t.Behind}, w.Reset(ctx)
}

// catchUp writes every document that has changed since a token, and returns the next token.
func (c *conn) catchUp(ctx context.Context, t token, w source.Writer) (token, error) {
	c.unpulled = 0
	reached, whole := t.checkpoint, t.Whole.IsZero()
	if !whole && t.Behind != nil && t.Behind.LWT < t.LWT {
		t.checkpoint = *t.Behind
	}
	passed, err := c.pullPages(ctx, &t, w)
	if !whole && t.LWT > reached.LWT {
		t.Behind = nil // the server's clock has passed the checkpoint
	}
	if err != nil || passed.empty() {
		return t, err
	}
	t.Read = passed.last
	return t, c.pullSpan(ctx, passed, t.checkpoint, w)
}

// pullPages writes every document after t's checkpoint, and moves that along.
func (c *conn) pullPages(ctx context.Context, t *token, w source.Writer) (passed span, err error) {
	for {
		p, err := c.page(ctx, t.checkpoint, c.server.PageSize, w)
		if err != nil {
			return passed, err
		}
		passed.note(t, p.read)
		if p.documents == 0 {
			return passed, nil
		}
		t.checkpoint = p.end
		if p.documents < c.longest {
			return passed, nil
		}
		c.longest = p.documents
		if err := w.Checkpoint(ctx, t.encode()); err != nil {
			return passed, err
		}
	}
}

// A page is what remains of the answer to one request, once its documents have been written.
type page struct {
	documents int
	end       checkpoint
	read      reading
}

func (c *conn) page(ctx context.Context, at checkpoint, size int, w source.Writer) (p page, err error) {
	params := url.Values{"lwt": {strconv.FormatFloat(at.LWT, 'f', -1, 64)}, "id": {at.ID}, "limit": {strconv.Itoa(size)}}
	asked := c.env.Clock.Now()
	resp, err := c.call(ctx, fetch.Request{URL: c.url.JoinPath("pull"), Params: params, Accept: "application/json"})
	if err != nil {
		return p, err
	}
	defer resp.Body.Close()
	if date, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		p.read = reading{float64(date.UnixMilli()), asked, c.env.Clock.Now()}
	}
	p.end, err = readPage(resp.Body, c.server.Key, func(d document) error {
		p.documents++
		return w.Write(ctx, d.change())
	})
	if err == nil && p.documents > 0 && (p.end == at || p.end.LWT < at.LWT) {
		err = jsonstream.Malformed("the server sent documents, but its checkpoint did not advance")
	}
	return p, err
}

// follow waits for news, and writes that with the events which are queued behind it.
func (c *conn) follow(ctx context.Context, t token, w source.Writer) (token, error) {
	at, reconcile := t.checkpoint, wall.Until(c.env.Clock, t.Whole.Add(c.server.Reconcile))
	for written := 0; written == 0 || written < queuedEvents && c.stream.ready(); {
		e, err := c.stream.next(ctx, reconcile)
		if e.opens {
			c.opened, c.lookedBack = at.LWT, false
		}
		switch {
		case err != nil:
			return t, err
		case e.resync:
			return c.catchUp(ctx, t, w)
		case e.end.LWT > at.LWT && (e.end.LWT <= c.streamed || c.unpulled >= c.server.PageSize):
			// A later event has passed this one, or the next pull would have a long way to go.
			return c.catchUp(ctx, t, w)
		case e.end.LWT > at.LWT:
			for _, d := range e.documents {
				if err := w.Write(ctx, d.change()); err != nil {
					return t, err
				}
			}
			c.streamed, c.unpulled = e.end.LWT, c.unpulled+len(e.documents)
			written++
		case e.end.LWT < c.opened-clockSlack:
			return c.stepBack(ctx, t, e, w)
		case e.end.LWT < c.opened, e.end.LWT == at.LWT && e.end != at:
			// The order is unclear. The event could take a row back in time, and a pull from its place cannot.
			t.checkpoint = e.start()
			return c.catchUp(ctx, t, w)
		}
		// Any other event was overtaken by a pull.
	}
	return t, nil
}
