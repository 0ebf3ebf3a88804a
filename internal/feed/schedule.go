package feed

import (
	"slices"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/demand"
	"github.com/claimcache/claimcache/source"
)

// never is later than any time that can be stored. The zero time means at once.
var never = time.Unix(1<<40, 0)

func later(a, b time.Time) time.Time {
	return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare)
}

// nextPull returns when the stream is next due.
func (l *lane) nextPull(at look) time.Time {
	unanswered := at.Asked > at.Served || at.Resync != 0
	switch {
	case !l.pulls:
		return never
	case l.Info.Refetch && at.Resync == 0:
		if l.pulled && !unanswered || l.loadsPending(at) {
			return never
		}
		return time.Time{}
	case unanswered && at.Asked > l.tried:
		return time.Time{} // somebody is waiting, so it does not sit out a backoff
	case unanswered || l.startOver || l.Info.Mode != source.OnDemand && at.Evidence != generation.Complete:
		return l.backoff.due(at.now)
	}
	pause := l.MaxAge
	if l.pulled {
		pause = max(pause, l.Info.Every)
	}
	if !at.ConfirmedAt.Within(pause, at.now) {
		return l.backoff.due(at.now)
	}
	return later(at.ConfirmedAt.Add(pause), l.backoff.due(at.now))
}

func (l *lane) loadsPending(at look) bool {
	for i, subset := range at.subsets {
		if at.usage[i].Demands > 0 && !l.staleAt(at, subset, at.usage[i]).After(at.now) {
			return true
		}
	}
	return false
}

// nextLoad returns the subset to load now, or else when one may be due. One that a
// reader is waiting for comes before one that has only grown stale.
func (l *lane) nextLoad(at look) (subset *demand.Subset, due time.Time) {
	if !l.serves {
		return nil, never
	}
	best, due := -1, never
	for i, s := range at.subsets {
		when := l.staleAt(at, s, at.usage[i])
		if !s.Wanted() || s.Failed == s.Asked {
			when = later(when, l.loadBackoff[s.ID].due(at.now))
		}
		if when.Before(due) {
			best, due = i, when
		}
	}
	if due.After(at.now) {
		return nil, due
	}
	return &at.subsets[best], due
}

// staleAt returns when a subset needs loading, backoff aside.
func (l *lane) staleAt(at look, s demand.Subset, u demand.Usage) time.Time {
	active := u.Demands > 0
	switch {
	case s.Wanted() && (active || s.Settled && s.Failed == s.Asked && u.UsedAt.Within(maxBackoff, at.now)):
		return time.Time{}
	case !s.Settled || !l.Info.Refetch:
		return never
	}
	// What an earlier leader loaded is stale from the start, unless MaxAge says otherwise.
	stale := later(l.began, u.LoadedAt.Add(l.MaxAge))
	switch {
	case u.LoadedAt.After(at.now):
		stale = at.now
	case u.LoadedAt.Before(l.began):
	case l.Info.Every == 0:
		return never
	default:
		stale = u.LoadedAt.Add(max(l.Info.Every, l.MaxAge))
	}
	if !active && (u.UsedAt.Before(stale) || u.UsedAt.After(at.now)) {
		return never // until it is read again
	}
	return stale
}
