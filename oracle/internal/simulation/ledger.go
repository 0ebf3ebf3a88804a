package simulation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/mutate"
)

// A state is what the server had after one commit. A restore adds an old state again, so that a
// higher number always means later.
type state struct {
	rows      table
	hidden    int                // the group that the user may not see, or -1
	processed map[*mutation]bool // those that it has applied or refused
}

func (s state) visible() table {
	rows := s.rows
	for i, r := range rows {
		if r.Group == s.hidden {
			rows[i] = row{}
		}
	}
	return rows
}

// A mutation is what the model knows of one call of Mutate. The sim's mutex guards it.
type mutation struct {
	op
	version int        // the schema version that made it
	runs    []effects  // what its mutator has done on clients
	wrote   [keys]bool // the rows that any run has written
	follows []entry    // what was ahead of it in the outbox

	stored      bool
	sent        bool  // a Send function has been called for it
	restores    int64 // how often the server had been restored at the first such call
	discarded   bool  // the app has asked for that, in some copy of the file
	doubted     bool
	resentAs    *mutation // what takes its place once Resend has stored that
	processedAt int       // the first state that has processed it, or 0
	dueAt       int       // the state that its confirmation promises
	// It can be both applied and refused, if the server was restored in between.
	applied, refused bool
}

// latest returns the server's present state and its number. The caller holds the mutex.
func (s *sim) latest() (state, int) { return s.states[len(s.states)-1], len(s.states) - 1 }

// present is [sim.latest] for a caller that does not hold the mutex.
func (s *sim) present() (state, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest()
}

// rowsAt returns the rows of state n.
func (s *sim) rowsAt(n int) table {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.states[n].rows
}

// lagFor takes a [Lag] step, and calls release at its end.
func (s *sim) lagFor(step Step, release func()) {
	s.lag(1)
	s.inFlight.Go(func() {
		s.sleep(nth(step.A, 100*time.Millisecond, 2*time.Second, 40*time.Second))
		s.note("server", "the lag ends")
		s.lag(-1)
		release()
	})
}

// lag notes that replication has begun to lag, or with -1 that one such lag has ended.
func (s *sim) lag(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lags == 0 {
		_, s.lagsFrom = s.latest()
	}
	s.lags += change
}

// replicated returns the newest state that a wait for freshness is owed.
func (s *sim) replicated() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lags > 0 {
		return s.lagsFrom
	}
	return len(s.states) - 1
}

// advance adds a state of the server.
func (s *sim) advance(why string, change func(*state)) (before, after state) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before, _ = s.latest()
	after = before
	change(&after)
	s.states = append(s.states, after)
	s.note("server", "state %d, %s: %v", len(s.states)-1, why, after.visible().rows())
	return before, after
}

// process has the model's server apply a client's op, or refuse it.
func (s *sim) process(o op) (before, after state, refusal error) {
	before, after = s.advance(o.String(), func(next *state) {
		m := s.mutations[o.ID]
		// A restored server forgets a client. Each copy of the file then renumbers what it has not attempted, and the other may have.
		if next.processed[m] && (!s.did[Restore] || !s.did[Copy]) {
			s.violated(AppliedOnce, "the server has been made to run %v again", o)
		}
		for _, e := range m.follows {
			if e.processedAt == 0 && !e.discarded && !e.doubted {
				s.violated(AppliedOnce, "%v has reached the server ahead of %v", o, e.op)
			}
		}
		was := next.rows
		next.rows, refusal = next.rows.after(o)
		next.processed = maps.Clone(next.processed)
		next.processed[m] = true
		m.applied, m.refused = m.applied || refusal == nil, m.refused || refusal != nil
		if m.processedAt == 0 {
			m.processedAt = len(s.states)
			traceless := s.World == Log && was == next.rows // a write that changed nothing leaves nothing to wait for
			// Its ID may be one that the lost server has shown since the first attempt, and that looks like a lost reply.
			reusesID := m.sent && m.restores != s.restores.Load()
			if !traceless && !reusesID {
				m.dueAt = m.processedAt
			}
		}
	})
	return before, after, refusal
}

const mutatorName = "change"

// clientMutator is the app's mutator, which also tells the model what each run of it wrote.
func (s *sim) clientMutator() mutate.Definition[op] {
	return mutate.Define(mutatorName, func(ctx context.Context, tx mutate.Tx, o op) error {
		r := &recorder{Tx: tx, op: o}
		err := o.run(ctx, r)
		if err != nil {
			r.effects = nil
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		m := s.mutations[o.ID]
		if m.stored {
			s.reach(Rebase)
		}
		for _, e := range r.effects {
			m.wrote[place(e.key)] = true
		}
		// A copy of the file cannot know that another has sent the mutation.
		if (!r.doubled || s.did[Copy]) && !slices.ContainsFunc(m.runs, r.effects.equal) {
			m.runs = append(m.runs, r.effects)
		}
		return err
	})
}
