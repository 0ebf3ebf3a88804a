package simulation

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/claimcache/claimcache/cache"
)

// A dashboard is what an app last heard of its status and its outbox. The sim's mutex guards it.
type dashboard struct {
	status    cache.Status
	mutations []cache.Mutation
}

// showDashboard watches both until the life ends. The caller holds the mutex.
func (l *life) showDashboard() {
	l.dashboard = &dashboard{}
	l.calls.Go(func() { track(l, "status", l.run.WatchStatus, &l.dashboard.status) })
	l.calls.Go(func() { track(l, "outbox", l.run.WatchMutations, &l.dashboard.mutations) })
}

// track keeps the last item of a watch, which it starts again after an error.
func track[T any](l *life, what string, watch func(context.Context) iter.Seq2[T, error], last *T) {
	for l.gate(l.ctx, "watch "+what); l.ctx.Err() == nil; l.pause(l.ctx, 200*time.Millisecond) {
		for item, err := range watch(l.ctx) {
			l.excuse("watching its "+what, err)
			l.sim.mu.Lock()
			*last = item
			l.sim.mu.Unlock()
			l.pause(l.ctx, 100*time.Millisecond)
		}
	}
}

// misreported says what is wrong with the status or the dashboard of a run that has caught up.
func (l *life) misreported(number int) string {
	s := l.sim
	status, err := l.run.Status(asCall(l.ctx, number))
	if err != nil {
		return fmt.Sprintf("%s has no status: %v", l.name, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	entries := l.file.outbox().entries
	if !l.fits(status) {
		return fmt.Sprintf("%s has the status %s beside the outbox %v", l.name, text(status), entries)
	}
	switch d := l.dashboard; {
	case d == nil:
	case !l.fits(d.status):
		return fmt.Sprintf("WatchStatus in %s has stopped at %s", l.name, text(d.status))
	case !slices.EqualFunc(d.mutations, entries, func(m cache.Mutation, e entry) bool { return m.ID == e.id && m.State == e.state }):
		return fmt.Sprintf("WatchMutations in %s has stopped at %s, and the outbox is %v", l.name, text(d.mutations), entries)
	}
	return ""
}

// fits reports whether a status is that of a run which has caught up, and has nothing to send.
func (l *life) fits(status cache.Status) bool {
	s := l.sim
	now, _ := s.latest()
	// A follower is live only once its leader has committed something since it began.
	working := status.State == cache.Live || status.State == cache.Stored && (!status.Leader || s.MaxAgeMs > 0)
	counted := s.World.partial() || status.Rows == int64(len(now.visible().rows()))
	return working && counted && status.Ready && status.Err == nil && status.SendErr == nil &&
		status.Unconfirmed == 0 && status.Stranded == 0 && status.Undecided == len(l.file.outbox().entries)
}
