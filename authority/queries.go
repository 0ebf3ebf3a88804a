package authority

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

// A Query is a named query that clients may ask for.
type Query struct {
	name  string
	build func(Identity, json.RawMessage) (query.Query, error)
	fixed bool // the same arguments always give the same query
}

// DefineQuery names a query whose arguments are an A. Every pull that lists it calls build,
// and an error from that goes to the client with status 400, unless it wraps [ErrTemporary].
// The query's relations are to tables of the authority, so they name no collection. It cannot have totals.
func DefineQuery[A any](name string, build func(who Identity, args A) (query.Query, error)) Query {
	return Query{name: name, build: func(who Identity, text json.RawMessage) (query.Query, error) {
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
	subset := DefineQuery(wire.Subset, func(_ Identity, q query.Query) (query.Query, error) { return q, nil })
	subset.fixed = true
	return subset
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
// rows. A [query.Exists] in it sees every row, and sends none to the client.
//
// Every pull calls it once for each table, with the pull's own snapshot as rows. After a commit
// it is also called for each client that is listening for pokes, with the context of that request.
type Permission func(ctx context.Context, who Identity, table string, rows Reader) (query.Query, error)

// SetPermission replaces this replica's permission function, and pokes its clients. Each
// loses the rows that it may no longer see on its next pull.
func (s *Server) SetPermission(p Permission) {
	s.permission.Store(&p)
	s.hub.Doubt()
}

func checkQuery(q query.Query) error {
	if err := q.Validate(); err != nil {
		return err
	}
	if q.Group != nil {
		return fmt.Errorf("%w: the authority gives rows, not totals; ask it for the rows, and group them in the client", query.ErrInvalid)
	}
	for _, scan := range match.Scans(q) {
		if scan.Collection != "" {
			return fmt.Errorf("%w: a relation names the collection %.40q; name a table instead, with query.OnTable", query.ErrInvalid, scan.Collection)
		}
		if err := checkTable(scan.Table); err != nil {
			return err
		}
	}
	return nil
}

// A guard applies one permission function for one user in one transaction.
type guard struct {
	server     *Server
	permission Permission
	who        Identity
	rows       *reader
}

func (s *Server) guard(who Identity, rows *reader) guard {
	return guard{s, *s.permission.Load(), who, rows}
}

// condition returns what a row of a table must meet, as a test of that row alone.
func (g guard) condition(ctx context.Context, table string) (query.Filter, error) {
	if g.permission == nil {
		return query.Filter{}, nil
	}
	q, err := g.permission(ctx, g.who, table, g.rows)
	if err = errors.Join(err, g.rows.fault); err == nil {
		err = g.check(q.From(table))
	}
	if err != nil {
		return query.Filter{}, fmt.Errorf("the permission for the table %q: %w", table, err)
	}
	filter, err := g.rows.rows.Resolve(q.Filter)
	return filter, g.rows.note(err)
}

func (g guard) check(q query.Query) error {
	if err := checkQuery(q); err != nil {
		return err
	}
	if q.Take != nil || q.Skip > 0 || q.Start != nil || q.Related != nil {
		return errors.New("it must be a filter, with no limit, join or include; test related rows with query.Exists")
	}
	// Such a table would pass for an empty one, and so a list of bans would ban nobody.
	var related []string
	for _, scan := range match.Scans(q)[1:] {
		related = append(related, scan.Table)
	}
	table, found, err := g.server.onlyInSQL(g.rows.rows.Tx, related)
	if found {
		return errSQLTable(table)
	}
	return g.rows.note(err)
}
