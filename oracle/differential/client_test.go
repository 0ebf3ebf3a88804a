package differential_test

import (
	"context"
	"encoding/json"
	"iter"
	"slices"
	"sync"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

const cacheReads = 4 // the size of its read pool

// A file is an open cache file.
type file struct {
	*cache.DB
	release context.CancelFunc
	busy    sync.WaitGroup
}

// takenKey marks the context of a read that is to keep its connection.
type takenKey struct{}

func openFile(ctx context.Context, path string, s setup) (f *file, err error) {
	f = new(file)
	held, release := context.WithCancel(ctx)
	f.release = release
	var tap cache.OpenOption
	if s.Narrow {
		tap = cache.Connector(sqltap.Connector(func(ctx context.Context, _ sqltap.Statement, run func() error) error {
			if taken, ok := ctx.Value(takenKey{}).(func()); ok {
				taken()
				<-held.Done()
			}
			return run()
		}))
	}
	if f.DB, err = cache.Open(ctx, path, tap); err != nil {
		release()
		return nil, err
	}
	if s.Narrow {
		err = occupy(&f.busy, cacheReads-1, func(taken func()) error {
			_, err := cache.View[any](f.Peek("absent")).Get(context.WithValue(ctx, takenKey{}, sync.OnceFunc(taken)), "")
			return err
		})
	}
	return f, err
}

func (f *file) close() error {
	f.release()
	f.busy.Wait()
	return f.Close()
}

// A client is a run with its live queries.
type client struct {
	name   string
	over   domain
	run    *cache.Run
	marker *follower[marked]
	live   map[int]*liveQuery // by the number of the operation that added it
}

// A liveQuery follows one query twice. As it is, it yields only when its result changes.
// Included in the marker row, it yields at every marker, and so says when it has converged.
type liveQuery struct {
	plain  *follower[json.RawMessage]
	marked *follower[marked] // nil for a query with a cursor or totals, which cannot be included
}

type marked struct {
	marker
	Answer []json.RawMessage `json:"answer"`
}

// listedClient copies the answers of named queries. Another list takes another run.
func listedClient(ctx context.Context, f *file, url string, listed []int, s setup) (*client, error) {
	source := pushpull.Server{URL: url, Queries: []pushpull.Query{{Name: markerTable}}}
	for _, number := range listed {
		source.Queries = append(source.Queries, pushpull.Query{Name: "added", Args: number})
	}
	return newClient(ctx, f, "listed", heldRows, source, s)
}

// demandClient adds named queries as its reads need them.
func demandClient(ctx context.Context, f *file, url string, s setup) (*client, error) {
	return newClient(ctx, f, "on-demand", visibleRows, pushpull.Server{URL: url, OnDemand: pushpull.AnySubset}, s)
}

func newClient(ctx context.Context, f *file, name string, over domain, source pushpull.Server, s setup) (*client, error) {
	options := []cache.Option{cache.Identity("authority")}
	if s.Indexes {
		options = append(options, cache.Index("c", "a"), cache.Index("a", "b"))
		for _, field := range indexedFields() {
			options = append(options, cache.Index(field))
		}
	}
	run, err := f.Sync(ctx, name, source, options...)
	if err != nil {
		return nil, err
	}
	return &client{name, over, run, follow[marked](ctx, run, query.All().From(markerTable)), map[int]*liveQuery{}}, nil
}

// watch starts and stops live queries until the client has those listed.
func (c *client) watch(ctx context.Context, h history, listed []int) {
	for number, live := range c.live {
		if !slices.Contains(listed, number) {
			live.stop()
			delete(c.live, number)
		}
	}
	for _, number := range listed {
		if q := h.query(number); c.live[number] == nil {
			c.live[number] = &liveQuery{plain: follow[json.RawMessage](ctx, c.run, q)}
			if q.Start == nil && q.Group == nil {
				c.live[number].marked = follow[marked](ctx, c.run, query.All().From(markerTable).Include("answer", on(allField, allField, q)))
			}
		}
	}
}

func (l *liveQuery) stop() {
	if l.plain.stop(); l.marked != nil {
		l.marked.stop()
	}
}

func (c *client) find(ctx context.Context, q query.Query) ([]string, error) {
	rows, err := cache.View[json.RawMessage](c.run).Find(ctx, q)
	return texts(rows), err
}

func (c *client) everyRow(ctx context.Context) (all []string, err error) {
	for _, table := range tables() {
		rows, err := c.find(ctx, query.All().From(table))
		if err != nil {
			return nil, err
		}
		all = append(all, rows...)
	}
	return slices.Sorted(slices.Values(all)), nil
}

func (c *client) close() error {
	c.marker.stop()
	for _, live := range c.live {
		live.stop()
	}
	return c.run.Close()
}

// A follower takes a live query's results one at a time.
type follower[T any] struct {
	next    func() ([]T, error, bool)
	stop    func()
	last    []T
	yielded bool
}

func follow[T any](ctx context.Context, run *cache.Run, q query.Query) *follower[T] {
	next, stop := iter.Pull2(cache.View[T](run).Watch(ctx, q))
	return &follower[T]{next: next, stop: stop}
}

func (f *follower[T]) advance() (err error) {
	f.last, err, _ = f.next()
	f.yielded = true
	return err
}

// converge returns the answer that comes with a marker.
func converge(f *follower[marked], after int) ([]string, error) {
	for len(f.last) == 0 || f.last[0].After != after {
		if err := f.advance(); err != nil {
			return nil, err
		}
	}
	return texts(f.last[0].Answer), nil
}
