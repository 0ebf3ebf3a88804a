package history

import (
	"fmt"
	"slices"
)

// exactlyOnce: each mutation takes effect once, in its client's order, together with its
// last mutation ID. One that is refused or was never stored has no effect.
func exactlyOnce(m *model) error {
	sent, err := numbering(m.Authority.Pushes)
	if err != nil {
		return err
	}
	for _, r := range m.Authority.Reads {
		if err := m.checkJournal(r); err != nil {
			return fmt.Errorf("in the direct read at %d, %w", r.Got, err)
		}
		for client, txns := range sorted(sent) {
			if got, want := among(r.Journal, txns), m.applied(txns, r.Last[client]); !slices.Equal(got, want) {
				return fmt.Errorf("in the direct read at %d, a client's last mutation ID is %d, which stands for the transactions %v, but the journal has %v",
					r.Got, r.Last[client], want, got)
			}
		}
	}
	groups := map[string]string{} // by client
	for _, p := range m.Authority.Pushes {
		groups[p.Client] = p.Group
	}
	for _, s := range m.pulls {
		for client := range sorted(s.last) {
			if groups[client] != s.pull.Group {
				return fmt.Errorf("%s confirms mutations of a client that its group has never pushed for", s.who)
			}
		}
		if err := m.checkConfirmed(s, sent, groups); err != nil {
			return err
		}
	}
	return nil
}

// checkConfirmed holds the rows of a pull to the last mutation ID of each client in its group.
func (m *model) checkConfirmed(s *sighting, sent map[string]map[int64]int, groups map[string]string) error {
	fits := slices.Clone(s.fits)
	for client, txns := range sorted(sent) {
		if groups[client] != s.pull.Group {
			continue
		}
		want := m.applied(txns, s.last[client])
		fits = slices.DeleteFunc(fits, func(f fit) bool { return !slices.Equal(among(m.journal[:f.state], txns), want) })
		if s.fits != nil && len(fits) == 0 {
			return fmt.Errorf("%s confirms mutation %d, which stands for the transactions %v, but has the rows %v", s.who, s.last[client], want, s.Rows)
		}
	}
	return nil
}

// numbering returns each client's transactions by mutation ID, which must be one to one.
func numbering(pushes []Push) (map[string]map[int64]int, error) {
	type number struct {
		client string
		id     int64
	}
	sent, numbers := map[string]map[int64]int{}, map[int]number{}
	for _, p := range pushes {
		if sent[p.Client] == nil {
			sent[p.Client] = map[int64]int{}
		}
		for id, txn := range sorted(p.Txns) {
			if other, used := sent[p.Client][id]; used && other != txn {
				return nil, fmt.Errorf("mutation ID %d was pushed for both transaction %d and %d", id, other, txn)
			}
			if other, used := numbers[txn]; used && other != (number{p.Client, id}) {
				return nil, fmt.Errorf("transaction %d was pushed both as %v and as %v", txn, other, number{p.Client, id})
			}
			sent[p.Client][id], numbers[txn] = txn, number{p.Client, id}
		}
	}
	return sent, nil
}

// applied returns the transactions that have had an effect once a client has got to last.
// An ID that was never pushed shows as transaction 0.
func (m *model) applied(txns map[int64]int, last int64) (ids []int) {
	for id := range last {
		if txn := txns[id+1]; !m.Txns[txn].Refuse {
			ids = append(ids, txn)
		}
	}
	return ids
}

// among returns the part of a journal that is one client's.
func among(journal []int, txns map[int64]int) []int {
	own := map[int]bool{}
	for _, txn := range txns {
		own[txn] = true
	}
	return slices.DeleteFunc(slices.Clone(journal), func(txn int) bool { return !own[txn] })
}

func (m *model) checkJournal(r Read) error {
	for i, id := range r.Journal {
		switch txn, known := m.Txns[id]; {
		case !known || txn.Failed:
			return fmt.Errorf("transaction %d took effect, though it was never stored", id)
		case txn.Refuse:
			return fmt.Errorf("transaction %d took effect, though it was refused", id)
		case slices.Contains(r.Journal[:i], id):
			return fmt.Errorf("transaction %d took effect twice", id)
		}
	}
	if want := m.replay(r.Journal)[len(r.Journal)]; !shows(r.Rows, want, "") {
		return fmt.Errorf("the rows are %v, but the journal makes %v", r.Rows, want)
	}
	return nil
}

// durability: nothing that was acknowledged or shown is lost, be it a commit, a stored
// mutation, a client or a cookie.
func durability(m *model) error {
	for _, r := range m.Authority.Reads {
		if err := m.checkKept(r); err != nil {
			return fmt.Errorf("the direct read at %d %w", r.Got, err)
		}
	}
	for _, marker := range m.Markers {
		for id, txn := range sorted(m.Txns) {
			due := before(txn.Stored, marker.Read.Asked) && !txn.Refuse && !slices.Contains(m.Evicted, txn.Copy)
			if due && !slices.Contains(marker.Read.Journal, id) {
				return fmt.Errorf("transaction %d was stored in %s, and the outbox emptied without it taking effect", id, txn.Copy)
			}
		}
	}
	return m.checkRemembered()
}

func before(a, b Stamp) bool { return a != 0 && a < b }

func (m *model) checkKept(r Read) error {
	if len(r.Journal) > len(m.journal) || !slices.Equal(r.Journal, m.journal[:len(r.Journal)]) {
		return fmt.Errorf("has the journal %v, which later became %v", r.Journal, m.journal)
	}
	for _, p := range m.Authority.Pushes {
		for id, txn := range sorted(p.Txns) {
			if before(p.Accepted, r.Asked) && r.Last[p.Client] < id {
				return fmt.Errorf("has the last mutation ID %d, though the push of %d (transaction %d) was accepted at %d", r.Last[p.Client], id, txn, p.Accepted)
			}
		}
	}
	for id, txn := range sorted(m.Txns) {
		if txn.Copy == "" && before(txn.Stored, r.Asked) && !slices.Contains(r.Journal, id) {
			return fmt.Errorf("lacks transaction %d, which committed at %d", id, txn.Stored)
		}
	}
	for _, s := range m.sightings() {
		if state, _ := s.earliest(0); s.Got < r.Asked && state > len(r.Journal) {
			return fmt.Errorf("lacks transaction %d, which %s had shown", m.journal[state-1], s.who)
		}
	}
	return nil
}

func (m *model) checkRemembered() error {
	for _, p := range m.Authority.Pushes {
		if p.Forgotten {
			return fmt.Errorf("the authority did not know the client that pushed %v", p.Txns)
		}
	}
	for _, p := range m.Authority.Pulls {
		if p.Forgotten {
			return fmt.Errorf("at %d the authority did not know the cookie that it gave %s", p.Got, p.User)
		}
	}
	for _, s := range m.pulls {
		if s.pull.Clear && s.previous != nil && s.previous.Asked > m.Authority.Pruned {
			return fmt.Errorf("%s starts over, though its cookie is from %d and only history before %d was pruned", s.who, s.previous.Got, m.Authority.Pruned)
		}
	}
	return nil
}
