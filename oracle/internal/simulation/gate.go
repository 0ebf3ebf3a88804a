package simulation

import (
	"context"
	"time"
)

// mostEvents is many times what any history needs. Past it, something spins.
const mostEvents = 400_000

// gate holds the caller until it is its turn and its process is not frozen. The dice that it
// returns decide the faults of this turn.
func (p *process) gate(ctx context.Context, what string) *dice {
	t := p.sim.arrive(ctx, p.name)
	t.state = mix(t.state, hashText(what))
	p.sim.sleep(t.delay())
	p.thaw(t)
	if p.sim.record(Event{Who: p.name, What: what + " " + t.name, AtAGate: true}) == mostEvents {
		p.sim.violated(Converges, "the client has not come to rest after %d steps; %s is at %s", mostEvents, p.name, t.name)
	}
	return &t.dice
}

// pause has the app do nothing for about d.
func (p *process) pause(ctx context.Context, d time.Duration) {
	p.sim.sleep(d + p.sim.arrive(ctx, p.name).upTo(100*time.Microsecond))
}

func (p *process) thaw(t *turn) {
	for left := p.remaining(Freeze); left > 0; left = p.remaining(Freeze) {
		p.frozen.Add(1)
		p.sim.sleep(left + t.delay())
		p.frozen.Add(-1)
	}
}

// suffer starts a fault that lasts for d.
func (p *process) suffer(fault Kind, d time.Duration) {
	p.sim.mu.Lock()
	defer p.sim.mu.Unlock()
	p.until[fault] = time.Now().Add(d)
}

// remaining returns how much longer a fault lasts.
func (p *process) remaining(fault Kind) time.Duration {
	p.sim.mu.Lock()
	defer p.sim.mu.Unlock()
	if until := p.until[fault]; until.After(time.Now()) {
		return time.Until(until)
	}
	return 0
}

func (p *process) suffers(fault Kind) bool { return p.remaining(fault) > 0 }

// A clock is what one opening of a file has for time. As on a real machine, a step moves what it
// tells and leaves its timers alone.
type clock struct{ *life }

func (c clock) Now() time.Time { return time.Now().Add(time.Duration(c.file.clockError.Load())) }

func (c clock) After(d time.Duration) <-chan time.Time {
	t := c.sim.arrive(context.Background(), c.name)
	fired := make(chan time.Time, 1)
	time.AfterFunc(c.sim.reserve(d+t.upTo(time.Millisecond)), func() {
		c.thaw(t)
		fired <- c.Now()
	})
	return fired
}
