package authority

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

// A Query is a named query that clients may ask for.
type Query struct {
	name  string
	build func(Identity, json.RawMessage) (query.Query, error)
}

// DefineQuery names a query whose arguments are an A. Every pull that lists it calls build,
// and an error from that goes to the client with status 400, unless it wraps [ErrTemporary].
// The query's relations are to
// tables of the authority, so they name no collection.
func DefineQuery[A any](name string, build func(who Identity, args A) (query.Query, error)) Query {
	return Query{name, func(who Identity, text json.RawMessage) (query.Query, error) {
		var args A
		if len(text) > 0 {
			if err := json.Unmarshal(text, &args); err != nil {
				return query.Query{}, fmt.Errorf("its arguments: %w", err)
			}
		}
		return build(who, args)
	}}
}

// AnySubset is the named query through which an on-demand client asks for any query it likes.
// Only the [Permission] then limits what it reads.
func AnySubset() Query {
	return DefineQuery(wire.Subset, func(_ Identity, q query.Query) (query.Query, error) { return q, nil })
}

// Tables returns a Config.Default that gives whole tables.
func Tables(names ...string) func(Identity) []query.Query {
	queries := make([]query.Query, len(names))
	for i, name := range names {
		queries[i] = query.All().From(name)
	}
	return func(Identity) []query.Query { return queries }
}

// A Permission returns the condition that a table's rows must meet for a user to see them:
// query.All() for every row, query.Or() for none. It applies before limits, and to related
// rows. Every pull calls it once for each table, with the pull's own snapshot as rows.
type Permission func(ctx context.Context, who Identity, table string, rows Reader) (query.Query, error)

// SetPermission replaces this replica's permission function, and pokes its clients. Each
// loses the rows that it may no longer see on its next pull.
func (s *Server) SetPermission(p Permission) {
	s.permission.Store(&p)
	s.pokes.send()
}

// An asked query is one of a pull's, with its window applied.
type asked struct {
	query   query.Query
	through *query.Position // the end of its window, if that is known
	take    int             // or how many rows that is to have
	from    *query.Position // after this place, if the client has the rows up to it
	again   bool
}

// windowed narrows q to a window. A query that has its own limit, cursor or relations stays whole.
func windowed(q query.Query, w *wire.Window) (asked, error) {
	if w == nil {
		return asked{query: q}, nil
	}
	from := query.Query{Filter: w.Filter, Order: w.Order, Start: w.Start, Take: &w.Take}
	if err := cmp.Or(from.Validate(), query.Query{Order: w.Order, Start: w.Through}.Validate(), query.Query{Order: w.Order, Start: w.From}.Validate()); err != nil {
		return asked{}, fmt.Errorf("its window: %w", err)
	}
	a := asked{query: q, again: w.Take > 0}
	if q.Take != nil || q.Skip > 0 || q.Start != nil || len(q.Related) > 0 {
		return a, nil
	}
	if w.Filter.Op != query.OpAll {
		a.query.Filter = query.Filter{Op: query.OpAnd, Of: []query.Filter{q.Filter, w.Filter}}
	}
	a.query.Order, a.query.Start, a.through, a.take = w.Order, w.Start, w.Through, w.Take
	if w.From != nil && w.Take > 0 && (w.Start == nil || match.Compare(w.Order, *w.From, *w.Start) > 0) {
		a.from = w.From
	}
	return a, nil
}

// resolve returns the queries that a pull asks for.
func (s *Server) resolve(ctx context.Context, who Identity, listed []wire.Query) (queries []asked, err error) {
	if listed == nil && s.config.Default != nil {
		for _, q := range s.config.Default(who) {
			if err := checkQuery(q); err != nil {
				return nil, fmt.Errorf("a default query: %w", err)
			}
			queries = append(queries, asked{query: q})
		}
		return queries, nil
	}
	if len(listed) > wire.Queries {
		return nil, fail(http.StatusRequestEntityTooLarge, "the pull is past the limit of %d queries", wire.Queries)
	}
	queries = make([]asked, len(listed))
	for i, call := range listed {
		named, ok := s.queries[call.Name]
		if !ok {
			return nil, fail(http.StatusBadRequest, "the server has no query named %.80q", call.Name)
		}
		q, err := named.build(who, call.Args)
		if err == nil {
			err = checkQuery(q)
		}
		if err == nil {
			queries[i], err = windowed(q, call.Window)
		}
		if s.passing(err) {
			return nil, fmt.Errorf("the query %q: %w", call.Name, err)
		}
		if err != nil {
			return nil, fail(http.StatusBadRequest, "the query %q: %s", call.Name, s.reason(ctx, call.Name, err))
		}
		queries[i].again = queries[i].again || call.Again
	}
	return queries, nil
}

func checkQuery(q query.Query) error {
	if err := q.Validate(); err != nil {
		return err
	}
	return checkTables(q)
}

func checkTables(q query.Query) error {
	for _, r := range q.Related {
		if r.Collection != "" {
			return fmt.Errorf("%w: the relation %.40q names a collection; leave that empty, and name the table with Select and From", query.ErrInvalid, r.As)
		}
		if err := checkTables(r.Query); err != nil {
			return err
		}
	}
	return checkTable(q.Table)
}

// A guard applies one permission function for one user in one transaction.
type guard struct {
	permission Permission
	who        Identity
	rows       *reader
}

func (s *Server) guard(who Identity, rows *reader) guard {
	return guard{*s.permission.Load(), who, rows}
}

func (g guard) condition(ctx context.Context, table string) (query.Filter, error) {
	if g.permission == nil {
		return query.Filter{}, nil
	}
	q, err := g.permission(ctx, g.who, table, g.rows)
	if err = errors.Join(err, g.rows.fault, q.Validate()); err != nil {
		return query.Filter{}, fmt.Errorf("the permission for the table %q: %w", table, err)
	}
	if q.Take != nil || q.Skip > 0 || q.Start != nil || q.Related != nil {
		return query.Filter{}, fmt.Errorf("the permission for the table %q must be a filter, with no limit or relation", table)
	}
	return q.Filter, nil
}
