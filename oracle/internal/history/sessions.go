package history

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
)

// atomicVisibility: every result is a state that the authority had committed by then, and
// rows that come with a cookie are the ones that the cookie was given for.
func atomicVisibility(m *model) error {
	for _, s := range m.sightings() {
		if s.fits == nil {
			return fmt.Errorf("%s is %v, which is no committed state of the journal %v", s.who, s.Rows, m.journal)
		}
		switch given := m.byCookie[s.Cookie]; {
		case s.Cookie == "":
		case given == nil:
			return fmt.Errorf("%s has a cookie that the authority never gave", s.who)
		case !shows(s.Rows, given.Rows, ""):
			return fmt.Errorf("%s is %v, but its cookie stands for %v", s.who, s.Rows, given.Rows)
		}
	}
	return nil
}

// monotonicSessions: a result is no older, and its cookie no lower, than the one before it
// in its session, or than any that its copy had given before it was asked for. The
// authority's answers are held to the same, but only a cookie that was sent bounds the next.
func monotonicSessions(m *model) error {
	all := m.sightings()
	slices.SortStableFunc(all, func(a, b *sighting) int { return cmp.Compare(a.Got, b.Got) })
	states := map[*sighting]int{} // the earliest that each can be, given those before it
	for i, s := range all {
		states[s], _ = s.earliest(0)
		for _, old := range all[:i] {
			if old != s.previous && (old.copy != s.copy || old.Got >= s.Asked) {
				continue
			}
			state, ok := s.earliest(max(states[s], states[old]))
			if !ok && s.fits != nil {
				return fmt.Errorf("%s is %v, which is older than %s, %v", s.who, s.Rows, old.who, old.Rows)
			}
			states[s] = state
			if s.Cookie != "" && s.Cookie < old.Cookie && (s.copy != "" || old == s.previous) {
				return fmt.Errorf("%s has a lower cookie than %s", s.who, old.who)
			}
		}
	}
	return nil
}

// readYourWrites: once a mutation has been confirmed or has left the outbox, the confirmed
// rows reflect it. It is rolled back only if the authority refused it.
func readYourWrites(m *model) error {
	for _, s := range m.views {
		if s.Confirmed != 0 && m.lacks(s, s.Confirmed) {
			return fmt.Errorf("%s is %v, though transaction %d had been confirmed", s.who, s.Rows, s.Confirmed)
		}
		if s.Outbox == nil {
			continue
		}
		for id, txn := range sorted(m.Txns) {
			switch state := s.Outbox[id]; {
			case txn.Copy != s.copy || !before(txn.Stored, s.Asked):
			case state == "" && m.lacks(s, id):
				return fmt.Errorf("%s is %v, though transaction %d had left the outbox", s.who, s.Rows, id)
			case state == "doubtful" || state == "refused" && !txn.Refuse:
				return fmt.Errorf("at %s, transaction %d is %s for no reason", s.who, id, state)
			}
		}
	}
	return nil
}

// permissions: a result has what one policy lets its user see, no more and no less. The
// policy is no older than the result's newest transaction, or than the pull that it answers.
func permissions(m *model) error {
	for _, s := range m.sightings() {
		since := s.pull.Asked
		for _, list := range s.Rows {
			for _, id := range list {
				since = max(since, m.Txns[id].Earliest)
			}
		}
		possible := m.policiesBetween(since, s.Got)
		allows := func(policy int) bool {
			if s.fits != nil {
				return slices.ContainsFunc(s.fits, func(f fit) bool { return f.policy == policy })
			}
			hidden := func(key string) bool { return onShelf(key, m.hidden(policy, s.user)) }
			return !slices.ContainsFunc(slices.Collect(maps.Keys(s.Rows)), hidden)
		}
		if !slices.ContainsFunc(possible, allows) {
			return fmt.Errorf("%s is %v, though the shelves hidden from %s were one of %q", s.who, s.Rows, s.user, m.hiddenBy(possible, s.user))
		}
	}
	return nil
}

func (m *model) hiddenBy(policies []int, user string) (shelves []string) {
	for _, policy := range policies {
		shelves = append(shelves, m.hidden(policy, user))
	}
	return shelves
}

// policiesBetween returns those that may have been in force at some point between two stamps.
func (m *model) policiesBetween(from, to Stamp) (possible []int) {
	for i, p := range m.Authority.Policies {
		if before(p.InForce, from) {
			possible = nil
		}
		if p.Set <= to {
			possible = append(possible, i)
		}
	}
	return possible
}

// convergence: with writes and faults over, every client gets the marker. It then holds what
// the authority does, as a brand-new client does.
func convergence(m *model) error {
	for _, marker := range m.Markers {
		if marker.Stalled != "" {
			return fmt.Errorf("with no fault in the way, the run waited in vain for %s", marker.Stalled)
		}
		isNew := func(want bool) bool {
			return slices.ContainsFunc(marker.Results, func(r Result) bool { return r.New == want })
		}
		if !isNew(true) || !isNew(false) || !slices.Contains(marker.Read.Journal, marker.Txn) {
			return errors.New("a marker needs the results of an old client, a brand-new one and the authority")
		}
		policies := m.policiesBetween(marker.Read.Asked, marker.Read.Got)
		for _, r := range marker.Results {
			if !slices.ContainsFunc(policies, func(p int) bool { return shows(r.Rows, marker.Read.Rows, m.hidden(p, r.User)) }) {
				return fmt.Errorf("at the marker %d, %s has %v, and the authority %v, with the shelves %q hidden",
					marker.Txn, r.Session, r.Rows, marker.Read.Rows, m.hiddenBy(policies, r.User))
			}
		}
	}
	return nil
}

// sameAnswers: all the witnesses of a trace agree.
func sameAnswers(m *model) error {
	for _, trace := range m.Traces {
		witnesses := slices.Sorted(maps.Keys(trace.Answers))
		if len(witnesses) < 2 {
			return fmt.Errorf("%s has no two answers to compare", trace.Query)
		}
		for _, other := range witnesses[1:] {
			if first := witnesses[0]; trace.Answers[other] != trace.Answers[first] {
				return fmt.Errorf("%s is %s for %s, and %s for %s", trace.Query, trace.Answers[first], first, trace.Answers[other], other)
			}
		}
	}
	return nil
}
