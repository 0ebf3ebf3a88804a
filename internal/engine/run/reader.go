package run

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/source"
)

// A Reader reads from one or more runs, and holds the demands that its reads need. It
// is for one goroutine.
type Reader struct {
	runs  []*Run // the first is the reader's own
	names map[string]int
	held  map[need]int // the revision of the hold, or 0 once its failure has been told
	told  bool         // a run's failure, likewise

	impatient bool // a load has failed, so this read takes stored rows as they are

	wake       chan struct{}
	waiting    atomic.Bool
	awaited    set[need]
	reloads    set[reload] // that this read has asked for
	registered bool

	// A live query has these for each run.
	listeners []*listener
	read      []position
}

// Live is what makes a reader a live query's.
type Live struct {
	Confirmed bool // it hides pending mutations
}

type need struct {
	run *Run
	key demand.Key
}

// A reload is the request to load a subset once more than a snapshot shows. A read that looks
// again before it is stored must not repeat it, or the subset could be loaded twice.
// Storing it always raises the subset's revision, but not always its ticket.
type reload struct {
	binding     *session.Binding
	subset, rev int64
}

// NewReader returns a reader of r and of the other collections named. live may be nil.
func (r *Run) NewReader(others []string, live *Live) (*Reader, error) {
	rd := &Reader{runs: []*Run{r}, names: map[string]int{"": 0}, wake: make(chan struct{}, 1)}
	for _, name := range others {
		other := r
		if name != r.session.Collection {
			var err error
			if other, err = r.config.Related(name); err != nil {
				return nil, err
			}
		}
		if !slices.Contains(rd.runs, other) {
			rd.runs = append(rd.runs, other)
		}
		rd.names[name] = slices.Index(rd.runs, other)
	}
	if live != nil {
		rd.register()
		rd.read = make([]position, len(rd.runs))
		for _, r := range rd.runs {
			l := &listener{reader: rd}
			r.readers.live.join(l, *live)
			rd.listeners = append(rd.listeners, l)
		}
	}
	return rd, nil
}

// Read implements [read.Origin].
func (r *Run) Read(ctx context.Context, others []string, fn func(read.Copies) error) error {
	rd, err := r.NewReader(others, nil)
	if err != nil {
		return err
	}
	defer rd.Close()
	return rd.Read(ctx, fn)
}

func (rd *Reader) register() {
	if rd.registered {
		return
	}
	rd.registered = true
	for _, r := range rd.runs {
		r.readers.add(rd)
	}
}

// await has each change to a subset wake the reader, until it stops waiting.
func (rd *Reader) await(n need) {
	rd.awaited.add(n)
	n.run.readers.await(n.key, rd)
}

func (rd *Reader) stopWaiting() {
	rd.waiting.Store(false)
	for n := range rd.awaited {
		n.run.readers.ignore(n.key, rd)
	}
	rd.awaited, rd.reloads = nil, nil
}

// Close gives back the reader's demands.
func (rd *Reader) Close() {
	rd.Keep(nil)
	rd.stopWaiting()
	for i, l := range rd.listeners {
		rd.runs[i].readers.live.leave(l)
	}
	for _, r := range rd.runs {
		if rd.registered {
			r.readers.remove(rd)
		}
	}
}

// Wake ends the current or the next [Reader.Wait].
func (rd *Reader) Wake() {
	select {
	case rd.wake <- struct{}{}:
	default:
	}
}

// Wait returns when there may be something new to read.
func (rd *Reader) Wait(ctx context.Context) error {
	select {
	case <-rd.wake:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A Need is a subset of a collection.
type Need struct {
	Collection string
	Key        demand.Key
}

// Keep makes needs the reader's only demands.
func (rd *Reader) Keep(needs map[Need]int) {
	if len(needs)+len(rd.held) == 0 {
		return
	}
	keep := make(map[need]bool, len(needs))
	for n := range needs {
		keep[need{rd.runs[rd.names[n.Collection]], n.Key}] = true
	}
	for n := range keep {
		rd.hold(n, false)
	}
	for n := range rd.held {
		if !keep[n] {
			delete(rd.held, n)
			n.run.demands.release(n.key)
			n.run.kick()
		}
	}
}

func (rd *Reader) hold(n need, again bool) {
	readers := 1
	if _, held := rd.held[n]; held {
		if readers = 0; !again {
			return
		}
	}
	if rd.held == nil {
		rd.held = map[need]int{}
	}
	rd.held[n] = n.run.demands.hold(n.key, readers, again)
	n.run.kick()
}

// Read runs fn on one snapshot of the reader's collections. While fn returns
// [read.ErrMissing], it demands what is missing, waits, and runs fn again. A failure
// to load ends the wait, but only once: a further Read waits for the next attempt.
func (rd *Reader) Read(ctx context.Context, fn func(read.Copies) error) error {
	select {
	case <-rd.wake: // this read will see whatever that was for
	default:
	}
	defer rd.stopWaiting()
	for blocker := (*Run)(nil); ; {
		awaited := len(rd.awaited)
		waitingFor, err := rd.attempt(ctx, fn)
		switch {
		case waitingFor != nil:
			blocker, err = waitingFor, nil
		case err == nil:
			rd.told, rd.impatient = false, false
			return nil
		case blocker == nil || ctx.Err() == nil:
			return err
		}
		if !rd.waiting.Swap(true) || len(rd.awaited) > awaited {
			rd.register() // and look again, so that nothing falls in the gap
		} else if err != nil || rd.Wait(ctx) != nil {
			return blocker.notReady(blocker.obstacle(), ctx.Err())
		}
	}
}

// attempt reads once. If that has to be repeated, it returns the run that it waits for.
func (rd *Reader) attempt(ctx context.Context, fn func(read.Copies) error) (*Run, error) {
	bindings := make([]*session.Binding, len(rd.runs))
	for i, r := range rd.runs {
		if err := r.Err(); err != nil {
			return nil, err
		}
		if bindings[i] = r.session.Binding(); bindings[i] == nil || rd.listeners != nil && r.behind.Load() {
			return r, nil
		}
	}
	var taken []*read.Copy
	err := session.Read(ctx, bindings, func(admissions []admit.Admission) (err error) {
		if taken, err = rd.take(bindings, admissions); err != nil {
			return err
		}
		snapshots := make(read.Copies, len(rd.names))
		for name, i := range rd.names {
			snapshots[name] = taken[i]
		}
		return fn(snapshots)
	})
	switch {
	case err == nil:
		rd.touch(taken)
		for i := range rd.read {
			rd.read[i] = position{bindings[i].PhysicalID, taken[i].Version}
		}
		return nil, nil
	case errors.Is(err, read.ErrMissing):
		return rd.demand(bindings, taken)
	}
	for i, r := range rd.runs {
		if bindings[i].Claim.Err() != nil {
			r.noticed(err)
			if r.Err() != nil {
				return nil, r.Err()
			}
			return r, nil
		}
	}
	return nil, err
}

func (rd *Reader) take(bindings []*session.Binding, admissions []admit.Admission) ([]*read.Copy, error) {
	taken := make([]*read.Copy, len(bindings))
	for i, r := range rd.runs {
		s, err := read.Take(admissions[i], &bindings[i].Subsets)
		if err != nil {
			return nil, err
		}
		s.Partial, s.Patient = r.config.Partial && s.Version > 0, r.canLoad() && !rd.impatient
		taken[i] = s
	}
	return taken, nil
}

// touch keeps the subsets that a read has used from being evicted or going stale unseen.
func (rd *Reader) touch(taken []*read.Copy) {
	for i, r := range rd.runs {
		for key := range taken[i].Used {
			if r.demands.touch(key, wall.Now(r.clock)) {
				r.kick()
			}
		}
	}
}

func (rd *Reader) demand(bindings []*session.Binding, taken []*read.Copy) (blocker *Run, failure error) {
	for i, r := range rd.runs {
		if len(taken[i].Missing) == 0 {
			continue
		}
		blocker = r
		if cause := r.fatal(); cause != nil && !rd.told {
			rd.told, failure = true, r.notReady(cause, nil)
		}
		if bindings[i].Mode == source.Eager {
			continue
		}
		// What has been found must stay while the rest loads.
		for key := range taken[i].Used {
			rd.hold(need{r, key}, false)
		}
		for key, again := range taken[i].Missing {
			n := need{r, key}
			rd.await(n)
			rd.hold(n, again && rd.firstReload(bindings[i], taken[i].Catalog, key))
			if cause := rd.loadFailure(n, bindings[i], taken[i].Catalog); cause != nil {
				failure = r.notReady(cause, nil)
			}
		}
	}
	if failure != nil {
		return nil, failure
	}
	return blocker, nil
}

func (rd *Reader) firstReload(b *session.Binding, catalog *demand.Catalog, key demand.Key) bool {
	subset, _ := catalog.Find(key)
	request := reload{b, subset.ID, subset.Rev}
	_, repeated := rd.reloads[request]
	rd.reloads.add(request)
	return !repeated
}

// loadFailure returns why the load that this reader asked for has failed, if it has.
func (rd *Reader) loadFailure(n need, b *session.Binding, catalog *demand.Catalog) error {
	subset, _ := catalog.Find(n.key)
	ticket, stored := n.run.demands.ticket(n.key, rd.held[n], b)
	if rd.held[n] == 0 || !stored || !subset.Wanted() || subset.Failed < ticket {
		return nil
	}
	if subset.Settled && !rd.impatient { // its stored rows may do, though someone has asked again since
		rd.impatient = true
		rd.Wake()
		return nil
	}
	rd.held[n] = 0
	if own := n.run.progress.Tally().LoadFailure; own != nil && retry.Reason(own.Err) == subset.Failure {
		return own.Err
	}
	return errors.New(subset.Failure)
}
