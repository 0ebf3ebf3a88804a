package electric

import (
	"bytes"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// An answer says that a subset was read whole at a snapshot which the log may not have reached.
//
// The log may then bring a row into the subset that had left it again by that snapshot. Such a
// change is skipped. Another that the snapshot holds always follows it, so no subset misses the
// row's last state.
type answer struct {
	Snapshot mark   `json:"snapshot"`
	Subset   string `json:"subset"` // its digest
	// Edge is the last row of a window that came back full. Nothing is known of rows beyond it.
	Edge *query.Position `json:"edge,omitempty"`
}

// A selection tells the rows of one subset, and finds the edge of its window.
type selection struct {
	subset  query.Query
	matcher match.Matcher
	first   []query.Position // of the rows seen so far, with some to spare
}

func newSelection(subset query.Query) *selection {
	return &selection{subset: subset, matcher: match.Compile(subset.Filter)}
}

// place returns where a row stands in the subset, if it is in it or beyond its limit.
func (s *selection) place(m *wire.Message) (at query.Position, selected bool) {
	row := &match.Row{Key: m.Key, Value: m.Row}
	if !s.matcher.Matches(row) {
		return at, false
	}
	at = row.Position(s.subset.Order)
	return at, s.subset.Start == nil || s.compare(at, *s.subset.Start) > 0
}

func (s *selection) compare(a, b query.Position) int { return match.Compare(s.subset.Order, a, b) }

// saw takes a row that was loaded.
func (s *selection) saw(m *wire.Message) {
	if s.subset.Take == nil {
		return
	}
	kept := *m
	kept.Row = bytes.Clone(m.Row) // a position may share its memory
	if at, selected := s.place(&kept); selected {
		s.first = append(s.first, at)
	}
	if len(s.first)/2-s.subset.Skip > *s.subset.Take {
		s.edge()
	}
}

// edge returns the last row of the window, or nil if the subset has no more rows than were seen.
func (s *selection) edge() *query.Position {
	slices.SortFunc(s.first, s.compare)
	s.first = slices.CompactFunc(s.first, func(a, b query.Position) bool { return a.Key == b.Key })
	if s.subset.Take == nil || len(s.first) == 0 || len(s.first)-s.subset.Skip < *s.subset.Take {
		return nil
	}
	s.first = s.first[:max(s.subset.Skip+*s.subset.Take, 1)]
	return new(s.first[len(s.first)-1])
}

// hadLeft reports whether a change would bring a row into a stored subset whose snapshot holds
// that change. The caller has found that the row did not come from such a snapshot.
func (s *step) hadLeft(m *wire.Message) bool {
	if m.Kind == wire.Delete || len(m.Transactions) == 0 {
		return false
	}
	return slices.ContainsFunc(s.at.Answers, func(a answer) bool {
		if from, ahead := s.at.snapshotAt(a.Snapshot); !ahead || !from.Holds(s.at.Last) {
			return false
		}
		selection := s.selection(a.Subset)
		if selection == nil {
			return false
		}
		at, selected := selection.place(m)
		return selected && (a.Edge == nil || selection.compare(at, *a.Edge) <= 0)
	})
}

// selection returns the stored subset that has a digest, or nil.
func (s *step) selection(digest string) *selection {
	if s.selections == nil {
		s.selections = map[string]*selection{}
		for _, subset := range s.subsets {
			own := fetch.SubsetDigest(subset)
			if slices.ContainsFunc(s.at.Answers, func(a answer) bool { return a.Subset == own }) {
				s.selections[own] = newSelection(subset)
			}
		}
	}
	return s.selections[digest]
}
