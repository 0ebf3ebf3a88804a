package match

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// CheckPlain fails unless q is a valid query for the rows of one table, which is all that a mutator can find.
func CheckPlain(q query.Query) error {
	if err := q.Validate(); err != nil {
		return err
	}
	if len(Relations(q)) > 0 || q.Group != nil {
		return fmt.Errorf("%w: a mutator cannot read relations or totals", query.ErrInvalid)
	}
	return nil
}

// Selector returns the test for the rows that pass q's filter and follow its start. A row with no value is absent.
func Selector(q query.Query) func(*Row) bool {
	filter := Compile(q.Filter)
	return func(row *Row) bool {
		return row.Value != nil && filter.Matches(row) && row.PastStart(q)
	}
}

// PastStart reports whether a position follows q's start, as all do if it has none.
func PastStart(q query.Query, at query.Position) bool {
	return q.Start == nil || Compare(q.Order, at, *q.Start) > 0
}

// PastStart is the same for a row, whose position it works out only if q has a start.
func (r *Row) PastStart(q query.Query) bool {
	return q.Start == nil || PastStart(q, r.Position(q.Order))
}

// Sort puts rows in q's order.
func Sort(rows []*Row, q query.Query) {
	slices.SortFunc(rows, func(a, b *Row) int { return Compare(q.Order, a.Position(q.Order), b.Position(q.Order)) })
}

// Decode decodes those of the sorted rows that are within q's window into a pointer to a slice.
func Decode(sorted []*Row, q query.Query, into any) error {
	return json.Unmarshal(rowjson.Array(Window(sorted, q), func(row *Row) []byte { return row.Value }), into)
}
