package postgres

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"
)

// backlogBytes bounds the memory of the events that have not been taken, and again of those that have.
const backlogBytes = 8 << 20

// An event is one message of a committed transaction.
type event struct {
	message pglogrepl.Message
	// relation describes the tuples of a change to a row. It goes with the event, since a step may
	// take that again after the server has described the table anew.
	relation *pglogrepl.RelationMessage
	commit   lsn
	xid      uint32
	bytes    int
}

// A backlog passes events from a stream's goroutine to the steps. It keeps the latest that have
// been taken, because a step may be cancelled or may defer a transaction, and a temporary slot
// cannot send anything twice.
type backlog struct {
	arrived, taken chan struct{}

	mu           sync.Mutex
	events       []event
	next         int // the first event that has not been taken
	unread, kept int // the bytes from next on, and before it
	floor        lsn // no event from here on has been forgotten
	head         lsn // every transaction before this has arrived whole
	err          error
}

func newBacklog(head lsn) *backlog {
	return &backlog{arrived: make(chan struct{}, 1), taken: make(chan struct{}, 1), head: head}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (b *backlog) update(change func()) {
	b.mu.Lock()
	change()
	b.mu.Unlock()
	signal(b.arrived)
}

func (b *backlog) add(e event) {
	b.update(func() { b.events, b.unread = append(b.events, e), b.unread+e.bytes })
}

func (b *backlog) advance(head lsn) { b.update(func() { b.head = max(b.head, head) }) }

func (b *backlog) fail(err error) {
	b.update(func() {
		if b.err == nil {
			b.err = err
		}
	})
}

func (b *backlog) full() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.unread > backlogBytes
}

// ready reports whether there is an event to take.
func (b *backlog) ready() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.next < len(b.events)
}

var errAlarm = errors.New("the alarm has rung")

// take returns the next event. It finds none once every transaction before limit has been taken.
func (b *backlog) take(ctx context.Context, limit lsn, alarm <-chan time.Time) (e event, found bool, err error) {
	for ctx.Err() == nil {
		select {
		case <-alarm: // even if events keep coming
			return event{}, false, errAlarm
		default:
		}
		e, found, passed, err := b.poll(limit)
		if found || passed || err != nil {
			return e, found, err
		}
		select {
		case <-b.arrived:
		case <-alarm:
			return event{}, false, errAlarm
		case <-ctx.Done():
		}
	}
	return event{}, false, ctx.Err()
}

func (b *backlog) poll(limit lsn) (e event, found, passed bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.err != nil:
		return event{}, false, false, b.err
	case b.next == len(b.events):
		return event{}, false, b.head >= limit, nil
	case b.events[b.next].commit >= limit:
		return event{}, false, true, nil
	}
	e = b.events[b.next]
	b.next, b.unread, b.kept = b.next+1, b.unread-e.bytes, b.kept+e.bytes
	b.forget(0)
	signal(b.taken)
	return e, true, false, nil
}

// forget drops the taken events that are before a place or have no room. The caller has the lock.
func (b *backlog) forget(before lsn) {
	for b.next > 0 && (b.kept > backlogBytes || b.events[0].commit < before) {
		b.floor, b.kept = b.events[0].commit+1, b.kept-b.events[0].bytes
		b.events[0] = event{}
		b.events, b.next = b.events[1:], b.next-1
	}
}

// release says that no step will begin before a place.
func (b *backlog) release(before lsn) { b.update(func() { b.forget(before) }) }

// rewind has the events from a place on taken again. It reports whether the backlog can go on from there.
func (b *backlog) rewind(to lsn) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.next > 0 && b.events[b.next-1].commit >= to {
		b.next--
		b.unread, b.kept = b.unread+b.events[b.next].bytes, b.kept-b.events[b.next].bytes
	}
	return b.err == nil && to >= b.floor
}
