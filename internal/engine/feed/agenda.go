package feed

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
)

// An agenda is what a lane has to do about the stored subsets. It follows the catalog's
// changes, so that a step costs the same however many subsets there are.
type agenda struct {
	rev int64 // of the catalog
	now time.Time

	queue *btree.BTreeG[task]
	tasks map[demand.Key]task // the same

	// Nobody demands these. The idle ones have settled.
	idle, abandoned map[demand.Key]bool
}

// A task is a subset's next load.
type task struct {
	due time.Time
	id  int64
	key demand.Key
}

func (t task) before(u task) bool { return cmp.Or(t.due.Compare(u.due), cmp.Compare(t.id, u.id)) < 0 }

// review brings the agenda up to a look. It starts afresh if subsets are gone, or the clock has stepped back.
func (l *lane) review(at look) *agenda {
	a := l.agenda
	if a == nil || at.catalog.Forgot > a.rev || at.catalog.Rev < a.rev || at.now.Before(a.now) {
		a = &agenda{
			queue: btree.NewBTreeG(task.before), tasks: map[demand.Key]task{},
			idle: map[demand.Key]bool{}, abandoned: map[demand.Key]bool{},
		}
	}
	at.awaited = nil // which changes with no revision
	for s := range at.catalog.Since(a.rev) {
		a.note(s, l.taskFor(at, s))
	}
	a.rev, a.now, l.agenda = at.catalog.Rev, at.now, a
	return a
}

func (a *agenda) note(s demand.Subset, t task) {
	a.queue.Delete(a.tasks[s.Key])
	a.queue.Set(t)
	a.tasks[s.Key] = t
	delete(a.idle, s.Key)
	delete(a.abandoned, s.Key)
	switch {
	case s.Demands > 0:
	case s.Settled:
		a.idle[s.Key] = true
	default:
		a.abandoned[s.Key] = true
	}
}

func (a *agenda) first() task {
	if t, found := a.queue.Min(); found {
		return t
	}
	return task{due: wall.Never()}
}
