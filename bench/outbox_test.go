package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	json "github.com/go-json-experiment/json/v1"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var fullOutbox = flag.Int("pending", 100_000, "the size of the full outbox, and of the collection under it")

const (
	callers   = 64
	fewRows   = 10
	pushBatch = 100
)

// A taskServer has a data set, and applies updates and raises to it while it is online.
type taskServer struct {
	dataset
	online atomic.Bool

	mu      sync.Mutex
	raised  map[int32]int32 // by row
	unsent  map[int]bool
	applied map[string]int64 // by client
}

// A raise adds to the priority of a row. An update's fields carry one too.
type raise struct {
	Row int `json:"row"`
}

// raised counts the runs of raiser.
type raised struct{ atomic.Int64 }

func (n *raised) raiser() mutate.Definition[raise] {
	return mutate.Define("raise", func(ctx context.Context, tx mutate.Tx, args raise) error {
		n.Add(1)
		var row task
		if err := tx.Get(ctx, "", keyOf(args.Row), &row); err != nil {
			return err
		}
		return tx.Patch(ctx, "", row.ID, map[string]int{"priority": row.Priority + 1})
	})
}

func update(row int) mutate.Call { return mutate.Update("", keyOf(row), raise{row}) }

func (s *taskServer) Describe() (source.Info, error) {
	return source.Info{Identity: "tasks", Every: time.Hour, PushBatch: pushBatch, Groups: true}, nil
}

func (s *taskServer) Open(context.Context, source.Env) (source.Conn, error) { return s, nil }

func (s *taskServer) Close() error { return nil }

func (s *taskServer) raise(row int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.raised[int32(row)]++
	s.unsent[row] = true
}

func (s *taskServer) Pull(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	write := func(i int) {
		row := s.row(i, 0)
		row.Priority += int(s.raised[int32(i)])
		text, _ := json.Marshal(row) // a task always marshals
		err = errors.Join(err, w.Write(ctx, source.Change{Key: row.ID, Value: text}))
	}
	if req.Token == nil {
		err = w.Replace(ctx)
		for i := range int(s.dataset) {
			write(i)
		}
	}
	for i := range s.unsent {
		write(i)
	}
	clear(s.unsent)
	return source.Result{Token: []byte("token"), Clients: maps.Clone(s.applied)}, err
}

func (s *taskServer) Push(ctx context.Context, batch []source.Mutation) (source.PushResult, error) {
	if !s.online.Load() {
		<-ctx.Done()
		return source.PushResult{}, ctx.Err()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range batch {
		var args struct {
			raise
			Value raise
		}
		if err := json.Unmarshal(m.Args, &args); err != nil {
			return source.PushResult{}, err
		}
		if row := args.Row + args.Value.Row; m.Number > s.applied[m.Client] {
			s.raised[int32(row)]++
			s.unsent[row], s.applied[m.Client] = true, m.Number
		}
	}
	return source.PushResult{}, nil
}

// A taskApp has a run on a taskServer.
type taskApp struct {
	*testing.B
	server *taskServer
	path   string
	runs   raised
	db     *cache.DB
	run    *cache.Run
}

func newTaskApp(b *testing.B, rows int) *taskApp {
	server := &taskServer{dataset: dataset(rows), raised: map[int32]int32{}, unsent: map[int]bool{}, applied: map[string]int64{}}
	a := &taskApp{B: b, path: newPath(b), server: server}
	a.start()
	b.Cleanup(func() { _ = a.db.Close() }) // it may be closed
	check(b, a.run.WaitSynced(b.Context()))
	return a
}

func (a *taskApp) start() {
	var err error
	a.db, err = cache.Open(a.Context(), a.path)
	check(a, err)
	a.run, err = a.db.Sync(a.Context(), "tasks", a.server, cache.Index("project_id"), cache.Index("updated_at"),
		cache.Mutators(a.runs.raiser()), cache.OutboxLimit(1<<30))
	check(a, err)
}

// mutate makes n mutations from some goroutines, and returns the last ID.
func (a *taskApp) mutate(n, goroutines int, call func(k int) mutate.Call) int64 {
	var next atomic.Int64
	var working sync.WaitGroup
	for range goroutines {
		working.Go(func() {
			for k := int(next.Add(1)); k < n; k = int(next.Add(1)) {
				if _, err := a.run.Mutate(a.Context(), call(k)); err != nil {
					a.Error(err)
					return
				}
			}
		})
	}
	working.Wait()
	last, err := a.run.Mutate(a.Context(), call(0))
	check(a, err)
	return last
}

// each reports the time and the CPU time that work takes for each of n things.
func (a *taskApp) each(name string, n int, work func()) {
	watch := startStopwatch()
	work()
	took := watch.stop()
	a.ReportMetric(0, "ns/op")
	a.ReportMetric(1000*took.WallMS/float64(n), name+"-µs")
	a.ReportMetric(1000*took.CPUMS/float64(n), name+"-cpu-µs")
}

// repeat is [taskApp.each] for a step that is done n times.
func (a *taskApp) repeat(name string, n int, step func()) {
	a.each(name, n, func() {
		for range n {
			step()
		}
	})
}

// BenchmarkMutate times a mutation from one caller, who waits for each fsync, and from many.
func BenchmarkMutate(b *testing.B) {
	for _, goroutines := range []int{1, 8, callers} {
		b.Run(fmt.Sprint("callers=", goroutines), func(b *testing.B) {
			const n = 2000
			a := newTaskApp(b, n)
			for b.Loop() {
				a.each("mutate", n, func() { a.mutate(n, goroutines, update) })
			}
		})
	}
}

// BenchmarkOutbox takes an outbox through its life, at a fiftieth of the full size and at
// that size. The figures for enqueue and drain are for each mutation, and that for rebase is
// for each that read the changed row.
func BenchmarkOutbox(b *testing.B) {
	for _, mutator := range []string{"update", "raise"} {
		for _, rows := range []string{"distinct", "few"} {
			for _, pending := range []int{*fullOutbox / 50, *fullOutbox} {
				b.Run(fmt.Sprintf("%s/%s/%d", mutator, rows, pending), func(b *testing.B) {
					for b.Loop() {
						outboxLife(newTaskApp(b, pending+projectRows), pending, mutator == "raise", rows == "few")
					}
					b.ReportMetric(float64(peakRSS())/1e6, "peak-MB")
				})
			}
		}
	}
}

func outboxLife(a *taskApp, pending int, reads, few bool) {
	ctx, rows, goroutines := a.Context(), pending, callers
	if few {
		rows = fewRows
	}
	call := func(k int) mutate.Call { return update(k % rows) }
	if reads {
		call = func(k int) mutate.Call { return a.runs.raiser().With(raise{k % rows}) }
	}
	if reads && few {
		goroutines = 1 // more would only run again for one another's sake
	}
	var last int64
	a.each("enqueue", pending, func() { last = a.mutate(pending, goroutines, call) })
	a.repeat("status", 100, func() {
		if status, err := a.run.Status(ctx); err != nil || status.Unconfirmed != pending {
			a.Fatalf("%d mutations are unconfirmed: %v", status.Unconfirmed, err)
		}
	})
	restart := func() {
		check(a, a.db.Close())
		a.start()
		_, err := cache.View[task](a.run).Get(ctx, keyOf(0))
		check(a, err)
	}
	restart() // the first Close checkpoints what was enqueued
	a.repeat("restart", 5, restart)
	if reads {
		a.runs.Store(0)
		a.each("rebase", (pending+rows-1)/rows, func() { a.commit(0) })
		a.ReportMetric(float64(a.runs.Load()), "reruns")
	}
	a.repeat("commit", 100, func() { a.commit(rows) })

	a.server.online.Store(true)
	restart() // which ends the push that hangs
	var locks []time.Duration
	a.each("drain", pending, func() {
		locks = probeLock(a.B, a.path, func(ctx context.Context) error { return a.run.WaitConfirmed(ctx, last) })
	})
	reportSpread(a.B, "drain-lock", append(locks, 0))
	row, err := cache.View[task](a.run).Get(ctx, keyOf(1))
	if want := 1 + (pending+rows-2)/rows; err != nil || row.Priority != want {
		a.Fatalf("the priority is %d, want %d: %v", row.Priority, want, err)
	}
	check(a, a.db.Close())
}

// commit changes a row on the server, and reads it, which waits for any rebase.
func (a *taskApp) commit(row int) {
	a.server.raise(row)
	check(a, a.run.WaitFresh(a.Context()))
	_, err := cache.View[task](a.run).Get(a.Context(), keyOf(row))
	check(a, err)
}

// BenchmarkCommitBesidePending reports the time of a commit beside a full outbox of mutators
// that read other rows, over its time beside an empty one. The two take turns.
func BenchmarkCommitBesidePending(b *testing.B) {
	const repeats = 100
	pending := *fullOutbox
	plain, full := newTaskApp(b, pending+projectRows), newTaskApp(b, pending+projectRows)
	full.mutate(pending, callers, func(k int) mutate.Call { return full.runs.raiser().With(raise{k}) })
	var took [2][]measurement
	for b.Loop() {
		for turn := range 2 * 5 {
			watch := startStopwatch()
			for k := range repeats {
				[]*taskApp{plain, full}[turn%2].commit(pending + k%projectRows)
			}
			took[turn%2] = append(took[turn%2], watch.stop())
		}
	}
	without, with := median(took[0]), median(took[1])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(1000*with.WallMS/repeats, "commit-µs")
	b.ReportMetric(with.WallMS/without.WallMS, "ratio")
	b.ReportMetric(with.CPUMS/without.CPUMS, "cpu-ratio")
}

// BenchmarkPendingReads reports the time of each read with 1,000 pending mutations over its
// time with none. The two take turns.
func BenchmarkPendingReads(b *testing.B) {
	const pending = 1000
	ctx, d := b.Context(), dataset(max(pending, *fullOutbox))
	plain, overlaid := newTaskApp(b, int(d)), newTaskApp(b, int(d))
	overlaid.mutate(pending, callers, func(k int) mutate.Call { return update(d.pick(k)) })
	project := func(k int) query.Query { return query.Eq("project_id", d.pick(k)%d.projects()) }
	find := func(tasks cache.Collection[task], q query.Query) (int, error) {
		rows, err := tasks.Find(ctx, q)
		return len(rows), err
	}
	for _, read := range []struct {
		name          string
		repeats, rows int
		do            func(tasks cache.Collection[task], k int) (int, error)
	}{
		{"key", 500, 1, func(tasks cache.Collection[task], k int) (int, error) {
			_, err := tasks.Get(ctx, keyOf(d.pick(7*k)))
			return 1, err
		}},
		{"index", 50, projectRows, func(tasks cache.Collection[task], k int) (int, error) { return find(tasks, project(k)) }},
		{"page", 100, 50, func(tasks cache.Collection[task], k int) (int, error) {
			return find(tasks, query.Gte("updated_at", epoch+1000*(d.pick(k)/2)).OrderBy("updated_at").Limit(50))
		}},
		{"count-index", 200, projectRows, func(tasks cache.Collection[task], k int) (int, error) { return tasks.Count(ctx, project(k)) }},
		{"count-all", 5, int(d), func(tasks cache.Collection[task], _ int) (int, error) { return tasks.Count(ctx, query.All()) }},
		{"all", 1, int(d), func(tasks cache.Collection[task], _ int) (int, error) { return find(tasks, query.All()) }},
	} {
		b.Run(read.name, func(b *testing.B) {
			var took [2][]measurement
			for round := 0; b.Loop(); round++ {
				for turn := range 2 * 5 {
					tasks, watch := cache.View[task]([]*taskApp{plain, overlaid}[turn%2].run), startStopwatch()
					for k := range read.repeats {
						if rows, err := read.do(tasks, (5*round+turn/2)*read.repeats+k); err != nil || rows != read.rows {
							b.Fatalf("read %d rows: %v", rows, err)
						}
					}
					took[turn%2] = append(took[turn%2], watch.stop())
				}
			}
			without, with := median(took[0]), median(took[1])
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(1000*with.WallMS/float64(read.repeats), "read-µs")
			b.ReportMetric(with.WallMS/without.WallMS, "ratio")
			b.ReportMetric(with.CPUMS/without.CPUMS, "cpu-ratio")
		})
	}
}
