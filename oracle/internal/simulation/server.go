package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// A server is what a world's clients sync with. It takes no virtual time over a request, unless
// that waits for a change, so the model's states are in the order of its commits.
type server interface {
	http.Handler
	// source selects the same rows in both versions of the app, in other words.
	source(l *life) source.Source
	// write commits the difference between two tables. It returns the transaction's ID, if there is one.
	write(before, after table) (uint64, error)
	// undergo takes one of the steps that only some servers have.
	undergo(step Step) error
	// startsOver reports whether a request asks for everything, from no position.
	startsOver(r *http.Request, body []byte) bool
	close() error
}

func (s *sim) newServer() (server, error) {
	switch s.World {
	case PushPull, PushPullOnDemand:
		return newAuthority(s)
	case Electric, ElectricOnDemand, ElectricProgressive:
		return newElectric(s)
	case Poll, PollPages, PollSubsets:
		return polledServer{s}, nil
	case Log:
		return &logServer{sim: s, changed: make(chan struct{})}, nil
	}
	return nil, errors.New("there is no such world")
}

// commit makes a change of the server's own, of one to three ops. The first often meets a
// mutation that is pending in a file, on its row or in its group.
func (s *sim) commit(step Step, number int, f *file) error {
	before, after := s.advance("its own change", func(next *state) {
		pending := slices.DeleteFunc(slices.Clone(f.outbox().entries), func(e entry) bool { return e.state != cache.Pending })
		for i := range 1 + step.C%3 {
			o := newOp(number+i, step.A+5*i, step.B+i, step.C)
			if i == 0 && len(pending) > 0 && step.A%4 > 0 {
				met := nth(step.B, pending...)
				o.Verb, o.A, o.B = nth(step.A/4, put, put, add, remove), nth(step.C/3, met.A, met.A, o.A), met.B
			}
			next.rows, _ = next.rows.after(o) // one that fails changes nothing
		}
	})
	_, err := s.write(before, after)
	return err
}

// A transaction is one of the server's, with the state that it has led to.
type transaction struct {
	id    uint64
	state int
}

// write has the server commit the model's newest state.
func (s *sim) write(before, after state) (id uint64, err error) {
	id, err = s.server.write(before.rows, after.rows)
	s.mu.Lock()
	defer s.mu.Unlock()
	if before.rows != after.rows {
		s.changed = transaction{id, len(s.states) - 1}
	}
	return id, err
}

// An answer is what the app's own API has said to a mutation.
type answer struct {
	transaction uint64
	refusal     error
}

// send is the Send function of the sources that only read. Its API honours a mutation's key.
func (l *life) send(ctx context.Context, m source.Mutation) (source.Receipt, error) {
	s := l.sim
	var o op
	if err := json.Unmarshal(m.Args, &o); err != nil {
		return source.Receipt{}, err
	}
	restores := s.restores.Load()
	s.mu.Lock()
	if m := s.mutations[o.ID]; !m.sent {
		m.sent, m.restores = true, restores
	}
	s.mu.Unlock()
	said, cut, err := exchange(ctx, l, "send", func() answer { return s.answer(m.Key, o) })
	cut = cut || s.restores.Load() != restores // no connection outlasts a restore
	switch {
	case err != nil || cut:
		return source.Receipt{}, errors.Join(err, errLink)
	case said.refusal != nil:
		return source.Receipt{}, source.Permanent(said.refusal)
	case s.World == Log: // its adapter cannot prove anything else while the server lags
		return source.Receipt{Transaction: said.transaction}, nil
	case o.A%4 == 0: // these parts of the API do not tell their transactions
		return source.Receipt{}, nil
	case o.A%4 == 1 && said.transaction != 0:
		return source.Receipt{Match: func(c source.Change) bool {
			var r row
			return json.Unmarshal(c.Value, &r) == nil && r.By == o.ID
		}}, nil
	}
	return source.Receipt{Transaction: said.transaction}, nil
}

func (s *sim) answer(key string, o op) answer {
	s.api.Lock()
	defer s.api.Unlock()
	said, repeat := s.answers[key]
	if repeat {
		return said
	}
	before, after, refusal := s.process(o)
	id, err := s.write(before, after)
	s.fail(err)
	s.answers[key] = answer{id, refusal}
	return s.answers[key]
}
