package main

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// cached is claimcache with its default settings. Like the peer's harness it brings its own
// loop to write. It reads through a managed run.
type cached struct {
	*cache.DB
	tasks   cache.Collection[task]
	claim   *cache.Claim
	term    *cache.Term
	changes []source.Change
	text    bytes.Buffer
}

func openCached(ctx context.Context, path string, writes bool) (store, error) {
	return openCachedWith(ctx, path, writes)
}

func openCachedWith(ctx context.Context, path string, writes bool, options ...cache.OpenOption) (*cached, error) {
	db, err := cache.Open(ctx, path, options...)
	if err != nil {
		return nil, err
	}
	c := &cached{DB: db}
	if writes {
		err = c.lead(ctx)
	} else {
		err = c.follow(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return c, nil
}

func (c *cached) follow(ctx context.Context) error {
	run, err := c.Follow(ctx, "tasks", cache.Index("project_id"))
	c.tasks = cache.View[task](run)
	return err
}

func (c *cached) lead(ctx context.Context) (err error) {
	c.claim, err = c.Claim(ctx, "tasks", "bench", cache.Index("project_id"))
	if err != nil {
		return err
	}
	c.tasks = cache.View[task](c.claim)
	c.term, err = c.claim.Lead(ctx)
	if err != nil {
		return err
	}
	at, err := c.claim.Resume(ctx)
	if err != nil || at.Token != nil {
		return err
	}
	// A new copy is not readable until its first reset, so it gets an empty one.
	return c.replace(ctx, func(func([]task) bool) {})
}

func (c *cached) encode(rows []task) (changes []source.Change, err error) {
	c.changes = c.changes[:0]
	c.text.Reset()
	for i := range rows {
		start := c.text.Len()
		if err = json.MarshalWrite(&c.text, &rows[i]); err != nil {
			return nil, err
		}
		c.changes = append(c.changes, source.Change{Key: rows[i].ID, Value: c.text.Bytes()[start:]})
	}
	return c.changes, nil
}

// keepClaim renews the claim in good time, as a long load must.
func (c *cached) keepClaim(ctx context.Context) error {
	if time.Until(c.claim.Interval().Expiry) > 2*time.Minute {
		return nil
	}
	return c.claim.Renew(ctx)
}

func (c *cached) commit(ctx context.Context, rows []task) error {
	changes, err := c.encode(rows)
	if err != nil {
		return err
	}
	return errors.Join(c.term.Commit(ctx, cache.Commit{Changes: changes, Token: []byte(rows[0].ID)}), c.keepClaim(ctx))
}

func (c *cached) replace(ctx context.Context, batches iter.Seq[[]task]) error {
	reset, err := c.term.Reset(ctx)
	if err != nil {
		return err
	}
	for rows := range batches {
		changes, err := c.encode(rows)
		if err == nil {
			err = errors.Join(reset.Stage(ctx, changes...), c.keepClaim(ctx))
		}
		if err != nil {
			return err
		}
	}
	if err := reset.Commit(ctx, cache.Commit{Token: []byte("whole")}); err != nil {
		return err
	}
	c.term, err = c.claim.Lead(ctx)
	return err
}

func (c *cached) all(ctx context.Context, fn func(task)) error {
	for row, err := range c.tasks.All(ctx, query.All()) {
		if err != nil {
			return err
		}
		fn(row)
	}
	return nil
}

func (c *cached) project(ctx context.Context, id int) ([]task, error) {
	return c.tasks.Find(ctx, query.Eq("project_id", id))
}

func (c *cached) get(ctx context.Context, key string) (task, error) { return c.tasks.Get(ctx, key) }
