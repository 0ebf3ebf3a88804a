package cache

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"time"
)

// WatchStatus yields the run's [Status], and then each different one, whichever process has
// changed it. It looks only when the loop asks for its next item and something has happened, so a
// slow loop gets the newest status and an idle one costs nothing. Received is brought up to date
// with the other fields, and is no news by itself.
//
// An error is the last item, as is the end of ctx or of the run.
func (r *Run) WatchStatus(ctx context.Context) iter.Seq2[Status, error] {
	return func(yield func(Status, error) bool) {
		var shown []byte // as JSON, in which errors are their text
		watchRun(ctx, r, yield, func() (look[Status], error) {
			s, err := r.Status(ctx)
			if err != nil {
				return look[Status]{}, err
			}
			text, err := json.Marshal(s)
			differs := !bytes.Equal(text, shown)
			shown = text
			return look[Status]{s, differs, s.RetryAt}, err
		})
	}
}

// A look is what a watch of a run has found.
type look[T any] struct {
	value   T
	differs bool      // from the last one that was yielded
	expires time.Time // when time alone will change it, or zero
}

// watchRun calls next at once and after each news of r, and yields what differs.
func watchRun[T any](ctx context.Context, r *Run, yield func(T, error) bool, next func() (look[T], error)) {
	news := r.run.News()
	defer news.Close()
	err := r.run.Err()
	for err == nil {
		var found look[T]
		if found, err = next(); err != nil {
			break
		}
		if found.differs && !yield(found.value, nil) {
			return
		}
		err = news.Wait(ctx, found.expires)
	}
	yield(*new(T), err)
}
