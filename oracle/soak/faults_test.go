//go:build linux

package soak

import (
	"errors"
	"slices"
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
)

func (c *crowd) anyOf(processes []*process) *process { return processes[c.random.IntN(len(processes))] }

func (c *crowd) others(p *process) []*process {
	return slices.Delete(slices.Clone(c.processes), p.number, p.number+1)
}

func (c *crowd) leads(p *process) bool { return c.ask(p, order{Do: "status"}).Leader }

// moment lets up to 20 ms pass, in which a process is somewhere in its work.
func (c *crowd) moment() { time.Sleep(time.Duration(c.random.Int64N(int64(20 * time.Millisecond)))) }

func (c *crowd) kill() {
	p := c.anyOf(c.processes[elderCount:])
	if c.counts["kills"]++; c.leads(p) {
		c.counts["leaders killed"]++
	}
	if c.random.IntN(3) == 0 {
		c.reset()
	}
	c.rounds(1)
	c.moment()
	_, err := p.Kill()
	c.ok(err)
	p.Child = c.start()
	c.sync(p)
}

func (c *crowd) peers(p *process) []*process {
	return slices.DeleteFunc(c.others(p), func(peer *process) bool { return peer.copyNumber != p.copyNumber })
}

// freezeLeader has a leader wake with an old round to write, after a peer has written later ones.
// If its claim is still alive, only its term stands in the way.
func (c *crowd) freezeLeader() {
	c.converge(c.processes...)
	candidates := shuffled(c.random, c.processes)
	slices.SortStableFunc(candidates, func(a, b *process) int { return int(b.lifetime() - a.lifetime()) })
	i := slices.IndexFunc(candidates, func(p *process) bool { return len(c.peers(p)) > 0 && c.leads(p) })
	if i < 0 {
		return
	}
	p, fetched := candidates[i], false
	before := c.ask(p, order{Do: "status"})
	c.ok(processtest.UnderWriteLock(c.Context(), c.path, func() error {
		c.rounds(1)
		for tries := 0; tries < 100 && !fetched; tries++ { // it may have lost the lead just now
			fetched = c.ask(p, order{Do: "status"}).Received > before.Received
			c.moment()
		}
		time.Sleep(lease / 5) // in which it gets from the fetch to the lock
		return p.Freeze()
	}))
	for range 2 {
		c.rounds(2)
		c.converge(c.peers(p)...)
	}
	c.counts["frozen leaders replaced"]++
	release := c.server.Hold() // or the new leader could mend the harm before anyone has looked
	c.ok(p.Thaw())
	c.ask(p, order{Do: "look", Copy: p.copyNumber, Below: p.below()})
	release()
	c.converge(p)
	if fetched && c.ask(p, order{Do: "status"}).Recoveries == before.Recoveries {
		c.counts["stale writes under a live claim"]++
	}
}

func (c *crowd) freezePastExpiry() {
	p := c.anyOf(slices.DeleteFunc(slices.Clone(c.processes), func(p *process) bool { return p.lifetime() > lifetime }))
	before := c.ask(p, order{Do: "status"}).Recoveries
	c.ok(processtest.UnderWriteLock(c.Context(), c.path, p.Freeze))
	expiry := time.Now().Add(lifetime)
	c.rounds(1)
	c.converge(c.others(p)...)
	time.Sleep(time.Until(expiry))
	c.rounds(1)
	c.ok(p.Thaw())
	c.converge(p)
	c.counts["expired claims recovered"] += int(c.ask(p, order{Do: "status"}).Recoveries - before)
}

// freezeAnywhere may catch a process with the write lock. Then all wait, and all claims may expire.
func (c *crowd) freezeAnywhere() {
	p := c.anyOf(c.processes)
	c.rounds(1)
	c.moment()
	c.ok(p.Freeze())
	if c.counts["freezes anywhere"]++; c.writeLocked() {
		c.counts["freezes that held up writers"]++
		time.Sleep(lifetime)
	}
	c.rounds(2)
	c.moment()
	c.ok(p.Thaw())
}

func (c *crowd) writeLocked() bool {
	db, err := sqlite.Open(c.Context(), c.path, sqlite.Config{BusyTimeout: lease})
	if err == nil {
		defer db.Close()
		err = db.Write(c.Context(), func(*sqlite.Tx) error { return nil })
	}
	if !errors.Is(err, sqlite.ErrBusy) {
		c.ok(err)
	}
	return err != nil
}

func (c *crowd) reset() {
	c.server.MustRefetch()
	c.counts["resets"]++
}

func (c *crowd) resync() {
	c.ask(c.anyOf(c.processes), order{Do: "resync"})
	c.counts["resyncs"]++
}

func (c *crowd) changeFingerprint() {
	p := c.anyOf(c.processes)
	p.copyNumber = (p.copyNumber + 1 + c.random.IntN(len(fingerprints)-1)) % len(fingerprints)
	c.sync(p)
	c.counts["changes of fingerprint"]++
}
