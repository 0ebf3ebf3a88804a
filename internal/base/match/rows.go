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
		return row.Value != nil && filter.Matches(row) && (q.Start == nil || Compare(q.Order, row.Position(q.Order), *q.Start) > 0)
	}
}

// Decode sorts the selected rows in place, and decodes those within q's window into a pointer to a slice.
func Decode(selected []*Row, q query.Query, into any) error {
	slices.SortFunc(selected, func(a, b *Row) int { return Compare(q.Order, a.Position(q.Order), b.Position(q.Order)) })
	return json.Unmarshal(rowjson.Array(Window(selected, q), func(row *Row) []byte { return row.Value }), into)
}
