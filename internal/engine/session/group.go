package session

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/bell"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// One transaction takes in no more writes once it has this many, or this many bytes.
const (
	groupWrites = 64
	groupBytes  = 1 << 20
)

// errUndone tells a write that it was rolled back for another's fault, and should go again.
var errUndone = errors.New("the transaction was rolled back")

var errCommitPanicked = errors.New("the driver panicked in a commit, which may or may not have been made")

// A Group lets concurrent durable writes to one file share a transaction, and so an fsync.
// One caller at a time opens a transaction, and takes in those that are waiting by then.
// There is no queue: a caller either still has its write, or has handed it to a transaction.
type Group struct {
	turn    chan struct{}
	waiting chan *groupWrite
}

type groupWrite struct {
	run   func(*sqlite.Tx) error
	topic bell.Topic
	bytes int
	err   error
	done  chan struct{}
}

// NewGroup returns a group that nobody is writing in.
func NewGroup() *Group {
	return &Group{turn: make(chan struct{}, 1), waiting: make(chan *groupWrite)}
}

// WriteOutbox is a durable [Binding.WriteOutbox] of about so many bytes. fn may be called
// on another goroutine, and again if what it did has been rolled back.
func (g *Group) WriteOutbox(ctx context.Context, b *Binding, bytes int, fn func(admit.Admission, outbox.Box) error) error {
	ctx, deadline := b.Store.DB.Bound(ctx)
	err := errUndone
	for errors.Is(err, errUndone) {
		if err := ctx.Err(); err != nil {
			return err
		}
		w := &groupWrite{run: b.onOutbox(fn), topic: b.topic, bytes: bytes, done: make(chan struct{})}
		err = g.submit(ctx, b.Store, w, deadline)
	}
	return b.explain(ctx, err)
}

// submit opens a transaction for w or hands it to one that is open, unless the deadline comes first.
func (g *Group) submit(ctx context.Context, store *Store, w *groupWrite, deadline time.Time) error {
	select {
	case g.turn <- struct{}{}:
		return g.commit(ctx, store, w)
	default:
	}
	select {
	case g.turn <- struct{}{}:
		return g.commit(ctx, store, w)
	case g.waiting <- w:
		<-w.done // as for any write that has begun, ctx no longer counts
		return w.err
	case <-time.After(time.Until(deadline)):
		return sqlite.ErrBusy
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commit runs its caller's write and then others, and tells each of those how it went.
func (g *Group) commit(ctx context.Context, store *Store, own *groupWrite) error {
	var joined []*groupWrite
	outcome := errUndone // if this goroutine panics
	defer func() {
		<-g.turn
		for _, w := range joined {
			if w.err == nil {
				w.err = outcome
			}
			close(w.done)
		}
	}()
	err := store.DB.WriteDurably(ctx, func(tx *sqlite.Tx) error {
		if err := own.run(tx); err != nil {
			return err
		}
		for bytes := own.bytes; 1+len(joined) < groupWrites && bytes < groupBytes; {
			w := g.next()
			if w == nil {
				break
			}
			joined, bytes = append(joined, w), bytes+w.bytes
			if !w.runAside(tx) {
				return errUndone
			}
		}
		outcome = errCommitPanicked
		return nil
	})
	outcome = err
	if err == nil {
		store.Bell.Ring(own.topic)
		for _, w := range joined {
			if w.topic != own.topic {
				store.Bell.Ring(w.topic)
			}
		}
	}
	return err
}

// next returns a write that is waiting, or nil.
func (g *Group) next() *groupWrite {
	select {
	case w := <-g.waiting:
		return w
	default:
		return nil
	}
}

// runAside runs w so that its failure undoes nothing else, and reports whether that held.
// Some failures, such as a full disk, make SQLite roll back the whole transaction.
func (w *groupWrite) runAside(tx *sqlite.Tx) (intact bool) {
	_, w.err = tx.Exec(`SAVEPOINT joined`)
	if w.err != nil {
		return false
	}
	w.err = w.run(tx)
	if w.err != nil {
		if _, err := tx.Exec(`ROLLBACK TO joined`); err != nil {
			return false
		}
	}
	_, err := tx.Exec(`RELEASE joined`)
	if w.err == nil {
		w.err = err
	}
	return err == nil
}
