package authority

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

// An asked query is one of a client's. Until it is resolved it has only its call. A client lists the
// same ones again and again, so resolving one a second time reuses what still holds.
type asked struct {
	call  wire.Query
	bytes int // about how long the call is
	// adapt, if it is set, makes a query compare values as its client does.
	adapt func(query.Query) query.Query

	built     query.Query     // as the app's function returned it
	query     query.Query     // with the call's window applied
	selection *view.Selection // or nil, while the end of its window is still to be found
}

// again reports whether the client needs the whole answer, whatever it has had.
func (a *asked) again() bool { return a.call.Again || a.call.Window != nil && a.call.Window.Take > 0 }

// with returns a with a valid query, narrowed to the call's window. A query that has its own limit,
// cursor or relations stays whole.
func (a *asked) with(q query.Query) (next *asked, err error) {
	next = &asked{call: a.call, bytes: a.bytes, adapt: a.adapt, built: q}
	if a.adapt != nil {
		q = a.adapt(q)
	}
	next.query = q
	w := a.call.Window
	if w != nil {
		from := query.Query{Filter: w.Filter, Order: w.Order, Start: w.Start, Take: &w.Take}
		if err := cmp.Or(from.Validate(), query.Query{Order: w.Order, Start: w.Through}.Validate(), query.Query{Order: w.Order, Start: w.From}.Validate()); err != nil {
			return nil, fmt.Errorf("its window: %w", err)
		}
		if view.Relates(from) {
			return nil, fmt.Errorf("%w: a window cannot test for related rows", query.ErrInvalid)
		}
	}
	if w == nil || q.Take != nil || q.Skip > 0 || q.Start != nil || view.Relates(q) {
		next.selection, err = view.Select(q, nil, nil)
		return next, err
	}
	if w.Filter.Op != query.OpAll {
		next.query.Filter = query.Filter{Op: query.OpAnd, Of: []query.Filter{q.Filter, w.Filter}}
	}
	next.query.Order, next.query.Start = w.Order, w.Start
	if w.Take == 0 {
		next.selection, err = view.Select(next.query, nil, w.Through)
	}
	return next, err
}

// end finds where a window that asks for so many rows ends, and returns its selection.
func (a *asked) end(tx *store.Tx, v *view.View) (*view.Selection, error) {
	w, rest := a.call.Window, a.query.Limit(a.call.Window.Take)
	var from *query.Position
	if w.From != nil && (w.Start == nil || match.Compare(w.Order, *w.From, *w.Start) > 0) {
		from, rest.Start = w.From, w.From
	}
	last, err := v.Last(tx, rest)
	if err != nil {
		return nil, err
	}
	return view.Select(a.query, from, last)
}

// An unserved error says that the app's functions have failed for some of a client's queries.
type unserved struct {
	queries []int // their indexes
	error
}

func (u *unserved) Unwrap() error { return u.error }

// resolve returns a list with its queries built, or the default queries for a nil list. Beside an
// [unserved] error it returns the rest, with nil for those that failed.
func (s *Server) resolve(ctx context.Context, who Identity, list []*asked) ([]*asked, error) {
	if list == nil {
		return s.resolveDefault(who)
	}
	resolved := make([]*asked, len(list))
	var failed unserved
	for i, a := range list {
		named, ok := s.queries[a.call.Name]
		if !ok {
			return nil, fail(http.StatusBadRequest, "the server has no query named %.80q", a.call.Name)
		}
		switch next, err := named.resolve(who, a); {
		case err == nil:
			resolved[i] = next
		case s.passing(err):
			failed = unserved{append(failed.queries, i), cmp.Or(failed.error, fmt.Errorf("the query %q: %w", a.call.Name, err))}
		default:
			return nil, fail(http.StatusBadRequest, "the query %q: %s", a.call.Name, s.reason(ctx, a.call.Name, err))
		}
	}
	if failed.error != nil {
		return resolved, &failed
	}
	return resolved, nil
}

func (s *Server) resolveDefault(who Identity) (list []*asked, err error) {
	if s.config.Default == nil {
		return nil, nil
	}
	for _, q := range s.config.Default(who) {
		a := new(asked)
		if err = checkQuery(q); err == nil {
			a, err = a.with(q)
		}
		if err != nil {
			return nil, fmt.Errorf("a default query: %w", err)
		}
		list = append(list, a)
	}
	return list, nil
}

func (named Query) resolve(who Identity, a *asked) (*asked, error) {
	if named.fixed && a.selection != nil {
		return a, nil
	}
	q, err := named.build(who, a.call.Args)
	switch {
	case err != nil:
		return nil, err
	case a.selection != nil && reflect.DeepEqual(q, a.built):
		return a, nil
	}
	if err := checkQuery(q); err != nil {
		return nil, err
	}
	return a.with(q)
}

// tablesOf returns the tables that a resolved list reads, each once.
func tablesOf(list []*asked) (tables []string) {
	for _, a := range list {
		if view.Relates(a.query) || !slices.Contains(tables, a.query.Table) {
			tables = append(tables, view.Tables(a.query)...)
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}

// restrict gives v the conditions on the tables of a resolved list. A table whose permission
// fails is hidden whole, and the error is then an [unserved] one.
func (g guard) restrict(ctx context.Context, v *view.View, list []*asked) error {
	var failed unserved
	hidden := map[string]bool{}
	for _, table := range tablesOf(list) {
		condition, err := g.condition(ctx, table)
		if g.rows.fault != nil {
			return g.rows.fault
		}
		if err != nil {
			condition, hidden[table], failed.error = query.Or().Filter, true, errors.Join(failed.error, err)
		}
		if err := v.Restrict(table, condition); err != nil {
			return err
		}
	}
	if failed.error == nil {
		return nil
	}
	for i, a := range list {
		if slices.ContainsFunc(view.Tables(a.query), func(table string) bool { return hidden[table] }) {
			failed.queries = append(failed.queries, i)
		}
	}
	return &failed
}
