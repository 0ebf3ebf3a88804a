package simulation

import (
	"github.com/claimcache/claimcache/query"
)

// judgeRows is for sources whose rows arrive apart. Each row of the answer must be one that the server
// has had, and each that is missing one that it has at some time lacked. Rows that pending mutations
// have written are left out of that.
func (l *life) judgeRows(least floor, outboxes []outbox, q question, got []result) {
	s := l.sim
	var shown table
	for _, r := range got {
		shown[place(r.ID)] = r.row
	}
	unskipped := q.Query
	unskipped.Skip = 0
	if want := q.spell(shown.answer(unskipped)); want != q.spell(got) {
		s.violated(OneState, "%s was shown %s for %v, and of those rows the query gives %s", l.name, q.spell(got), q, want)
		return
	}
	if l.file.generations <= 1 && s.World != PollSubsets {
		least.raise(floor{all: outboxes[0].confirmed, law: NoFalseConfirm})
	}
	// A full window, or one that skips rows, says little of those outside it.
	exhaustive := q.Skip == 0 && (q.Take == nil || len(got) < *q.Take)
	var learned floor
	for i, r := range shown {
		from := max(least.all, least.rows[i])
		switch {
		case !q.confirmed && written(outboxes, key(i)):
		case r.ID != "":
			n := s.firstState(from, func(t table) bool { return t[i] == r })
			if n < 0 {
				l.blameRow(q, r, from, least)
				return
			}
			learned.rows[i], learned.seen[i] = n, true
		case !exhaustive, s.World == PollPages && !least.seen[i]: // a row that slid between pages comes with the next pass
		case s.firstState(from, func(t table) bool { return !selects(q.Query, t[i]) }) < 0:
			law := WholeWindow
			if s.World == PollPages {
				law = HonestPass
			}
			s.violated(law, "%s was shown %s for %v, without the row %s, which the server has had in it since state %d", l.name, q.spell(got), q, key(i), from)
			return
		}
	}
	if s.World != PollSubsets {
		l.promise(learned)
	}
}

func (l *life) blameRow(q question, r row, from int, least floor) {
	s := l.sim
	if s.firstState(0, func(t table) bool { return t[place(r.ID)] == r }) < 0 {
		s.violated(OneState, "%s was shown %v for %v, which the server has never had", l.name, r, q)
		return
	}
	law := NeverOlder
	if least.law != "" && least.all == from {
		law = least.law
	}
	s.violated(law, "%s was shown %v for %v, which is older than state %d, and that had been shown, promised or confirmed", l.name, r, q, from)
}

// firstState returns the first state, from a number on, whose rows pass a test. Without one it returns -1.
func (s *sim) firstState(from int, test func(table) bool) int {
	for n := from; n < len(s.states); n++ {
		if test(s.states[n].rows) {
			return n
		}
	}
	return -1
}

func selects(q query.Query, r row) bool {
	return r.ID != "" && len(table{r}.answer(query.Query{Filter: q.Filter, Order: q.Order, Start: q.Start})) == 1
}

// written reports whether a mutation that may have been shown has ever written a row.
func written(outboxes []outbox, key string) bool {
	for _, o := range outboxes {
		for _, e := range o.entries {
			if key != "" && e.live() && e.wrote[place(key)] {
				return true
			}
		}
	}
	return false
}
