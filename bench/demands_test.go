package main

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	json "github.com/go-json-experiment/json/v1"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// BenchmarkDemands keeps a live query on each of many subsets, and reports what each part of
// their life takes for one of them.
func BenchmarkDemands(b *testing.B) {
	for _, shape := range []struct {
		name  string
		query func(project int) query.Query
	}{
		{"subsets", func(project int) query.Query { return query.Eq("project_id", project) }},
		{"windows", func(project int) query.Query { return query.Eq("project_id", project).OrderBy("updated_at").Limit(3) }},
	} {
		for _, n := range []int{1000, 10_000} {
			b.Run(fmt.Sprintf("%s/%d", shape.name, n), func(b *testing.B) {
				totals := map[string]float64{}
				for b.Loop() {
					c := &crowd{tb: b, n: n, query: shape.query}
					c.live(func(name string, part func()) {
						heap, start, cpu := heapBytes(), time.Now(), cpuTime()
						part()
						totals[name+"-µs/demand"] += float64(time.Since(start).Microseconds())
						totals[name+"-cpu-µs/demand"] += float64((cpuTime() - cpu).Microseconds())
						if name == "at-once" {
							totals["heap-B/demand"] += heapBytes() - heap
						}
					})
				}
				b.ReportMetric(0, "ns/op")
				for unit, total := range totals {
					b.ReportMetric(total/float64(b.N*n), unit)
				}
			})
		}
	}
}

// TestWorkPerDemand bounds each part in statements, which count the readers that are woken, and
// in bytes allocated, which count the subsets that are read or copied.
func TestWorkPerDemand(t *testing.T) {
	if testing.Short() || raceDetector() {
		t.Skip("it takes seconds, and the race detector changes what is allocated")
	}
	const n = 400
	most := map[string]struct{ statements, kilobytes uint64 }{
		"in-turn": {220, 280}, "at-once": {220, 280}, "close": {180, 170}, "change": {110, 110}, "reset": {40, 70}, "restart": {20, 50},
	}
	var statements atomic.Uint64
	tap := cache.Connector(sqltap.Connector(func(_ context.Context, _ sqltap.Statement, run func() error) error {
		statements.Add(1)
		return run()
	}))
	c := &crowd{tb: t, n: n, options: []cache.OpenOption{tap, cache.Clock(clock.NewMock())}}
	c.query = func(project int) query.Query { return query.Eq("project_id", project) }
	c.live(func(name string, part func()) {
		var before, after runtime.MemStats
		statements.Store(0)
		runtime.ReadMemStats(&before)
		part()
		runtime.ReadMemStats(&after)
		ran, kilobytes := statements.Load()/n, (after.TotalAlloc-before.TotalAlloc)/n>>10
		if t.Logf("%s: %d statements and %d KiB for each demand", name, ran, kilobytes); ran > most[name].statements || kilobytes > most[name].kilobytes {
			t.Errorf("%s: want at most %+v", name, most[name])
		}
	})
}

// A crowd is a live query on each of n projects of an on-demand run.
type crowd struct {
	tb      testing.TB
	n       int
	query   func(project int) query.Query
	options []cache.OpenOption

	source  *projectSource
	db      *cache.DB
	run     *cache.Run
	results chan int // a project, at each of its results
	stops   []func()
}

// live takes the crowd through its life, and has measure run each part.
func (c *crowd) live(measure func(name string, part func())) {
	c.start(newPath(c.tb))
	measure("in-turn", c.openInTurn)
	measure("close", c.closeInTurn)
	c.stop()

	path := newPath(c.tb)
	c.start(path)
	measure("at-once", c.openAtOnce)
	measure("change", c.changeEach)
	measure("reset", c.reset)
	c.stop()
	measure("restart", func() { c.start(path); c.openAtOnce() })
	c.stop()
}

func heapBytes() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

func (c *crowd) start(path string) {
	if c.source == nil {
		c.source = &projectSource{revisions: make([]int, c.n)}
		c.source.Server, c.source.Info.Mode = new(enginetest.Server), source.OnDemand
	}
	var err error
	c.db, err = cache.Open(c.tb.Context(), path, c.options...)
	check(c.tb, err)
	c.run, err = c.db.Sync(c.tb.Context(), "tasks", c.source, cache.Index("project_id"))
	check(c.tb, err)
	c.results = make(chan int, c.n)
}

// stop closes the file under any queries that are still open, as an exit does.
func (c *crowd) stop() {
	check(c.tb, c.db.Close())
	for _, stop := range c.stops {
		stop()
	}
	c.stops = nil
}

func (c *crowd) watch(project int) {
	ctx, cancel := context.WithCancel(c.tb.Context())
	var watching sync.WaitGroup
	watching.Go(func() {
		for found, err := range cache.View[task](c.run).Watch(ctx, c.query(project)) {
			if err != nil {
				return
			}
			if len(found) < 3 || found[0] != c.source.task(project, 0) {
				c.tb.Errorf("project %d has %+v", project, found)
			}
			c.results <- project
		}
	})
	c.stops = append(c.stops, func() { cancel(); watching.Wait() })
}

func (c *crowd) next() int {
	select {
	case project := <-c.results:
		return project
	case <-time.After(2 * time.Minute):
		c.tb.Fatal("no query has a new result")
		return 0
	}
}

func (c *crowd) openInTurn() {
	for project := range c.n {
		c.watch(project)
		c.next()
	}
}

func (c *crowd) openAtOnce() {
	for project := range c.n {
		c.watch(project)
	}
	for range c.n {
		c.next()
	}
}

// closeInTurn has each query's end stored before the next, so that evictions come in between.
func (c *crowd) closeInTurn() {
	for _, stop := range c.stops {
		stop()
		check(c.tb, c.run.WaitFresh(c.tb.Context()))
	}
}

// changeEach streams one change to each project, and waits for it to reach that query.
func (c *crowd) changeEach() {
	for project := range c.n {
		c.source.revise(project)
		c.source.Server.Commit(put(c.source.task(project, 0)))
		if reached := c.next(); reached != project {
			c.tb.Fatalf("a change to project %d reached the query of project %d", project, reached)
		}
	}
}

func (c *crowd) reset() {
	for project := range c.n {
		c.source.revise(project)
	}
	c.source.Server.StartOver()
	for range c.n {
		c.next()
	}
}

// A projectSource has five tasks in each project, and loads a project without looking at the others.
type projectSource struct {
	enginetest.Source

	mu        sync.Mutex
	revisions []int
}

func (s *projectSource) Open(context.Context, source.Env) (source.Conn, error) { return s, nil }

func (s *projectSource) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	project, err := strconv.Atoi(req.Subset.Filter.Values[0].String())
	for i := 0; i < 5 && err == nil; i++ {
		err = w.Write(ctx, put(s.task(project, i)))
	}
	return source.Result{Token: req.Token}, err
}

func (s *projectSource) revise(project int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.revisions[project]++
}

func (s *projectSource) task(project, i int) task {
	s.mu.Lock()
	defer s.mu.Unlock()
	projects := len(s.revisions)
	row := dataset(projects*projectRows).row(i*projects+project, s.revisions[project])
	row.ID = fmt.Sprint(i, row.ID) // so that both orders agree
	return row
}

func put(row task) source.Change {
	text, _ := json.Marshal(row) // a task always marshals
	return source.Change{Key: row.ID, Value: text}
}
