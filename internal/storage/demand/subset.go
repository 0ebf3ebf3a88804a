// Package demand stores which subsets a generation holds and which claims need them.
//
// A subset holds the rows that its query selects. That is evaluated, not stored per
// row, so a row that changes its way from one subset into another needs no upkeep.
package demand

import (
	"encoding/json"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/query"
)

// A Key is a subset's query in canonical form, so equal demands share a subset.
type Key string

// KeyOf returns the key of the smallest subset that answers a valid query.
func KeyOf(q query.Query) Key {
	q = match.ForSource(q)
	subset := query.Query{Table: q.Table, Filter: match.Canonical(q.Filter)}
	if end := match.End(q); end != match.Endless {
		subset.Order, subset.Start, subset.Take = q.Order, q.Start, &end
	}
	text, _ := json.Marshal(subset) // every valid query marshals
	return Key(text)
}

// A Shape is a subset's query, ready to test rows and other queries against.
type Shape struct {
	Key     Key
	Query   query.Query
	matcher match.Matcher
}

func parse(key Key) (*Shape, error) {
	s := &Shape{Key: key}
	err := json.Unmarshal([]byte(key), &s.Query)
	if err == nil {
		err = s.Query.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%w: a stored subset: %w", sqlite.ErrDamaged, err)
	}
	s.matcher = match.Compile(s.Query.Filter)
	return s, nil
}

// Selects reports whether a row is in the subset, or would be but for its limit.
func (s *Shape) Selects(table string, row *match.Row) bool {
	return table == s.Query.Table && s.matcher.Matches(row) && row.PastStart(s.Query)
}

// A Subset is a stored subset in one snapshot.
type Subset struct {
	*Shape
	Usage
	Rev     int64 // of its last change
	Settled bool
	// Boundary is the last row of a window that came back full. The subset holds
	// the rows up to it, however many those become. Without one it holds them all.
	Boundary *query.Position

	// Tickets number the requests to load it.
	Asked, Served, Failed int64
	Failure               string // of the load that Failed names
	// Refused says that the last load asked for has failed for a reason of this subset's own.
	Refused     bool
	WasRefused  bool  // it is Refused, or was so until it was asked for again
	Invalidated int64 // the last request to load it whole, and not only what it lacks
}

// Usage is how a subset is being used.
type Usage struct {
	ID       int64     `db:"id"`
	Demands  int       `db:"demands"`
	LoadedAt wall.Time `db:"loaded_at"`
	UsedAt   wall.Time `db:"used_at"`
	Bytes    int64     `db:"bytes"`
}

// Wanted reports whether a request to load the subset is unanswered.
func (s Subset) Wanted() bool { return s.Asked > s.Served }

// A Ticket names a request to load a subset. It has the subset's ID, because one that is forgotten
// and demanded again numbers its requests anew, while a reader's snapshot may still have the old one.
type Ticket struct{ subset, number int64 }

// Fails reports whether the load that was to answer a ticket has failed, and none has worked since.
func (s Subset) Fails(t Ticket) bool { return s.ID >= t.subset && s.Wanted() && s.Failed >= t.number }

// Invalid reports whether its stored rows are to be fetched again.
func (s Subset) Invalid() bool { return s.Invalidated > s.Served }

// Reaches reports whether a row is at or before the boundary.
func (s Subset) Reaches(row *match.Row) bool {
	return s.Boundary == nil || match.Compare(s.Query.Order, row.Position(s.Query.Order), *s.Boundary) <= 0
}
