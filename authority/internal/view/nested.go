package view

import (
	"crypto/sha256"
	"encoding/json"

	"github.com/claimcache/claimcache/internal/base/match"
)

// A client that scrolls by a growing limit has many windows of one query, which differ only in where they
// end. They are nested, so reading each by itself would read their first rows again and again.

// A nest names the windows of one query.
type nest [sha256.Size]byte

func (s *Selection) nest() nest {
	s.nestOnce.Do(func() {
		text, _ := json.Marshal(s.Query) // its line was made or read in this way
		s.nestName = sha256.Sum256(text)
	})
	return s.nestName
}

func (s *Selection) endsBefore(other *Selection) bool {
	return match.Compare(s.Query.Order, *s.Through, *other.Through) < 0
}

// longest returns the window of each nest that holds the others.
func longest(selections []*Selection) map[nest]*Selection {
	windows := map[nest]*Selection{}
	for _, s := range selections {
		if s.Through != nil && (windows[s.nest()] == nil || windows[s.nest()].endsBefore(s)) {
			windows[s.nest()] = s
		}
	}
	return windows
}

// outermost returns selections that have every row of some, except perhaps those that a window among
// others has.
func outermost(some, others []*Selection) (outer []*Selection) {
	for _, s := range some {
		if s.Through == nil {
			outer = append(outer, s)
		}
	}
	if len(outer) == len(some) {
		return outer
	}
	covers := longest(others)
	for name, s := range longest(some) {
		switch cover := covers[name]; {
		case cover == nil:
			outer = append(outer, s)
		case cover.endsBefore(s):
			outer = append(outer, s.after(cover))
		}
	}
	return outer
}

// after returns the part of a window that follows a shorter one of its nest.
func (s *Selection) after(shorter *Selection) *Selection {
	rest := &Selection{Query: s.Query, Through: s.Through}
	if start := s.Query.Start; start == nil || match.Compare(s.Query.Order, *start, *shorter.Through) < 0 {
		rest.Query.Start = shorter.Through
	}
	return rest
}
