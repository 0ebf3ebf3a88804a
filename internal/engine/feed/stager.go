package feed

import (
	"context"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A stager writes one batch to a hidden area while the source fills the next, so that a load uses
// two cores. Its goroutine owns nothing but the result, and only reads the batch.
type stager struct {
	ctx       context.Context // the step's: that of a source's call may end with the call
	batch     change.Batch    // empty unless one is under way
	result    chan landing    // nil unless one is under way
	directory *store.Directory
}

type landing struct {
	changed int
	err     error
}

// flush moves the batch out of memory, to an area that readers do not see.
func (w *writer) flush(ctx context.Context, checkpoint []byte) error {
	if err := w.launch(ctx, checkpoint); err != nil {
		return err
	}
	return w.await(ctx)
}

// launch is flush, but returns once the work is under way.
func (w *writer) launch(ctx context.Context, checkpoint []byte) error {
	if err := w.await(ctx); err != nil {
		return err
	}
	if err := w.hide(ctx, func(int64) bool { return true }); err != nil {
		return err
	}
	if err := w.prepare(ctx); err != nil {
		return err
	}
	s, term, area := &w.stager, w.term, w.area
	s.batch, w.batch = w.batch, s.batch
	w.batch.Unique = s.batch.Unique
	result := make(chan landing, 1)
	s.result = result
	go func() {
		changed, err := term.Stage(s.ctx, area, &s.batch, checkpoint)
		result <- landing{changed, err}
	}()
	return nil
}

// prepare gets the directory of the hidden area, while no batch is under way.
func (w *writer) prepare(ctx context.Context) (err error) {
	if d := w.stager.directory; d == nil || d.Crowded() {
		w.stager.directory, err = w.term.Prepare(ctx, w.area)
	}
	return err
}

// await waits for the batch that is under way, if any.
func (w *writer) await(ctx context.Context) error {
	s := &w.stager
	if s.result == nil {
		return nil
	}
	select {
	case result := <-s.result:
		s.result = nil
		s.batch.Clear()
		w.changed += result.changed
		return w.fail(result.err)
	case <-ctx.Done():
		return w.fail(ctx.Err())
	}
}

// land is await with no way out, for what must not go on beside a batch.
func (w *writer) land() error { return w.await(context.Background()) }

// staged returns a row as it is in the hidden area. The directory tells that nearly every row of a
// first load is new, with no transaction and no wait.
func (w *writer) staged(ctx context.Context, table, key string) (row store.Stored, found bool, err error) {
	s := &w.stager
	if _, underWay := s.batch.Find(table, key); !underWay && s.directory != nil && s.directory.Lacks(table, key) {
		return store.Stored{}, false, nil
	}
	if err := w.await(ctx); err != nil {
		return store.Stored{}, false, err
	}
	if err := w.fail(w.prepare(ctx)); err != nil {
		return store.Stored{}, false, err
	}
	err = w.read(ctx, func(rows store.Rows) error {
		row, found, err = rows.Lookup(table, key)
		return err
	})
	return row, found, w.fail(err)
}
