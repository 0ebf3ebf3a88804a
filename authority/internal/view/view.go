package view

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// A View is the queries that decide which rows a client holds, by their JSON.
type View map[string]query.Query

// Add puts a valid query in v.
func (v View) Add(q query.Query) error {
	if isFilter(q) {
		q.Order = nil // it changes nothing about which rows are held
	}
	text, err := json.Marshal(q)
	v[string(text)] = q
	return err
}

// Text returns the same bytes for views that have the same queries.
func (v View) Text() []byte {
	var text []byte
	for _, line := range slices.Sorted(maps.Keys(v)) {
		text = append(append(text, line...), '\n')
	}
	return text
}

// Parse is the inverse of [View.Text].
func Parse(text []byte) (View, error) {
	v := View{}
	for line := range bytes.Lines(text) {
		var q query.Query
		if err := json.Unmarshal(line, &q); err != nil {
			return nil, err
		}
		v[string(bytes.TrimSuffix(line, []byte("\n")))] = q
	}
	return v, nil
}

// isFilter reports whether a row alone decides if q selects it.
func isFilter(q query.Query) bool {
	return q.Start == nil && q.Skip == 0 && q.Take == nil && len(q.Related) == 0
}

// filters holds the conditions on each table.
type filters map[string][]match.Matcher

// add takes the filters of q and of its relations.
func (f filters) add(q query.Query) filters {
	f[q.Table] = append(f[q.Table], match.Compile(q.Filter))
	for _, r := range q.Related {
		f.add(r.Query)
	}
	return f
}

// match reports whether any filter selects row.
func (f filters) match(row store.Row) bool {
	table, _ := row.Name.Split()
	if row.Value == nil || f[table] == nil {
		return false
	}
	fields := row.Fields()
	return slices.ContainsFunc(f[table], func(m match.Matcher) bool { return m.Matches(fields) })
}
