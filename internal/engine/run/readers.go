package run

import (
	"sync"

	"github.com/claimcache/claimcache/internal/storage/demand"
)

type set[T comparable] map[T]struct{}

func (s *set[T]) add(v T) {
	if *s == nil {
		*s = set[T]{}
	}
	(*s)[v] = struct{}{}
}

// anyNews is the key that a reader awaits to be woken by every change.
const anyNews demand.Key = ""

// readers are those that may need waking: reads that wait, and live queries.
type readers struct {
	live audience

	mu       sync.Mutex
	all      set[*Reader]
	awaiting map[demand.Key]set[*Reader]
	outlook  outlook
}

func (rs *readers) add(rd *Reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.all.add(rd)
}

func (rs *readers) remove(rd *Reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.all, rd)
}

// await has rd woken by each change to a subset, until [readers.ignore].
func (rs *readers) await(key demand.Key, rd *Reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if rs.awaiting == nil {
		rs.awaiting = map[demand.Key]set[*Reader]{}
	}
	those := rs.awaiting[key]
	those.add(rd)
	rs.awaiting[key] = those
}

func (rs *readers) ignore(key demand.Key, rd *Reader) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if delete(rs.awaiting[key], rd); len(rs.awaiting[key]) == 0 {
		delete(rs.awaiting, key)
	}
}

// wake wakes the readers that await a subset.
func (rs *readers) wake(key demand.Key) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for rd := range rs.awaiting[key] {
		rd.Wake()
	}
}

// wakeWaiting is for news that changes no row, such as a failure.
func (rs *readers) wakeWaiting() { rs.wake(anyNews) }

func (rs *readers) wakeAll() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for rd := range rs.all {
		rd.Wake()
	}
}

// reconsider wakes the reads that wait, if their outlook has changed.
func (rs *readers) reconsider(current func() outlook) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	before := rs.outlook
	if rs.outlook = current(); rs.outlook == before {
		return
	}
	for rd := range rs.all {
		if rd.waiting.Load() {
			rd.Wake()
		}
	}
}
