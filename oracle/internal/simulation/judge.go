package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

// A floor is the oldest state of the server that a reader may still be shown.
type floor struct {
	all  int
	law  string    // that an older state would break, if not NeverOlder
	rows [keys]int // where rows arrive one by one
	seen [keys]bool
}

func (f *floor) raise(to floor) {
	if to.all > f.all {
		f.all, f.law = to.all, to.law
	}
	for i := range keys {
		f.rows[i], f.seen[i] = max(f.rows[i], to.rows[i]), f.seen[i] || to.seen[i]
	}
}

// A question is a query as the app asks it.
type question struct {
	query.Query
	confirmed bool // without pending mutations
	counted   bool // only the number of rows is known
	unordered bool
	marked    bool
	gotten    bool // by Get, which gives a row that a mutation has written even from a cold copy
	cold      bool // it may have been answered so
	// unclaimed says that it is not asked of the life's own run, so it may be answered from any generation.
	unclaimed bool
	statement string // the SQL that is asked in the query's place, if any
}

func (q question) String() string {
	if q.statement != "" {
		return q.statement
	}
	if q.confirmed {
		return "confirmed " + text(q.Query)
	}
	return text(q.Query)
}

// spell returns as much of an answer as the question asks for.
func (q question) spell(results []result) string {
	if q.counted {
		return fmt.Sprint(len(results), " rows")
	}
	rows := make([]string, len(results))
	for i, r := range results {
		rows[i] = r.String()
	}
	if q.unordered {
		slices.Sort(rows)
	}
	return "[" + strings.Join(rows, " ") + "]"
}

// A moment is what was known when a read began. Its snapshot is no older.
type moment struct {
	outbox    int
	warm      bool
	own, file floor
	owed      floor // to this read alone, unless a fault has struck by its end
}

func (l *life) now() moment {
	l.sim.mu.Lock()
	defer l.sim.mu.Unlock()
	return moment{outbox: len(l.file.outboxes) - 1, warm: l.warm, own: l.floor, file: l.file.floors[l.version]}
}

// promise records that this run has said that its copy is at least so new.
func (l *life) promise(f floor) {
	l.floor.raise(f)
	l.file.floors[l.version].raise(f)
}

// floorAt returns what a read that began then must respect.
func (l *life) floorAt(began moment) floor {
	if !l.sim.World.partial() || l.file.generations <= 1 {
		return began.file
	}
	return began.own // other runs may be on other generations
}

// judge decides whether the app may be shown got, and raises the floor by what that shows.
func (l *life) judge(began moment, q question, got []result) {
	s := l.sim
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note(l.name, "sees %v: %s", q, q.spell(got))
	least, outboxes := l.floorAt(began), l.file.outboxes[began.outbox:]
	if !s.troubled {
		least.raise(began.owed)
	}
	q.cold = q.gotten && !s.World.partial() && (!began.warm || l.file.generations > 1)
	l.warm = l.warm || !q.gotten
	switch {
	case q.unclaimed && l.file.generations > 1:
	case s.World.transactional():
		l.judgeWhole(least, outboxes, q, got)
	case !q.counted:
		l.judgeRows(least, outboxes, q, got)
	}
	if q.marked {
		l.judgeMarks(outboxes, got)
	}
}

// judgeMarks holds that a row is marked if the server has never had it, and only if a mutation has written it.
func (l *life) judgeMarks(outboxes []outbox, got []result) {
	for _, r := range got {
		switch {
		case r.Unsaved && !written(outboxes, r.ID):
			l.sim.violated(HonestStatus, "%s was shown %v as unsaved, and no pending mutation has written it", l.name, r)
		case !r.Unsaved && l.sim.firstState(0, func(t table) bool { return t[place(r.ID)] == r.row }) < 0:
			l.sim.violated(HonestStatus, "%s was shown %v as saved, and the server has never had it", l.name, r)
		}
	}
}

// judgeWhole looks for one state of the server and one of the outbox that give the answer.
func (l *life) judgeWhole(least floor, outboxes []outbox, q question, results []result) {
	s, got := l.sim, q.spell(results)
	gives := s.test(q, results)
	for n := least.all; n < len(s.states); n++ {
		for _, o := range outboxes {
			if (n >= o.confirmed || l.file.generations > 1) && l.explains(n, o, q, gives) {
				l.promise(floor{all: n})
				return
			}
		}
	}
	last, newest := outboxes[len(outboxes)-1], len(s.states)-1
	views, _ := l.views(newest, last, q)
	want := views[0].answer(q.Query)
	if q.Take != nil && len(results) < min(*q.Take, len(want)) {
		s.violated(WholeWindow, "%s was shown %s for %v, and state %d with the outbox %v gives %s", l.name, got, q, newest, last.entries, q.spell(want))
		return
	}
	for n := range slices.Backward(s.states) {
		if slices.ContainsFunc(outboxes, func(o outbox) bool { return l.explains(n, o, q, gives) }) {
			law := cmp.Or(least.law, NeverOlder)
			switch {
			case n >= least.all:
				law = NoFalseConfirm
			case !q.confirmed && slices.ContainsFunc(results, func(r result) bool { return written(outboxes, r.ID) }):
				law = AtomicRebase // it may be only the effects that are old
			}
			s.violated(law, "%s was shown %s for %v, which is state %d, after state %d had been shown, promised or confirmed",
				l.name, got, q, n, max(least.all, outboxes[0].confirmed))
			return
		}
	}
	law := OneState
	if !q.confirmed && slices.ContainsFunc(outboxes, func(o outbox) bool { return slices.ContainsFunc(o.entries, entry.live) }) {
		law = AtomicRebase
	}
	// A mutation that only this generation has confirmed is still listed.
	unsent := outbox{entries: slices.DeleteFunc(slices.Clone(last.entries), func(e entry) bool { return e.state == cache.Accepted })}
	if law == AtomicRebase && l.file.generations > 1 && l.explains(least.all, unsent, q, gives) {
		law = NoFalseConfirm
	}
	s.violated(law, "%s was shown %s for %v, which no state from %d on gives; state %d with the outbox %v gives %s",
		l.name, got, q, least.all, newest, last.entries, q.spell(want))
}

func (l *life) explains(n int, o outbox, q question, gives func(table) bool) bool {
	views, all := l.views(n, o, q)
	return !all || slices.ContainsFunc(views, gives)
}

type answerKey struct {
	question string
	rows     table
}

// test returns a function that reports whether a table gives an answer. The caller holds the mutex.
func (s *sim) test(q question, got []result) func(table) bool {
	asked, spelt := fmt.Sprint(q, q.counted, q.unordered), q.spell(got)
	return func(t table) bool {
		if slices.ContainsFunc(got, func(r result) bool { return r.ID != "" && t[place(r.ID)] != r.row }) {
			return false // most tables fail this, which is far quicker than the query
		}
		key := answerKey{asked, t}
		if s.answered[key] == "" {
			s.answered[key] = q.spell(t.answer(q.Query))
		}
		return s.answered[key] == spelt
	}
}

// mostViews bounds the search where many mutations may each show one of several effects. An answer
// with more possibilities than that is let pass.
const mostViews = 300

// views returns what the rows may be with an outbox laid over state n. That is one table, unless
// AtomicRebase lets a mutation keep older effects.
func (l *life) views(n int, o outbox, q question) (views []table, all bool) {
	base := l.sim.states[n]
	views = []table{base.visible()}
	for _, e := range o.entries {
		if q.confirmed || !e.live() {
			continue
		}
		l.sim.reach(PendingShown)
		var next []table
		for _, t := range views {
			for _, after := range l.outcomes(base, e.mutation, t, q) {
				if !slices.Contains(next, after) {
					next = append(next, after)
				}
			}
		}
		if views = next; len(views) > mostViews {
			return views, false
		}
	}
	return views, true
}

// outcomes returns what a pending mutation may make of t, which lies over base.
func (l *life) outcomes(base state, m *mutation, t table, q question) (outcomes []table) {
	s := l.sim
	if base.processed[m] && s.World.pushes() {
		return []table{t} // the commit that has its change has confirmed it
	}
	if !base.processed[m] {
		rerun, _ := t.after(m.op) // a mutator that fails shows nothing
		outcomes = append(outcomes, rerun)
	}
	// A write that waits for no row knows only those that are stored.
	blind := s.World.partial() && (m.Verb == patch || m.Verb == insert)
	// This generation may have seen it, while another has not.
	seen := base.processed[m] || m.processedAt > 0 && (s.did[Restore] || m.dueAt == 0) || m.discarded && s.did[Copy]
	if blind || seen {
		outcomes = append(outcomes, t)
	}
	parked := s.World.partial() && (s.cutOff() || l.file.generations > 1)
	// A peek waits for a rebase only while a run of its process has a claim.
	unrebased := q.unclaimed && (s.troubled || l.ctx.Err() != nil)
	if blind || q.cold || parked || unrebased || m.sent || m.version != l.version {
		for _, run := range m.runs {
			outcomes = append(outcomes, t.with(run))
			if s.World.partial() {
				outcomes = append(outcomes, withStoredOnly(t, run)...)
			}
		}
	}
	return outcomes
}

// withStoredOnly returns what kept effects may make of t in a partial copy. Nothing loads the rows
// that they patch, and a patch of a row that is not stored shows nothing.
func withStoredOnly(t table, run effects) []table {
	tables := []table{t}
	for _, e := range run {
		var next []table
		for _, before := range tables {
			next = append(next, before.with(effects{e}))
			if e.fields != nil {
				next = append(next, before)
			}
		}
		tables = next
	}
	return tables
}
