package run

import (
	"sync"

	"github.com/claimcache/claimcache/internal/read"
)

// readers are those that may need waking: reads that wait, and live queries.
type readers struct {
	mu  sync.Mutex
	all map[*Reader]struct{}
}

func (rs *readers) add(r *Reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.all == nil {
		rs.all = map[*Reader]struct{}{}
	}
	rs.all[r] = struct{}{}
}

func (rs *readers) remove(r *Reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.all, r)
}

func (rs *readers) wakeIf(concerned func(*Reader) bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.all {
		if concerned(r) {
			r.Wake()
		}
	}
}

func (rs *readers) wakeAll() { rs.wakeIf(func(*Reader) bool { return true }) }

// wakeWaiting is for news that changes no row, such as a failure.
func (rs *readers) wakeWaiting() { rs.wakeIf(func(r *Reader) bool { return r.waiting.Load() }) }

// offer wakes the readers that a commit may affect.
func (rs *readers) offer(d read.Delta) {
	rs.wakeIf(func(r *Reader) bool { return r.skip == nil || !r.skip(d) })
}

// anyIdle reports whether some live query could skip a commit, given its rows.
func (rs *readers) anyIdle() bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for r := range rs.all {
		if r.skip != nil {
			return true
		}
	}
	return false
}
