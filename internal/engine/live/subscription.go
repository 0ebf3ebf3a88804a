package live

import (
	"context"
	"errors"
	"maps"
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

	answer  *answer
	at      map[string]*position // by collection
	current bool                 // the answer is complete at those positions
	// unnamed has the collections whose default table the query reads, and has not seen a row in. Any
	// commit to one wakes it, since rows in other tables would make it a mistake. The value stops that.
	unnamed  map[string]func()
	unlogged []string // the collections that totals need old values of, and that do not log them

	shownFrom *tree
	shown     map[string][]*Result // by the key of their root row
	told      map[string][]*Result // what those that have changed since [Subscription.Told] were then
}

// Watch starts to follow the valid query that q returns. Only its offset and limit may
// differ from one call to the next. reader must have the query's [Collections], and
// confirmed says that it hides pending mutations.
func Watch(reader Reader, q func() query.Query, confirmed bool) *Subscription {
	sub := &Subscription{reader: reader, query: q, subscribers: map[*Registry]*subscriber{}, shown: map[string][]*Result{}, unnamed: map[string]func(){}}
	for _, name := range append(Collections(q()), "") {
		if registry := reader.Registry(name); sub.subscribers[registry] == nil {
			sub.subscribers[registry] = registry.subscribe(reader.Wake, confirmed)
		}
	}
	for _, scan := range match.Scans(q()) {
		if scan.Table == "" && sub.unnamed[scan.Collection] == nil {
			sub.unnamed[scan.Collection] = sub.subscriber(scan.Collection).dependOnTable(nil)
		}
	}
	return sub
}

// Close closes the subscription and its reader.
func (sub *Subscription) Close() {
	sub.plant(nil)
	for _, stop := range sub.unnamed {
		stop()
	}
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

func (sub *Subscription) trackTable(collection, table string) (stop func()) {
	return sub.subscriber(collection).dependOnTable(&table)
}

// plant replaces the answer.
func (sub *Subscription) plant(a *answer) {
	sub.answer.close()
	sub.answer = a
}

// Wake makes the subscription look at its query again.
func (sub *Subscription) Wake() { sub.reader.Wake() }

// A Change is a result that has entered (Old is nil), left (New is nil) or been updated.
type Change struct{ Old, New *Result }

// Next waits until the result differs from the last one, and returns the differences since the last
// [Subscription.Told]. Every call must have the same context.
// The first result, and the first after an error, is returned even if there are none.
func (sub *Subscription) Next(ctx context.Context) ([]Change, error) {
	for {
		for _, name := range sub.unlogged {
			_ = sub.reader.LogOld(ctx, name) // until it does, each commit has the totals counted again
		}
		sub.unlogged = nil
		if sub.current {
			if err := sub.reader.Wait(ctx); err != nil {
				return nil, err
			}
		}
		first := !sub.current
		if changes, differs, err := sub.refresh(ctx); err != nil || first || differs {
			return changes, err
		}
	}
}

// Told says that the app has had the last differences. It has not if a row failed to decode.
func (sub *Subscription) Told() { sub.told = nil }

// Results returns the result that the last Next led to. It may be cut short if that call's context has ended.
func (sub *Subscription) Results() []*Result { return sub.answer.tree.root.compose() }

func (sub *Subscription) refresh(ctx context.Context) (changes []Change, differs bool, err error) {
	if sub.current {
		for name, at := range sub.at {
			at.version = sub.subscriber(name).resume()
		}
	}
	sub.current = false
	err = sub.reader.Read(ctx, func(copies read.Copies) error {
		err := sub.catchUp(ctx, copies)
		if err == nil {
			err = sub.answer.fill(copies)
		}
		if err == nil {
			err = sub.check(copies)
		}
		if err != nil && !errors.Is(err, read.ErrMissing) {
			sub.plant(nil)
		}
		return err
	})
	if err != nil {
		return nil, false, err
	}
	sub.reader.Keep(sub.answer.needs())
	changes, differs = sub.diff()     // before the sleep, during which another goroutine reads the tree
	if err := ctx.Err(); err != nil { // which may have cut the results short
		sub.plant(nil)
		return nil, false, err
	}
	sub.current = true
	for name, at := range sub.at {
		sub.subscriber(name).sleep(*at)
	}
	return changes, differs, nil
}

// check looks at what a filled answer needs of the copies.
func (sub *Subscription) check(copies read.Copies) error {
	for _, t := range sub.answer.allTotals() {
		if !copies[t.collection].LogsOld && !slices.Contains(sub.unlogged, t.collection) {
			sub.unlogged = append(sub.unlogged, t.collection)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(sub.unnamed)) {
		hasRows, err := copies[name].CheckDefaultTable()
		if err != nil {
			return err
		}
		if hasRows {
			sub.unnamed[name]()
			delete(sub.unnamed, name)
		}
	}
	return nil
}

// catchUp brings the answer to the versions of the copies, or starts a new one.
func (sub *Subscription) catchUp(ctx context.Context, copies read.Copies) error {
	q, a := sub.query(), sub.answer
	err := read.ErrReload
	if a != nil && !a.bare() && q.Skip == a.query.Skip && q.Take == a.query.Take && sub.covered(copies) {
		err = sub.applyChanges(copies)
	}
	if errors.Is(err, read.ErrReload) {
		sub.plant(newAnswer(ctx, q, sub))
		err = nil
	}
	sub.at = make(map[string]*position, len(copies))
	for name, s := range copies {
		sub.at[name] = &position{s.PhysicalID(), s.Version}
	}
	return err
}

// covered reports whether every subset that the tree was read from is still there. If
// one has been evicted, its rows' deletion says nothing about the server. One that is overdue counts as gone.
func (sub *Subscription) covered(copies read.Copies) bool {
	for need := range sub.answer.needs() {
		s := copies[need.Collection]
		if subset, _ := s.Catalog.Find(need.Key); !subset.Settled || s.Overdue.Has(subset) {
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
		if err := sub.answer.apply(name, s, at.version, changed); err != nil {
			return err
		}
	}
	return nil
}
