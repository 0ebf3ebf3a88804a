package view

import (
	"encoding/json"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// Reads are what one run of an app's function has read. While no write touches them, the next run
// can have the same answers without asking the store.
type Reads struct {
	rows    answers[store.Name, []byte]
	finds   answers[string, []store.Row] // by their queries as JSON
	links   answers[string, links]       // by their queries and fields as JSON
	filters filters                      // of those queries
}

// NewReads returns the reads of a new run. earlier, which may be nil, must still be true.
func NewReads(earlier *Reads) *Reads {
	r := &Reads{filters: newFilters(nil)}
	if earlier != nil {
		r.rows.earlier, r.finds.earlier, r.links.earlier = earlier.rows.used, earlier.finds.used, earlier.links.used
	}
	return r
}

// Touched reports whether a read may have another answer if a row enters or leaves a state.
func (r *Reads) Touched(row store.Row, fields *match.Row) bool {
	if _, read := r.rows.used[row.Name]; read {
		return true
	}
	table, _ := row.Name.Split()
	return row.Value != nil && r.filters.admit(table, fields)
}

func (r *Reads) find(q query.Query, find func(query.Query) ([]store.Row, error)) ([]store.Row, error) {
	text, err := json.Marshal(q)
	if err != nil {
		return nil, err
	}
	r.filters.add(&Selection{Query: q})
	return r.finds.get(string(text), func() ([]store.Row, error) { return find(q) })
}

func (r *Reads) linkable(q query.Query, field query.Path, read func() (links, error)) (links, error) {
	text, err := json.Marshal([]any{q, field})
	if err != nil {
		return nil, err
	}
	// This read takes no notice of the rows that q tests for, which may be hidden ones.
	r.filters.byTable[q.Table] = append(r.filters.byTable[q.Table], &Selection{Query: q})
	return r.links.get(string(text), read)
}

type answers[K comparable, V any] struct{ earlier, used map[K]V }

func (a *answers[K, V]) get(key K, ask func() (V, error)) (answer V, err error) {
	answer, known := a.used[key]
	if !known {
		answer, known = a.earlier[key]
	}
	if !known {
		if answer, err = ask(); err != nil {
			return answer, err
		}
	}
	if a.used == nil {
		a.used = map[K]V{}
	}
	a.used[key] = answer
	return answer, nil
}
