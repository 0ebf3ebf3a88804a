package simulation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/cache"
)

// A screen is a live query. The sim's mutex guards its fields.
type screen struct {
	question
	number  int
	style   style
	moves   int           // how often a window is still to be moved
	moved   bool          // since its last result, so it may be waiting for rows
	unsaved bool          // a row that it shows is marked
	pace    time.Duration // how long the app takes over each result
	last    string        // the result that it shows, or "" if none
	hide    context.CancelFunc
}

// A style is the call that a screen makes.
type style int

const (
	results style = iota
	diffs
	window
	first
	reactions
	liveSQL
)

// mostScreens is how many live queries a process has at most.
const mostScreens = 3

func (l *life) watch(step Step, number int) {
	s := l.sim
	shown := &screen{question: s.questionOf(step), number: number, pace: nth(step.C, 0, 0, 0, 150*time.Millisecond)}
	shown.style = nth(step.B/3+step.C, results, results, diffs, diffs, window, window, first, reactions, liveSQL)
	switch shown.style {
	case diffs, reactions:
		shown.unordered = true
	case window:
		shown.moves = 3
	case first:
		shown.Query = shown.Limit(1)
	case liveSQL:
		shown.question = s.sqlQuestionOf(step)
	case results:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(l.screens) < mostScreens && l.current == l {
		l.screens = append(l.screens, shown)
		l.show(shown)
	}
}

func (l *life) unwatch(step Step) {
	l.sim.mu.Lock()
	defer l.sim.mu.Unlock()
	if len(l.screens) > 0 {
		i := step.A % len(l.screens)
		l.screens[i].hide()
		if l.sim.World.partial() && l.sim.SubsetBytes == 1 && step.B%4 > 0 && l.current == l {
			// The app draws the screen anew, and so demands a subset just as that is being evicted.
			again := *l.screens[i]
			l.screens[i] = &again
			l.showAfter(&again, time.Duration(step.C)*40*time.Microsecond)
			return
		}
		l.screens = slices.Delete(l.screens, i, i+1)
	}
}

// show follows a screen's query, and starts it again after an error has ended it. The caller holds the mutex.
func (l *life) show(shown *screen) { l.showAfter(shown, 0) }

func (l *life) showAfter(shown *screen, delay time.Duration) {
	ctx, hide := context.WithCancel(asCall(l.ctx, shown.number))
	shown.last, shown.hide = "", hide
	l.calls.Go(func() {
		defer hide()
		if delay > 0 {
			l.pause(ctx, delay)
		}
		for l.gate(ctx, "watch"); ctx.Err() == nil; l.pause(ctx, 200*time.Millisecond) {
			l.follow(ctx, shown)
		}
	})
}

// follow runs a live query until it ends, and judges each result.
func (l *life) follow(ctx context.Context, shown *screen) {
	s := l.sim
	began, view := l.now(), viewOf(l.run, shown.question)
	take := func(got []result, err error) {
		switch {
		case err == nil:
			l.judge(began, shown.question, got)
			s.reach(Watched)
		case ctx.Err() == nil:
			l.excuseRead(shown.question, err)
		}
		s.display(shown, got, err)
		l.pause(ctx, shown.pace)
		began = l.now()
	}
	rows := map[string]result{}
	switch shown.style {
	case results:
		for got, err := range view.Watch(ctx, shown.Query) {
			take(got, err)
		}
	case diffs:
		for changes, err := range view.Diffs(ctx, shown.Query) {
			for _, d := range changes {
				l.applyDiff(rows, d)
			}
			take(slices.Collect(maps.Values(rows)), err)
		}
	case window:
		w := view.Window(shown.Query)
		for got, err := range w.Watch(ctx) {
			take(got, err)
			s.scroll(shown, w)
		}
	case first:
		for r, err := range view.WatchFirst(ctx, shown.Query) {
			if r == nil {
				take(nil, err)
			} else {
				take([]result{*r}, err)
			}
		}
	case liveSQL:
		for got, err := range cache.WatchSQL[result](ctx, l.db, shown.statement, nil) {
			take(got, err)
		}
	case reactions:
		take(nil, view.React(ctx, shown.Query, l.reactions(shown)))
	}
}

// display records what a screen shows now, which after an error is nothing.
func (s *sim) display(shown *screen, got []result, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	shown.last, shown.unsaved = shown.spell(got), slices.ContainsFunc(got, func(r result) bool { return r.Unsaved })
	shown.moved = false
	if err != nil {
		shown.last = ""
	}
}

// scroll moves a window, between two of its results.
func (s *sim) scroll(shown *screen, w *cache.Window[result]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if shown.moves == 0 {
		return
	}
	shown.moves--
	d := dice{mix(s.Seed, uint64(shown.number), uint64(shown.moves))}
	offset, limit := d.roll(3), 1+d.roll(4)
	shown.Query, shown.moved = shown.Offset(offset).Limit(limit), true
	s.fail(w.Move(offset, limit))
}

// reactions keeps a screen by callbacks. Those do not say where one result ends, so the rows are
// judged only once they have come to rest.
func (l *life) reactions(shown *screen) cache.Effects[result] {
	rows, ready := map[string]result{}, false
	display := func() {
		if ready {
			l.sim.display(shown, slices.Collect(maps.Values(rows)), nil)
		}
	}
	apply := func(kind cache.DiffKind, key string, old, now result) {
		l.applyDiff(rows, cache.Diff[result]{Kind: kind, Key: key, Old: old, New: now})
		display()
	}
	return cache.Effects[result]{
		Enter:  func(now result) { apply(cache.Entered, now.key(), result{}, now) },
		Update: func(old, now result) { apply(cache.Updated, now.key(), old, now) },
		Leave:  func(old result) { apply(cache.Left, old.key(), old, result{}) },
		Ready: func() {
			ready = true
			display()
		},
	}
}

func (l *life) applyDiff(rows map[string]result, d cache.Diff[result]) {
	old, held := rows[d.Key]
	if held != (d.Kind != cache.Entered) || held && old.String() != d.Old.String() {
		l.sim.violated(LiveResult, "%s is told that %q has %s from %v, and it holds %v", l.name, d.Key, d.Kind, d.Old, old)
	}
	rows[d.Key] = d.New
	if d.Kind == cache.Left {
		delete(rows, d.Key)
	}
}
