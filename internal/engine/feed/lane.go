package feed

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// A lane takes steps one after another. A feeder has one, and a second that only
// loads subsets while a progressive source is buffering.
type lane struct {
	*feeder
	pulls, serves bool

	agenda *agenda // nil until the first review
	roll   roll

	backoff     retry.Backoff
	loadBackoff map[int64]retry.Backoff // by subset
	notBefore   retry.Backoff           // a pause that no ticket cuts short
	tried       int64                   // the last ticket that a step has begun for
	invalidated int64                   // the last ticket that a refetching source has invalidated for
	caughtUp    bool                    // the last step succeeded, so the next may wait
	pulled      bool                    // any step has
	behind      bool                    // the last step ended early
	releasing   bool                    // the source has yet to delete the rows of evicted subsets
	fetched     int64                   // the outbox's Accepted when the last fetch began
	startOver   bool                    // a patch met no row
	idleSteps   int
	bytes       int64 // no less than the stored subsets take; -1 until measured
}

func (f *feeder) newLane(pulls bool) *lane {
	return &lane{
		feeder: f, pulls: pulls, serves: !pulls || f.Info.Mode == source.OnDemand,
		loadBackoff: map[int64]retry.Backoff{}, bytes: -1,
	}
}

func (l *lane) run(ctx context.Context) error {
	var jumped <-chan struct{}
	if l.pulls {
		jumped = l.Jumped
	}
	for {
		changed := l.binding.Changed()
		due, err := l.turn(ctx, changed, jumped)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil && ends(err):
			return err
		case err != nil && !errors.Is(err, generation.ErrFenced):
			l.Env.Logger.Warn("cannot use the cache file; trying again", "error", err)
			due, changed = wall.Now(l.Env.Clock).Add(time.Second), nil
		case err != nil:
			continue
		}
		select {
		case <-wall.Alarm(l.Env.Clock, due):
		case <-changed:
		case <-jumped:
		case <-ctx.Done():
		}
	}
}

// turn does the next thing, and returns when there may be another.
func (l *lane) turn(ctx context.Context, changed, jumped <-chan struct{}) (due time.Time, err error) {
	at, err := l.look(ctx)
	if err != nil {
		return wall.Never(), err
	}
	if l.Info.PushBatch > 0 && at.outbox.Client == "" { // a pull needs the client's name
		return time.Time{}, l.binding.WriteOutbox(ctx, true, func(admit.Admission, outbox.Box) error { return nil })
	}
	if l.serves {
		if tidied, err := l.tidy(ctx, at); tidied || err != nil {
			return time.Time{}, err
		}
	}
	if due := l.notBefore.Due(at.now); at.now.Before(due) {
		return due, nil
	}
	l.notBefore = retry.Backoff{} // or a clock that steps back would land in it again
	subset, loadDue := l.nextLoad(at)
	if subset == nil {
		if pullDue := l.nextPull(at); at.now.Before(pullDue) {
			return wall.Earlier(loadDue, pullDue), nil
		}
	}
	if subset == nil && l.Info.Refetch && at.Resync == 0 {
		return time.Time{}, l.confirm(ctx, at)
	}

	l.tried = at.Asked
	wait := subset == nil && l.caughtUp && !l.releasing && at.Asked == at.Served && l.Info.Every == 0 && l.MaxAge == 0
	s := l.newStep(at, subset, wait)
	if err = l.connect(); err == nil {
		work, stop := l.supervise(ctx, s, changed, jumped, loadDue)
		err = s.run(ctx, work)
		if interrupted := stop(); interrupted && err != nil {
			l.caughtUp = false
			return time.Time{}, nil //nolint:nilerr // the step was cancelled on purpose
		}
	}
	if err != nil {
		return time.Time{}, l.failed(ctx, s, err)
	}
	l.succeeded(s)
	return time.Time{}, nil
}

// supervise returns the context for a step's source work. It ends when a waiting pull
// is in the way of other work, or nobody wants a load any more.
func (l *lane) supervise(ctx context.Context, s *step, changed, jumped <-chan struct{}, loadDue time.Time) (work context.Context, stop func() (interrupted bool)) {
	if !s.wait && s.subset == nil {
		return ctx, func() bool { return false }
	}
	var again <-chan time.Time
	if s.wait {
		again = wall.Alarm(l.Env.Clock, loadDue)
	}
	work, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	var interrupted bool
	watching.Go(func() {
		for !interrupted {
			select {
			case <-work.Done():
				return
			case <-jumped:
				interrupted = s.wait && !s.w.busy.Load()
			case <-again:
				interrupted = !s.w.busy.Load()
			case <-changed:
				changed = l.binding.Changed()
				// Not under work: a read that is cancelled costs a connection.
				at, err := l.look(ctx)
				interrupted = err == nil && s.unwanted(at)
			}
		}
		cancel()
	})
	return work, func() bool {
		cancel()
		watching.Wait()
		return interrupted
	}
}

func (s *step) unwanted(at look) bool {
	if s.subset != nil {
		now, _ := at.catalog.Find(s.subset.Key)
		return !s.subset.Settled && s.subset.Demands > 0 && now.Demands == 0
	}
	if s.w.busy.Load() {
		return false
	}
	subset, _ := s.nextLoad(at) // the step itself leaves the agenda alone
	return subset != nil || at.Asked > s.look.Asked
}

// confirm answers the tickets of a source that has no stream, once every subset that
// is demanded has been loaded since they were asked.
func (l *lane) confirm(ctx context.Context, at look) error {
	err := l.binding.Term(at.State).Write(ctx, func(g store.Writer) error {
		if _, err := g.Commit(&change.Batch{}, store.Update{Ticket: at.Asked}); err != nil {
			return err
		}
		return confirm(g, outbox.Findings{Fetched: at.outbox.Accepted})
	})
	if err == nil {
		l.pulled = true
		l.Progress.markSynced()
	}
	return err
}
