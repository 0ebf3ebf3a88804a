package session

import (
	"context"
	"errors"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/claimcache/claimcache/claim"
)

// eventBacklog is how many events wait for one listener.
const eventBacklog = 1024

// An EventKind says what has happened.
type EventKind string

// The kinds of event. Package cache documents each.
const (
	EventCommit    EventKind = "commit"
	EventReset     EventKind = "reset"
	EventRotation  EventKind = "rotation"
	EventClaimLost EventKind = "claim_lost"
	EventLeadTaken EventKind = "lead_taken"
	EventLeadEnded EventKind = "lead_ended"
	EventReclaim   EventKind = "reclaim"
	EventMissed    EventKind = "missed"
)

// An Event is something that a store, or one of its sessions, has done.
type Event struct {
	Kind                          EventKind
	Collection, Scope, PhysicalID string
	Count                         int64
}

// A hub hands events to listeners. It never waits for one and runs no code of theirs, so
// an event may be emitted under any lock.
type hub struct {
	mu        sync.Mutex
	listeners map[*listener]struct{}
	closed    bool
}

type listener struct {
	queue  chan Event
	missed atomic.Int64
}

func (h *hub) emit(e Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for l := range h.listeners {
		select {
		case l.queue <- e:
		default:
			l.missed.Add(1)
		}
	}
}

func (h *hub) add() *listener {
	l := &listener{queue: make(chan Event, eventBacklog)}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.closed:
		close(l.queue)
	case h.listeners == nil:
		h.listeners = map[*listener]struct{}{l: {}}
	default:
		h.listeners[l] = struct{}{}
	}
	return l
}

func (h *hub) remove(l *listener) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, listens := h.listeners[l]; listens {
		delete(h.listeners, l)
		close(l.queue)
	}
}

func (h *hub) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for l := range h.listeners {
		close(l.queue)
	}
	h.listeners, h.closed = nil, true
}

// Events yields the events from this call until ctx ends or the store closes.
func (s *Store) Events(ctx context.Context) iter.Seq[Event] {
	l := s.events.add()
	stop := context.AfterFunc(ctx, func() { s.events.remove(l) })
	return func(yield func(Event) bool) {
		defer stop()
		defer s.events.remove(l)
		for {
			e, open := <-l.queue
			if n := l.missed.Swap(0); n > 0 && !yield(Event{Kind: EventMissed, Count: n}) || !open || !yield(e) {
				return
			}
		}
	}
}

func (b *Binding) emit(kind EventKind, count int) {
	b.Store.events.emit(Event{kind, b.Generation.Collection, b.Generation.Scope, b.Generation.PhysicalID, int64(count)})
}

// Committed announces a commit of the source, or a reset, and how many rows it wrote.
func (t Term) Committed(reset bool, rows int) {
	if reset {
		t.Binding.emit(EventReset, rows)
	} else {
		t.Binding.emit(EventCommit, rows)
	}
}

// noteExpiry announces, once, that the claim has been found expired.
func (b *Binding) noteExpiry() {
	if _, expired := errors.AsType[*claim.ExpiredError](b.Claim.Err()); expired {
		b.losing.Do(func() {
			b.emit(EventClaimLost, 0)
			b.noteLeadEnded()
		})
	}
}

func (b *Binding) noteLeadTaken() {
	b.noteLeadEnded() // another run may have taken and left the lead since this one last looked
	b.leads.Store(true)
	b.emit(EventLeadTaken, 0)
}

func (b *Binding) noteLeadEnded() {
	if b.leads.Swap(false) {
		b.emit(EventLeadEnded, 0)
	}
}
