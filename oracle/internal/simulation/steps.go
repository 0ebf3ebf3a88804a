package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"
)

// opsPerStep spaces the numbers of steps, so that each of a step's ops and calls has its own.
const opsPerStep = 10

// mostFiles bounds the copies.
const mostFiles = 4

// take starts a step. Only [Settle], [Rest], [Undercut] and [Overtake] wait for anything.
func (s *sim) take(step Step, number int) error {
	p := nth(step.Process, s.processes...)
	s.note(p.name, "STEP %d %s %d %d %d", number, step.Kind, step.A, step.B, step.C)
	s.mu.Lock()
	s.did[step.Kind] = true
	s.troubled = s.troubled || step.Kind.troubles() || step.Kind == Reset
	l, opens := p.current, p.opens
	s.mu.Unlock()

	switch step.Kind {
	case Commit:
		if l != nil {
			l.call(Step{Kind: Read}, number, func(ctx context.Context) { l.probe(ctx, step.B%2 == 0) })
		}
		return s.commit(step, number, opens)
	case Clog:
		s.clog(millis(nth(step.A, 700, 2000, 4000)))
	case Reset, Restore, Hide, Refuse, Crowd, Lag, Reformat:
		return s.server.undergo(step)
	case BadDisk, BadLink, BadProxy, Offline, Mute:
		p.suffer(step.Kind, millis(nth(step.A, 30, 300, 1500, 6000)))
	case Freeze:
		p.suffer(Freeze, millis(nth(step.A, 200, 1000, 2500, 5000, 16_000)))
	case Settle:
		s.room.Store(0) // the live queries might not all fit
		s.settle(number)
	default:
		if l != nil {
			return l.take(step, number)
		}
	}
	return nil
}

// take starts a step that needs its process to be running.
func (l *life) take(step Step, number int) error {
	s := l.sim
	downtime := millis(nth(step.A, 0, 20, 500, 5000))
	switch step.Kind {
	case Read:
		l.call(step, number, func(ctx context.Context) { l.ask(ctx, step) })
	case Watch:
		l.watch(step, number)
	case Rest:
		s.rest(l, number)
	case Unwatch:
		l.unwatch(step)
	case Mutate:
		l.call(step, number, func(ctx context.Context) { l.mutate(ctx, s.appOp(number, step.A, step.B, step.C), step.C%3 == 0) })
	case Burst:
		for i := range 2 + step.C%5 {
			l.call(step, number+i, func(ctx context.Context) { l.mutate(ctx, s.appOp(number+i, step.A+i/2, step.B, step.C+i), false) })
		}
	case Undercut:
		return l.undercut(step, number)
	case Overtake:
		return l.overtake(step, number)
	case Wait:
		l.call(step, number, func(ctx context.Context) { l.wait(ctx, step.A) })
	case Resync:
		l.call(step, number, l.resync)
	case Invalidate:
		l.call(step, number, func(ctx context.Context) { l.invalidate(ctx, queryOf(step.A, step.B, false)) })
	case Resend:
		l.call(step, number, func(ctx context.Context) { l.resend(ctx, step) })
	case Discard:
		l.call(step, number, func(ctx context.Context) { l.discard(ctx, step) })
	case Purge:
		l.call(step, number, func(ctx context.Context) { l.purge(ctx, step.A%2 == 0) })
	case ClockStep:
		l.file.clockError.Add(int64(time.Second * time.Duration(nth(step.A, -20, -3, 3, 6, 20, 400))))
	case Kill:
		l.killed.Store(true)
		l.restart(downtime)
	case Reopen:
		l.restart(downtime)
	case Upgrade:
		s.mu.Lock()
		l.release = 1
		s.mu.Unlock()
		l.restart(downtime)
	case Copy:
		return l.moveToCopy(downtime)
	default:
		return fmt.Errorf("there is no step %q", step.Kind)
	}
	return nil
}

func (l *life) moveToCopy(downtime time.Duration) error {
	s := l.sim
	if len(s.files) == mostFiles {
		return nil
	}
	copied, err := s.newFile(l.file)
	if err != nil {
		return err
	}
	s.mu.Lock()
	l.opens = copied
	s.mu.Unlock()
	l.restart(downtime)
	return nil
}

// call makes one of the app's calls on a goroutine of its own. Most wait for as long as it takes.
func (l *life) call(step Step, number int, fn func(context.Context)) {
	s := l.sim
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.current != l {
		return
	}
	s.calling[number] = fmt.Sprintf("%s in %s (step %d)", step.Kind, l.name, number)
	l.calls.Go(func() {
		ctx := asCall(l.ctx, number)
		l.gate(ctx, "call")
		if step.B%7 == 6 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, s.reserve(millis(nth(step.C, 1, 10, 100))))
			defer cancel()
		}
		began := time.Now()
		lap := func() {
			if took := time.Since(began); took > promptly && s.calm() && !waitsForOutbox(step) {
				s.violated(Prompt, "%s in %s (step %d) has taken %v, though nothing is wrong", step.Kind, l.name, number, took)
			}
			began = time.Now()
		}
		fn(context.WithValue(ctx, lapKey{}, lap))
		lap()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.calling, number)
	})
}

type lapKey struct{}

// nextCall judges how long a step's call took, when the step goes on to make another.
func nextCall(ctx context.Context) {
	if lap, ok := ctx.Value(lapKey{}).(func()); ok {
		lap()
	}
}

// A confirmation may have to wait for the sender's lease, and for the proof of a write that changed nothing.
func waitsForOutbox(step Step) bool {
	return step.Kind == Mutate && step.C%3 == 0 || step.Kind == Wait && nth(step.A, waits...) == forAllConfirmed
}

// cutOff reports whether a run may ever have been unable to load rows. The caller holds the mutex.
func (s *sim) cutOff() bool {
	return slices.ContainsFunc([]Kind{BadDisk, BadLink, BadProxy, Offline, Mute, Refuse, Crowd, Restore, Lag}, func(k Kind) bool { return s.did[k] })
}
