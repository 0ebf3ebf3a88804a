package store

import (
	"errors"
	"iter"
	"math"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/query"
)

// The overlay is a table set with the same indexes as the visible rows. It has each row
// that pending mutations touch, as they leave it. A read asks both and merges the
// answers, so it costs two seeks however many mutations are pending.
//
// It also has a copy of each visible row that it covers, in a table whose name begins with
// covered. A count subtracts those, which is far quicker than skipping them one by one.

// covered begins no table's own name, since it is not UTF-8.
const covered = "\xff"

// Confirmed returns the view without the effects of pending mutations.
func (v View) Confirmed() View {
	v.Rows.overlay = 0
	return v
}

// Marked returns the view with a field set to true in each row that pending mutations have effects on.
func (v View) Marked(field string) View {
	v.Rows.mark = field
	return v
}

func (r Rows) marked(value []byte) []byte {
	if r.mark == "" {
		return value
	}
	return rowjson.With(value, r.mark, []byte("true"))
}

// SourceNotices is [View.Notices] without those that only pending mutations have caused.
func (v View) SourceNotices(after int64) ([]notice.Notice, error) {
	var local []int64
	err := v.Rows.a.Select(&local, `SELECT version FROM changes WHERE physical_id = ? AND local = version AND version > ?`, v.Rows.a.PhysicalID(), after)
	if err != nil {
		return nil, err
	}
	notices, err := v.Notices(after)
	return slices.DeleteFunc(notices, func(n notice.Notice) bool { return !n.Reset && slices.Contains(local, n.Version) }), err
}

// Overlaid reports whether reads show pending mutations.
func (r Rows) Overlaid() bool { return r.overlay != 0 }

var errEnough = errors.New("enough rows")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// fromStart returns q with no offset, and a limit that still reaches its last row.
func fromStart(q query.Query) query.Query {
	if q.Take != nil {
		q = q.Limit(min(*q.Take, math.MaxInt-q.Skip) + q.Skip)
	}
	return q.Offset(0)
}

type pendingRow struct {
	position query.Position
	value    []byte // valid until the next
}

// pendingRows reads the overlay no further than a merge asks, which is seldom far.
func (r Rows) pendingRows(q query.Query, failure *error) (next func() (pendingRow, bool), stop func()) {
	return iter.Pull(func(yield func(pendingRow) bool) {
		*failure = unlessEnough(r.beside(r.overlay).Search(q).Each(func(key string, value []byte) error {
			row := match.Row{Key: key, Value: value}
			if !yield(pendingRow{row.Position(q.Order), r.marked(value)}) {
				return errEnough
			}
			return nil
		}))
	})
}

func (r Rows) selectOverlaid(q query.Query, fn func(key string, value []byte) error) error {
	var failure error
	next, stop := r.pendingRows(fromStart(q), &failure)
	defer stop()
	pending, more := next()

	passed := 0
	emit := func(key string, value []byte) error {
		switch passed++; {
		case passed <= q.Skip:
			return nil
		case q.Take != nil && passed-q.Skip > *q.Take:
			return errEnough
		}
		return fn(key, value)
	}
	// emitBefore emits the pending rows that sort ahead of a position, or all if it is nil.
	emitBefore := func(p *query.Position) error {
		for ; more && (p == nil || match.Compare(q.Order, pending.position, *p) < 0); pending, more = next() {
			if err := emit(pending.position.Key, pending.value); err != nil {
				return err
			}
		}
		return failure
	}
	err := r.set.Search(fromStart(q)).Except(r.overlay).Each(func(key string, value []byte) error {
		var p query.Position
		if more {
			row := match.Row{Key: key, Value: value}
			p = row.Position(q.Order)
		}
		if err := emitBefore(&p); err != nil {
			return err
		}
		return emit(key, value)
	})
	if err == nil {
		err = emitBefore(nil)
	}
	return unlessEnough(err)
}

func (r Rows) countOverlaid(q query.Query) (int, error) {
	all := fromStart(q)
	pending, err := r.beside(r.overlay).Search(all).AmongTombstones().Count()
	if err != nil {
		return 0, err
	}
	if q.Take != nil {
		confirmed, err := r.set.Search(all).Except(r.overlay).Count()
		return min(max(0, pending+confirmed-q.Skip), *q.Take), err
	}
	confirmed, err := r.set.Search(all).Count()
	if err != nil {
		return 0, err
	}
	hidden, err := r.beside(r.overlay).Search(all.From(covered + q.Table)).Count()
	return max(0, pending+confirmed-hidden-q.Skip), err
}
