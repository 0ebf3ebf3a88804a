package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
)

// appOp is [newOp] for the app. Each history has a favorite verb, so that no other mutator's rebase
// hides a fault in that one's.
func (s *sim) appOp(id, a, b, c int) op {
	o := newOp(id, a, b, c)
	if mix(s.Seed, uint64(o.ID))%2 == 0 {
		o.Verb = choose(&dice{mix(s.Seed)}, add, double, transfer, take, total, tally, insert, patch, o.Verb)
	}
	return o
}

// undercut takes an [Undercut] step. Separate steps seldom line up so closely, and on demand they
// seldom leave time between them for the mutator's subsets to be evicted.
func (l *life) undercut(step Step, number int) error {
	s := l.sim
	mine := op{number, choose(&dice{mix(s.Seed, uint64(number))}, add, double, transfer, take, total, tally), step.A, step.B, step.C}
	theirs := op{number + 1, put, mine.A, mine.B, mine.C + 1}
	if mine.Verb == take || mine.Verb == total || mine.Verb == tally {
		theirs.A++ // another row enters the mutator's query
	}
	s.clog(2 * time.Second)
	l.call(Step{Kind: Mutate, C: 1}, number, func(ctx context.Context) { l.mutate(ctx, mine, false) })
	s.sleep(millis(nth(step.C, 20, 200, 400)))
	l.call(Step{Kind: Read}, number+1, func(ctx context.Context) { l.probe(ctx, true) })
	_, err := s.write(s.advance("its own change", func(next *state) {
		next.rows, _ = next.rows.after(theirs) // a put cannot fail
	}))
	return err
}

// clog keeps every process's writes from reaching the server for d.
func (s *sim) clog(d time.Duration) {
	for _, p := range s.processes {
		p.suffer(Clog, d)
	}
}

// mutate makes a mutation, and with await waits for its confirmation.
func (l *life) mutate(ctx context.Context, o op, await bool) {
	s := l.sim
	m := &mutation{op: o, version: l.version}
	s.mu.Lock()
	s.mutations[o.ID] = m
	began := len(l.file.outboxes) - 1
	s.mu.Unlock()

	id, err := l.run.Mutate(ctx, s.mutator.With(o))
	s.mu.Lock()
	stored, troubled := m.stored, s.troubled
	// A transaction that several calls share may fill the outbox unseen, and then fail.
	full := troubled || slices.ContainsFunc(l.file.outboxes[began:], func(o outbox) bool { return len(o.entries) == s.OutboxLimit })
	s.mu.Unlock()
	s.note(l.name, "mutates %v: %v", o, err == nil)
	switch {
	case err == nil && !stored:
		s.violated(OutboxSurvives, "Mutate has returned for %v, which %s has never listed", o, l.file.name)
	case err != nil && stored && !troubled:
		s.violated(OutboxSurvives, "Mutate has failed for %v with %v, and has stored it", o, err)
	case mutate.CodeOf(err) != "", errors.Is(err, cache.ErrNotReady) && s.shedding(), errors.Is(err, cache.ErrOutboxFull) && full:
	case err != nil:
		l.excuse("mutating", err)
	case await:
		l.waitConfirmed(ctx, m, id)
	}
}

// discard gives up a mutation of the outbox.
func (l *life) discard(ctx context.Context, step Step) {
	s := l.sim
	s.mu.Lock()
	entries := l.file.outbox().entries
	if len(entries) == 0 {
		s.mu.Unlock()
		return
	}
	e := nth(step.A, entries...)
	e.discarded = true
	s.mu.Unlock()

	err := l.db.Discard(ctx, e.id)
	s.note(l.name, "discards %v: %v", e.op, err == nil)
	s.mu.Lock()
	listed := slices.ContainsFunc(l.file.outbox().entries, func(other entry) bool { return other.mutation == e.mutation })
	s.mu.Unlock()
	switch {
	case err == nil && listed:
		s.violated(HonestWait, "%v is listed after Discard has returned", e.op)
	case !errors.Is(err, cache.ErrMutationState) && !errors.Is(err, cache.ErrNoMutation):
		l.excuse("discarding", err)
	}
}

// resend sends a refused mutation again. The server knows a mutation only by its arguments, so the
// model can tell the two apart only if the first cannot come back from a copy or a backup.
func (l *life) resend(ctx context.Context, step Step) {
	s := l.sim
	s.mu.Lock()
	refused := slices.DeleteFunc(slices.Clone(l.file.outbox().entries), func(e entry) bool { return e.state != cache.Refused || e.discarded })
	if len(refused) == 0 || s.has(Copy, Restore) {
		s.mu.Unlock()
		return
	}
	e := nth(step.A, refused...)
	e.discarded, e.resentAs = true, &mutation{op: e.op, version: e.version, runs: []effects{nil}}
	again := e.resentAs
	s.mu.Unlock()

	_, err := l.db.Resend(ctx, e.id)
	s.note(l.name, "resends %v: %v", e.op, err == nil)
	s.mu.Lock()
	stored := again.stored
	s.mu.Unlock()
	switch {
	case err == nil && !stored:
		s.violated(OutboxSurvives, "Resend has returned for %v, which %s has not listed again", e.op, l.file.name)
	case !errors.Is(err, cache.ErrMutationState) && !errors.Is(err, cache.ErrNoMutation):
		l.excuse("resending", err)
	}
}

// purge signs the user out, after which every process on the file starts again.
func (l *life) purge(ctx context.Context, force bool) {
	var options []cache.Option
	if force {
		options = append(options, cache.Force())
		l.file.force(1)
		defer l.file.force(-1)
	}
	if err := l.db.Purge(ctx, "", options...); !errors.Is(err, cache.ErrUnsent) {
		l.excuse("purging", err)
	}
}

func (f *file) force(purges int) {
	f.sim.mu.Lock()
	defer f.sim.mu.Unlock()
	f.forcing += purges
}
