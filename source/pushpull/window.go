package pushpull

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A subset with a limit holds every row up to the last that it loaded, however many those become. So
// its load asks for a window of so many rows, and later pulls for one that ends where that did.

// errNoWindow says that a load must be made again without a window. Nothing has been written.
var errNoWindow = errors.New("the server has ignored the window")

// windowOf returns the window that a subset needs of its named query, or nil if it has no limit.
func windowOf(subset query.Query, named Query) *wire.Window {
	if subset.Take == nil || *subset.Take == 0 {
		return nil
	}
	w := &wire.Window{Filter: subset.Filter, Order: subset.Order, Start: subset.Start, Take: *subset.Take}
	if args, ok := named.Args.(query.Query); ok && named.Name == wire.Subset && reflect.DeepEqual(args.Filter, subset.Filter) {
		w.Filter = query.Filter{} // it may be long, and the arguments have it
	}
	return w
}

// loadWindow writes the first rows of q's window, and whatever else has changed.
func (c *conn) loadWindow(ctx context.Context, t *token, q wire.Query, req source.LoadRequest, w source.Writer) error {
	isQ := sameAs(q)
	if slices.ContainsFunc(t.Demands, func(d demand) bool { return d.TakesNoWindow && isQ(d) }) {
		return errNoWindow
	}
	if req.Rest != nil {
		rest := *q.Window
		rest.From, rest.Take = req.Rest.Start, *req.Rest.Take
		q.Window = &rest
	}
	d, others := newDemand(q, fetch.SubsetDigest(req.Subset)), c.needed(t.Demands, req.Subsets)
	var patch spool.Queue[wire.Operation]
	defer patch.Close()
	next := t.clone()
	err := c.add(ctx, &next, d, others, patch.Add)
	if err != nil && !errors.Is(err, errNoQueries) {
		return c.blameLoad(ctx, *t, d, others, req.Subsets, err)
	}
	switch i := slices.IndexFunc(next.ends, func(end wire.End) bool { return end.Query == len(others) }); {
	case i < 0 && slices.ContainsFunc(t.Demands, isQ):
		return errNoWindow // so to that server the query was not new, and it may have sent no answer
	case err != nil:
		return err
	case i < 0:
		d.Window, d.TakesNoWindow = nil, true
	case next.ends[i].Through != nil && len(next.ends[i].Through.Values) != len(q.Window.Order):
		return jsonstream.Malformed("the server ended a window at a place in another order")
	default:
		ended := *q.Window
		ended.From, ended.Take, ended.Through = nil, 0, next.ends[i].Through
		d.Window = &ended
	}
	*t = next
	t.Demands = widest(others, d)
	return patch.Each(func(op *wire.Operation) error { return apply(ctx, w, op) })
}

// widest adds the demand of one subset. If that had one already, the one that reaches further stays,
// since the engine never lets a window's end recede.
func widest(others []demand, d demand) []demand {
	var all []demand
	for _, old := range others {
		switch {
		case !slices.Contains(old.Subsets, d.Subsets[0]):
			all = append(all, old)
		case reaches(old.Window, d.Window):
			return others
		}
	}
	return append(all, d)
}

// reaches reports whether one window of a subset ends no sooner than another. Nil is the whole answer.
func reaches(a, b *wire.Window) bool {
	switch {
	case a == nil || a.Through == nil:
		return true
	case b == nil || b.Through == nil || len(a.Through.Values) != len(b.Order):
		return false
	}
	return match.Compare(b.Order, *a.Through, *b.Through) >= 0
}
