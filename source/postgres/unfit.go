package postgres

import (
	"context"
	"errors"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A readRow is a row of a view. It may be one that the copy cannot store, and then it serves only
// to tell who wants it.
type readRow struct {
	key   string
	text  []byte
	lacks []string // the columns that have no JSON
	flaw  error    // why it cannot be stored
}

// build completes a row from the text of each column. It is valid until the next call.
func (t *table) build(values [][]byte, row readRow) (_ readRow, err error) {
	t.rows.Reset()
	for i, c := range t.schema.Columns[:min(len(values), len(t.Columns))] {
		if slices.Contains(row.lacks, c.Name) {
			continue
		}
		err := t.rows.AddText(c, values[i])
		if err == nil {
			continue
		}
		row.flaw = err
		if past, ok := errors.AsType[*limit.Error](err); !ok || past.Max != limit.RowBytes {
			row.lacks = append(row.lacks, c.Name)
			return t.build(values, row)
		}
	}
	row.key, row.text, err = t.rows.Finish()
	return row, err
}

// unstorable reports whether the engine has refused a change for its key or its value.
func unstorable(err error) bool {
	_, pastLimit := errors.AsType[*limit.Error](err)
	return pastLimit || errors.Is(err, source.ErrInvalidRow)
}

// blame returns the error for whatever may want a row that cannot be stored, or nil if nothing does.
func (s *step) blame(t *table, row readRow) error {
	wants := func(f query.Filter) bool { return maySelect(f, row.key, row.text, row.lacks) }
	switch {
	case !wants(t.where), s.loading != nil && !wants(s.loading.Filter):
		return nil
	case s.loading != nil:
		return s.meet(row)
	case s.database.Mode != source.OnDemand:
		return row.flaw
	}
	var holders []query.Query
	for _, q := range s.subsets {
		// A subset that was read from this very view has a limit that ends before the row.
		if q.Table == t.name && wants(q.Filter) && !hasQuery(s.view.loaded, q) {
			holders = append(holders, q)
		}
	}
	if holders == nil {
		return nil
	}
	return &source.SubsetError{Subsets: holders, Err: row.flaw}
}

func hasQuery(all []query.Query, q query.Query) bool {
	return slices.ContainsFunc(all, func(other query.Query) bool { return reflect.DeepEqual(q, other) })
}

// An obstacle is a row that cannot be stored, and that a window needs unless its limit ends before
// it. The server sends more rows than the limit, and not always in the window's order.
type obstacle struct {
	at   query.Position
	flaw error
}

// meet takes a row that cannot be stored, and that the filter of a load may select.
func (s *step) meet(row readRow) error {
	q := s.loading
	if slices.ContainsFunc(q.Order, func(term query.Sort) bool { return mayTest(query.Filter{Field: term.Field}, row.lacks) }) {
		return row.flaw
	}
	at := (&match.Row{Key: row.key, Value: row.text}).Position(q.Order)
	switch {
	case !match.PastStart(*q, at):
	case q.Take == nil:
		return row.flaw
	case s.obstacle == nil || match.Compare(q.Order, at, s.obstacle.at) < 0:
		s.obstacle = &obstacle{at, row.flaw}
	}
	return nil
}

// checkObstacle fails unless a window is full before the step's obstacle. It reads the rows again to
// count them, so that a load which meets none pays nothing.
func (s *step) checkObstacle(ctx context.Context, t *table, window query.Query) error {
	matcher, size, before := match.Compile(window.Filter), match.End(window), map[string]bool{}
	err := s.readSubset(ctx, t, window, func(key string, text []byte) {
		row := &match.Row{Key: key, Value: text}
		if len(before) == size || !matcher.Matches(row) {
			return
		}
		if at := row.Position(window.Order); match.PastStart(window, at) && match.Compare(window.Order, at, s.obstacle.at) < 0 {
			before[key] = true
		}
	})
	if err != nil || len(before) == size {
		return err
	}
	return s.readError(ctx, t, s.obstacle.flaw)
}

// maySelect reports whether a filter may select a row, whatever the columns that it lacks hold.
func maySelect(f query.Filter, key string, row []byte, lacks []string) bool {
	return mayTest(f, lacks) || match.Compile(f).Matches(&match.Row{Key: key, Value: row})
}

// mayTest reports whether a filter may depend on any of some columns.
func mayTest(f query.Filter, columns []string) bool {
	tested, plain := testedColumns(f)
	return !plain || slices.ContainsFunc(tested, func(name string) bool { return slices.Contains(columns, name) })
}
