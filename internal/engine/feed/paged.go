package feed

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// paging is what a writer keeps for a source with [source.Info.Paged].
type paging struct {
	checkpoint []byte // the latest, or nil if the source has written since
	changes    int64  // as noteProgress counts them, over all attempts
	advanced   bool   // this attempt has set a checkpoint
}

// endPage is Checkpoint for a paged source. From here on, a listing may change a row again.
func (w *writer) endPage(ctx context.Context, token []byte) error {
	var err error
	switch {
	case w.replaces():
		err = w.flush(ctx, token)
		w.extent = checkpointed
	case w.area == store.Spill && w.batch.Unique:
		err = w.flush(ctx, nil) // it finds the duplicates among the rows that had to be unique
	default:
		err = w.compareListed(ctx)
	}
	if err != nil {
		return w.fail(err)
	}
	w.batch.Unique = false
	if w.paging.checkpoint != nil || w.paging.changes == 0 { // a page without changes is progress too
		w.progress.count(1, 0)
		w.noteProgress()
	}
	w.paging.checkpoint, w.paging.advanced = bytes.Clone(token), true
	return nil
}

// noteProgress counts a change, or a page of rows that needed none, towards the run's status.
func (w *writer) noteProgress() {
	if w.paging == nil {
		return
	}
	w.paging.changes++
	if !w.replaces() { // or else the file counts them
		w.progress.hold(w.paging.changes)
	}
}

// suspends reports whether a step that has failed can go on from its writer as that stands. One
// that replaces every row goes on from the file instead.
func (s *step) suspends(err error) bool {
	w := s.w
	return w.paging != nil && w.paging.checkpoint != nil && !w.replaces() && w.failed == nil &&
		!retry.Permanent(err) && !errors.Is(err, generation.ErrFenced)
}

// advanced reports whether a step that has failed got further than the one before, and loses none
// of that. Malformed data may make the source start over, so it never counts.
func (s *step) advanced(err error) bool {
	p := s.w.paging
	return p != nil && p.advanced && p.checkpoint != nil && !errors.Is(err, source.ErrMalformed)
}

// goOn makes s continue what an earlier step of a paged source began. The pages that were read
// then are no fresher than that step, so s answers only its tickets and confirms only its writes.
func (s *step) goOn(last *step) {
	switch {
	case s.plan.start == fromStaging && s.token != nil:
		s.at.Asked = max(s.at.Served, s.at.StagingTicket)
		s.witness.outbox.accepted = 0
	case s.plan.start == fromToken && last != nil && last.at.Term == s.at.Term:
		s.w, s.token = last.w, last.w.paging.checkpoint
		s.at, s.witness = last.at, last.witness
		s.w.paging.advanced = false
		return
	}
	s.w.paging = &paging{}
}

// unlisted yields the visible rows that a step which lists every row has not written so far.
func (w *writer) unlisted(ctx context.Context) iter.Seq2[source.Row, error] {
	return func(yield func(source.Row, error) bool) {
		numbers, err := w.unlistedNumbers(ctx)
		for err == nil && len(numbers) > 0 {
			var page []store.Stored
			err = w.fail(w.term.Read(ctx, func(g store.Writer) error {
				rows, err := g.In(store.Visible)
				if err == nil {
					page, err = rows.Page(numbers[0] - 1)
				}
				return err
			}))
			if len(page) == 0 {
				break
			}
			w.noteProgress()
			for _, row := range page {
				if len(numbers) == 0 || row.Number != numbers[0] {
					continue
				}
				numbers, row.Value = numbers[1:], rowjson.Restore(row.Value)
				if !yield(row.Row, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(source.Row{}, err)
		}
	}
}

// unlistedNumbers returns the numbers of the rows that unlisted yields, in order.
func (w *writer) unlistedNumbers(ctx context.Context) (numbers []int64, err error) {
	if w.listing == nil && !w.replaces() {
		return nil, nil
	}
	if err := w.compareListed(ctx); err != nil {
		return nil, err
	}
	note := func(number int64, table, key string) error {
		_, listed := w.batch.Find(table, key)
		if !listed && (w.listing == nil || !w.listing.equal.has(number)) {
			numbers = append(numbers, number)
		}
		return nil
	}
	err = w.indexed(ctx, func() error {
		return w.term.Read(ctx, func(g store.Writer) error { return g.KeysOutside(w.area, note) })
	})
	slices.Sort(numbers)
	return numbers, err
}
