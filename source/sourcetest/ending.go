package sourcetest

import (
	"context"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// Cancellation: a cancelled call ends with its context's error, and its rows do not land.
func cancellationScenes() []scene {
	return []scene{
		{name: "cancelled while held", stages: everyStage(), play: (*world).cancelHeld},
		{name: "cancelled after the response", play: func(w *world) {
			w.update(func() { w.spy.stalling = func(c *call) bool { return c.load == (w.harness.Mode == source.OnDemand) } })
			w.start()
			w.open(w.Shapes...)
			var stalled *call
			w.await("a response", func() bool {
				stalled = w.spy.running(func(c *call) bool { return c.stalled })
				return stalled != nil
			})
			w.apply(w.During...)
			if closing := w.cancel(stalled); closing != nil {
				w.stopped(closing)
			}
			w.arrived()
		}},
	}
}

// cancel has the engine cancel c, as it does a load that nobody demands, or else by a Close.
func (w *world) cancel(c *call) (closing *task) {
	if w.harness.Mode == source.OnDemand {
		w.drop(w.Shapes...)
	} else {
		closing = w.beginStop()
	}
	w.await("the engine to cancel a call", func() bool { return c.ctx.Err() != nil })
	c.cancel() // returns once each context made from c's has ended too
	return closing
}

func (w *world) cancelHeld() {
	w.holdFirstLoad()
	w.open(w.Shapes...)
	cancels := w.harness.has(Cancellation)
	var held *call
	for held = w.reach(w.allReady); held != nil && !held.load && w.harness.Mode == source.OnDemand; held = w.reach(w.allReady) {
		// The held call is a pull that comes ahead of the load. It is let go, and the next call is held.
		w.gate.hold(w.Stage)
	}
	if held == nil {
		return
	}
	w.arrived()
	own := func(e *exchange) bool { return e.held && e.call == held }
	stuck := w.is(func() bool { return w.gate.any(own) })
	closing := w.cancel(held)

	// A request that has outlived its call's context would wait for ever, so it is let go.
	var ignored bool
	w.await("a cancelled call to end", func() bool {
		ignored = !held.ended && (w.gate.any(own) || !cancels && w.gate.any(isHeld))
		return held.ended || ignored
	})
	w.require(cancels || ignored, atCancel, "the call ended with its context, though the harness says that it lacks cancellation")
	w.release()
	w.await("a cancelled call to end once it is answered", func() bool { return held.ended })
	if cancels && (stuck || held.err != nil) {
		w.require(errors.Is(held.err, context.Canceled), atCancel, "a cancelled call ended with %v, not with its context's error", held.err)
	}
	if closing == nil {
		closing = w.beginStop()
	}
	w.stopped(closing)
	if cancels && stuck && w.harness.Mode == source.Eager {
		_, landed := w.peek(everything)
		w.require(!landed, atCancel, "the rows of a cancelled call are visible")
	}
	w.apply(w.During...)
}

// CleanRestart: Close leaves nothing running and signals nothing. world.stopped judges that.
func restartScenes() []scene {
	return []scene{
		{name: "closed during the first load", stages: everyStage(), play: func(w *world) {
			w.holdFirstLoad()
			w.open(w.Shapes...)
			w.pause(w.allReady)
			observers := slices.Clone(w.observers)
			w.stop()
			signalled := slices.ContainsFunc(observers, func(o *observer) bool { return o.watched || o.reacting })
			w.require(!signalled || w.Passes > 0 || !w.harness.has(Cancellation), atClose, "a query was signalled ready, though no response had arrived")
			w.apply(w.During...)
		}},
		{name: "closed while catching up", stages: everyStage(), play: func(w *world) {
			w.warm(w.Shapes...)
			w.gate.hold(w.Stage)
			w.apply(w.During...)
			w.pause(w.begin("WaitFresh", w.run.WaitFresh).ended)
			w.stop()
		}},
		{name: "closed at rest", play: func(w *world) {
			w.warm(w.Shapes...)
			w.stop()
			w.apply(w.During...)
			w.arrived()
		}},
	}
}

// UnloadOwnership: a row stays while a demand needs it, and what was acquired is given back once.
func ownershipScenes() []scene {
	return []scene{
		{name: "unloading beside other demands", mode: source.OnDemand, play: func(w *world) {
			w.unload(w.warmUnloadable(slices.Concat(w.Shapes, []shape{filter, window}))[0])
			w.apply(w.During...)
			w.fresh()
			w.arrived()
		}},
		{name: "unloading everything", mode: source.OnDemand, needs: []Capability{Subscriptions}, play: func(w *world) {
			open := w.warmUnloadable(w.Shapes)
			for i, s := range open {
				n := w.backend.Acquired()
				w.require(n > 0, atUnload, "the adapter holds %d subscriptions while %v are demanded", n, open[i:])
				w.unload(s)
			}
			n := w.backend.Acquired()
			w.require(n == 0, atUnload, "the adapter holds %d subscriptions while nothing is demanded", n)
			w.apply(w.During...)
			w.arrived()
		}},
	}
}

// warmUnloadable starts a run that evicts each subset as soon as it is idle. It does that only
// while a row is stored, so the shapes that it opens and returns end with one that has a row.
func (w *world) warmUnloadable(shapes []shape) []shape {
	w.options = append(w.options, cache.SubsetBytes(1))
	w.apply(change{Num: hot, Group: 1, Pos: 1, Parent: 3})
	shapes = append(slices.DeleteFunc(slices.Clone(shapes), func(s shape) bool { return s == oneRow }), oneRow)
	w.warm(shapes...)
	return shapes
}

// unload ends a shape's demands, and returns once the source has been told of their eviction.
func (w *world) unload(s shape) {
	w.drop(s)
	// The wait makes the run store its demands before they are ended.
	w.do("WaitFresh", w.run.WaitFresh)
	w.until("idle subsets to be evicted", func() bool {
		info, err := w.db.Inspect(w.t.Context())
		w.must(err)
		return !slices.ContainsFunc(info.Generations, func(g cache.GenerationInfo) bool {
			return slices.ContainsFunc(g.Subsets, func(s cache.SubsetInfo) bool { return s.Demands == 0 })
		})
	})
	w.fresh()
}
