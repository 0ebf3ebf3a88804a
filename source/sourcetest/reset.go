package sourcetest

import (
	"context"
	"errors"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

// AtomicReset: readers see the old rows or the new, whole. The model allows no mix of the two.
func resetScenes() []scene {
	var scenes []scene
	for _, cause := range []struct {
		name  string
		needs []Capability
	}{{"a server's reset", []Capability{Resets}}, {"a resync", nil}} {
		byServer := cause.needs != nil
		scenes = append(scenes,
			scene{name: cause.name + " that is cut off", needs: cause.needs, stages: []stage{beforeResponse, midBody}, play: func(w *world) { w.cutReset(byServer) }},
			scene{name: cause.name + " whose second write fails", needs: cause.needs, play: func(w *world) { w.failReset(byServer) }},
		)
	}
	return scenes
}

// replace changes every row while the source cannot look, and begins the reset.
func (w *world) replace(byServer bool) *task {
	w.gate.hold(beforeRequest)
	var writes []func() (source.Receipt, error)
	w.update(func() {
		rows := w.edit()
		for _, row := range everything.answer(rows) {
			writes = append(writes, w.plan(rows, change{Num: row.Num, Group: row.Group, Pos: row.Pos, Parent: row.Parent}))
		}
		for _, c := range w.During {
			writes = append(writes, w.plan(rows, c))
		}
		w.model.add(rows, true)
	})
	for _, write := range writes {
		w.write(write)
	}
	begin := w.run.Resync
	if byServer {
		begin = w.expectStartOver(w.run)
		w.reset()
	}
	// A response already on its way shows a state between the old rows and the new, so it is cut off.
	w.cut()
	w.gate.hold(w.Stage)
	return w.begin("the reset", begin)
}

// expectStartOver returns a WaitFresh that fails unless the source has started over by its end.
func (w *world) expectStartOver(run *cache.Run) func(context.Context) error {
	var before int
	w.update(func() { before = w.spy.startOvers })
	return func(ctx context.Context) error {
		if err := run.WaitFresh(ctx); err != nil || w.is(func() bool { return w.spy.startOvers > before }) {
			return err
		}
		return errors.New("the source did not start over after Backend.Reset")
	}
}

// cutReset cuts the connection once the reset has written a row, or sooner, at the hold
// that the history names.
func (w *world) cutReset(byServer bool) {
	w.warm(w.Shapes...)
	resetting := w.replace(byServer)
	var before int
	w.update(func() { before = w.spy.rows })
	for holds := 0; w.reach(resetting.ended) != nil; holds++ {
		w.arrived()
		w.betweenSteps()
		if w.is(func() bool { return w.spy.rows > before }) || w.Passes > 0 && holds == w.Passes-1 {
			w.cut()
			break
		}
		w.gate.hold(w.Stage)
	}
	w.release()
	w.wait(resetting)
}

func (w *world) failReset(byServer bool) {
	w.warm(w.Shapes...)
	w.update(func() { w.spy.failAt = w.spy.rows + 2 })
	resetting := w.replace(byServer)
	w.await("the reset", func() bool { return resetting.done || w.spy.rows >= w.spy.failAt })
	if w.is(func() bool { return w.spy.rows >= w.spy.failAt }) {
		w.arrived()
	}
	w.update(func() { w.spy.failAt, w.disturbed = 0, true })
	w.wait(resetting)
}
