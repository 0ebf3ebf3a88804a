package sourcetest

import (
	"cmp"
	"slices"

	"github.com/claimcache/claimcache/source"
)

// AppliedSettlement: once a load has returned, a read of its subset is right. The observers
// judge that; these scenes put loads in the worst places.
func settlementScenes() []scene {
	return []scene{
		{name: "overlapping loads", stages: everyStage(), play: func(w *world) {
			w.holdFirstLoad()
			w.open(w.Shapes[0])
			w.reach(w.allReady)
			w.open(w.Shapes...)
			w.pause(w.allReady)
			w.apply(w.During...)
		}},
		{name: "loads while buffering", mode: source.Progressive, needs: []Capability{Buffering}, play: (*world).serveWhileBuffering},
		{name: "loads after a restart", play: func(w *world) {
			w.warm(w.Shapes[0])
			w.stop()
			w.apply(w.During...)
			w.arrived()
		}},
		{name: "loads after an error", stages: everyStage(), play: func(w *world) {
			w.holdFirstLoad()
			w.open(w.Shapes...)
			w.pause(w.allReady)
			w.cut()
			w.apply(w.During...)
		}},
		{name: "a reset ahead of loads", needs: []Capability{Resets}, stages: []stage{beforeRequest}, play: func(w *world) {
			w.warm()
			w.gate.hold(w.Stage)
			w.reset()
			w.apply(w.During...)
			w.open(w.Shapes...)
			if w.harness.Mode == source.OnDemand {
				w.pause(w.allReady)
			} else {
				w.pause(w.begin("WaitFresh", w.run.WaitFresh).ended)
			}
		}},
		{name: "a reset amid loads", needs: []Capability{Resets}, stages: everyStage(), play: func(w *world) {
			w.holdFirstLoad()
			w.open(w.Shapes...)
			w.pause(w.allReady)
			w.reset()
			w.apply(w.During...)
		}},
		{name: "an ordered load", mode: source.OnDemand, needs: []Capability{OrderedLoading}, play: (*world).loadInOrder},
	}
}

// serveWhileBuffering has subsets served from a later state than the whole set behind them.
func (w *world) serveWhileBuffering() {
	w.update(func() { w.spy.stalling = func(c *call) bool { return !c.load } })
	w.start()
	w.await("the whole set", func() bool { return w.spy.running(func(c *call) bool { return c.stalled }) != nil })
	w.apply(w.During...)
	w.update(func() { w.floor = w.model.now() })
	w.open(w.Shapes...)
	w.await("subsets to be served while buffering", w.allReady)
	w.require(!w.status().Ready, atReady, "the run is ready before its whole set is visible")
	w.arrived()
	// The whole set's arrival will replace answers that subsets have given, so it counts as answered.
	w.update(func() { w.answered[everything] = true })
	w.apply(change{Num: 4, Group: 1, Pos: 1, Parent: 6})
	w.release()
}

func (w *world) loadInOrder() {
	w.warm()
	w.open(window)
	w.await("the window", w.allReady)
	all := len(w.model.current())
	w.require(!w.is(func() bool {
		return slices.ContainsFunc(w.spy.calls, func(c *call) bool { return c.load && c.rows >= all })
	}),
		atLoad, "a load of %d rows fetched all %d, though the harness declares ordered loading", windowRows, all)
	w.arrived()
	w.apply(w.During...)
}

// Readiness: at the ready signal, what the mode promises is there.
func readinessScenes() []scene {
	return []scene{
		{name: "a first load", play: func(w *world) {
			w.start()
			w.open(w.Shapes...)
			w.ready()
			w.arrived()
		}},
		{name: "no rows", play: func(w *world) {
			for num := range w.model.current() {
				w.apply(change{Num: num, Delete: true})
			}
			w.model.versions = w.model.versions[w.model.now():]
			w.warm(w.Shapes...)
			w.ready()
			w.arrived()
			w.apply(w.During...)
		}},
		{name: "a first load that is held, then fails", stages: everyStage(), play: func(w *world) {
			w.holdFirstLoad()
			w.open(w.Shapes...)
			// On demand, a pull may be held before any demand has been made.
			if held := w.reach(w.allReady); held != nil && (held.load || w.harness.Mode != source.OnDemand) {
				w.require(!w.status().Ready, atReady, "the run is ready while its first fetch is held")
			}
			w.pause(w.allReady)
			w.cut()
			w.release()
			w.ready()
		}},
		{name: "a stored copy and a silent server", stages: []stage{beforeRequest}, play: func(w *world) {
			w.warm(w.Shapes...)
			w.stop()
			w.gate.hold(w.Stage)
			w.apply(w.During...)
			w.start()
			w.require(w.status().Ready, atWarmStart, "the run is not ready; check that the source's identity is stable")
			w.open(w.Shapes...)
			w.await("stored rows to be served", w.allReady)
			w.arrived()
		}},
	}
}

// ready waits for the signal, and reads what it promises without waiting any more.
func (w *world) ready() {
	w.do("WaitReady", w.run.WaitReady)
	if w.harness.Mode != source.OnDemand {
		_, stored := w.peek(everything)
		w.require(stored, atReady, "the run is ready, but its whole set cannot be read")
	}
	w.betweenSteps()
	w.await("the first results", w.allReady)
}

// Freshness: a settled subset keeps following the server.
func freshnessScenes() []scene {
	return []scene{
		{name: "a change between the listing and the stream", stages: []stage{beforeResponse, midBody}, play: func(w *world) {
			w.holdFirstLoad()
			w.open(w.Shapes...)
			w.pause(w.allReady)
			w.apply(w.During...)
		}},
		{name: "changes that nobody asks for", play: func(w *world) {
			w.warm(w.Shapes...)
			for _, c := range w.During {
				w.apply(c)
				w.follow()
			}
			w.arrived()
		}},
		{name: "the end of buffering", mode: source.Progressive, needs: []Capability{Buffering}, play: func(w *world) {
			w.serveWhileBuffering()
			w.ready()
			w.follow()
		}},
		{name: "changes while the connection is down", stages: []stage{beforeRequest}, play: func(w *world) {
			w.warm(w.Shapes...)
			w.gate.hold(w.Stage)
			w.cut()
			w.apply(w.During...)
			w.cut()
			w.arrived()
		}},
		{name: "an effect on a quiet server", mode: source.OnDemand, stages: []stage{beforeRequest}, play: (*world).stayQuiet},
		{name: "resuming from a position", needs: []Capability{Resume}, play: func(w *world) {
			w.warm(w.Shapes...)
			w.stop()
			w.apply(w.During...)
			before := w.spy.startOvers
			w.warm(w.Shapes...)
			w.require(w.is(func() bool { return w.spy.startOvers == before }), atResume,
				"the source started over, though the harness declares that it resumes")
			w.arrived()
		}},
	}
}

// follow lets the declared window pass and no more, and asks the source for nothing.
func (w *world) follow() {
	w.clock.advance(cmp.Or(w.harness.Window, w.info.Every))
	polls := w.info.Every > 0 && !w.info.Refetch && w.harness.Window <= w.info.Every
	end := w.clock.Now()
	w.until("a change to show unasked; if it needs time to pass, declare a Window", func() bool {
		if polls {
			return !w.status().ConfirmedAt.Before(end)
		}
		return w.is(w.converged)
	})
	if polls {
		w.exact(atWindow)
	}
	w.await("the live queries to show what reads do", w.converged)
	if w.info.Refetch {
		// The run is brought up to date, so that no load is under way when the clock next moves.
		w.fresh()
	}
}
