// Package read answers queries from one snapshot, and only with rows that are known
// to be the whole answer.
package read

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
)

// ErrMissing says that a copy lacks rows of an answer. [Copy.Missing] says which.
var ErrMissing = errors.New("the snapshot lacks rows of the answer")

// ErrNotReady matches every [NotReadyError].
var ErrNotReady = errors.New("the copy is not ready")

// A NotReadyError says that a read could not be answered in full, and why.
type NotReadyError struct {
	Collection string
	// Cause is the source's failure, or what else is in the way.
	Cause error
	// Ended is the error of the read's context, if that ended the wait.
	Ended error
}

func (e *NotReadyError) Error() string {
	text := fmt.Sprintf("collection %q is not ready: %v", e.Collection, e.Cause)
	if e.Ended != nil {
		text += fmt.Sprintf(" (%v)", e.Ended)
	}
	return text
}

// Unwrap returns [ErrNotReady], Cause and Ended.
func (e *NotReadyError) Unwrap() []error {
	if e.Ended == nil {
		return []error{ErrNotReady, e.Cause}
	}
	return []error{ErrNotReady, e.Cause, e.Ended}
}

// Copies are collections in one transaction, by name. The empty name is the
// collection that is being read.
type Copies map[string]*Copy

// A Request says what a read covers, and how it shows pending mutations.
type Request struct {
	Others    []string // the collections that it reads besides the origin's own
	Confirmed bool     // it hides their effects
	Mark      string   // if not empty, a field that is set to true in each row that they have effects on
	// Unrebased takes their effects as they are, where a read would wait for a rebase.
	Unrebased bool
	// Unshown says that the app gets none of the rows, so they may be older than some that it has had.
	Unshown bool
}

// Show has the copy show pending mutations as a request says.
func (s *Copy) Show(req Request) {
	if req.Confirmed {
		s.View = s.Confirmed()
	}
	s.View = s.Marked(req.Mark)
}

// An Origin is something that can be read.
type Origin interface {
	// Read runs fn on the origin and on the other collections of req. If fn returns
	// ErrMissing, Read runs it again once the rows are there, or fails.
	Read(ctx context.Context, req Request, fn func(Copies) error) error
}

// A Copy is one generation in one transaction.
type Copy struct {
	store.View
	Catalog *demand.Catalog

	// Partial answers from whatever rows are stored.
	Partial bool
	// Awaited is the catalog as the read first saw it. The read waits for a subset that is due to be loaded
	// again, unless that fails, or its rows come from a load that was asked for after the one that the read
	// first waited for: more requests might never end. With nil it takes stored rows as they are.
	Awaited *demand.Catalog
	// Reached reports whether the source has answered since the run began. It may be nil.
	Reached func(store.State) bool
	// Overdue has the subsets that may be older than rows which the app has had. They answer nothing, offline or not.
	Overdue demand.Overdue

	// Used lists the subsets that answers came from.
	Used map[demand.Key]bool
	// Missing lists the subsets that answers lack. A subset that maps to true is stored, but must be loaded
	// again.
	Missing map[demand.Key]bool
}

// Take returns the copy of the generation that an admission is for.
func Take(a admit.Admission, subsets *demand.Cache) (*Copy, error) {
	view, err := store.ReadView(a)
	if err != nil {
		return nil, err
	}
	s := &Copy{View: view, Catalog: &demand.Catalog{}}
	if view.Evidence == generation.Unknown {
		s.Catalog, err = subsets.Read(view)
	}
	return s, err
}

// PhysicalID names the generation.
func (s *Copy) PhysicalID() string { return s.Admission().PhysicalID() }

// Whole reports whether any query can be answered without a subset.
func (s *Copy) Whole() bool { return s.Partial || s.Evidence == generation.Complete }

// Require returns the subset that answers q, or the zero one if s is whole.
func (s *Copy) Require(q query.Query) (demand.Subset, error) {
	if s.Whole() {
		return demand.Subset{Shape: &demand.Shape{}}, nil
	}
	subset, found := s.Catalog.CoverAvoiding(q, s.Overdue)
	switch {
	case !found:
		return subset, s.lack(demand.KeyOf(q), false)
	case s.awaits(subset), s.Overdue.Has(subset):
		return subset, s.lack(subset.Key, false)
	case s.Awaited != nil && subset.Failure == store.NotReloaded && s.Reached != nil:
		// Its rows are the best that there is offline, but a source that answers may have others.
		state, err := store.ReadState(s.Admission())
		if err != nil {
			return subset, err
		}
		if s.Reached(state) {
			return subset, s.lack(subset.Key, false)
		}
	}
	if s.Used == nil {
		s.Used = map[demand.Key]bool{}
	}
	s.Used[subset.Key] = true
	return subset, nil
}

func (s *Copy) awaits(subset demand.Subset) bool {
	if s.Awaited == nil || !subset.Wanted() || subset.Failed >= subset.Asked {
		return false
	}
	first, _ := s.Awaited.Find(subset.Key)
	return subset.Served <= max(first.Asked, 1) // a new subset's first ticket is 1
}

func (s *Copy) lack(key demand.Key, again bool) error {
	if s.Missing == nil {
		s.Missing = map[demand.Key]bool{}
	}
	s.Missing[key] = s.Missing[key] || again
	return ErrMissing
}

// Select calls fn with each row of a valid query, and returns the subset that they
// came from. It can find that rows are missing after it has called fn.
func (s *Copy) Select(q query.Query, fn func(key string, value []byte) error) (demand.Key, error) {
	if q.Take != nil && *q.Take == 0 {
		// A query for no rows is ready when a query for its first row would be.
		q.Skip, q.Take = 0, new(1)
		fn = func(string, []byte) error { return nil }
	}
	subset, err := s.Require(q)
	if err == nil && s.Rows.Overlaid() {
		subset, err = s.widen(q, subset)
	}
	if err != nil {
		return "", err
	}
	if subset.Boundary == nil {
		return subset.Key, s.Rows.Select(q, fn)
	}
	n, err := selectWithin(s.View, q, subset, fn)
	if err == nil && n < *q.Take {
		err = s.lackRefill(subset)
	}
	return subset.Key, err
}

// lackRefill asks for a window to be loaded again, because rows have left it at the server.
func (s *Copy) lackRefill(window demand.Subset) error { return s.lack(window.Key, !window.Wanted()) }

// widen returns a subset that has enough rows for q although pending mutations take some out of
// it. Loading the same window again would only bring those rows back, so each step doubles it.
// Later reads climb the same steps, and so find the wider windows that earlier ones have loaded.
func (s *Copy) widen(q query.Query, window demand.Subset) (demand.Subset, error) {
	ignore := func(string, []byte) error { return nil }
	for window.Boundary != nil {
		shown, err := selectWithin(s.View, q, window, ignore)
		if err != nil || shown == *q.Take {
			return window, err
		}
		size := *window.Query.Take
		wider := window.Query.Limit(2 * size)
		if _, stored := s.Catalog.Cover(wider); !stored {
			confirmed, err := selectWithin(s.Confirmed(), window.Query, window, ignore)
			if err != nil {
				return window, err
			}
			if confirmed < size {
				return window, s.lackRefill(window)
			}
		}
		window, err = s.Require(wider)
		if err != nil {
			return window, err
		}
	}
	return window, nil
}

// selectWithin calls fn with each row of q up to a window's boundary, and counts them.
func selectWithin(v store.View, q query.Query, window demand.Subset, fn func(key string, value []byte) error) (n int, err error) {
	err = v.Rows.Select(q, func(key string, value []byte) error {
		if !window.Reaches(&match.Row{Key: key, Value: value}) {
			return nil
		}
		n++
		return fn(key, value)
	})
	return n, err
}

// Pour is [Copy.Select] into a sink, which gets each row with its key.
func (s *Copy) Pour(q query.Query, into Sink) error {
	var record []byte
	add := func(sortKey []byte, key string, value []byte) error {
		record = AppendKeyed(record[:0], key, value)
		return into.Add(sortKey, record)
	}
	if s.Whole() && into.Sorts() {
		return s.Rows.Values(q, add)
	}
	_, err := s.Select(q, func(key string, value []byte) error { return add(nil, key, value) })
	return err
}

// Count returns the number of rows of a valid query.
func (s *Copy) Count(q query.Query) (n int, err error) {
	if q.Take != nil && !s.Whole() {
		_, err = s.Select(q, func(string, []byte) error { n++; return nil })
		return n, err
	}
	if _, err := s.Require(q); err != nil {
		return 0, err
	}
	return s.Rows.Count(q)
}

// Get returns the value of the row under (table, key), or nil if there is none.
func (s *Copy) Get(table, key string) ([]byte, error) {
	value, err := s.Rows.Get(table, key)
	if err != nil || s.Whole() {
		return value, err
	}
	confirmed := value
	if s.Rows.Overlaid() {
		if confirmed, err = s.Confirmed().Rows.Get(table, key); err != nil {
			return nil, err
		}
	}
	row := &match.Row{Key: key, Value: confirmed}
	if !bytes.Equal(confirmed, value) && (value == nil || !s.onlyOverdueHold(table, row)) {
		// A pending mutation has written this row, so the answer does not depend on what is loaded.
		return value, nil
	}
	q, err := s.queryFor(table, row)
	if err != nil {
		return nil, err
	}
	_, err = s.Require(q)
	return value, err
}

// onlyOverdueHold reports whether a confirmed row is stored for overdue subsets alone. Its fields may then be
// too old to show, even through a pending mutation.
func (s *Copy) onlyOverdueHold(table string, row *match.Row) (held bool) {
	if len(s.Overdue) == 0 || row.Value == nil {
		return false
	}
	for subset := range s.Catalog.Holding(table, row) {
		if !s.Overdue.Has(subset) {
			return false
		}
		held = true
	}
	return held
}

// queryFor returns the query that a read of one row depends on. A row that a settled subset holds is right,
// whichever query asked for it. If that subset could not be loaded again, its row is still the best that
// there is offline. A source that answers is asked for the row alone.
func (s *Copy) queryFor(table string, row *match.Row) (query.Query, error) {
	alone := query.ByKey(row.Key).From(table)
	if row.Value == nil {
		return alone, nil
	}
	var stale *demand.Shape
	for subset := range s.Catalog.Holding(table, row) {
		if !subset.Wanted() {
			return subset.Query, nil
		}
		if subset.Failed > subset.Served && !s.Overdue.Has(subset) {
			stale = subset.Shape
		}
	}
	if stale == nil {
		return alone, nil
	}
	state, err := store.ReadState(s.Admission())
	if err != nil || state.Failure == "" && s.Reached != nil && s.Reached(state) {
		return alone, err
	}
	return stale.Query, nil
}
