package feed

import (
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/source"
)

// nextPull returns when the stream is next due.
func (l *lane) nextPull(at look) time.Time {
	unanswered := at.Asked > at.Served || at.Resync != 0
	switch {
	case !l.pulls:
		return wall.Never()
	case l.Info.Refetch && at.Resync == 0:
		if l.pulled && !unanswered || l.loadsPending(at) {
			return wall.Never()
		}
		return time.Time{}
	case unanswered && at.Asked > l.tried:
		return time.Time{} // somebody is waiting, so it does not sit out a backoff
	case unanswered || l.startOver || l.Info.Mode != source.OnDemand && at.Evidence != generation.Complete:
		return l.backoff.Due(at.now)
	}
	pause := l.MaxAge
	if l.pulled {
		pause = max(pause, l.Info.Every)
	}
	if !at.ConfirmedAt.Within(pause, at.now) {
		return l.backoff.Due(at.now)
	}
	return wall.Later(at.ConfirmedAt.Add(pause), l.backoff.Due(at.now))
}

func (l *lane) loadsPending(at look) bool {
	for s := range at.catalog.Since(0) {
		if at.demands(s) && !l.staleAt(at, s).After(at.now) {
			return true
		}
	}
	return false
}

// nextLoad returns the subset to load now, or else when one may be due. One that a
// reader is waiting for comes before one that has only grown stale.
func (l *lane) nextLoad(at look) (subset *demand.Subset, due time.Time) {
	if !l.serves {
		return nil, wall.Never()
	}
	next := l.review(at).first()
	for key := range at.awaited {
		s, _ := at.catalog.Find(key)
		if t := l.taskFor(at, s); t.before(next) {
			next = t
		}
	}
	if next.due.After(at.now) {
		return nil, next.due
	}
	s, _ := at.catalog.Find(next.key)
	if t := l.taskFor(at, s); t.due.After(at.now) { // the reason for it has lapsed
		l.agenda.note(s, t)
		return l.nextLoad(at)
	}
	return &s, next.due
}

// taskFor returns when to load a subset.
func (l *lane) taskFor(at look, s demand.Subset) task {
	due := l.staleAt(at, s)
	if !s.Wanted() || s.Failed == s.Asked {
		due = wall.Later(due, l.loadBackoff[s.ID].Due(at.now))
	}
	return task{due, s.ID, s.Key}
}

// staleAt returns when a subset needs loading, backoff aside.
func (l *lane) staleAt(at look, s demand.Subset) time.Time {
	active := at.demands(s)
	switch {
	case s.Wanted() && (active || s.Settled && s.Failed == s.Asked && s.UsedAt.Within(retry.Longest, at.now)):
		return time.Time{}
	case !s.Settled || !l.Info.Refetch:
		return wall.Never()
	}
	// What an earlier leader loaded is stale from the start, unless MaxAge says otherwise.
	stale := wall.Later(l.began, s.LoadedAt.Add(l.MaxAge))
	switch {
	case s.LoadedAt.After(at.now):
		stale = at.now
	case s.LoadedAt.Before(l.began):
	case l.Info.Every == 0:
		return wall.Never()
	default:
		stale = s.LoadedAt.Add(max(l.Info.Every, l.MaxAge))
	}
	if !active && (s.UsedAt.Before(stale) || s.UsedAt.After(at.now)) {
		return wall.Never() // until it is read again
	}
	return stale
}
