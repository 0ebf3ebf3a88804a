package run

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
)

type set[T comparable] map[T]struct{}

func (s *set[T]) add(v T) {
	if *s == nil {
		*s = set[T]{}
	}
	(*s)[v] = struct{}{}
}

// oldestFirst gives readers the order in which they are woken, so that the same news always leads
// to the same reads.
func oldestFirst(readers set[*Reader]) []*Reader {
	return slices.SortedFunc(maps.Keys(readers), func(a, b *Reader) int { return cmp.Compare(a.number, b.number) })
}

// anyNews is the key that a reader awaits to be woken by every change.
const anyNews demand.Key = ""

// sleepers are the readers that news other than a commit may have to wake: reads that wait, and
// live queries. Which commit wakes which live query is for package live to say.
type sleepers struct {
	readers atomic.Int64 // how many the run has had

	mu       sync.Mutex
	all      set[*Reader]
	awaiting map[demand.Key]set[*Reader]
	outlook  outlook
}

func (s *sleepers) add(rd *Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all.add(rd)
}

func (s *sleepers) remove(rd *Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.all, rd)
}

// await has rd woken by each change to a subset, until [sleepers.ignore].
func (s *sleepers) await(key demand.Key, rd *Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.awaiting == nil {
		s.awaiting = map[demand.Key]set[*Reader]{}
	}
	those := s.awaiting[key]
	those.add(rd)
	s.awaiting[key] = those
}

func (s *sleepers) ignore(key demand.Key, rd *Reader) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.awaiting[key], rd)
	if len(s.awaiting[key]) == 0 {
		delete(s.awaiting, key)
	}
}

// wake wakes the readers that await a subset.
func (s *sleepers) wake(key demand.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rd := range oldestFirst(s.awaiting[key]) {
		rd.Wake()
	}
}

// wakeWaiting is for news that changes no row, such as a failure.
func (s *sleepers) wakeWaiting() { s.wake(anyNews) }

func (s *sleepers) wakeAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, rd := range oldestFirst(s.all) {
		rd.Wake()
	}
}

// An outlook is all that a waiting read depends on, apart from its own subsets.
type outlook struct {
	binding  *session.Binding
	evidence generation.Evidence
	empty    bool // nothing has been committed
	leader   string
	fatal    *feed.Failure
}

func (r *Run) outlook() outlook {
	seen := r.board.read().seen
	o := outlook{binding: seen.binding, evidence: seen.state.Evidence, empty: seen.state.Version == 0, leader: seen.state.Leader}
	if h := r.health(); h.fatal() != nil {
		o.fatal = h.own
	}
	return o
}

// reconsider wakes the reads that wait, if their outlook has changed. It calls current under its
// lock, so that of two callers the later one has the later outlook.
func (s *sleepers) reconsider(current func() outlook) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.outlook
	s.outlook = current()
	if s.outlook == before {
		return
	}
	for _, rd := range oldestFirst(s.all) {
		if rd.waiting.Load() {
			rd.Wake()
		}
	}
}
