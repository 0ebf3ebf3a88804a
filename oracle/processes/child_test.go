package processes

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
)

func TestMain(m *testing.M) {
	if processtest.Role() == "" {
		os.Exit(m.Run())
	}
	var c child
	processtest.Serve(func(o order) (a answer, err error) {
		err = c.obey(o, &a)
		return a, err
	})
}

type item struct {
	ID    int `json:"id"`
	Round int `json:"round"`
}

type order struct {
	Do                string
	Path, URL, Scope  string
	Mode              source.Mode
	Version, From, To int
	Lease, Lifetime   time.Duration
	Transaction       uint64
}

type answer struct {
	Rows       []item
	Leader     bool
	PhysicalID string
}

type result struct {
	rows []item
	err  error
}

type child struct {
	db      *cache.DB
	run     *cache.Run
	results chan result
}

func (c *child) obey(o order, a *answer) (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	switch o.Do {
	case "nothing":
		return nil
	case "open":
		return c.open(ctx, o)
	case "close":
		return c.db.Close()
	case "fresh":
		return c.run.WaitFresh(ctx)
	case "transaction":
		return c.run.WaitTransaction(ctx, o.Transaction)
	case "status":
		s, err := c.run.Status(ctx)
		a.Leader, a.PhysicalID = s.Leader, s.PhysicalID
		return err
	case "watch":
		c.results = make(chan result, 1000) // room for every result, so that none is passed over
		go c.watch(query.And(query.Gte("id", o.From), query.Lt("id", o.To)).OrderBy("id"))
		return nil
	}
	select {
	case r := <-c.results:
		a.Rows = r.rows
		return r.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *child) open(ctx context.Context, o order) (err error) {
	if c.db, err = cache.Open(ctx, o.Path); err != nil {
		return err
	}
	options := []cache.Option{cache.Scope(o.Scope), cache.SchemaVersion(o.Version), cache.Lease(o.Lease), cache.Lifetime(o.Lifetime)}
	if o.URL == "" {
		c.run, err = c.db.Follow(ctx, "items", options...)
	} else {
		c.run, err = c.db.Sync(ctx, "items", electric.Shape{URL: o.URL, Table: "items", Mode: o.Mode}, options...)
	}
	return err
}

func (c *child) watch(q query.Query) {
	for rows, err := range cache.View[item](c.run).Watch(context.Background(), q) {
		c.results <- result{rows, err}
	}
}
