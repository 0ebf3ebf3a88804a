package spec

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/source"
)

// The constants of tla/Lines.cfg.
const (
	runs     = 3
	keys     = 2
	lifetime = 2 * tick
	tick     = 100 * time.Millisecond
)

// modes maps the names of files to the modes that they are about.
var modes = map[string]source.Mode{"eager": source.Eager, "on-demand": source.OnDemand}

// A world is one file, one clock and the runs, each with connections of its own.
type world struct {
	t       *testing.T
	ctx     context.Context
	mode    source.Mode
	path    string
	clock   *clock.Mock
	ticked  bool // so the clock may step back
	janitor *session.Store
	runs    [runs + 1]run // from 1, as in the spec
	values  int           // written so far, so that each commit changes its row

	physicalIDs []string        // in the order in which the file has shown them
	claimIDs    map[slot]string // the last claim that the engine gave for each slot
	now         state
}

// A slot is one of a run's two claims.
type slot struct {
	run  int
	name string
}

// A run holds what the engine has handed to it. It is zero while the run is down.
type run struct {
	session *session.Session
	back    *session.Binding
	ticket  int64 // asked under that claim
	term    session.Term
	wants   keySet
	fetch   *fetch
	reset   *reset
	read    *read
	inbox   *notice.Notice
}

type fetch struct {
	term   session.Term
	ticket int64
	key    int // 0 in a pull
	subset demand.Subset
}

type reset struct {
	term   session.Term
	ticket int64
	staged keySet
}

type read struct {
	rows   keySet
	finish func() error
}

func newWorld(t *testing.T, mode source.Mode) *world {
	w := &world{
		t: t, ctx: inStep(context.Background()), mode: mode,
		path: filepath.Join(t.TempDir(), "cache.db"), clock: clock.NewMock(), claimIDs: map[slot]string{},
	}
	w.janitor = w.openStore()
	t.Cleanup(func() {
		for r := range w.runs {
			if w.runs[r].up() {
				w.must(w.crash(call{Run: r}))
			}
		}
		w.must(w.janitor.Close())
	})
	w.now = w.observe()
	return w
}

func (w *world) openStore() *session.Store {
	file, err := session.Open(w.ctx, w.path, sqlite.Config{Connector: newGate}, w.clock, slog.New(slog.DiscardHandler))
	w.must(err)
	return file
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// step takes one action of the spec in the engine, and returns what it did.
func (w *world) step(c call) line {
	w.t.Helper()
	a := actions[c.Action]
	if !a.possible(w, c) {
		w.t.Fatalf("the engine's state does not allow [%v]", c)
	}
	outcome, before := w.outcome(a.take(w, c)), w.now
	w.now = w.observe()
	return line{c, outcome, w.now.since(before)}
}

var errIgnored = errors.New("the router did not apply the notice")

func (w *world) outcome(err error) string {
	switch {
	case errors.Is(err, claim.ErrExpired):
		return "expired"
	case errors.Is(err, generation.ErrFenced):
		return "fenced"
	case errors.Is(err, generation.ErrFollower):
		return "follows"
	case errors.Is(err, errIgnored):
		return "ignored"
	}
	w.must(err)
	return "ok"
}

func (r *run) up() bool { return r.session != nil }

func (r *run) binding() *session.Binding { return r.session.Binding() }

// believes reports whether the run has been given a term under its present claim.
func (r *run) believes() bool { return r.up() && r.term.Binding == r.binding() }
