package feed

import (
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// maxSearched is the most bytes of a subset whose rows are found by its query, and so kept in
// memory by their keys. For a larger one, every stored row is read in pages.
const maxSearched = 4 << 20

// A sweeper deletes rows that no subset holds, in short transactions. No query reads such rows, so
// those that a crash leaves behind do no harm until the next whole sweep.
type sweeper struct {
	term    session.Term
	catalog *demand.Catalog
	unheld  []change.Checked
	bytes   int64
}

// sweep deletes the rows that only some former subsets held, and returns their size. That costs
// about as much as reading those subsets did. A leader's first sweep reads every row instead.
func (w *worker) sweep(ctx context.Context, before *demand.Catalog, ids []int64) (bytes int64, err error) {
	whole := !w.swept
	w.swept = false
	at, err := w.look(ctx)
	if err != nil {
		return 0, err
	}
	defer w.binding.Store.Untidy()
	var gone []demand.Subset
	slices.Sort(ids)
	for subset := range before.Since(0) {
		if _, listed := slices.BinarySearch(ids, subset.ID); listed {
			gone = append(gone, subset)
			whole = whole || subset.Bytes > maxSearched
		}
	}
	s := &sweeper{term: w.binding.Term(at.State), catalog: at.catalog}
	if whole {
		err = s.sweepAll(ctx)
	} else {
		err = s.sweepSubsets(ctx, gone)
	}
	w.swept = err == nil
	return s.bytes, err
}

func (s *sweeper) sweepAll(ctx context.Context) error {
	for after := int64(0); ; {
		var page []store.Stored
		err := s.term.Read(ctx, func(g store.Writer) (err error) {
			page, err = g.Rows.Page(after)
			return err
		})
		if err != nil || len(page) == 0 {
			return err
		}
		for _, stored := range page {
			s.consider(stored.Table, &match.Row{Key: stored.Key, Value: stored.Value})
			after = stored.Number
		}
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
}

var errPastBoundary = errors.New("the window has ended")

func (s *sweeper) sweepSubsets(ctx context.Context, gone []demand.Subset) error {
	for _, subset := range gone {
		q := subset.Query
		q.Take = nil // a window holds every row up to its boundary
		err := s.term.Read(ctx, func(g store.Writer) error {
			err := g.Rows.Select(q, func(key string, value []byte) error {
				row := &match.Row{Key: key, Value: value}
				if !subset.Reaches(row) {
					return errPastBoundary
				}
				s.consider(q.Table, row)
				return nil
			})
			if errors.Is(err, errPastBoundary) {
				return nil
			}
			return err
		})
		if err == nil {
			err = s.flush(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// consider marks a row for deletion unless a subset holds it.
func (s *sweeper) consider(table string, row *match.Row) {
	for range s.catalog.Holding(table, row) {
		return
	}
	s.unheld = append(s.unheld, change.Deletion(table, row.Key))
	s.bytes += int64(len(row.Key) + len(row.Value))
}

func (s *sweeper) flush(ctx context.Context) error {
	for len(s.unheld) > 0 {
		var batch change.Batch
		for len(s.unheld) > 0 && !batch.FillsStep() {
			_ = batch.Add(s.unheld[0]) // deletions never conflict
			s.unheld = s.unheld[1:]
		}
		err := s.term.Write(ctx, func(g store.Writer) error {
			_, err := g.Commit(&batch, store.Update{Evicts: true})
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
