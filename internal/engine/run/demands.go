package run

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/lock"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// touchEvery bounds how often reading a subset is written down.
const touchEvery = time.Second

// editsPerWrite keeps a flood of demands from holding the write lock for long.
const editsPerWrite = 250

// demands is what a run's readers need, kept in memory so that it outlives any claim.
// Readers never wait for the write lock: the coordinator stores it for them.
type demands struct {
	mu       sync.Mutex
	held     map[demand.Key]*held
	unstored map[demand.Key]bool
	revision int              // rises with each change to held
	storedIn *session.Binding // the claim that they were last stored under

	touched   map[demand.Key]bool
	touchedAt wall.Time

	flushing lock.Mutex // held while edits are on their way to the file
}

type held struct {
	readers int
	live    int           // how many of the readers are live queries
	again   bool          // a reader has asked for it to be loaded again
	began   int           // the revision of the first hold
	asked   int           // the revision of the last hold
	stored  int           // the revision of the last hold that is in the file
	ticket  demand.Ticket // the ticket that the file gave that hold
}

func (d *demands) mark(key demand.Key) {
	if d.unstored == nil {
		d.unstored = map[demand.Key]bool{}
	}
	d.unstored[key] = true
}

// hold adds readers to a demand, and returns the revision that [demands.ticket] takes.
func (d *demands) hold(key demand.Key, readers int, live, again bool) (revision int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.held == nil {
		d.held = map[demand.Key]*held{}
	}
	d.revision++
	h := d.held[key]
	if h == nil {
		h = &held{began: d.revision}
		d.held[key] = h
	}
	h.readers, h.again, h.asked = h.readers+readers, h.again || again, d.revision
	if live {
		h.live += readers
	}
	d.mark(key)
	return d.revision
}

func (d *demands) release(key demand.Key, live bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.held[key].readers--
	if live {
		d.held[key].live--
	}
	if d.held[key].readers == 0 {
		delete(d.held, key)
		d.revision++
		d.mark(key)
	}
}

// touch notes that a subset was read, and reports whether that is news.
func (d *demands) touch(key demand.Key, now time.Time) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.touchedAt.Within(touchEvery, now) {
		d.touched, d.touchedAt = map[demand.Key]bool{}, wall.At(now)
	}
	if d.touched[key] || d.held[key] != nil {
		return false
	}
	d.touched[key] = true
	d.mark(key)
	return true
}

// ticket returns the ticket of the load that answers a hold, once b's claim has it.
func (d *demands) ticket(key demand.Key, revision int, b *session.Binding) (ticket demand.Ticket, stored bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if h := d.held[key]; h != nil && h.stored >= revision && d.storedIn == b {
		return h.ticket, true
	}
	return demand.Ticket{}, false
}

// since returns every demand, if they have changed after a revision.
func (d *demands) since(revision int) (keys []demand.Key, now int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if revision == d.revision {
		return nil, revision
	}
	return slices.Sorted(maps.Keys(d.held)), d.revision
}

func (d *demands) latest() (revision int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.revision
}

// all reports whether every demand passes a test.
func (d *demands) all(test func(demand.Key) bool) bool { return d.allAt(math.MaxInt, test) }

// allAt is all for the demands that were already held at a revision. It tries them in random
// order, so it stops soon while many fail.
func (d *demands) allAt(revision int, test func(demand.Key) bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for key, h := range d.held {
		if h.began <= revision && !test(key) {
			return false
		}
	}
	return true
}

// watched reports whether a live query holds a demand. Any other reader gives its own up at a failure.
func (d *demands) watched(key demand.Key) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	h := d.held[key]
	return h != nil && h.live > 0
}

// An edit is one demand to store, or to remove if held is nil.
type edit struct {
	key  demand.Key
	held *held
	was  held
}

// take returns what b's claim lacks.
func (d *demands) take(b *session.Binding) (edits []edit) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.storedIn != b {
		for key := range d.held {
			d.mark(key)
		}
	}
	for key := range d.unstored {
		e := edit{key: key, held: d.held[key]}
		if e.held != nil {
			e.was, e.held.again = *e.held, false
		}
		edits = append(edits, e)
	}
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(a.was.asked-b.was.asked, cmp.Compare(a.key, b.key)) })
	d.unstored = nil
	return edits
}

// finish takes note of edits that were stored, or else puts them back.
func (d *demands) finish(b *session.Binding, edits []edit, stored bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if stored {
		d.storedIn = b
	}
	for _, e := range edits {
		if !stored {
			d.mark(e.key)
		}
		switch {
		case e.held == nil:
		case stored:
			e.held.stored, e.held.ticket = e.was.asked, e.was.ticket
		default:
			e.held.again = e.held.again || e.was.again
		}
	}
}

// flushDemands brings the claim's demands in line with the readers'.
func (r *Run) flushDemands(ctx context.Context) (err error) {
	r.demands.flushing.Lock()
	defer r.demands.flushing.Unlock()
	b := r.session.Binding()
	edits := r.demands.take(b)
	for some := range slices.Chunk(edits, editsPerWrite) {
		if err == nil && b.Generation.Mode != source.Eager {
			err = b.Write(ctx, func(a admit.Admission) error { return storeEdits(a, some) })
		}
	}
	r.demands.finish(b, edits, err == nil)
	for _, e := range edits {
		if e.held != nil && err == nil {
			r.sleepers.wake(e.key) // its load may have failed before its ticket was known
		}
	}
	return err
}

func storeEdits(a admit.Admission, edits []edit) error {
	view, err := store.ReadView(a)
	if err != nil || view.Evidence != generation.Unknown {
		return err
	}
	for i, e := range edits {
		if e.held == nil {
			err = demand.Remove(a, e.key)
		} else {
			edits[i].was.ticket, err = demand.Add(a, e.key, e.was.again)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
