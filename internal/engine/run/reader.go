package run

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/claimcache/claimcache/internal/engine/live"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/engine/write"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A Reader reads from one or more runs, and holds the demands that its reads need. It
// is for one goroutine, except Wake.
type Reader struct {
	runs  []*Run         // the first is the reader's own
	names map[string]int // indexes into runs, by collection
	req   read.Request
	live  bool // it serves a live query
	held  map[need]hold

	// These last until a read succeeds.
	toldFatal bool // a read has returned a run's fatal failure, so the next one waits
	impatient bool // a load has failed, so a read takes stored rows as they are

	// These last while one read waits.
	waiting   atomic.Bool // read by whoever wakes it
	rebasing  bool        // its last attempt found a rebase due
	awaited   set[need]
	reloads   set[reload]
	firstSeen map[*session.Binding]*demand.Catalog // by the first attempt that found rows missing

	number     int64 // its place among its run's readers
	wake       signal
	registered bool // with the sleepers of its runs
}

// newReader returns a reader of r alone.
func (r *Run) newReader() *Reader {
	return &Reader{runs: []*Run{r}, names: map[string]int{"": 0}, number: r.sleepers.readers.Add(1), wake: newSignal()}
}

// serve has the reader read as req says.
func (rd *Reader) serve(req read.Request) error {
	rd.req = req
	own := rd.runs[0]
	for _, name := range req.Others {
		other := own
		if name != own.session.Fingerprint.Collection {
			var err error
			if other, err = own.config.Related(name); err != nil {
				return err
			}
		}
		if !slices.Contains(rd.runs, other) {
			rd.runs = append(rd.runs, other)
		}
		rd.names[name] = slices.Index(rd.runs, other)
	}
	return nil
}

// LiveReader returns the reader for a live query on r and on the other collections of req.
func (r *Run) LiveReader(req read.Request) (live.Reader, error) {
	rd := r.newReader()
	if err := rd.serve(req); err != nil {
		return nil, err
	}
	rd.live = true
	rd.register()
	return rd, nil
}

// Read implements [read.Origin].
func (r *Run) Read(ctx context.Context, req read.Request, fn func(read.Copies) error) error {
	rd := r.newReader()
	if err := rd.serve(req); err != nil {
		return err
	}
	defer rd.Close()
	return rd.Read(ctx, fn)
}

// Reader implements [write.Host].
func (r *Run) Reader() write.Reader { return keeper{r.newReader()} }

// A keeper is a reader whose reads each have a request of their own.
type keeper struct{ *Reader }

func (k keeper) Read(ctx context.Context, req read.Request, fn func(read.Copies) error) error {
	req.Unshown = true // only a mutator gets them
	if err := k.serve(req); err != nil {
		return err
	}
	err := k.Reader.Read(ctx, fn)
	// A live query waits for the leader's next attempt. This reader's next read asks anew.
	k.toldFatal = false
	for n, h := range k.held {
		if h.told {
			k.release(n)
		}
	}
	return err
}

// Registry implements [live.Reader].
func (rd *Reader) Registry(collection string) *live.Registry {
	return &rd.runs[rd.names[collection]].queries
}

// LogOld implements [live.Reader].
func (rd *Reader) LogOld(ctx context.Context, collection string) error {
	return rd.runs[rd.names[collection]].session.Binding().Write(ctx, store.LogOld)
}

func (rd *Reader) register() {
	if rd.registered {
		return
	}
	rd.registered = true
	for _, r := range rd.runs {
		r.sleepers.add(rd)
	}
}

// await has each change to a subset wake the reader, until it stops waiting.
func (rd *Reader) await(n need) {
	rd.awaited.add(n)
	n.run.sleepers.await(n.key, rd)
}

func (rd *Reader) stopWaiting() {
	rd.waiting.Store(false)
	for n := range rd.awaited {
		n.run.sleepers.ignore(n.key, rd)
	}
	rd.awaited, rd.reloads, rd.firstSeen = nil, nil, nil
}

// Close gives back the reader's demands.
func (rd *Reader) Close() {
	rd.Keep(nil)
	rd.stopWaiting()
	for _, r := range rd.runs {
		if rd.registered {
			r.sleepers.remove(rd)
		}
	}
}

// Wake ends the current or the next [Reader.Wait].
func (rd *Reader) Wake() { rd.wake.raise() }

// Wait returns when there may be something new to read.
func (rd *Reader) Wait(ctx context.Context) error {
	select {
	case <-rd.wake:
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Read runs fn on one snapshot of the reader's collections. While fn returns
// [read.ErrMissing], it demands what is missing, waits, and runs fn again. A failure
// to load ends the wait, but only once: a further Read waits for the next attempt.
func (rd *Reader) Read(ctx context.Context, fn func(read.Copies) error) error {
	rd.wake.take() // this read will see whatever that was for
	defer rd.stopWaiting()
	for blocker := (*Run)(nil); ; {
		awaited := len(rd.awaited)
		waitingFor, err := rd.attempt(ctx, fn)
		switch {
		case waitingFor != nil:
			blocker, err = waitingFor, nil
		case err == nil:
			rd.toldFatal, rd.impatient = false, false
			return nil
		case blocker == nil || ctx.Err() == nil:
			return err
		}
		if !rd.waiting.Swap(true) || len(rd.awaited) > awaited {
			rd.register() // the loop then looks again, so that no change falls in the gap
		} else if err != nil || rd.Wait(ctx) != nil {
			return blocker.notReady(rd.obstacle(blocker), ctx.Err())
		}
	}
}

var errRebasing = errors.New("pending mutations are being run again on new rows")

func (rd *Reader) obstacle(blocker *Run) error {
	if rd.rebasing {
		return errRebasing
	}
	return blocker.health().obstacle()
}

// attempt reads once. If that has to be repeated, it returns the run that it waits for. These are
// all the reasons to wait:
//
//   - A run has no claim yet, or its claim has died.
//   - A run is catching up, or is about to leave another user's copy.
//   - A mutator that the run has is due to run again, and the read would show its old effects.
//   - Rows of the answer are missing.
func (rd *Reader) attempt(ctx context.Context, fn func(read.Copies) error) (*Run, error) {
	bindings := make([]*session.Binding, len(rd.runs))
	for i, r := range rd.runs {
		if err := r.Err(); err != nil {
			return nil, err
		}
		bindings[i] = r.session.Binding()
		switch withheld, cause := r.withholds(bindings[i]); {
		case !withheld, rd.req.Unshown && bindings[i] != nil:
		case cause != nil && !rd.toldFatal:
			rd.toldFatal = true
			return nil, r.notReady(cause, nil)
		default:
			rd.await(need{r, anyNews})
			return r, nil
		}
	}
	var taken []*read.Copy
	var rebasing *Run
	err := session.Read(ctx, bindings, func(admissions []admit.Admission) (err error) {
		if taken, err = rd.take(bindings, admissions); err != nil {
			return err
		}
		if rebasing, err = rd.behind(bindings, taken); rebasing != nil || err != nil {
			return err
		}
		copies := make(read.Copies, len(rd.names))
		for name, i := range rd.names {
			copies[name] = taken[i]
		}
		if err = fn(copies); err == nil {
			rd.noteShown(bindings, taken)
		}
		return err
	})
	if err == nil || errors.Is(err, read.ErrMissing) {
		rd.rebasing = rebasing != nil
	}
	switch {
	case err == nil && rebasing != nil:
		rd.await(need{rebasing, anyNews})
		return rebasing, nil
	case err == nil:
		rd.touch(taken)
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

// noteShown comes before the read's last check of its claims, so that a recovery cannot miss it.
func (rd *Reader) noteShown(bindings []*session.Binding, taken []*read.Copy) {
	for i, r := range rd.runs {
		if !rd.req.Unshown && taken[i].Version > 0 && r.shown.Load() != bindings[i] {
			r.shown.Store(bindings[i])
		}
	}
}

func (rd *Reader) take(bindings []*session.Binding, admissions []admit.Admission) ([]*read.Copy, error) {
	taken := make([]*read.Copy, len(bindings))
	for i, r := range rd.runs {
		s, err := read.Take(admissions[i], &bindings[i].Subsets)
		if err != nil {
			return nil, err
		}
		s.Partial = r.config.Partial && s.Version > 0
		if r.health().canLoad() && !rd.impatient {
			s.Awaited = cmp.Or(rd.firstSeen[bindings[i]], s.Catalog)
		}
		if !s.Whole() {
			s.Reached = r.confirmed
		}
		if !s.Whole() && !rd.req.Unshown {
			s.Overdue = r.board.read().overdue
		}
		s.Show(rd.req)
		taken[i] = s
	}
	return taken, nil
}

// behind returns a run whose rebase the read has to wait for, or nil.
func (rd *Reader) behind(bindings []*session.Binding, taken []*read.Copy) (*Run, error) {
	if rd.req.Unrebased {
		return nil, nil
	}
	for i, r := range rd.runs {
		switch behind, err := r.writer.Behind(bindings[i], taken[i].View); {
		case err != nil:
			return nil, err
		case behind:
			return r, nil
		}
	}
	return nil, nil
}
