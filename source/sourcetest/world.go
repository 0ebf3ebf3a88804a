package sourcetest

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

const (
	collection = "conformance"
	// patience only turns a hang into a failure. No law is judged by it.
	patience = time.Minute
	// After a fault the engine's clock runs at pace for each tick, so that retries come.
	tick, pace = 2 * time.Millisecond, 40 * time.Millisecond
	// forever keeps claims and leases out of the way of that clock.
	forever = 1000 * time.Hour
)

// A world is one history's server, cache file and model.
type world struct {
	*board
	history
	t       *campaign.T
	harness Harness
	law     string
	scene   scene

	backend Backend
	info    source.Info
	gate    *Gate
	spy     *spy
	clock   *clock
	db      *cache.DB
	file    *sql.DB // see watchFile
	run     *cache.Run
	options []cache.Option
	tasks   sync.WaitGroup

	// The rest is under the lock.
	model      model
	revision   int
	floor      int // the oldest version that a new reader may be shown
	observers  []*observer
	answered   map[shape]bool
	glimpses   map[shape]glimpse
	confirmed  bool   // reads leave out pending mutations
	invariant  func() // checked between steps
	disturbed  bool   // something has been made to fail
	holdsSends bool   // the suite's own Send delivers nothing
	failure    error
}

func newWorld(t *campaign.T, h Harness, law string, s scene, hist history) *world {
	w := &world{board: newBoard(), history: hist, t: t, harness: h, law: law, scene: s, answered: map[shape]bool{}}
	w.gate, w.clock, w.glimpses = newGate(w.board), &clock{now: time.Now()}, map[shape]glimpse{}
	t.Cleanup(w.gate.transport.CloseIdleConnections)
	w.backend = h.Start(t, w.gate)
	if w.backend.Source == nil {
		t.Fatal("the backend has no Source")
	}
	var err error
	w.info, err = w.backend.Source.Describe()
	w.must(err)
	w.must(h.agrees(w.backend, w.info))
	w.spy = &spy{Source: w.backend.Source, board: w.board, between: w.betweenSteps}
	w.options = []cache.Option{cache.HTTPClient(&http.Client{Transport: w.gate}), cache.Lifetime(forever), cache.Lease(forever / 10)}

	w.model = model{versions: []version{{}}, loose: w.info.Refetch || h.Mode == source.Progressive}
	for _, row := range seed() {
		w.apply(change{Num: row.Num, Group: row.Group, Pos: row.Pos, Parent: row.Parent})
	}
	w.apply(hist.Before...)
	w.model.versions = w.model.versions[w.model.now():]

	log := slog.New(slog.NewTextHandler(logWriter{t}, nil))
	path := filepath.Join(t.TempDir(), "cache.db")
	w.watchFile(path)
	w.db, err = cache.Open(t.Context(), path, cache.Clock(w.clock), cache.Logger(log))
	w.must(err)
	t.Cleanup(w.close)
	return w
}

type logWriter struct{ t *campaign.T }

func (l logWriter) Write(line []byte) (int, error) {
	l.t.Logf("%s", line[:len(line)-1])
	return len(line), nil
}

func (w *world) close() {
	w.release()
	closed := make(chan error, 1)
	go func() {
		err := w.db.Close()
		w.tasks.Wait()
		closed <- errors.Join(err, w.file.Close())
	}()
	select {
	case err := <-closed:
		w.must(err)
	case <-time.After(patience):
		w.t.Error("timed out closing the cache: a call ignores its context")
	}
}

// finish ends every history: the copy converges, the run closes cleanly and the file is sound.
func (w *world) finish() {
	w.release()
	if w.run == nil {
		w.start()
	}
	w.open(w.Shapes...)
	w.fresh()
	for _, s := range w.Shapes {
		w.t.Visit(string(s))
	}
	w.stop()
	w.must(w.db.Check(w.t.Context()))
	w.must(w.harness.shows(Holds, true, w.is(func() bool { return w.gate.used })))
	w.halt()
}

func (w *world) arrived() { w.t.Visit(w.scene.state(w.Stage)) }

// must fails the history with the first violation, or else with err as a setup error.
func (w *world) must(err error) {
	if err != nil {
		w.halt()
		w.t.Fatal(err)
	}
}

// halt ends the history if a law has been broken.
func (w *world) halt() {
	w.mu.Lock()
	failure := w.failure
	w.mu.Unlock()
	if failure != nil {
		w.t.Fatal(failure)
	}
}

// violate records that the law is broken, on any goroutine. The caller has the lock.
func (w *world) violate(at checkpoint, format string, args ...any) {
	if w.failure == nil {
		w.failure = campaign.Violated(w.law, "in %q at checkpoint %q: %s", w.scene.name, at, fmt.Sprintf(format, args...))
	}
}

// require ends the history at a checkpoint, unless ok.
func (w *world) require(ok bool, at checkpoint, format string, args ...any) {
	if !ok {
		w.update(func() { w.violate(at, format, args...) })
	}
	w.halt()
}

// until waits for a condition that may ask the engine.
func (w *world) until(what string, condition func() bool) {
	ticks, limit := time.NewTicker(tick), time.After(patience)
	defer ticks.Stop()
	for {
		changed := w.next()
		met := condition()
		if w.halt(); met {
			return
		}
		select {
		case <-changed:
		case <-ticks.C:
			if w.is(func() bool { return w.disturbed && !w.gate.any(isHeld) }) {
				w.clock.advance(pace)
			}
		case <-limit:
			w.t.Fatalf("in %q: timed out waiting for %s", w.scene.name, what)
		}
	}
}

// await waits for a condition that is tested under the lock.
func (w *world) await(what string, condition func() bool) {
	w.until(what, func() bool { return w.is(condition) })
}

// A task is a blocking call that a history leaves running while it acts.
type task struct {
	what string
	done bool
	err  error
}

func (w *world) begin(what string, do func(context.Context) error) *task {
	t := &task{what: what}
	w.tasks.Go(func() {
		err := do(w.t.Context())
		w.update(func() { t.done, t.err = true, err })
	})
	return t
}

func (t *task) ended() bool { return t.done }

func (w *world) wait(t *task) {
	if w.await(t.what, t.ended); t.err != nil {
		w.must(fmt.Errorf("%s: %w", t.what, t.err))
	}
}

func (w *world) do(what string, do func(context.Context) error) { w.wait(w.begin(what, do)) }

// start begins a run.
func (w *world) start() {
	var run *cache.Run
	sync := w.begin("Sync", func(ctx context.Context) (err error) {
		run, err = w.db.Sync(ctx, collection, w.spy.asSource(), slices.Concat(w.options, w.backend.Options)...)
		return err
	})
	w.await("Sync", func() bool {
		if w.spy.describing && w.gate.any(isHeld) {
			w.violate(atWarmStart, "Describe waits for the server, so no stored row can be read")
		}
		return sync.done
	})
	w.wait(sync)
	w.run = run
}

// stop closes the run under its live queries, and checks that nothing is left of it.
func (w *world) stop() { w.stopped(w.beginStop()) }

func (w *world) beginStop() *task {
	run := w.run
	w.run = nil
	return w.begin("Close", func(context.Context) error { return run.Close() })
}

func (w *world) stopped(closing *task) {
	if !w.harness.has(Cancellation) {
		w.release()
	}
	w.wait(closing)
	w.await("the live queries to end with their run", func() bool {
		return !slices.ContainsFunc(w.observers, func(o *observer) bool { return !o.ended() })
	})
	w.update(func() {
		switch {
		case w.spy.running(func(*call) bool { return true }) != nil:
			w.violate(atClose, "a call of the source is still running")
		case w.spy.conns != 0:
			w.violate(atClose, "%d connections are still open", w.spy.conns)
		case w.gate.any(func(e *exchange) bool { return !e.cut }):
			w.violate(atClose, "a request is still open, and its context has not ended")
		}
		w.observers = nil
	})
	w.halt()
}

func (w *world) status() cache.Status {
	status, err := w.run.Status(w.t.Context())
	w.must(err)
	return status
}

// apply changes the server. The model is first, since a reader may see the change at once.
func (w *world) apply(changes ...change) (last source.Receipt) {
	for _, c := range changes {
		var write func() (source.Receipt, error)
		w.update(func() {
			rows := w.edit()
			write = w.plan(rows, c)
			w.model.add(rows, false)
		})
		last = w.write(write)
	}
	return last
}

// edit returns a copy of the server's rows. The caller has the lock.
func (w *world) edit() state {
	rows := state{}
	maps.Copy(rows, w.model.current())
	return rows
}

// plan makes c in rows, and returns how to make it on the server. The caller has the lock.
func (w *world) plan(rows state, c change) func() (source.Receipt, error) {
	old, exists := rows[c.Num]
	if exists && c.Delete {
		delete(rows, c.Num)
		return func() (source.Receipt, error) { return w.backend.Delete(old) }
	}
	w.revision++
	row, write := Row{c.Num, c.Group, c.Pos, c.Parent, w.revision}, w.backend.Insert
	rows[c.Num] = row
	if exists {
		write = w.backend.Update
	}
	return func() (source.Receipt, error) { return write(row) }
}

func (w *world) write(write func() (source.Receipt, error)) source.Receipt {
	receipt, err := write()
	w.must(errors.Join(err, w.harness.shows(Transactions, err == nil, receipt.Transaction != 0)))
	return receipt
}

func (w *world) reset() {
	w.update(func() { w.disturbed = true })
	w.must(w.backend.Reset())
}

// cut fails every request that is under way.
func (w *world) cut() {
	w.update(func() {
		for e := range w.gate.open {
			e.cut, e.held, w.disturbed = true, false, true
			e.cancel(errCut)
		}
	})
}

func (w *world) release() {
	w.update(func() { w.spy.stalling, w.holdsSends = nil, false })
	w.gate.hold(nowhere)
}

// blocked returns a call that has work to do and is held up at the gate. The caller has the lock.
func (w *world) blocked() *call {
	return w.spy.running(func(c *call) bool {
		// The engine cancels a waiting pull that is in its way, if it can.
		working := !c.waits && c.ctx.Err() == nil || !w.harness.has(Cancellation)
		return working && w.gate.any(func(e *exchange) bool { return e.held && (e.call == c || e.call == nil) })
	})
}

// reach waits until the source is held up at the gate. It returns nil if done comes first.
func (w *world) reach(done func() bool) (held *call) {
	w.await("a request to be held", func() bool {
		held = w.blocked()
		return held != nil || done()
	})
	return held
}

// pause lets the history's passes through, and returns when the source is held after
// them or done holds. It counts as arriving if the source was held at all.
func (w *world) pause(done func() bool) {
	for passes := w.Passes; w.reach(done) != nil; passes-- {
		if w.arrived(); passes == 0 {
			return
		}
		w.gate.hold(w.Stage)
	}
}

// holdFirstLoad starts a run whose first fetch of rows will be held at the history's stage.
func (w *world) holdFirstLoad() {
	if w.harness.Mode != source.OnDemand {
		w.gate.hold(w.Stage)
		w.start()
		return
	}
	w.start()
	// An on-demand run first finds its place in the stream, and that pull fetches no rows.
	w.do("WaitSynced", w.run.WaitSynced)
	w.gate.hold(w.Stage)
}

// warm starts a run and brings shapes up to date.
func (w *world) warm(shapes ...shape) {
	w.start()
	w.open(shapes...)
	w.fresh()
}
