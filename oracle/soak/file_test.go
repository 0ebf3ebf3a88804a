//go:build linux

package soak

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

const (
	processCount = 8
	// The first processes are never killed, so that what they leak adds up.
	elderCount = 3
)

// A crowd is the processes on one cache file, and their server.
type crowd struct {
	*soak
	server    *electrictest.Server
	path      string
	round     int
	processes []*process
	gauges    map[string]*gauge
}

type process struct {
	*processtest.Child[order, answer]
	number, copyNumber int
}

// lifetime is longer for every third process, so that even on a slow machine some claims outlast a freeze.
func (p *process) lifetime() time.Duration {
	if p.number%3 == 0 {
		return 10 * lifetime
	}
	return lifetime
}

type gauge struct {
	samples []int64
	slack   int64
}

func TestFileSoak(t *testing.T) {
	if racetest.Short() {
		t.Skip("it keeps eight processes busy")
	}
	c := newCrowd(t)
	faults := []func(){c.kill, c.freezeLeader, c.freezePastExpiry, c.freezeAnywhere, c.reset, c.resync, c.changeFingerprint, c.kill, c.reset, c.changeFingerprint}
	reach := []string{"leaders killed", "stale writes under a live claim", "expired claims recovered", "resets", "changes of fingerprint"}
	missed := c.drive(2*len(faults), reach, func(n int) {
		if n%len(faults) == 0 {
			faults = shuffled(c.random, faults)
		}
		c.rounds(c.random.IntN(3)) // so that the fault meets work under way
		faults[n%len(faults)]()
		c.rounds(1 + c.random.IntN(3))
		c.converge(c.processes...)
		c.measure()
	})
	c.ok(enginetest.Check(c.path))
	for _, name := range slices.Sorted(maps.Keys(c.gauges)) {
		g := c.gauges[name]
		if err := levelsOff(name, g.samples, g.slack); err != nil {
			t.Error(err)
		}
		early, late := levels(g.samples)
		t.Logf("%s: early %d, late %d, most %d", name, early, late, slices.Max(g.samples))
	}
	c.counts["rounds"] = c.round
	c.report(missed)
}

func newCrowd(t *testing.T) *crowd {
	c := &crowd{path: enginetest.Path(t), gauges: map[string]*gauge{}, round: -1}
	c.soak = newSoak(t, func() (pids []int) {
		for _, p := range c.processes {
			pids = append(pids, p.PID())
		}
		return pids
	})
	var err error
	c.server, err = electrictest.Start(electrictest.Options{ChunkBytes: 8 << 10})
	c.ok(err)
	t.Cleanup(c.server.Close)
	for i := range fingerprints {
		c.ok(c.server.CreateTable(tableOf(i), "id int8 primary key, copy int8, round int8, text text"))
	}
	c.rounds(1)
	t.Cleanup(func() {
		for _, p := range c.processes {
			if _, err := p.Kill(); err != nil {
				t.Error(err)
			}
		}
	})
	for i := range processCount {
		c.processes = append(c.processes, &process{Child: c.start(), number: i, copyNumber: i % len(fingerprints)})
		c.sync(c.processes[i])
	}
	c.converge(c.processes...)
	return c
}

func (c *crowd) start() *processtest.Child[order, answer] {
	child, err := processtest.Start[order, answer]("client")
	c.ok(err)
	return child
}

func (c *crowd) ask(p *process, o order) answer {
	c.Helper()
	a, err := p.Ask(o)
	if err != nil {
		c.Fatalf("round %d: process %d, on copy %d, was told to %s: %v", c.round, p.number, p.copyNumber, o.Do, err)
	}
	c.counts["results judged"] += int(a.Results)
	return a
}

// below bounds the IDs that a process reads. Each has its own, so that on-demand subsets overlap.
func (p *process) below() int { return itemCount - 5*p.number }

func (c *crowd) sync(p *process) {
	c.ask(p, order{Do: "sync", Path: c.path, URL: c.server.URL, Copy: p.copyNumber, Below: p.below(), Lifetime: p.lifetime()})
}

func (c *crowd) converge(processes ...*process) {
	c.Helper()
	for _, p := range processes {
		c.ask(p, order{Do: "await", Round: c.round})
	}
}

// rounds commits n rounds on the server, and waits for nobody.
func (c *crowd) rounds(n int) {
	for range n {
		c.round++
		_, err := c.server.Transact(func(tx *electrictest.Tx) {
			for copyNumber := range fingerprints {
				for id := range itemCount {
					writeItem(tx, copyNumber, id, c.round)
				}
			}
		})
		c.ok(err)
	}
}

func writeItem(tx *electrictest.Tx, copyNumber, id, round int) {
	old, was := itemAt(copyNumber, id, max(0, round-1))
	row, is := itemAt(copyNumber, id, round)
	switch was = was && round > 0; {
	case is && !was:
		tx.Insert(tableOf(copyNumber), electrictest.Row{"id": id, "copy": row.Copy, "round": row.Round, "text": row.Text})
	case was && !is:
		tx.Delete(tableOf(copyNumber), id)
	case is && row != old:
		tx.Update(tableOf(copyNumber), electrictest.Row{"round": row.Round, "text": row.Text}, id)
	}
}

// measure samples the file and the elders. A slack is what can come and go without a leak.
func (c *crowd) measure() {
	sample := func(name string, n, slack int64) {
		if c.gauges[name] == nil {
			c.gauges[name] = &gauge{slack: slack}
		}
		c.gauges[name].samples = append(c.gauges[name].samples, n)
	}
	size := func(path string) int64 {
		info, err := os.Stat(path)
		c.ok(err)
		return info.Size()
	}
	entries := func(dir string) int64 {
		list, err := os.ReadDir(dir)
		c.ok(err)
		return int64(len(list))
	}
	sample("file bytes", size(c.path), 2<<20)          // 1 MiB of free pages is kept
	sample("file bytes in use", c.bytesInUse(), 1<<20) // four heads take 4,096 rounds to fill 1.4 MiB with transaction IDs
	sample("WAL bytes", size(c.path+"-wal"), 68<<20)   // it starts over at 64 MiB
	sample("lock files", entries(c.path+"-locks"), processCount)
	for _, p := range c.processes[:elderCount] {
		a, of := c.ask(p, order{Do: "measure"}), fmt.Sprint(" of process ", p.number)
		sample("heap bytes"+of, a.Heap, 1<<20)
		sample("resident bytes"+of, c.stat(p.PID(), residentPages)*int64(os.Getpagesize()), 12<<20)
		sample("goroutines"+of, a.Goroutines, 12)
		sample("descriptors"+of, entries(fmt.Sprintf("/proc/%d/fd", p.PID())), 12)
	}
}

func (c *crowd) bytesInUse() (n int64) {
	db, err := sqlite.Open(c.Context(), c.path, sqlite.Config{ReadOnly: true, BusyTimeout: backstop})
	c.ok(err)
	defer db.Close()
	c.ok(db.Read(c.Context(), func(tx *sqlite.Tx) error {
		_, err := tx.Get(&n, "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size")
		return err
	}))
	return n
}
