package trailbase

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"hash/maphash"
	"net/http"
	"net/url"
	"time"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// holder is on every row of an on-demand copy, so that a listing can find those it lacks.
const holder = "listed"

// A conn subscribes, lists, and then reads each record that an event names. Every row comes
// from a read, and one read follows another, so no row goes back in time.
type conn struct {
	*api
	buffer   *buffer
	follower *follower

	// token is that of the last pull, if it succeeded. The server has no position to resume
	// from, so a token only shows whether the engine committed that pull.
	token    []byte
	listedAt time.Time
	byKey    bool // cursors have failed
	widened  bool // the log says that a filter was turned down

	plain map[string]bool // whether each column that is known has no JSON schema
}

func (c *conn) Close() error {
	c.follower.close()
	return nil
}

func (c *conn) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	// Events lag by an unknown time, so only a listing shows that the copy is up to date.
	mustList := !req.Wait && !req.Lagging || c.token == nil || !bytes.Equal(req.Token, c.token)
	if req.Lagging && !mustList && c.follower.live && !c.follower.missed {
		return source.Result{Token: c.token}, nil
	}
	mustList = mustList || req.Lagging
	keys, err := c.next(ctx, mustList)
	if err != nil {
		return source.Result{}, err
	}
	c.token = nil
	if keys == nil {
		err = c.relist(ctx, req, w)
	} else {
		err = c.read(ctx, keys, c.merge(ctx, w))
	}
	if err != nil {
		if ctx.Err() == nil {
			c.follower.offline()
		}
		return source.Result{}, err
	}
	c.follower.announce()
	c.token = []byte(rand.Text())
	return source.Result{Token: c.token}, nil
}

// next waits for work. It returns the keys to read, or nil if it is time for a listing.
func (c *conn) next(ctx context.Context, mustList bool) ([]string, error) {
	for {
		if err := c.follower.subscribe(ctx); err != nil {
			return nil, err
		}
		pause := c.records.Every
		if c.follower.live && c.isTable.Load() {
			pause = c.records.Relist
		}
		now, listAt := c.now(), c.buffer.listAt(c.listedAt.Add(pause))
		if mustList || c.follower.missed || !now.Before(listAt) {
			return nil, nil
		}
		keys, due := c.buffer.take(now, listAt)
		if keys != nil {
			return keys, nil
		}
		c.follower.wait(ctx, due)
	}
}

// merge returns a function that writes a record and clears its event from the buffer.
func (c *conn) merge(ctx context.Context, w source.Writer) func(record) error {
	return func(r record) error {
		c.buffer.saw(r)
		return w.Write(ctx, c.change(r))
	}
}

func (c *conn) change(r record) source.Change {
	switch {
	case r.row == nil:
		return source.Change{Op: source.Delete, Key: r.key}
	case c.records.Mode == source.OnDemand:
		return source.Change{Key: r.key, Value: r.row, Holders: []string{holder}}
	}
	return source.Change{Key: r.key, Value: r.row}
}

func (c *conn) relist(ctx context.Context, req source.Request, w source.Writer) error {
	c.follower.missed = false
	c.buffer.listing(c.now())
	defer func() { c.listedAt = c.now() }()
	if c.records.Mode == source.OnDemand {
		return c.relistSubsets(ctx, req.Subsets, w)
	}
	return c.withCursors(func(cursors bool) error {
		if err := w.Replace(ctx); err != nil {
			return err
		}
		return c.list(ctx, nil, cursors, c.merge(ctx, w))
	})
}

// withCursors makes a listing, and makes it again without cursors if they fail.
func (c *conn) withCursors(list func(cursors bool) error) error {
	err := list(!c.byKey)
	if errors.Is(err, errCursor) {
		c.byKey = true
		return list(false)
	}
	return err
}

// relistSubsets lists the stored subsets, and then asks after each stored row that they lack:
// it may have moved from one filter to another between two requests.
func (c *conn) relistSubsets(ctx context.Context, subsets []query.Query, w source.Writer) error {
	wanted := combine(or, each(subsets, func(q query.Query) condition { return c.superset(q.Filter) })...)
	merge, listed := c.merge(ctx, w), map[uint64]struct{}{}
	err := c.cover(ctx, wanted, func(r record) error {
		listed[maphash.String(c.buffer.seed, r.key)] = struct{}{}
		return merge(r)
	})
	if err != nil {
		return err
	}
	var lacking []string
	for row, err := range w.Held(ctx, holder) {
		if err != nil {
			return err
		}
		if _, ok := listed[maphash.String(c.buffer.seed, row.Key)]; !ok {
			lacking = append(lacking, row.Key)
		}
	}
	return c.read(ctx, lacking, merge)
}

// Load needs no subscription ahead of it: if none was open, the pull that follows lists again.
func (c *conn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	err := c.cover(ctx, c.superset(req.Subset.Filter), func(r record) error { return w.Write(ctx, c.change(r)) })
	return source.Result{Token: req.Token}, err
}

// cover yields at least the records that wanted selects, and may yield one twice.
func (c *conn) cover(ctx context.Context, wanted condition, yield func(record) error) error {
	wanted, err := c.withoutHiddenColumns(ctx, wanted)
	if err != nil {
		return err
	}
	wanted, err = c.withoutJSONColumns(ctx, wanted)
	if err != nil {
		return err
	}
	filters := wanted.filters()
	if len(filters) == 0 { // it still finds out whether the server can be read
		_, err := c.page(ctx, url.Values{"limit": {"0"}}, yield)
		return err
	}
	list := func(filter url.Values) error {
		return c.withCursors(func(cursors bool) error { return c.list(ctx, filter, cursors, yield) })
	}
	for _, filter := range filters {
		err := list(filter)
		if filter != nil && retry.HasStatus(err, http.StatusBadRequest) {
			// It names no column, or has a value of another type than its column.
			if !c.widened {
				c.env.Logger.Warn("the server turned a filter down; listing every record instead", "error", err)
			}
			c.widened = true
			return list(nil)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
