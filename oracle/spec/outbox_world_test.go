package spec

import (
	"context"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/source"
)

// The routes of tla/Outbox.tla.
const (
	pushing = "push"
	calling = "call"
)

// An outboxWorld is a file, its copies and a server, for tla/Outbox.tla.
type outboxWorld struct {
	t     *testing.T
	ctx   context.Context
	route string
	clock *clock.Mock
	files []*outboxFile
	log   map[string][]transaction // by scope

	made      int
	attempted bool
	clients   map[string]int // the file in which each was first seen
	now       outboxState
}

type outboxFile struct {
	store *session.Store
	gens  []*viewer
}

// A viewer is a generation, with the run that has claimed and leads it, if there is one.
type viewer struct {
	scope, physicalID string
	log               []transaction // stands for its token
	session           *session.Session
	term              session.Term
	pull              *pull
}

func newOutboxWorld(t *testing.T, route string) *outboxWorld {
	w := &outboxWorld{
		t: t, ctx: inStep(context.Background()), route: route, clock: clock.NewMock(),
		log: map[string][]transaction{}, clients: map[string]int{},
	}
	w.open(filepath.Join(t.TempDir(), "cache.db"))
	return w
}

func (w *outboxWorld) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *outboxWorld) open(path string) *outboxFile {
	store, err := session.Open(w.ctx, path, sqlite.Config{Connector: newGate}, w.clock, slog.New(slog.DiscardHandler))
	w.must(err)
	f := &outboxFile{store: store}
	w.files = append(w.files, f)
	w.t.Cleanup(func() {
		for _, g := range f.gens {
			if g.session != nil {
				w.must(g.session.Release(w.ctx))
			}
		}
		w.must(store.Close())
	})
	return f
}

// step takes one action of the spec in the engine, and returns what it did.
func (w *outboxWorld) step(c outboxCall) outboxLine {
	w.t.Helper()
	outboxActions[c.Action].take(w, c)
	before := w.now
	w.now = w.observe()
	return outboxLine{c, w.now.since(before)}
}

func (w *outboxWorld) file(c outboxCall) *outboxFile { return w.files[c.File-1] }
func (w *outboxWorld) gen(c outboxCall) *viewer      { return w.file(c).gens[c.Gen-1] }

// head returns the number of a scope's newest generation, or 0.
func (f *outboxFile) head(scope string) int {
	for i, g := range slices.Backward(f.gens) {
		if g.scope == scope {
			return i + 1
		}
	}
	return 0
}

// hold claims a scope's head for g, or else a generation that replaces it.
func (w *outboxWorld) hold(f *outboxFile, g *viewer, rotate bool) {
	const forever = 1000 * time.Hour
	s, err := session.New(f.store, session.Config{
		Fingerprint: generation.Fingerprint{Collection: "todos", Scope: g.scope, Identity: "spec", Mode: source.Eager},
		Server:      outbox.Server{Name: "spec"}, Pushes: w.route == pushing, Groups: w.route == pushing,
		Lifetime: forever, Lease: forever,
	})
	w.must(err)
	w.must(s.Open(w.ctx))
	if rotate {
		w.must(s.Rotate(w.ctx))
	}
	g.session, g.physicalID = s, s.Binding().Generation.PhysicalID
	g.term, err = s.Binding().Lead(w.ctx)
	w.must(err)
}

func (w *outboxWorld) create(c outboxCall) {
	f, g := w.file(c), &viewer{scope: c.Arg}
	w.hold(f, g, f.head(c.Arg) > 0)
	f.gens = append(f.gens, g)
}

func (w *outboxWorld) claim(c outboxCall)   { w.hold(w.file(c), w.gen(c), false) }
func (w *outboxWorld) reclaim(c outboxCall) { w.must(w.file(c).store.Reclaim(w.ctx)) }

func (w *outboxWorld) leave(c outboxCall) {
	g := w.gen(c)
	w.must(g.session.Release(w.ctx))
	g.session, g.pull = nil, nil
}

func (w *outboxWorld) copy(c outboxCall) {
	from, path := w.file(c), filepath.Join(w.t.TempDir(), strconv.Itoa(len(w.files))+".db")
	w.must(from.store.Backup(w.ctx, path))
	to := w.open(path)
	for _, g := range from.gens {
		to.gens = append(to.gens, &viewer{scope: g.scope, physicalID: g.physicalID, log: g.log})
	}
}
