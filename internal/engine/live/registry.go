package live

import (
	"cmp"
	"slices"
	"sync"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/notice"
)

// A Registry has the live queries that read one run, and decides which of them a commit wakes.
// It wakes those that the commit's rows concern, and costs the others nothing: a query that
// sleeps through a commit knows that its result is still right. The zero value is empty.
type Registry struct {
	mu   sync.Mutex // owns the fields below, and those of each subscriber
	last position   // of the last commit

	all        subscribers
	subscribed int64         // how many there have been
	woken      []*subscriber // by the commit in hand
	// These hide pending mutations, so a row that shows one tells them nothing.
	confirmed subscribers

	tables       map[*tableDependency]struct{}
	dependencies map[int64]*dependency
	lastID       int64
	filters      match.Index[int64]     // finds the dependencies that may select a row
	holdings     *btree.BTreeG[holding] // finds those that hold a row
}

// A position is a version of one generation.
type position struct {
	physicalID string
	version    int64
}

// after reports whether p is a later version of the same generation as q.
func (p position) after(q position) bool {
	return p.physicalID == q.physicalID && p.version > q.version
}

// A subscriber is one live query in one registry.
type subscriber struct {
	registry *Registry
	number   int64 // its place in the order of subscribing
	wake     func()
	at       position // its result is right up to here
	asleep   bool     // it is not reading or changing its result
	due      bool     // it is among the registry's woken
}

type subscribers map[*subscriber]struct{}

// subscribe adds a live query. wake must not block.
func (r *Registry) subscribe(wake func(), confirmed bool) *subscriber {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.all == nil {
		r.all, r.confirmed = subscribers{}, subscribers{}
		r.tables = map[*tableDependency]struct{}{}
		r.dependencies = map[int64]*dependency{}
		r.holdings = btree.NewBTreeGOptions(holding.less, btree.Options{NoLocks: true})
	}
	r.subscribed++
	s := &subscriber{registry: r, number: r.subscribed, wake: wake}
	r.all[s] = struct{}{}
	if confirmed {
		r.confirmed[s] = struct{}{}
	}
	return s
}

func (s *subscriber) close() {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.all, s)
	delete(r.confirmed, s)
}

// Empty reports whether there is no live query, so that a commit's rows need not be read.
func (r *Registry) Empty() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.all) == 0
}

// sleep says that the query's result is right at a position, and stays as it is until
// [subscriber.resume]. If a later commit has come already, the query is woken at once.
func (s *subscriber) sleep(at position) {
	r := s.registry
	r.mu.Lock()
	defer r.mu.Unlock()
	s.at, s.asleep = at, !r.last.after(at)
	if !s.asleep {
		s.wake()
	}
}

// resume ends the query's sleep. No commit up to the version that it returns has concerned it.
func (s *subscriber) resume() (version int64) {
	s.registry.mu.Lock()
	defer s.registry.mu.Unlock()
	s.endSleep()
	return s.at.version
}

func (s *subscriber) endSleep() {
	r := s.registry
	if s.asleep && r.last.after(s.at) {
		s.at = r.last
	}
	s.asleep = false
}

// wakeFor wakes the query for the commit at a position, unless it has read that commit already.
func (s *subscriber) wakeFor(commit position) {
	if !s.due && (!s.asleep || s.at.physicalID != commit.physicalID || s.at.version < commit.version) {
		s.endSleep()
		s.due = true
		s.registry.woken = append(s.registry.woken, s)
	}
}

// wakeInOrder wakes the queries that a commit concerns, oldest first, so that one commit always
// leads to the same reads.
func (r *Registry) wakeInOrder() {
	slices.SortFunc(r.woken, func(a, b *subscriber) int { return cmp.Compare(a.number, b.number) })
	for _, s := range r.woken {
		s.due = false
		s.wake()
	}
	r.woken = nil
}

func (those subscribers) wakeFor(commit position) {
	for s := range those {
		s.wakeFor(commit)
	}
}

// Committed wakes the live queries that a commit may affect. rows has the rows that n names, as
// they are now, which may be after later commits. It is nil if they are not known. overlaid says
// that they show pending mutations.
func (r *Registry) Committed(n notice.Notice, rows read.Changed, overlaid bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	commit := position{n.PhysicalID, n.Version}
	defer func() { r.last = commit }()
	defer r.wakeInOrder()
	if rows == nil || n.Keys == nil {
		r.all.wakeFor(commit)
		return
	}
	// After the run has taken another claim, there may be commits that nobody was told of.
	if before := (position{n.PhysicalID, n.Version - 1}); before != r.last {
		r.all.wakeFor(before)
	}
	if overlaid {
		r.confirmed.wakeFor(commit)
	}
	for d := range r.tables {
		if d.concerns(n.Keys) {
			d.subscriber.wakeFor(commit)
		}
	}
	for table, keys := range n.Keys {
		for _, key := range keys {
			r.rowChanged(table, rows[table][key], commit)
		}
	}
}

// rowChanged wakes the queries that hold a row, and those that would take it.
func (r *Registry) rowChanged(table string, row *match.Row, commit position) {
	if len(r.dependencies) == 0 {
		return
	}
	r.holdings.Ascend(holding{key: row.Key}, func(h holding) bool {
		if d := r.dependencies[h.dependency]; h.key == row.Key && d.table == table {
			d.subscriber.wakeFor(commit)
		}
		return h.key == row.Key
	})
	if row.Value == nil {
		return
	}
	for id := range r.filters.Selecting(table, row) {
		if d := r.dependencies[id]; d.matcher.Matches(row) && (!d.subscriber.asleep || d.takes(row)) {
			d.subscriber.wakeFor(commit)
		}
	}
}
