//go:build linux || darwin

package faults

import (
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/oracle/internal/history"
)

// The caches, which are also their users. Two processes share the first.
const (
	shared = "a"
	alone  = "b"
	reader = "r" // it never writes
)

// A script is what a campaign generates, shrinks and replays. It fixes the faults and the
// writes. How the processes interleave is up to the system.
type script []step

// A step sets a fault and writes. If nothing else is in the way, it goes on until the fault strikes.
type step struct {
	fault
	Cache string
	N     int `json:",omitempty"` // which statement, how far to cut, how far to jump
	Lasts int `json:",omitempty"` // further steps, for an outage

	Hide   map[string]string `json:",omitempty"` // a new policy, unless it is empty
	Writes []placed          `json:",omitempty"`
	Hurry  bool              `json:",omitempty"` // the next step begins with work still going on
	Marker bool              `json:",omitempty"` // convergence is judged after it
}

type placed struct {
	On string // a cache or the server
	write
}

// caches returns those that a fault can be aimed at.
func (f fault) caches() []string {
	switch {
	case f.At == "follower":
		return []string{shared}
	case strings.Contains(f.At, "pull") || slices.Contains([]string{"patch-commit", "link", "leader", "cache", "clock", "disk", "statement"}, f.At):
		return []string{shared, alone, reader}
	}
	return []string{shared, alone}
}

func scripts(menu []fault) *rapid.Generator[script] {
	writes := rapid.Custom(func(t *rapid.T) placed {
		keys := rapid.SampledFrom([]string{"p1", "p2", "s1", "s2", "t1", "d1", "d2"})
		p := placed{On: rapid.SampledFrom([]string{shared, alone, "server"}).Draw(t, "on")}
		p.Append = rapid.SliceOfNDistinct(keys, 2, 4, rapid.ID).Draw(t, "append")
		switch rapid.IntRange(0, 4).Draw(t, "also") {
		case 1, 2:
			p.Delete = []string{rapid.SampledFrom([]string{"d1", "d2"}).Draw(t, "delete")}
		case 3:
			p.Refuse = true
		}
		return p
	})
	steps := rapid.Custom(func(t *rapid.T) step {
		// rapid favours the first of a list, and a permutation does not.
		s := step{fault: rapid.Permutation(menu).Draw(t, "fault")[len(menu)-1]}
		s.Cache = rapid.SampledFrom(s.caches()).Draw(t, "cache")
		s.N, s.Lasts = rapid.IntRange(0, 99).Draw(t, "n"), rapid.IntRange(0, 3).Draw(t, "lasts")
		if rapid.IntRange(0, 3).Draw(t, "hide") == 3 {
			shelves := rapid.SampledFrom([]string{"", secretShelves[:1], secretShelves[1:], secretShelves})
			s.Hide = map[string]string{shared: shelves.Draw(t, "shared"), reader: shelves.Draw(t, "reader")}
		}
		s.Writes = append(s.Writes, rapid.SliceOfN(writes, 0, 3).Draw(t, "writes")...)
		s.Hurry, s.Marker = rapid.Bool().Draw(t, "hurry"), rapid.IntRange(0, 15).Draw(t, "marker") == 9
		return s
	})
	return rapid.Map(rapid.SliceOfN(steps, 1, 8), func(s []step) script { return s })
}

// A setup says how a run differs from eager push/pull clients of an authority on SQLite.
type setup struct{ onDemand, postgres, zero bool }

// play runs a script. It returns the evidence, and the faults that struck.
func play(t testing.TB, on setup, s script) (h history.History, struck []fault) {
	w := newWorld(t)
	w.onDemand, w.zero = on.onDemand, on.zero
	if on.postgres {
		w.postgres = pgtest.URL(t)
	}
	w.caches = []*machine{w.machine(shared, shared, 2), w.machine(alone, alone, 1), w.machine(reader, reader, 1)}
	for _, step := range s {
		if step.Kind == "fill" && step.onServer() {
			w.giveDisk(w.server)
		} else if step.Kind == "fill" {
			w.giveDisk(w.named(step.Cache))
		}
	}
	w.start()
	h = w.record(func() {
		w.submit(w.server, write{Append: []string{"p1", "s1", "t1", "d1"}})
		for _, m := range w.caches {
			w.await("a first result on "+m.name, func() bool { return m.processes[0].sessions[flatSession] != nil }, nil)
		}
		for i, step := range s {
			w.step = i
			w.take(step)
		}
		w.converge()
	})
	for _, in := range w.log {
		if in.Struck != 0 {
			struck = append(struck, in.fault)
		}
	}
	return h, struck
}

func (w *world) named(name string) *machine {
	if i := slices.IndexFunc(w.caches, func(m *machine) bool { return m.name == name }); i >= 0 {
		return w.caches[i]
	}
	return w.server
}

func (w *world) take(s step) {
	w.beginStep()
	cache := w.named(s.Cache)
	in := w.set(s.fault, cache, s.N, s.Lasts)
	if len(s.Hide) > 0 {
		w.permit(s.Hide)
	}
	for _, p := range s.Writes {
		w.submit(w.named(p.On), p.write)
	}
	for range s.N % 3 { // so that a signal finds the writes at different stages
		w.look()
	}
	w.fire(in)
	w.drive(in, cache)
	if !s.Hurry {
		w.rest()
	}
	if w.readEverything(); s.Marker {
		w.converge()
	}
}

// beginStep gives a step times of its own, so that history can be pruned up to its start.
func (w *world) beginStep() {
	w.elapsed += time.Millisecond
	w.ask(w.server.processes[0], order{Do: "tick"})
	w.began = append(w.began, moment{w.stamp(), w.elapsed - 1})
	w.endOutages(w.step)
}

// drive gives a fault work to strike, and then sees that a cache goes on without a process
// that has been killed or stopped. It gives up when another fault gets in the way.
func (w *world) drive(in *injection, cache *machine) {
	writer := cache
	if cache.name == reader {
		writer = w.server
	}
	nudge := func() {
		if in.again(); in.At == "server-pull-commit" && in.Struck == 0 && w.sound(cache) {
			w.evict(cache) // so that it comes back as a new client
		}
		w.submit(writer, write{Append: []string{"p1", "p2", "s1"}, Refuse: in.At == "server-rollback"})
	}
	obstructed := func() bool {
		return slices.ContainsFunc(w.outages, func(o outage) bool {
			return o.injection != in && o.Kind != "delay" && (o.on == cache || o.on == w.server)
		})
	}
	nudge()
	if in.waits {
		w.await("the fault to strike: "+in.Name, func() bool { return in.Struck != 0 || obstructed() }, nudge)
	}
	if survivors := cache.running(); in.Struck != 0 && (in.At == "leader" || in.At == "follower") && len(survivors) == 1 {
		w.await(survivors[0].name+" to go on alone", func() bool {
			return obstructed() || w.drained(cache) && w.ask(survivors[0], order{Do: "status"}).Leader
		}, nil)
	}
}
