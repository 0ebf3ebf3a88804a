package feed

import (
	"context"
	"iter"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// stored runs fn on the rows that lie under the batch, if there are any.
func (w *writer) stored(ctx context.Context, fn func(store.Rows) error) error {
	if w.replaces() && w.area != store.Staging {
		return nil
	}
	return w.indexed(ctx, func() error { return w.read(ctx, fn) })
}

// indexed runs fn once every row of the step's area can be found by a query.
func (w *writer) indexed(ctx context.Context, fn func() error) error {
	if err := w.await(ctx); err != nil {
		return err
	}
	return w.fail(w.term.Indexed(ctx, w.area, fn))
}

func (w *writer) read(ctx context.Context, fn func(store.Rows) error) error {
	return w.term.Read(ctx, func(g store.Writer) error {
		rows, err := g.In(w.area)
		if err != nil {
			return err
		}
		return fn(rows)
	})
}

// storedRow returns one of the rows that lie under the batch.
func (w *writer) storedRow(ctx context.Context, table, key string) (row store.Stored, found bool, err error) {
	if w.area != store.Visible {
		return w.staged(ctx, table, key)
	}
	err = w.stored(ctx, func(rows store.Rows) error {
		row, found, err = rows.Lookup(table, key)
		return err
	})
	return row, found, err
}

// compareListed brings the puts that a listing holds back to where lookups find them.
func (w *writer) compareListed(ctx context.Context) error {
	if w.listing == nil || len(w.listing.waiting.Changes()) == 0 {
		return nil
	}
	return w.fail(w.listing.compare(ctx))
}

func (w *writer) Lookup(ctx context.Context, table, key string) (source.Row, bool, error) {
	if err := w.compareListed(ctx); err != nil {
		return source.Row{}, false, err
	}
	stored, found := store.Stored{Row: source.Row{Table: table, Key: key}}, false
	if c, touched := w.batch.Find(table, key); !touched || c.Op == source.Patch {
		row, ok, err := w.storedRow(ctx, table, key)
		if err != nil {
			return source.Row{}, false, err
		}
		if ok {
			stored, found = row, true
		}
	}
	return w.overlay(stored.Row, found)
}

// eachChange calls fn for each change in the batch, as the put of a whole row or as a delete.
func (w *writer) eachChange(ctx context.Context, fn func(source.Change)) error {
	if err := w.finishListing(ctx); err != nil {
		return err
	}
	for _, c := range w.batch.Changes() {
		row, found, err := w.Lookup(ctx, c.Table, c.Key)
		if err != nil {
			return err
		}
		whole := source.Change{Op: source.Delete, Table: c.Table, Key: c.Key}
		if found {
			whole.Op, whole.Value = source.Put, row.Value
		}
		fn(whole)
	}
	return nil
}

// overlay applies the batch to a stored row, or to its absence.
func (w *writer) overlay(row source.Row, found bool) (source.Row, bool, error) {
	if c, touched := w.batch.Find(row.Table, row.Key); touched {
		found = c.Op == source.Put || c.Op == source.Patch && found
		if !found {
			return source.Row{}, false, nil
		}
		after, err := change.PutOf(row).Then(c)
		if err != nil {
			return source.Row{}, false, err
		}
		row = after.Row()
	}
	// The source gets copies, since it may edit them for its next change.
	row.Value, row.Meta, row.Holders = slices.Clone(rowjson.Restore(row.Value)), slices.Clone(row.Meta), slices.Clone(row.Holders)
	return row, found, nil
}

func (w *writer) Held(ctx context.Context, holder string) iter.Seq2[source.Row, error] {
	if holder == source.Unlisted {
		return w.unlisted(ctx)
	}
	return func(yield func(source.Row, error) bool) {
		h := heldRows{w: w, holder: holder, batched: map[[2]string]bool{}}
		page, err := h.inBatch(ctx)
		for more := true; err == nil; page, more, err = h.next(ctx) {
			for _, row := range page {
				if !yield(row, nil) {
					return
				}
			}
			if !more {
				return
			}
		}
		yield(source.Row{}, err)
	}
}

// heldRows pages through a holder's rows, so that none is open while the source runs.
type heldRows struct {
	w       *writer
	holder  string
	batched map[[2]string]bool // already given, and may since have been flushed
	after   *source.Row
}

func (h *heldRows) inBatch(ctx context.Context) (rows []source.Row, err error) {
	if err := h.w.compareListed(ctx); err != nil {
		return nil, err
	}
	for _, c := range h.w.batch.Changes() {
		if !slices.Contains(c.Holders, h.holder) {
			continue
		}
		h.batched[[2]string{c.Table, c.Key}] = true
		row, found, err := h.w.Lookup(ctx, c.Table, c.Key)
		if err != nil {
			return nil, err
		}
		if found {
			rows = append(rows, row)
		}
	}
	return rows, nil
}

func (h *heldRows) next(ctx context.Context) (rows []source.Row, more bool, err error) {
	var page []store.Stored
	err = h.w.stored(ctx, func(stored store.Rows) error {
		page, err = stored.Held(h.holder, h.after)
		return err
	})
	if err != nil {
		return nil, false, err
	}
	for _, stored := range page {
		h.after = &stored.Row
		row, found, err := h.w.overlay(stored.Row, true)
		if err != nil {
			return nil, false, err
		}
		if found && slices.Contains(row.Holders, h.holder) && !h.batched[[2]string{row.Table, row.Key}] {
			rows = append(rows, row)
		}
	}
	return rows, len(page) > 0, nil
}
