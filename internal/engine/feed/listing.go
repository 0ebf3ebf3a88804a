package feed

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var errNotListed = source.Permanent(errors.New("the source must write only puts after Replace"))

// A listing compares a whole data set with the stored one, and keeps the difference
// in its writer's batch. It remembers one bit for each stored row.
//
// If the difference outgrows memory, the rows found equal so far are copied to a
// spill, and the rest of the set is staged there as it comes.
type listing struct {
	w       *writer
	waiting change.Batch // not compared yet
	equal   bitset       // numbers of the stored rows that were listed unchanged
}

func (l *listing) add(ctx context.Context, c change.Checked) error {
	if c.Op == source.Patch || c.Op == source.Delete && l.w.batch.Unique {
		return errNotListed
	}
	if l.w.area == store.Spill {
		return l.w.add(ctx, c)
	}
	l.waiting.Unique = l.w.batch.Unique
	if err := l.waiting.Add(c); err != nil || !l.waiting.FillsStep() {
		return err
	}
	return l.w.fail(l.compare(ctx))
}

func (l *listing) compare(ctx context.Context) error {
	defer l.waiting.Clear()
	unique := l.w.batch.Unique // until a paged source sets a checkpoint
	// needless has the changes that leave a row as it is stored, or as absent as it is.
	needless := map[[2]string]bool{}
	for _, c := range l.waiting.Changes() {
		if _, differed := l.w.batch.Find(c.Table, c.Key); differed && unique {
			return duplicate(c)
		}
		if c.Op == source.Delete {
			needless[[2]string{c.Table, c.Key}] = true
		}
	}
	err := l.w.stored(ctx, func(rows store.Rows) error {
		return rows.LookupAll(&l.waiting, func(old store.Stored) error {
			switch c, _ := l.waiting.Find(old.Table, old.Key); {
			case l.equal.has(old.Number) && unique:
				return duplicate(c)
			case c.Op == source.Delete:
				delete(needless, [2]string{c.Table, c.Key})
			case bytes.Equal(old.Value, c.Value) && bytes.Equal(old.Meta, c.Meta) && slices.Equal(old.Holders, c.Holders):
				l.equal.add(old.Number)
				needless[[2]string{c.Table, c.Key}] = true
			}
			return nil
		})
	})
	for _, c := range l.waiting.Changes() {
		_, differed := l.w.batch.Find(c.Table, c.Key)
		if err == nil && (differed || !needless[[2]string{c.Table, c.Key}]) {
			err = l.w.batch.Add(c)
		}
	}
	if err != nil || l.w.batch.Bytes() <= l.w.room {
		return err
	}
	return l.spill(ctx)
}

func duplicate(c change.Checked) error {
	return &source.RowError{Table: c.Table, Key: c.Key, Err: source.ErrDuplicateKey}
}

func (l *listing) spill(ctx context.Context) error {
	if err := l.w.hide(ctx, l.equal.has); err != nil {
		return err
	}
	return l.w.flush(ctx, nil)
}

// finishListing completes the batch of a step that has listed its rows.
func (w *writer) finishListing(ctx context.Context) error {
	if w.listing == nil {
		return nil
	}
	err := w.listing.finish(ctx)
	w.listing = nil
	return err
}

var errTooMany = errors.New("too many deletions for memory")

// finish deletes the stored rows that were not listed.
func (l *listing) finish(ctx context.Context) error {
	if err := l.compare(ctx); err != nil || l.w.area == store.Spill {
		return err
	}
	tooMany := false
	err := l.w.stored(ctx, func(rows store.Rows) error {
		err := rows.Keys(func(number int64, table, key string) error {
			if _, differs := l.w.batch.Find(table, key); differs || l.equal.has(number) {
				return nil
			}
			if l.w.batch.Bytes() > l.w.room {
				return errTooMany
			}
			return l.w.batch.Add(change.Deletion(table, key))
		})
		tooMany = errors.Is(err, errTooMany)
		if tooMany {
			return nil
		}
		return err
	})
	if tooMany {
		return l.spill(ctx)
	}
	return err
}

// A bitset is sparse, since rows' numbers rise as rows come and go.
type bitset map[int64]uint64

func (b *bitset) add(number int64) {
	if *b == nil {
		*b = bitset{}
	}
	(*b)[number/64] |= 1 << (number % 64)
}

func (b bitset) has(number int64) bool { return b[number/64]&(1<<(number%64)) != 0 }
