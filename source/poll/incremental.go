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
	// Param is the query parameter that takes the point, such as "updated_since", or
	// "body:FIELD" for a field of the URL's Body.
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
	// LookBack is how long the server may take to show a change that it has dated. A
	// point that is a time stays so far behind. The default is a minute.
	LookBack time.Duration
}

func (i Incremental) enabled() bool { return i != Incremental{} }

func (i Incremental) check() error {
	if i.enabled() && (i.Param == "" || i.Field == "" || i.WholeEvery < 0 || i.LookBack < 0) {
		return errors.New("poll: an incremental fetch needs a parameter and a field, and no negative period")
	}
	return nil
}

func (i Incremental) wholeDue(last token, now time.Time) bool {
	age := now.Sub(last.Whole)
	return last.Since == "" || age < 0 || age >= cmp.Or(i.WholeEvery, time.Hour)
}

// A peak is the greatest value of the incremental field so far.
type peak struct {
	Value  string `json:"value"`
	Number bool   `json:"number,omitempty"` // the API writes it as a JSON number
	// Known is when a look that had seen the value ended, by the local clock.
	Known time.Time `json:"known,omitzero"`

	time time.Time // the value, if it is a time and has been read as one
}

// see raises the peak to a row's value, and reports whether the row is marked as deleted.
func (p *peak) see(row []byte, changed, deleted field) (gone bool, err error) {
	if changed.name == "" {
		return false, nil
	}
	gone, err = marked(row, deleted)
	if err != nil {
		return false, err
	}
	switch value := unwrap(changed.in(row)); {
	case value.Type == gjson.String, value.Type == gjson.Number:
		p.raise(text(value), value.Type == gjson.Number)
	case !gone && value.Raw != "null":
		return false, jsonstream.Malformed("the field %q must hold a time or a number", changed.name)
	}
	return gone, nil
}

// marked reports whether a row is marked as deleted. Live rows may lack the field, so a misspelt
// name shows only in a row that has a mark under a name like it.
func marked(row []byte, deleted field) (bool, error) {
	if mark := deleted.in(row); mark.Exists() || deleted.name == "" {
		return set(mark), nil
	}
	holder, own := gjson.ParseBytes(row), deleted.path[len(deleted.path)-1]
	for _, name := range deleted.path[:len(deleted.path)-1] {
		holder = holder.Get(gjson.Escape(name))
	}
	usual := deletionNames.MatchString(plain(own))
	for name, value := range holder.ForEach {
		if set(value) && (alike(name.Str, own) || usual && deletionNames.MatchString(plain(name.Str))) {
			return false, jsonstream.Malformed("it has no field %q, but seems to be marked as deleted in %.60q; check Incremental.Deleted (--deleted-field)",
				deleted.name, name.Str)
		}
	}
	return false, nil
}

// raise compares two times as times, two numbers as numbers, and the rest as text.
func (p *peak) raise(value string, number bool) {
	if value == p.Value || value == "" {
		return
	}
	if p.time.IsZero() {
		before, _ := parseStamp(p.Value)
		p.time = before.time
	}
	s, isTime := parseStamp(value)
	var order int
	if isTime && !p.time.IsZero() {
		order = s.time.Compare(p.time)
	}
	if p.Value == "" || order > 0 || order == 0 && compareValues(value, p.Value) > 0 {
		*p = peak{Value: value, Number: number, time: s.time}
	}
}

func compareValues(a, b string) int {
	if x, err := query.ParseValue([]byte(a)); err == nil {
		if y, err := query.ParseValue([]byte(b)); err == nil {
			return x.Compare(y)
		}
	}
	return cmp.Compare(a, b)
}

// farthestWest is the most by which a time without a zone can be behind UTC.
const farthestWest = 12 * time.Hour

// point returns the value to ask from once every row of l is known to have been seen. A time
// stays LookBack behind the start of l. Otherwise a change that the server showed late, or
// dated in the same second as the peak, would be missed.
func (i Incremental) point(p peak, l *look) string {
	s, isTime := parseStamp(p.Value)
	if !isTime {
		return p.Value
	}
	// age is how much older than the look the peak is, at least. The local clock can tell
	// that in any zone, by how long the peak has been known.
	age := l.Started.Sub(p.Known)
	if byServer := l.Date.Sub(s.time); !l.Date.IsZero() && s.zoned {
		age = byServer
	} else if !l.Date.IsZero() {
		age = min(byServer, max(age, byServer-farthestWest))
	}
	if lookBack := cmp.Or(i.LookBack, time.Minute) + s.grain; age < lookBack {
		return s.spell(s.time.Add(age).Add(-lookBack))
	}
	return p.Value
}
