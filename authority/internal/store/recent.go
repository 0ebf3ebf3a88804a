package store

import "sync"

// At most so many spans are remembered, of so many bytes each.
const (
	recentSpans = 64
	spanBytes   = 128 << 10
	changeBytes = 128 // beside a name and two values
)

// A span is the changes after a kept version up to a commit. It never changes, and the stamp
// tells it from one that a restore has undone.
type span struct {
	since int64
	to    Commit
}

type change struct{ before, after Row }

func (c change) bytes() int {
	return changeBytes + len(c.after.Name) + len(c.before.Value) + len(c.after.Value)
}

// recent remembers the last short spans, since a poke has every client ask for the same one.
// They hold all rows, whoever asked: each pull applies its own queries and permissions.
type recent struct {
	mu    sync.Mutex
	spans map[span][]change
	ring  [recentSpans]span
	next  int
}

func (r *recent) get(s span) (changes []change, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	changes, ok = r.spans[s]
	return changes, ok
}

func (r *recent) put(s span, changes []change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, known := r.spans[s]; known {
		return
	}
	delete(r.spans, r.ring[r.next])
	r.spans[s], r.ring[r.next], r.next = changes, s, (r.next+1)%recentSpans
}
