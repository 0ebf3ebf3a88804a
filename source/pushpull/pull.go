package pushpull

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// A server that is behind the copy may be a replica that will catch up. After this many
// such answers in a row, over this long, it has gone backwards for good.
const (
	lagPulls = 3
	lagTime  = 10 * time.Second
)

// Pull implements [source.Conn].
func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	t, restarted, err := c.resume(ctx, req.Token, req.Client, w)
	if err != nil {
		return source.Result{}, err
	}
	// Pokes tell only of what came after the last pull, so one that was not committed is made again.
	if req.Wait && !restarted && c.last != nil && bytes.Equal(req.Token, c.last) {
		if err := c.pokes.wait(ctx, c.pulledAt, c.every); err != nil {
			return source.Result{}, err
		}
	}
	c.pokes.clear()
	t.awaited = true
	c.last, c.pulledAt = nil, wall.Now(c.env.Clock)

	if c.onDemand != nil {
		err = c.follow(ctx, &t, req.Subsets, w)
	} else {
		_, err = c.exchange(ctx, &t, c.queries, func(op *wire.Operation) error { return apply(ctx, w, op) })
	}
	if err != nil {
		if ctx.Err() == nil {
			c.pokes.offline = true
		}
		return source.Result{}, c.client.Redact(err)
	}
	result := t.result()
	result.Token = c.memo.encode(t)
	c.last = result.Token
	return result, nil
}

// resume returns where a step starts. Under another client group than the token's it starts over.
func (c *conn) resume(ctx context.Context, stored []byte, group string, w source.Writer) (t token, restarted bool, err error) {
	if stored == nil {
		return token{Group: group}, false, nil
	}
	if t, err = c.memo.parse(stored); err != nil || t.Group == group {
		return t, false, err
	}
	return token{Group: group}, true, w.Reset(ctx)
}

// exchange makes one pull request. If the response has a new cookie, it gives the patch
// to each and moves t. After an error, whatever each has done must be discarded.
func (c *conn) exchange(ctx context.Context, t *token, queries []wire.Query, each sink) (moved bool, err error) {
	r := &response{from: t.Cookie, each: each}
	defer r.early.Close()
	err = c.ask(ctx, t, queries, r)
	if err == nil && r.failure.Error == wire.ListNotFound && r.operations == 0 {
		*r = response{from: t.Cookie, each: each}
		err = c.ask(ctx, t, queries, r)
	}
	if err != nil {
		return false, err
	}
	if r.failure.Error != "" {
		return false, c.failure(r.failure, c.schemaVersion(c.env.SchemaVersion))
	}
	if err := c.lag.judge(wall.Now(c.env.Clock), behind(t, r)); err != nil {
		return false, err
	}
	if !r.isNew() {
		return false, c.ignore(t, r)
	}
	for i := range r.refusals {
		r.refusals[i].Reason = c.client.Printable(r.refusals[i].Reason)
	}
	t.advance(r)
	return true, r.early.Each(each)
}

// ask sends a pull, and reads the answer into r.
func (c *conn) ask(ctx context.Context, t *token, queries []wire.Query, r *response) error {
	base := c.listed
	c.listed = listed{}
	var header http.Header
	if t.awaited {
		header = c.pokes.header(t.Group, queries)
	}
	resp, err := c.client.Call(ctx, fetch.Request{URL: c.pull, Header: header, Body: wire.PullRequest{
		PullVersion: wire.Version, SchemaVersion: c.schemaVersion(c.env.SchemaVersion), ProfileID: t.Group, ClientGroupID: t.Group,
		Cookie: t.Cookie, Queries: unescaped(base.shorten(queries)), OnDemand: c.onDemand != nil, Base: base.id,
	}})
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := r.read(jsonstream.New(resp.Body)); err != nil {
		return err
	}
	if r.list != "" && c.onDemand != nil {
		c.listed = listed{r.list, queries}
	}
	return nil
}

// ignore deals with a response whose cookie is the one sent. It confirms nothing.
func (c *conn) ignore(t *token, r *response) error {
	switch {
	case r.operations > 0 && isNull(t.Cookie):
		// Ignoring this one would pass off an empty copy as the whole data set.
		return jsonstream.Malformed("the server sent a patch with a null cookie")
	case r.operations > 0 || advances(t, r):
		c.env.Logger.Warn("ignoring a pull that has changes but not a new cookie")
	}
	return nil
}

// advances reports whether a response has a later mutation than t knows of, for a client that t
// remembers. A stock server may list all of a group's clients every time.
func advances(t *token, r *response) bool {
	for client, last := range r.changes {
		if known := t.last(client); last > known && (known > 0 || len(t.Recent) < watchedClients) {
			return true
		}
	}
	return false
}

// behind says how a response is older than t, if it is.
func behind(t *token, r *response) error {
	for client, last := range r.changes {
		if known := t.last(client); last < known {
			return fmt.Errorf("a client's last mutation ID went from %d to %d", known, last)
		}
	}
	if compareCookies(r.cookie, t.Cookie) < 0 {
		return errors.New("its cookie is lower than the last")
	}
	return nil
}

// A lag counts the responses in a row that were behind.
type lag struct {
	pulls int
	since time.Time
}

func (l *lag) judge(now time.Time, behind error) error {
	if behind == nil {
		*l = lag{}
		return nil
	}
	l.pulls++
	if l.pulls == 1 || now.Before(l.since) {
		l.since = now
	}
	if l.pulls < lagPulls || now.Sub(l.since) < lagTime {
		return fmt.Errorf("the server is behind this copy: %w", behind)
	}
	return fmt.Errorf("%w: it has gone backwards: %w", source.ErrForgotten, behind)
}
