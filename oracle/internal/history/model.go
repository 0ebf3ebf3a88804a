package history

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A model is a history with every state that its journal says the authority has had.
type model struct {
	History
	journal []int
	states  []Rows      // after each number of commits
	after   map[int]int // the first state that has each transaction

	pulls    []*sighting // what each answer leaves its client with
	views    []*sighting
	byCookie map[string]*sighting // of pulls
}

// A sighting is a whole result, with the states that it could be.
type sighting struct {
	View
	who, user, copy string
	previous        *sighting // in its session; for a pull, the answer that it starts from
	fits            []fit     // in rising order of state

	pull Pull
	last map[string]int64 // mutation IDs by client, as of the pull's cookie
}

// A fit is a state under a policy, or under none.
type fit struct{ state, policy int }

const noPolicy = -1

func newModel(h History) (*model, error) {
	reads := h.Authority.Reads
	if len(reads) == 0 || len(h.Authority.Policies) == 0 {
		return nil, errors.New("a history needs a policy, and a direct read at its end")
	}
	m := &model{History: h, journal: reads[len(reads)-1].Journal, after: map[int]int{}, byCookie: map[string]*sighting{}}
	m.states = h.replay(m.journal)
	for i, id := range slices.Backward(m.journal) {
		m.after[id] = i + 1
	}
	for _, p := range h.Authority.Pulls {
		if !p.Forgotten {
			m.addPull(p)
		}
	}
	for _, session := range h.Sessions {
		var previous *sighting
		for i, v := range session.Views {
			who := fmt.Sprintf("result %d of %s", i+1, session.Name)
			previous = m.place(&sighting{View: v, who: who, user: session.User, copy: session.Copy, previous: previous})
			m.views = append(m.views, previous)
		}
	}
	return m, nil
}

func (h History) replay(journal []int) []Rows {
	states := []Rows{{}}
	for i, id := range journal {
		next := maps.Clone(states[i])
		for _, key := range h.Txns[id].Append {
			next[key] = append(slices.Clip(next[key]), id)
		}
		for _, key := range h.Txns[id].Delete {
			delete(next, key)
		}
		states = append(states, next)
	}
	return states
}

func (m *model) addPull(p Pull) {
	s := &sighting{
		View: View{Asked: p.Asked, Got: p.Got, Rows: Rows{}, Cookie: p.Cookie},
		who:  fmt.Sprintf("the answer at %d to a pull of %s", p.Got, p.User),
		user: p.User, previous: m.byCookie[p.From], pull: p, last: map[string]int64{},
	}
	if s.previous != nil {
		maps.Copy(s.last, s.previous.last)
		if !p.Clear {
			s.Rows = maps.Clone(s.previous.Rows)
		}
	}
	for _, key := range p.Deletes {
		delete(s.Rows, key)
	}
	maps.Copy(s.Rows, p.Puts)
	maps.Copy(s.last, p.Last)
	m.pulls = append(m.pulls, m.place(s))
	if m.byCookie[p.Cookie] == nil {
		m.byCookie[p.Cookie] = s
	}
}

// place finds the states that s could be, among those that may have existed by then.
func (m *model) place(s *sighting) *sighting {
	for state, rows := range m.states {
		if state > 0 && m.Txns[m.journal[state-1]].Earliest > s.Got {
			break
		}
		for policy := noPolicy; policy < len(m.Authority.Policies); policy++ {
			if shows(s.Rows, rows, m.hidden(policy, s.user)) {
				s.fits = append(s.fits, fit{state, policy})
			}
		}
	}
	return s
}

func (m *model) hidden(policy int, user string) (shelves string) {
	if policy == noPolicy {
		return ""
	}
	return m.Authority.Policies[policy].Hidden[user]
}

func onShelf(key, shelves string) bool { return key != "" && strings.Contains(shelves, key[:1]) }

// shows reports whether result is all of state but the hidden shelves.
func shows(result, state Rows, hidden string) bool {
	visible := 0
	for key, list := range state {
		if onShelf(key, hidden) {
			continue
		}
		if visible++; !slices.Equal(result[key], list) {
			return false
		}
	}
	return visible == len(result)
}

// sightings returns the authority's answers, and then the clients' results.
func (m *model) sightings() []*sighting { return slices.Concat(m.pulls, m.views) }

// earliest returns the first state from floor on that s could be.
func (s *sighting) earliest(floor int) (state int, ok bool) {
	for _, f := range s.fits {
		if f.state >= floor {
			return f.state, true
		}
	}
	return 0, false
}

// lacks reports whether s is a state from before a transaction, or the transaction never
// committed. A result that is no state at all is left to AtomicVisibility.
func (m *model) lacks(s *sighting, txn int) bool {
	state, committed := m.after[txn]
	_, reflects := s.earliest(state)
	return !committed || s.fits != nil && !reflects
}

// sorted ranges over a map in order, so that a history always gets the same message.
func sorted[M ~map[K]V, K cmp.Ordered, V any](m M) func(yield func(K, V) bool) {
	return func(yield func(K, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			if !yield(key, m[key]) {
				return
			}
		}
	}
}
