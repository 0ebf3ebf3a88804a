package live

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// A Subscription follows one query. It has no goroutine and no queue: it catches up from the
// change log when its consumer asks, so a slow consumer just gets the newest result.
// It is for one goroutine, except Wake.
type Subscription struct {
	reader      Reader
	query       func() query.Query
	subscribers map[*Registry]*subscriber // one for each run that the query reads

	asked   query.Query
	tree    *tree
	at      map[string]*position // by collection
	current bool                 // the tree is complete at those positions

	shownFrom *tree
	shown     map[string][]*Result // by the key of their root row
}

// Watch starts to follow the valid query that q returns. Only its offset and limit may
// differ from one call to the next. reader must have the query's [Collections], and
// confirmed says that it hides pending mutations.
func Watch(reader Reader, q func() query.Query, confirmed bool) *Subscription {
	sub := &Subscription{reader: reader, query: q, subscribers: map[*Registry]*subscriber{}, shown: map[string][]*Result{}}
	for _, name := range append(Collections(q()), "") {
		if registry := reader.Registry(name); sub.subscribers[registry] == nil {
			sub.subscribers[registry] = registry.subscribe(reader.Wake, confirmed)
		}
	}
	return sub
}

// Close closes the subscription and its reader.
func (sub *Subscription) Close() {
	sub.plant(nil)
	for _, s := range sub.subscribers {
		s.close()
	}
	sub.reader.Close()
}

func (sub *Subscription) subscriber(collection string) *subscriber {
	return sub.subscribers[sub.reader.Registry(collection)]
}

func (sub *Subscription) track(l *level) tracker {
	takes := func(row *match.Row) bool { return l.home(row) != nil }
	return sub.subscriber(l.collection).depend(l.query.Table, l.matcher, l.relation.Foreign, takes)
}

// plant replaces the tree.
func (sub *Subscription) plant(t *tree) {
	if sub.tree != nil {
		sub.tree.close()
	}
	sub.tree = t
}

// Wake makes the subscription look at its query again.
func (sub *Subscription) Wake() { sub.reader.Wake() }

// A Change is a result that has entered (Old is nil), left (New is nil) or been updated.
type Change struct{ Old, New *Result }

// Next waits until the result differs from the last one, and returns the differences.
// The first result, and the first after an error, is returned even if there are none.
func (sub *Subscription) Next(ctx context.Context) ([]Change, error) {
	for {
		if sub.current {
			if err := sub.reader.Wait(ctx); err != nil {
				return nil, err
			}
		}
		first := !sub.current
		if changes, err := sub.refresh(ctx); err != nil || first || len(changes) > 0 {
			return changes, err
		}
	}
}

// Results returns the result that the last Next led to.
func (sub *Subscription) Results() []*Result { return sub.tree.root.compose() }

func (sub *Subscription) refresh(ctx context.Context) ([]Change, error) {
	if sub.current {
		for name, at := range sub.at {
			at.version = sub.subscriber(name).resume()
		}
	}
	sub.current = false
	err := sub.reader.Read(ctx, func(copies read.Copies) error {
		err := sub.catchUp(copies)
		if err == nil {
			err = sub.tree.fill(copies)
		}
		if err != nil && !errors.Is(err, read.ErrMissing) {
			sub.plant(nil)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	sub.current = true
	sub.reader.Keep(sub.tree.needs)
	changes := sub.diff() // before the sleep, during which another goroutine reads the tree
	for name, at := range sub.at {
		sub.subscriber(name).sleep(*at)
	}
	return changes, nil
}

// catchUp brings the tree to the versions of the copies, or starts a new one.
func (sub *Subscription) catchUp(copies read.Copies) error {
	q := sub.query()
	err := read.ErrReload
	if sub.tree != nil && !sub.tree.bare() && q.Skip == sub.asked.Skip && q.Take == sub.asked.Take && sub.covered(copies) {
		err = sub.applyChanges(copies)
	}
	if errors.Is(err, read.ErrReload) {
		sub.plant(newTree(q, sub.track))
		sub.asked, err = q, nil
	}
	sub.at = make(map[string]*position, len(copies))
	for name, s := range copies {
		sub.at[name] = &position{s.PhysicalID(), s.Version}
	}
	return err
}

// covered reports whether every subset that the tree was read from is still there. If
// one has been evicted, its rows' deletion says nothing about the server.
func (sub *Subscription) covered(copies read.Copies) bool {
	for need := range sub.tree.needs {
		if subset, _ := copies[need.Collection].Catalog.Find(need.Key); !subset.Settled {
			return false
		}
	}
	return true
}

func (sub *Subscription) applyChanges(copies read.Copies) error {
	for name, s := range copies {
		at := sub.at[name]
		if at.physicalID != s.PhysicalID() {
			return read.ErrReload
		}
		notices, err := s.Notices(at.version)
		if err != nil {
			return err
		}
		changed, err := read.Changes(s.View, notices)
		if err != nil {
			return err
		}
		for _, l := range sub.tree.levels {
			if l.collection == name {
				for _, row := range changed[l.query.Table] {
					l.apply(row)
				}
			}
		}
	}
	return nil
}

// diff compares the results with those last shown. If the query has no offset or limit, it
// need only look at the root rows that were touched.
func (sub *Subscription) diff() (changes []Change) {
	t, root := sub.tree, sub.tree.root.level
	now := map[string][]*Result{}
	if sub.shownFrom == t && root.query.Take == nil && root.query.Skip == 0 {
		for key := range t.dirty {
			now[key] = nil
			if e := root.entries[key]; e != nil {
				now[key] = e.compose()
			}
		}
	} else {
		for key := range sub.shown {
			now[key] = nil
		}
		for _, r := range t.root.compose() {
			now[r.Position.Key] = append(now[r.Position.Key], r)
		}
	}
	sub.shownFrom, t.dirty = t, map[string]bool{}
	for key, results := range now {
		changes = compare(changes, sub.shown[key], results)
		sub.shown[key] = results
		if len(results) == 0 {
			delete(sub.shown, key)
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int {
		switch {
		case a.New == nil && b.New == nil:
			return root.compare(a.Old.Position, b.Old.Position)
		case a.New == nil:
			return -1
		case b.New == nil:
			return 1
		}
		return root.compare(a.New.Position, b.New.Position)
	})
	return changes
}

// compare appends the differences between two lists of one root row's results.
func compare(changes []Change, before, after []*Result) []Change {
	old, known := make(map[string]*Result, len(before)), len(changes)
	for _, r := range before {
		old[r.Key] = r
	}
	for _, r := range after {
		if was := old[r.Key]; was == nil || !bytes.Equal(was.Value, r.Value) {
			changes = append(changes, Change{Old: was, New: r})
		} else if r.Decoded == nil {
			r.Decoded = was.Decoded
		}
		delete(old, r.Key)
	}
	for _, r := range before {
		if old[r.Key] != nil {
			changes = append(changes, Change{Old: r})
		}
	}
	if len(changes) > known {
		return changes
	}
	// Equal results can still have moved, if a relation hides a field that orders them.
	for i, r := range after {
		if r.Key != before[i].Key || !slices.Equal(r.Position.Values, before[i].Position.Values) {
			changes = append(changes, Change{Old: r, New: r})
		}
	}
	return changes
}
