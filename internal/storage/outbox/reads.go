package outbox

import (
	"encoding/json"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
)

// A Read is something that a mutator has learnt of the rows: a row's value, whether a row
// exists, or the answer to a query.
type Read struct {
	Row         // with no key for a query
	Exists bool // it learnt only whether the row is there
	// Query has a filter, an order and a start. Edge is the last row of an answer that reached
	// its limit, after which no row matters.
	Query *query.Query
	Edge  *query.Position
}

// Past these bounds a mutator counts as having read whole tables, so that its reads stay small.
const (
	maxReads      = 1000
	maxQueryBytes = 2 << 10
	maxSlots      = 16
)

// The values of the columns field and what that are no field and no query.
const (
	byKey    = ""
	anyField = "*"

	readValue  = "value"
	readExists = "exists"
)

type storedRead struct {
	table, field, key, what string
	edge                    *string
}

func (v viewer) addReads(id int64, reads []Read) error {
	stored := map[storedRead]bool{}
	for _, r := range reads {
		if len(reads) > maxReads {
			r = Read{Row: r.Row, Query: &query.Query{}}
		}
		for _, s := range r.stored() {
			stored[s] = true
		}
	}
	for s := range stored {
		_, err := v.box.tx.Exec(`INSERT INTO reads VALUES (?, ?, ?, ?, ?, ?, ?)`, id, v.Number, s.table, s.field, s.key, s.what, s.edge)
		if err != nil {
			return err
		}
	}
	return nil
}

// stored files a query under the values that one of its fields must have, so that a changed row
// finds the queries that may select it without a look at the others.
func (r Read) stored() (all []storedRead) {
	switch {
	case r.Exists:
		return []storedRead{{r.Table, byKey, r.Key, readExists, nil}}
	case r.Query == nil:
		return []storedRead{{r.Table, byKey, r.Key, readValue, nil}}
	}
	s := storedRead{table: r.Table, field: anyField, what: text(r.Query)}
	if len(s.what) > maxQueryBytes {
		s.what = text(&query.Query{})
		return []storedRead{s}
	}
	if r.Edge != nil {
		s.edge = new(text(r.Edge))
	}
	slots := match.Compile(r.Query.Filter).Slots(r.Table)
	if len(slots) == 0 || len(slots) > maxSlots {
		return []storedRead{s}
	}
	for _, slot := range slots {
		s.field, s.key = text(slot.Field), slotKey(slot.Value)
		all = append(all, s)
	}
	return all
}

func slotKey(v query.Value) string { return fmt.Sprintf("%d:%s", v.Kind(), v.Canonical()) }

func text[T *query.Query | *query.Position | query.Path | []string](v T) string {
	text, _ := json.Marshal(v) // each of these always marshals
	return string(text)
}

func parse[T any](text string, into *T) error {
	if err := json.Unmarshal([]byte(text), into); err != nil {
		return fmt.Errorf("%w: a mutator's stored read: %w", sqlite.ErrDamaged, err)
	}
	return nil
}

// markStale has the mutators of some mutations run again in the generation. ids is a list or a
// query, whose parameters begin at ?2.
func (v viewer) markStale(ids string, args ...any) error {
	_, err := v.box.tx.Exec(`INSERT INTO stale (mutation, generation, schema_version, name)
		SELECT id, ?1, schema_version, name FROM mutations WHERE id IN (`+ids+`) AND reads AND NOT void
		ON CONFLICT DO UPDATE SET parked = 0 WHERE parked`, append([]any{v.Number}, args...)...)
	return err
}
