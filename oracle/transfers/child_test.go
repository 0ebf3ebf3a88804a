package transfers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

const (
	accounts = 12
	opening  = 1000
	counter  = "counter" // the row that counts transfers, beside the accounts
)

type row struct {
	ID string `json:"id"`
	N  int    `json:"n"`
}

type move struct{ ID, From, To, Amount int }

// transfer also counts itself twice: in the counter, and in a receipt of its own.
var transfer = mutate.Define("transfer", func(ctx context.Context, tx mutate.Tx, m move) error {
	add := func(table, key string, n int) error {
		r := row{ID: key}
		if err := tx.Get(ctx, table, key, &r); err != nil && !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
		r.N += n
		return tx.Put(ctx, table, key, r)
	}
	return errors.Join(add("bank", strconv.Itoa(m.From), -m.Amount), add("bank", strconv.Itoa(m.To), m.Amount),
		add("bank", counter, 1), add("receipts", strconv.Itoa(m.ID), 1))
})

// An order opens a file, makes transfers, or waits for them all.
type order struct {
	Path, URL string
	Floor     int // the counter that this file has already shown

	First, Count int
	Drain        bool
}

type answer struct{ Counter, Results int }

type child struct {
	db  *cache.DB
	run *cache.Run

	mu        sync.Mutex
	shown     answer
	violation error
}

func TestMain(m *testing.M) {
	if processtest.Role() == "" {
		os.Exit(m.Run())
	}
	var c child
	processtest.Serve(func(o order) (answer, error) {
		err := c.obey(context.Background(), o)
		c.mu.Lock()
		defer c.mu.Unlock()
		return c.shown, cmp.Or(c.violation, err)
	})
}

func (c *child) obey(ctx context.Context, o order) error {
	switch {
	case o.Path != "":
		return c.open(ctx, o)
	case o.Drain:
		if err := cmp.Or(c.run.WaitAllConfirmed(ctx), c.run.WaitFresh(ctx)); err != nil {
			return err
		}
		if left, err := c.db.Mutations(ctx, "bank"); err != nil || len(left) > 0 {
			return fmt.Errorf("the outbox ends with %+v (%w)", left, err)
		}
	}
	random := rand.New(rand.NewPCG(uint64(o.First), 0))
	for id := o.First; id < o.First+o.Count; id++ {
		if _, err := c.run.Mutate(ctx, transfer.With(move{id, random.IntN(accounts), random.IntN(accounts), 1 + random.IntN(50)})); err != nil {
			return err
		}
	}
	for _, from := range []cache.Readable{c.run, c.db.Peek("bank")} {
		floor := c.highest()
		rows, err := cache.View[row](from).From("bank").Find(ctx, query.All())
		c.judge(rows, err, floor)
	}
	return nil
}

func (c *child) open(ctx context.Context, o order) (err error) {
	c.db, err = cache.Open(ctx, o.Path, cache.BusyTimeout(time.Minute))
	if err != nil {
		return err
	}
	c.run, err = c.db.Sync(ctx, "bank", pushpull.Server{URL: o.URL}, cache.Mutators(transfer))
	if err != nil {
		return err
	}
	c.shown.Counter = o.Floor
	go func() {
		floor := o.Floor
		for rows, err := range cache.View[row](c.run).From("bank").Watch(ctx, query.All()) {
			floor = c.judge(rows, err, floor)
		}
	}()
	return nil
}

func (c *child) highest() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.shown.Counter
}

// judge checks one result of the default view, and returns its counter.
func (c *child) judge(rows []row, err error, floor int) (count int) {
	total := 0
	for _, r := range rows {
		if r.ID == counter {
			count = r.N
		} else {
			total += r.N
		}
	}
	switch {
	case err != nil:
	case total != accounts*opening:
		err = fmt.Errorf("law AtomicRebase violated: the total shows as %d in %v", total, rows)
	case count < floor:
		err = fmt.Errorf("law AtomicRebase violated: the counter went back from %d to %d", floor, count)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.violation = cmp.Or(c.violation, err)
	c.shown = answer{max(c.shown.Counter, count), c.shown.Results + 1}
	return count
}
