package feed

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
)

// A loadQueue has the stored subsets in the order in which they are due to be loaded. It follows
// the catalog's changes, so that a step costs the same however many subsets there are.
type loadQueue struct {
	rev int64 // of the catalog that it was last brought up to
	now time.Time

	order *btree.BTreeG[task] // nil until the first update
	tasks map[demand.Key]task // the same tasks, by subset

	// No claim demands these subsets. The idle ones have settled, and the abandoned ones have not.
	idle, abandoned map[demand.Key]bool
}

// A task is a subset's next load.
type task struct {
	urgency urgency
	due     time.Time // zero if it is requested
	turn    turn
	id      int64
	key     demand.Key
}

// An urgency is what orders tasks first.
type urgency uint8

const (
	requested urgency = iota // somebody is waiting for it
	aged                     // it has only grown stale
	notDue
)

func (t task) before(u task) bool {
	return cmp.Or(cmp.Compare(t.urgency, u.urgency), t.due.Compare(u.due), cmp.Compare(t.turn.since, u.turn.since), cmp.Compare(t.id, u.id)) < 0
}

// A turn is a wanted subset's place in line. Loads go in the order in which they were asked for,
// so a subset that is asked for again and again cannot keep the others waiting.
type turn struct {
	since int64 // the catalog's revision when the queue first saw the request
	after int64 // the last of the subset's tickets that a load had been tried for by then
}

// turnOf returns the turn of a subset, which keeps the one that it has until its load has been tried.
func turnOf(s demand.Subset, last task, rev int64) turn {
	tried := max(s.Served, s.Failed)
	switch {
	case !s.Wanted():
		return turn{}
	case last.id == s.ID && last.turn.since != 0 && last.turn.after == tried:
		return last.turn
	}
	return turn{since: rev, after: tried}
}

func (q *loadQueue) set(s demand.Subset, t task) {
	q.order.Delete(q.tasks[s.Key])
	q.order.Set(t)
	q.tasks[s.Key] = t
	delete(q.idle, s.Key)
	delete(q.abandoned, s.Key)
	switch {
	case s.Demands > 0:
	case s.Settled:
		q.idle[s.Key] = true
	default:
		q.abandoned[s.Key] = true
	}
}

// first returns the first task that is no more urgent than u.
func (q *loadQueue) first(u urgency) task {
	first := task{urgency: notDue, due: wall.Never()}
	q.order.Ascend(task{urgency: u}, func(t task) bool {
		first = t
		return false
	})
	return first
}

// updateQueue starts afresh if subsets are gone, or the clock has stepped back.
func (p *planner) updateQueue(at look) {
	q := &p.queue
	last := q.tasks // whose turns outlast a fresh start
	if q.order == nil || at.catalog.Forgot > q.rev || at.catalog.Rev < q.rev || at.now.Before(q.now) {
		*q = loadQueue{
			order: btree.NewBTreeG(task.before), tasks: map[demand.Key]task{},
			idle: map[demand.Key]bool{}, abandoned: map[demand.Key]bool{},
		}
	}
	at.awaited = nil // it changes with no new revision, so nextLoad consults it each time
	for s := range at.catalog.Since(q.rev) {
		q.set(s, p.taskFor(at, s, last[s.Key]))
	}
	q.rev, q.now = at.catalog.Rev, at.now

	for t := q.first(notDue); !t.due.After(at.now); t = q.first(notDue) {
		p.requeue(at, t)
	}
	// The reason for a load can lapse with time alone, as when a subset has not been read for long.
	for t := q.first(requested); t.urgency != notDue; t = q.first(requested) {
		if p.requeue(at, t).urgency == t.urgency {
			break
		}
	}
}

// requeue returns what has become of a task by now, and puts that in its place.
func (p *planner) requeue(at look, last task) task {
	s, _ := at.catalog.Find(last.key)
	t := p.taskFor(at, s, last)
	p.queue.set(s, t)
	return t
}

// nextLoad returns the subset to load now, or else when one may be due. One that a
// reader is waiting for comes before one that has only grown stale.
func (p *planner) nextLoad(at look) (subset *demand.Subset, due time.Time) {
	if !p.servesSubsets() {
		return nil, wall.Never()
	}
	next := p.queue.first(requested)
	for key := range at.awaited {
		s, _ := at.catalog.Find(key)
		if t := p.taskFor(at, s, p.queue.tasks[key]); t.before(next) {
			next = t
		}
	}
	if next.urgency == notDue {
		return nil, next.due
	}
	s, _ := at.catalog.Find(next.key)
	return &s, next.due
}

// taskFor returns when to load a subset. A request that has not been tried yet skips the backoff.
func (p *planner) taskFor(at look, s demand.Subset, last task) task {
	due := p.staleAt(at, s)
	if !s.Wanted() || s.Failed == s.Asked {
		due = wall.Later(due, p.loadBackoff[s.ID].Due(at.now))
	}
	t := task{due: due, turn: turnOf(s, last, at.catalog.Rev), id: s.ID, key: s.Key}
	switch {
	case due.After(at.now):
		t.urgency = notDue
	case s.Wanted():
		t.urgency, t.due = requested, time.Time{}
	default:
		t.urgency = aged
	}
	return t
}

// staleAt returns when a subset needs loading, backoff aside.
func (p *planner) staleAt(at look, s demand.Subset) time.Time {
	active := at.demands(s)
	failedInUse := s.Settled && s.Failed == s.Asked && s.UsedAt.Within(retry.Longest, at.now)
	switch {
	case s.Wanted() && (active || failedInUse):
		return time.Time{}
	case !s.Settled || !p.info.Refetch:
		return wall.Never()
	}
	var stale time.Time
	switch {
	case s.LoadedAt.After(at.now):
		stale = at.now // the clock has stepped back, so its age is unknown
	case s.LoadedAt.Before(p.began):
		// What an earlier leader loaded is stale from the start, unless MaxAge says otherwise.
		stale = wall.Later(p.began, s.LoadedAt.Add(p.maxAge))
	case p.info.Every == 0:
		return wall.Never()
	default:
		stale = s.LoadedAt.Add(max(p.info.Every, p.maxAge))
	}
	if !active && (s.UsedAt.Before(stale) || s.UsedAt.After(at.now)) {
		return wall.Never() // until it is read again
	}
	return stale
}
