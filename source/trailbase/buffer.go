package trailbase

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"
)

const (
	// bufferKeys bounds a buffer. Past it, one listing replaces the reads.
	bufferKeys = 4096

	// A record that differs from its last event is read again after rereadAfter, then ten
	// times as long, and so on, until it has been read maxReads times.
	rereadAfter = 100 * time.Millisecond
	maxReads    = 4

	// The server queues burstEvents for a subscriber and drops the rest. It says so only with
	// the next change, so as many in a row, each within burstGap, may hide a loss.
	burstEvents = 64
	burstGap    = 100 * time.Millisecond
)

// A buffer holds the keys of the records that events have named and reads have not caught
// up with. It is safe for concurrent use.
//
// An event's own row is never stored. It has no version, so it may be older than a listing
// that overtook it. It is also sent before its transaction commits, or rolls back.
type buffer struct {
	woken chan struct{} // holds at most one
	seed  maphash.Seed
	pause time.Duration // between a doubt and the listing that ends it

	mu         sync.Mutex
	entries    map[string]entry
	overflowed bool
	doubted    time.Time // when to list although no loss is known; zero if there is no need
	lastEvent  time.Time
	burst      int
}

type entry struct {
	digest uint64 // of the row in the last event
	reads  int    // begun since then
	due    time.Time
}

func newBuffer(pause time.Duration) *buffer {
	return &buffer{woken: make(chan struct{}, 1), seed: maphash.MakeSeed(), pause: pause, entries: map[string]entry{}}
}

// add takes the record of an event.
func (b *buffer) add(r record, now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if now.Sub(b.lastEvent) > burstGap {
		b.burst = 0
	}
	b.lastEvent, b.burst = now, b.burst+1
	b.entries[r.key] = entry{digest: maphash.Bytes(b.seed, r.row)}
	full := len(b.entries) > bufferKeys
	if full {
		clear(b.entries)
		b.overflowed = true
	}
	if full || b.burst >= burstEvents {
		b.doubtLocked(now)
	}
	select {
	case b.woken <- struct{}{}:
	default:
	}
}

// doubt asks for a listing after a pause. One made at once may be ahead of the commit
// whose events were lost.
func (b *buffer) doubt(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.doubtLocked(now)
}

func (b *buffer) doubtLocked(now time.Time) {
	if due := now.Add(b.pause); b.doubted.IsZero() || due.Before(b.doubted) {
		b.doubted = due
	}
}

// listAt returns when a listing is needed, which is latest unless the buffer needs one sooner.
func (b *buffer) listAt(latest time.Time) time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.overflowed:
		return time.Time{}
	case b.doubted.IsZero():
		return latest
	}
	return earliest(latest, b.doubted)
}

// listing notes that one begins.
func (b *buffer) listing(now time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.overflowed = false
	if !now.Before(b.doubted) {
		b.doubted = time.Time{}
	}
}

// take returns the keys to read now. If there are none, next is when to ask again, at most latest.
func (b *buffer) take(now, latest time.Time) (keys []string, next time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	next = latest
	var earlier []string
	for key, e := range b.entries {
		if now.Before(e.due) {
			if next = earliest(next, e.due); e.reads == 1 {
				earlier = append(earlier, key)
			}
			continue
		}
		keys = append(keys, key)
		pause := rereadAfter
		for range e.reads {
			pause *= 10
		}
		e.reads, e.due = e.reads+1, now.Add(pause)
		b.entries[key] = e
		if e.reads == maxReads {
			delete(b.entries, key)
		}
	}
	// A record that differed from its event at the first read may have committed since. It has
	// if a later change has, so it is read along with that one and never shows after it.
	if keys != nil {
		keys = append(keys, earlier...)
	}
	slices.Sort(keys)
	return keys, next
}

// saw takes a record that was read. If it is as its last event said, that event is done with.
func (b *buffer) saw(r record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e, ok := b.entries[r.key]; ok && e.digest == maphash.Bytes(b.seed, r.row) {
		delete(b.entries, r.key)
	}
}

func earliest(times ...time.Time) time.Time { return slices.MinFunc(times, time.Time.Compare) }
