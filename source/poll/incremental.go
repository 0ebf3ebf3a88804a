package poll

import (
	"cmp"
	"errors"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
)

// Incremental describes an API that can list only the rows changed since some point.
type Incremental struct {
	// Param is the query parameter that takes the point, such as "updated_since".
	Param string
	// Field is the field that rises when a row changes: a time or a number. Its
	// greatest value so far is the point.
	Field string
	// Deleted is the field that marks a deleted row, if the API lists those. Any
	// value but null, false, 0 and "" marks one.
	Deleted string
	// WholeEvery is the time between whole passes, which find the deletions and
	// late changes that the API did not list. The default is an hour.
	WholeEvery time.Duration
}

func (i Incremental) enabled() bool { return i != Incremental{} }

func (i Incremental) check() error {
	if i.enabled() && (i.Param == "" || i.Field == "" || i.WholeEvery < 0) {
		return errors.New("poll: an incremental fetch needs a parameter and a field, and no negative period")
	}
	return nil
}

func (i Incremental) wholeDue(last token, now time.Time) bool {
	age := now.Sub(last.Whole)
	return last.Since == "" || age < 0 || age >= cmp.Or(i.WholeEvery, time.Hour)
}

// overlap is how long a server may take to show a change that it has dated.
const overlap = time.Minute

// changes finds the point from which the next pass should ask.
type changes struct {
	field, deleted field
	newest         string
	began          time.Time // by the server's clock; zero if unknown
}

func newChanges(i Incremental) changes {
	return changes{field: parseField(i.Field), deleted: parseField(i.Deleted)}
}

// see notes a row, and reports whether it is marked as deleted.
func (c *changes) see(row []byte) (deleted bool, err error) {
	if c.field.name == "" {
		return false, nil
	}
	deleted = set(c.deleted.in(row))
	switch value := c.field.in(row); {
	case value.Type == gjson.String, value.Type == gjson.Number:
		if point := text(value); c.newest == "" || comparePoints(point, c.newest) > 0 {
			c.newest = point
		}
	case !deleted && value.Raw != "null":
		return false, jsonstream.Malformed("the field %q must hold a time or a number", c.field.name)
	}
	return deleted, nil
}

// since keeps a time from coming close to the start of the pass. Otherwise a row that
// changed on a page already read, or in the same second as the newest, would be missed.
func (c *changes) since() string {
	newest, err := time.Parse(time.RFC3339, c.newest)
	if safe := c.began.Add(-overlap); err == nil && !c.began.IsZero() && newest.After(safe) {
		return safe.UTC().Format(time.RFC3339)
	}
	return c.newest
}

// comparePoints compares two times as times, two numbers as numbers, and the rest as text.
func comparePoints(a, b string) int {
	if x, err := time.Parse(time.RFC3339, a); err == nil {
		if y, err := time.Parse(time.RFC3339, b); err == nil {
			return x.Compare(y)
		}
	}
	if x, err := query.ParseValue([]byte(a)); err == nil {
		if y, err := query.ParseValue([]byte(b)); err == nil {
			return x.Compare(y)
		}
	}
	return cmp.Compare(a, b)
}
