package simulation

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

// vouched holds a wait that has returned to its promise that state n is visible, by reading at once.
func (l *life) vouched(ctx context.Context, wait string, n int) {
	s := l.sim
	s.note(l.name, "%s has returned, for state %d", wait, n)
	s.reach(ReturnedWait)
	owed := floor{all: n, law: HonestWait}
	if strings.HasSuffix(wait, "Confirmed") {
		owed.law = NoFalseConfirm
	}
	// On demand, the whole table would cover every later query.
	q := query.All()
	if s.World.partial() {
		q = query.Eq("g", n%groups)
	}
	s.mu.Lock()
	_, latest := s.latest()
	switch {
	case s.World == PollSubsets && wait == "WaitSynced", s.World == PollPages && n < latest:
		owed = floor{} // a subset need not be loaded until it is read, and pages that move are no snapshot
	case s.World != PollSubsets:
		l.promise(owed)
	}
	s.mu.Unlock()
	l.readOwed(ctx, q, owed)
}

// readOwed reads confirmed rows that must be so new. With no stream to keep subsets, that holds
// only until the first fault, since a read takes the stored rows after a load has failed.
func (l *life) readOwed(ctx context.Context, q query.Query, owed floor) {
	began := l.now()
	began.owed = owed
	_, _ = l.readFrom(ctx, l.run, began, question{Query: q, confirmed: true}, 0) // which judges both an answer and an error
}

// A purpose is what a [Wait] step waits for.
type purpose int

const (
	forReady purpose = iota
	forSynced
	forOneTry
	forAllConfirmed
	forTransaction
	forFresh
)

var waits = []purpose{forReady, forSynced, forOneTry, forAllConfirmed, forTransaction, forFresh, forFresh, forFresh}

func (l *life) wait(ctx context.Context, which int) {
	s := l.sim
	now := s.replicated()
	var err error
	switch purpose := nth(which, waits...); purpose {
	case forReady:
		err = l.waitReady(ctx)
	case forSynced, forOneTry:
		if purpose == forSynced {
			err = l.run.WaitSynced(ctx)
		} else {
			err = l.run.TrySync(ctx)
		}
		if err == nil && s.MaxAgeMs == 0 {
			l.vouched(ctx, "WaitSynced", l.began)
		}
	case forAllConfirmed:
		err = l.waitAllConfirmed(ctx)
	case forTransaction:
		err = l.waitTransaction(ctx)
	case forFresh:
		if err = l.run.WaitFresh(ctx); err == nil {
			l.vouched(ctx, "WaitFresh", now)
		}
	}
	l.excuse("waiting", err)
}

// overtake takes an [Overtake] step. A reply is otherwise too quick for two steps to pass it.
func (l *life) overtake(step Step, number int) error {
	s := l.sim
	waitFresh := func(number int) {
		l.call(Step{Kind: Wait, A: int(forFresh)}, number, func(ctx context.Context) { l.wait(ctx, int(forFresh)) })
	}
	for _, p := range s.processes {
		p.suffer(Overtake, 400*time.Millisecond)
	}
	waitFresh(number)
	s.sleep(200 * time.Millisecond)
	err := s.commit(step, number+2, l.file)
	waitFresh(number + 1)
	return err
}

func (l *life) waitReady(ctx context.Context) error {
	s := l.sim
	err := l.run.WaitReady(ctx)
	if errors.Is(err, cache.ErrNotReady) && s.has(Refuse, Crowd) {
		return nil // a live query's subset may have been turned down
	}
	if err != nil || s.World.partial() {
		return err
	}
	status, err := l.run.Status(ctx)
	if err == nil && !status.Ready && s.calm() {
		s.violated(HonestWait, "WaitReady has returned in %s, whose status is %s and not ready", l.name, status.State)
	}
	return err
}

// waitTransaction waits for the last transaction that has changed a row.
func (l *life) waitTransaction(ctx context.Context) error {
	s := l.sim
	s.mu.Lock()
	last := s.changed
	s.mu.Unlock()
	if last.id == 0 || s.has(Restore) {
		return nil
	}
	// Only a whole copy is sure to hear of it.
	wait := ctx
	if s.World.partial() {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, s.reserve(2*time.Second))
		defer cancel()
	}
	if err := l.run.WaitTransaction(wait, last.id); err != nil {
		return err
	}
	l.vouched(ctx, "WaitTransaction", last.state)
	return nil
}

// invalidate says that rows have changed. A subset that no stream keeps is then loaded again before it is read.
func (l *life) invalidate(ctx context.Context, q query.Query) {
	now := l.sim.replicated()
	err := l.run.Invalidate(ctx, q)
	l.excuse("invalidating", err)
	if err == nil && l.sim.World == PollSubsets {
		l.readOwed(ctx, q, floor{all: now, law: HonestWait})
	}
}

// startOver notes that the life has asked the server for everything.
func (l *life) startOver() {
	l.sim.mu.Lock()
	defer l.sim.mu.Unlock()
	l.file.startedOver++
}

func (l *life) resync(ctx context.Context) {
	s := l.sim
	startedOver := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return l.file.startedOver
	}
	now := s.replicated()
	before := startedOver()
	switch err := l.run.Resync(ctx); {
	case err != nil:
		l.excuse("resyncing", err)
	case startedOver() == before && !s.World.partial():
		s.violated(HonestWait, "Resync has returned in %s, and nobody has asked the server for everything since the call", l.name)
	default:
		l.vouched(ctx, "Resync", now)
	}
}

func (l *life) waitConfirmed(ctx context.Context, m *mutation, id int64) {
	s := l.sim
	err := l.run.WaitConfirmed(ctx, id)
	s.mu.Lock()
	then := *m
	s.mu.Unlock()
	refusal, refused := errors.AsType[*cache.RefusedError](err)
	switch {
	case err == nil && !then.applied:
		s.violated(NoFalseConfirm, "WaitConfirmed has returned in %s for %v, which the server has not applied", l.name, m.op)
	case err == nil:
		l.vouched(ctx, "WaitConfirmed", then.dueAt)
	case refused && (refusal.Doubtful && then.doubted || then.refused || then.discarded):
		s.reach(Refusal)
	case refused:
		s.violated(HonestWait, "WaitConfirmed says in %s of %v: %v", l.name, m.op, err)
	case !errors.Is(err, cache.ErrNoMutation) || !then.discarded:
		l.excuse("waiting for a confirmation", err)
	}
}

func (l *life) waitAllConfirmed(ctx context.Context) error {
	s := l.sim
	s.mu.Lock()
	before, listings := l.file.outbox(), len(l.file.outboxes)
	s.mu.Unlock()
	began := time.Now()
	err := l.run.WaitAllConfirmed(ctx)
	l.judgeEmptyWait(listings, time.Since(began))
	if err != nil {
		return err
	}
	n := 0
	s.mu.Lock()
	for _, e := range before.entries {
		switch {
		case !e.live(), e.discarded, e.doubted, e.refused:
		case e.processedAt == 0:
			s.violated(NoFalseConfirm, "WaitAllConfirmed has returned in %s, and the server has not had %v", l.name, e.op)
		case l.file.generations <= 1: // otherwise it may have left the outbox before this generation was claimed
			n = max(n, e.dueAt)
		}
	}
	s.mu.Unlock()
	l.vouched(ctx, "WaitAllConfirmed", n)
	return nil
}

// judgeEmptyWait holds that a wait for an outbox that was empty throughout has not waited for the server.
// listings is how many outboxes the file had had when it began.
func (l *life) judgeEmptyWait(listings int, took time.Duration) {
	s := l.sim
	s.mu.Lock()
	defer s.mu.Unlock()
	empty := len(l.file.outboxes) == listings && !slices.ContainsFunc(l.file.outbox().entries, entry.live)
	if empty && took > time.Second && !s.did[Freeze] && !s.did[BadDisk] {
		s.violated(Prompt, "WaitAllConfirmed has taken %v in %s, whose outbox is empty", took, l.name)
	}
}
