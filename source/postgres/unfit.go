package postgres

import (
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
	case s.loading != nil, s.database.Mode != source.OnDemand:
		return row.flaw
	}
	var holders []query.Query
	for _, q := range s.subsets {
		// A subset that was read from this very view has a limit that ends before the row.
		loaded := func(other query.Query) bool { return reflect.DeepEqual(q, other) }
		if q.Table == t.name && wants(q.Filter) && !slices.ContainsFunc(s.view.loaded, loaded) {
			holders = append(holders, q)
		}
	}
	if holders == nil {
		return nil
	}
	return &source.SubsetError{Subsets: holders, Err: row.flaw}
}

// maySelect reports whether a filter may select a row, whatever the columns that it lacks hold.
func maySelect(f query.Filter, key string, row []byte, lacks []string) bool {
	tested, plain := testedColumns(f)
	return !plain || slices.ContainsFunc(tested, func(name string) bool { return slices.Contains(lacks, name) }) ||
		match.Compile(f).Matches(&match.Row{Key: key, Value: row})
}
