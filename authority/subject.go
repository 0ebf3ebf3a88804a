package authority

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/query"
)

// permissionTime bounds the wait for one client's permissions, since all pokes wait with it.
const permissionTime = 10 * time.Second

// subjectOf returns what concerns a client with a list of queries, which is nil for the default ones.
// The app's functions get ctx.
func (s *Server) subjectOf(ctx context.Context, who Identity, group string, list []*asked) watch.Subject {
	return watch.Subject{User: who.User, Group: group, View: func(rows view.Rows, _ []string) (*view.View, error) {
		resolved := s.resolveRest(ctx, who, list)
		if list != nil && len(resolved) == len(list) {
			list = resolved // so that the next time reuses it
		}
		return s.watchedView(ctx, who, rows, resolved)
	}}
}

// anySubject returns what may concern a client whose queries are unknown: all that its user may see.
func (s *Server) anySubject(ctx context.Context, who Identity, group string) watch.Subject {
	whole := map[string]*asked{}
	return watch.Subject{User: who.User, Group: group, AnyTable: true, View: func(rows view.Rows, tables []string) (_ *view.View, err error) {
		list := make([]*asked, len(tables))
		for i, table := range tables {
			if whole[table] == nil {
				whole[table], err = new(asked).with(query.All().From(table))
				if err != nil {
					return nil, err
				}
			}
			list[i] = whole[table]
		}
		return s.watchedView(ctx, who, rows, list)
	}}
}

// resolveRest is [Server.resolve] without the queries that fail. A pull that lists one of those fails
// too, and tells of it.
func (s *Server) resolveRest(ctx context.Context, who Identity, list []*asked) []*asked {
	defer func() { _ = recover() }()
	resolved, _ := s.resolve(ctx, who, list)
	return slices.DeleteFunc(resolved, func(a *asked) bool { return a == nil })
}

// watchedView returns the view of a resolved list, without the tables whose permission fails.
func (s *Server) watchedView(ctx context.Context, who Identity, rows view.Rows, list []*asked) (_ *view.View, err error) {
	ctx, cancel := context.WithTimeout(ctx, permissionTime)
	defer cancel()
	v, g := view.New(), s.guard(who, &reader{rows: rows})
	g.permission = recovering(g.permission)
	err = g.restrict(ctx, v, list)
	if _, apart := errors.AsType[*unserved](err); err != nil && !apart {
		return nil, err
	}
	for _, a := range list {
		selection := a.selection
		if selection == nil { // its window has no end yet
			if selection, err = view.Select(a.query, nil, nil); err != nil {
				return nil, err
			}
		}
		v.Add(selection, false)
	}
	return v, nil
}

// recovering makes a panic fail only the queries of one table. On the hub's goroutine it would end the process.
func recovering(p Permission) Permission {
	if p == nil {
		return nil
	}
	return func(ctx context.Context, who Identity, table string, rows Reader) (q query.Query, err error) {
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("it panicked: %v\n%s", cause, debug.Stack())
			}
		}()
		return p(ctx, who, table, rows)
	}
}
