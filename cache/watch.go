package cache

import (
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/claimcache/claimcache/internal/engine/live"
	"github.com/claimcache/claimcache/query"
)

var errNotLive = errors.New("a live query needs a Run; use DB.Sync or DB.Follow")

// Watch yields the rows of q, and then again each time that they change. A consumer
// that falls behind gets the newest result, and holds up nobody. Rows that did not change
// are shared between results, so do not write to their maps, slices or pointers.
//
// If rows cannot be loaded it yields [ErrNotReady], and a loop that goes on gets them
// when a retry succeeds. So it is with a [DecodeError], until the row is mended. Any other error is the last item, as is the end of ctx.
func (c Collection[T]) Watch(ctx context.Context, q query.Query) iter.Seq2[[]T, error] {
	return c.Window(q).Watch(ctx)
}

// WatchFirst is [Collection.Watch] for the first row of q. It yields nil while there is none.
func (c Collection[T]) WatchFirst(ctx context.Context, q query.Query) iter.Seq2[*T, error] {
	return follow(ctx, c.Window(first(q)), func(w *live.Subscription, _ []live.Change) (*T, error) {
		rows, err := decodeAll[T](ctx, w.Results())
		if len(rows) == 0 {
			return nil, err
		}
		return &rows[0], nil
	})
}

// A Window is a live query whose offset and limit can be moved.
type Window[T any] struct {
	of Collection[T]

	mu            sync.Mutex
	query         query.Query
	subscriptions map[*live.Subscription]bool
}

// Window returns a window on q, at q's own offset and limit.
func (c Collection[T]) Window(q query.Query) *Window[T] {
	return &Window[T]{of: c, query: c.within(q), subscriptions: map[*live.Subscription]bool{}}
}

// Watch is [Collection.Watch] for wherever the window is.
func (w *Window[T]) Watch(ctx context.Context) iter.Seq2[[]T, error] {
	return follow(ctx, w, func(subscription *live.Subscription, _ []live.Change) ([]T, error) {
		return decodeAll[T](ctx, subscription.Results())
	})
}

// Move sets the window's offset and limit. Its loops get the rows there next.
func (w *Window[T]) Move(offset, limit int) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	moved := w.query.Offset(offset).Limit(limit)
	if err := moved.Validate(); err != nil {
		return err
	}
	w.query = moved
	for subscription := range w.subscriptions {
		subscription.Wake()
	}
	return nil
}

func (w *Window[T]) current() query.Query {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.query
}

func (w *Window[T]) start() (subscription *live.Subscription, stop func(), err error) {
	r, ok := w.of.from.(*Run)
	if !ok {
		return nil, nil, errNotLive
	}
	req, err := w.of.request(w.current())
	if err != nil {
		return nil, nil, err
	}
	reader, err := r.run.LiveReader(req)
	if err != nil {
		return nil, nil, err
	}
	subscription = live.Watch(reader, w.current, w.of.confirmed)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.subscriptions[subscription] = true
	return subscription, func() {
		subscription.Close()
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.subscriptions, subscription)
	}, nil
}

// follow yields what item makes of each new result.
func follow[T, Item any](ctx context.Context, w *Window[T], item func(*live.Subscription, []live.Change) (Item, error)) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		subscription, stop, err := w.start()
		if err != nil {
			yield(*new(Item), err)
			return
		}
		defer stop()
		for {
			var next Item
			changes, err := subscription.Next(ctx)
			if err == nil {
				next, err = item(subscription, changes)
				if ctx.Err() != nil { // which may have cut the results short
					next, err = *new(Item), ctx.Err()
				}
			}
			if err == nil {
				subscription.Told()
			}
			if !yield(next, err) || err != nil && !retried(err) {
				return
			}
		}
	}
}

// retried reports whether a live query goes on after err.
func retried(err error) bool {
	notReady, ok := errors.AsType[*NotReadyError](err)
	_, undecoded := errors.AsType[*DecodeError](err)
	return ok && notReady.Ended == nil || undecoded
}
