//go:build linux

package soak

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
)

const (
	lifetime = 2 * time.Second
	lease    = 500 * time.Millisecond
)

// Each copy is of a table of its own, under one source identity. So only these keep them apart.
// They are a fixed set, since a head that is superseded stays for a day.
var fingerprints = [...]struct {
	scope   string
	version int
	mode    source.Mode
}{{"ann", 1, source.Eager}, {"ann", 2, source.Eager}, {"ann", 1, source.OnDemand}, {"bob", 1, source.Eager}}

func tableOf(copyNumber int) string { return fmt.Sprint("items", copyNumber) }

type order struct {
	Do                 string
	Path, URL          string
	Copy, Below, Round int
	Lifetime           time.Duration
}

type answer struct {
	Leader               bool
	Recoveries, Received int64
	Results              int64 // judged since the last answer
	Goroutines, Heap     int64
}

// A client is the child: one open file, and a run that is watched, read and peeked at.
type client struct {
	db      *cache.DB
	run     *cache.Run
	stop    context.CancelFunc
	reading sync.WaitGroup
	results atomic.Int64

	shown atomic.Int64 // the live query's last round
	moved chan struct{}
}

func (c *client) obey(o order) (a answer, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), backstop)
	defer cancel()
	switch o.Do {
	case "sync":
		err = c.sync(ctx, o)
	case "resync":
		err = c.run.Resync(ctx)
	case "look":
		err = c.look(ctx, o)
	case "await":
		err = c.await(ctx, o.Round)
	case "measure":
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		a.Goroutines, a.Heap = int64(runtime.NumGoroutine()), int64(memory.HeapAlloc)
	case "status":
		var status cache.Status
		status, err = c.run.Status(ctx)
		a.Leader, a.Recoveries, a.Received = status.Leader, status.Recoveries, status.Received
	}
	a.Results = c.results.Swap(0)
	return a, err
}

// sync starts a run on a copy, in place of the one before.
func (c *client) sync(ctx context.Context, o order) (err error) {
	if c.db == nil {
		c.moved = make(chan struct{}, 1)
		c.db, err = cache.Open(ctx, o.Path, cache.BusyTimeout(backstop))
	} else {
		c.stop()
		c.reading.Wait()
		err = c.run.Close()
	}
	if err != nil {
		return err
	}
	f := fingerprints[o.Copy]
	c.run, err = c.db.Sync(ctx, "items", electric.Shape{URL: o.URL, Table: tableOf(o.Copy), Mode: f.mode},
		cache.Identity("items"), cache.Scope(f.scope), cache.SchemaVersion(f.version), cache.Lifetime(o.Lifetime), cache.Lease(lease))
	if err != nil {
		return err
	}
	c.shown.Store(-1)
	ctx, c.stop = context.WithCancel(context.Background())
	c.reading.Go(func() {
		if err := c.read(ctx, o.Copy, o.Below); ctx.Err() == nil || errors.Is(err, errWrong) {
			panic(fmt.Sprintf("on copy %d: %v", o.Copy, err)) // an answer could be lost to a kill
		}
	})
	return nil
}

// look judges the stored rows, once the writes that this process was waiting to make are over.
func (c *client) look(ctx context.Context, o order) error {
	if err := c.db.Discard(ctx, 1); !errors.Is(err, cache.ErrNoMutation) { // a write, which waits its turn
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lifetime)
	defer cancel()
	rows, err := cache.View[item](c.run).Find(ctx, query.Lt("id", o.Below).OrderBy("id"))
	if ctx.Err() != nil {
		return nil // a run that is recovering may need the server, which is silent
	} else if err == nil {
		_, err = judgeRows(rows, []int{o.Copy}, o.Below, 0)
	}
	return err
}

var errWrong = errors.New("a wrong result")

// read judges each result of a live query, and after each a read of the run and a peek.
func (c *client) read(ctx context.Context, copyNumber, below int) error {
	own, scope := []int{copyNumber}, fingerprints[copyNumber].scope
	var inScope []int
	for i, f := range fingerprints {
		if f.scope == scope {
			inScope = append(inScope, i)
		}
	}
	judge := func(how string, rows []item, err error, copies []int, since int) (int, error) {
		if err != nil {
			return 0, fmt.Errorf("%s: %w", how, err)
		}
		c.results.Add(1)
		round, err := judgeRows(rows, copies, below, since)
		if err != nil {
			err = fmt.Errorf("%w from %s: %w", errWrong, how, err)
		}
		return round, err
	}
	q := query.Lt("id", below).OrderBy("id")
	items, peek := cache.View[item](c.run), cache.View[item](c.db.Peek("items", cache.Scope(scope)))
	var watched, found int
	for rows, err := range items.Watch(ctx, q) {
		if watched, err = judge("Watch", rows, err, own, watched); err != nil {
			return err
		}
		rows, err = items.Find(ctx, q)
		if found, err = judge("Find", rows, err, own, max(watched, found)); err != nil {
			return err
		}
		if rows, err = peek.Find(ctx, q); !errors.Is(err, cache.ErrNotReady) {
			if _, err = judge("a peek", rows, err, inScope, 0); err != nil {
				return err
			}
		}
		c.show(watched)
	}
	return errors.New("the live query ended with no error")
}

func (c *client) show(round int) {
	c.shown.Store(int64(round))
	select {
	case c.moved <- struct{}{}:
	default:
	}
}

// await returns once the live query has shown a round.
func (c *client) await(ctx context.Context, round int) error {
	for c.shown.Load() < int64(round) {
		select {
		case <-c.moved:
		case <-ctx.Done():
			status, err := c.run.Status(context.WithoutCancel(ctx))
			return errors.Join(campaign.Violated("Progress", "round %d is shown, and round %d has not come: %+v", c.shown.Load(), round, status), err)
		}
	}
	return nil
}
