package feed

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// filePause is how long a worker rests after it has failed to use the cache file.
const filePause = time.Second

// A worker is a goroutine that does what its planner says, one action after another.
type worker struct {
	config  Config
	binding *session.Binding
	planner planner
	swept   bool // no stored row is left over from a subset that has gone
	pause   pauseTimer

	// The worker lends these to each step, and leaves them alone until that has ended.
	conn    source.Conn // nil until the first step
	subsets subsetList
	side    *sideLoads // nil in the side worker

	suspended *step // a failed step of a paged source that the next can go on from, or nil
}

func newWorker(b *session.Binding, config Config, role role, began time.Time) *worker {
	if role == sideWorker {
		config.Jumped = nil // it has no waiting pull to give up, and must not take the main worker's signal
	}
	return &worker{config: config, binding: b, planner: planner{
		info: config.Info, maxAge: config.MaxAge, subsetBytes: config.SubsetBytes, role: role, began: began,
		loadBackoff: map[int64]retry.Backoff{},
	}}
}

func (w *worker) now() time.Time { return wall.Now(w.config.Env.Clock) }

func (w *worker) look(ctx context.Context) (look, error) {
	at, err := takeLook(ctx, w.binding, w.config.Info)
	if err == nil {
		w.planner.observe(at)
	}
	return at, err
}

func (w *worker) run(ctx context.Context) error {
	for {
		err := w.turn(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err == nil:
		case ends(err):
			return err
		case errors.Is(err, generation.ErrFenced): // the next look tells whether it still leads
		default:
			w.config.Env.Logger.Warn("cannot use the cache file; trying again", "error", err)
			w.sleep(ctx, w.now().Add(filePause), nil)
		}
	}
}

// turn looks at the file and does one action.
func (w *worker) turn(ctx context.Context) error {
	changed := w.binding.Changed() // before the look, so that no change falls between the two
	at, err := w.look(ctx)
	if err != nil {
		return err
	}
	switch action := w.planner.next(at).(type) {
	case plan:
		o := w.takeStep(ctx, action, at, changed)
		if ctx.Err() != nil && o.err != nil && retry.After(o.err) == 0 {
			return o.err
		}
		return w.conclude(ctx, action, at, o)
	case sleep:
		w.sleep(ctx, action.until, changed)
	case sitOut:
		return w.sitOut(ctx, at, changed)
	case movePause:
		return w.movePause(ctx, at, action.to)
	case beginRound:
		return w.beginRound(ctx, at)
	case endRound:
		return w.endRound(ctx, at)
	case measure:
		return w.measure(ctx, at)
	case drop:
		return w.drop(ctx, at, action)
	case evict:
		return w.evict(ctx, at, action)
	}
	return nil
}

func (w *worker) sleep(ctx context.Context, until time.Time, changed <-chan struct{}) {
	select {
	case <-wall.Alarm(w.config.Env.Clock, until):
	case <-changed:
	case <-w.config.Jumped:
	case <-ctx.Done():
	}
}

// takeStep runs a step to its end. One that may become obsolete runs in a goroutine of its own,
// while the worker watches the file.
func (w *worker) takeStep(ctx context.Context, p plan, at look, changed <-chan struct{}) outcome {
	if w.conn == nil {
		conn, err := w.config.Source.Open(ctx, w.config.Env)
		if err != nil {
			return outcome{ending: failed, err: err, now: w.now(), term: w.binding.Term(at.State)}
		}
		w.conn = conn
	}
	s := w.newStep(p, at)
	defer func() {
		w.suspended = nil
		if s.suspended {
			w.suspended = s
		}
	}()
	if p.pace != waiting && p.pace != insistent && p.subset == nil {
		return s.run(ctx, ctx)
	}
	work, cancel := context.WithCancel(ctx)
	defer cancel()
	var o outcome
	done := make(chan struct{})
	go func() {
		defer close(done)
		o = s.run(ctx, work)
	}()
	if ending, stop := w.watch(ctx, p, at, s.w.written.Load, changed, done); stop {
		cancel()
		<-done
		if o.err != nil && retry.After(o.err) == 0 {
			o.ending = ending
		}
	}
	return o
}

// watch returns once a step is done, or as soon as it should be stopped.
func (w *worker) watch(ctx context.Context, p plan, began look, written func() bool, changed, done <-chan struct{}) (why ending, stop bool) {
	var loadDue, impatient <-chan time.Time
	switch p.pace {
	case insistent:
		impatient = wall.Until(w.config.Env.Clock, began.now.Add(p.patience))
	case waiting:
		_, due := w.planner.nextLoad(began)
		loadDue = wall.Alarm(w.config.Env.Clock, due)
	}
	for obsolete := false; !obsolete; {
		select {
		case <-done: // whatever else has happened meanwhile
			return 0, false
		default:
		}
		select {
		case <-done:
			return 0, false
		case <-impatient:
			return timedOut, true
		case <-w.config.Jumped: // the connection has probably not survived
			obsolete = p.pace == waiting && !written()
		case <-loadDue:
			obsolete = !written()
		case <-changed:
			changed = w.binding.Changed()
			at, err := w.look(ctx)
			obsolete = err == nil && w.planner.obsolete(p, began, at, written())
		}
	}
	return cancelled, true
}

// conclude carries out the planner's verdict on a step.
func (w *worker) conclude(ctx context.Context, p plan, at look, o outcome) error {
	log := w.config.Env.Logger
	v := w.planner.judge(p, at, o)
	if errors.Is(v.err, source.ErrAbsentRow) {
		log.Warn("a patch met no row; starting over", "error", v.err)
	}
	if v.forgotten {
		if err := forgetClient(ctx, w.binding, at.outbox, o.err); err != nil {
			return err
		}
	}
	switch v.remedy {
	case announce:
		if o.replaced {
			log.Info("replaced every row", "rows", o.rows)
		}
		if w.config.Progress.sourceWorked(w.planner.synced) {
			log.Info("the source is back")
		}
	case giveUp:
		return v.err
	case distrust:
		log.Warn("the stored copy is incompatible; rotating", "error", v.err)
		return o.term.Write(ctx, store.Writer.Distrust)
	case blameSource, blameSubset:
		return w.record(ctx, p.subset, o, v)
	}
	return nil
}

// record tells the run and its peers of a failure. It returns an error if the run should resign.
func (w *worker) record(ctx context.Context, subset *demand.Subset, o outcome, v verdict) error {
	reason, permanent, general := retry.Reason(v.err), retry.Permanent(v.err), v.remedy != blameSubset
	w.config.Env.Logger.Warn("the source failed", "error", v.err, "permanent", permanent)
	progress := w.config.Progress
	if subset != nil {
		progress.loadFailed(v.err, o.now)
	}
	if general {
		progress.sourceFailed(v.err, o.now)
		defer progress.changed()
	}
	pause := retry.After(v.err)
	if pause > 0 {
		ctx = context.WithoutCancel(ctx) // a program that gives up at the failure must still store the wait
	}
	err := o.term.Write(ctx, func(g store.Writer) error {
		if err := g.Pause(pause); err != nil {
			return err
		}
		if subset != nil {
			if err := demand.Fail(g, *subset, reason, !general); err != nil || !general {
				return err
			}
		}
		return g.Fail(reason, permanent)
	})
	if err != nil && !errors.Is(err, generation.ErrFenced) {
		w.planner.unrecorded(o.now, pause)
	}
	if general && permanent {
		return resignation{v.err}
	}
	return nil
}
