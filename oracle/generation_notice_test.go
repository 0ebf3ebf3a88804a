package oracle

// RouteByID: a notice takes effect only if, under the apply mutex, its physical ID is the one that
// the run is bound to. Versions are compared only within one physical ID.
// ReloadDemands: after a rotation each active demand is requested once against the new generation,
// and no retired row is visible.
//
// A managed run with one demand has read a notice from the change log, and is held just short of
// routing it. The run rotates, and its source fills the new generation. Only then does the old
// notice get its turn.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/live"
	reads "github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/run"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestGenerationNotice(t *testing.T) {
	verify(t, campaign.Property[lateNotice]{
		Name: "persistence.generation-notice",
		Seed: 2069,
		Runs: 24,
		Fixed: []lateNotice{
			{OldNotice: "commit", OldVersion: 1, NewVersion: 3, NewNotice: true},
			{OldNotice: "commit", OldVersion: 10, NewVersion: 1, NewNotice: true},
			{OldNotice: "reset", OldVersion: 1, NewVersion: 3, NewNotice: true},
			{OldNotice: "reset", OldVersion: 10, NewVersion: 1, NewNotice: true},
		},
		Generate: lateNotices,
		Reach: campaign.Reach{Fixed: 4, States: []campaign.State{
			{Name: "old commit", Min: 4},
			{Name: "old reset", Min: 4},
			{Name: "old version below the new", Min: 3},
			{Name: "old version above the new", Min: 3},
		}},
		Check: func(t *campaign.T, h lateNotice) error {
			for _, state := range h.states() {
				t.Visit(state)
			}
			return h.model().compare(h.drive(newRig(t)))
		},
	})
}

// Grammar

type lateNotice struct {
	OldNotice  string // the kind of the notice that is queued, or "absent"
	OldVersion int    // where the old generation ends
	NewVersion int    // where the new one has got to when the old notice has its turn
	NewNotice  bool   // whether the new generation's notices then have theirs
}

var lateNotices = rapid.Custom(func(t *rapid.T) lateNotice {
	return lateNotice{
		OldNotice:  rapid.SampledFrom([]string{"absent", "commit", "reset"}).Draw(t, "old notice"),
		OldVersion: rapid.SampledFrom([]int{1, 10}).Draw(t, "old version"),
		NewVersion: rapid.SampledFrom([]int{1, 3}).Draw(t, "new version"),
		NewNotice:  rapid.Bool().Draw(t, "new notice"),
	}
})

func (h lateNotice) states() (states []string) {
	if h.OldNotice == "absent" {
		return nil
	}
	if h.OldVersion < h.NewVersion {
		states = append(states, "old version below the new")
	}
	if h.NewNotice && h.OldVersion > h.NewVersion {
		states = append(states, "old version above the new")
	}
	return append(states, "old "+h.OldNotice)
}

// rowsAt returns the server's rows at a version of the "old" or the "new" generation.
func rowsAt(generation string, version int) stamps {
	return stamps{generation: fmt.Sprint("v", version)}
}

// Model

// A mark is a version of the "old" or the "new" generation.
type mark struct {
	Generation string
	Version    int
}

// sinceRotation is what a run does from when it is bound to the new generation.
type sinceRotation struct {
	afterOldTurn mark     // the last version seen, once the old notice has had its turn
	atEnd        mark     // and once everything has
	applied      []mark   // the notices that took effect
	loads        []string // what the source was asked for
	found        stamps   // by a read, after the old notice's turn
	rereads      []string // the generation of each snapshot that the live query took
	watched      []stamps // its result each time that it was woken
}

func (h lateNotice) model() sinceRotation {
	want := sinceRotation{
		afterOldTurn: mark{"new", 0}, atEnd: mark{"new", 0}, loads: []string{everything}, found: rowsAt("new", h.NewVersion),
	}
	reread := func(version int) {
		want.rereads, want.watched = append(want.rereads, "new"), append(want.watched, rowsAt("new", version))
	}
	if h.NewVersion > 1 {
		reread(h.NewVersion - 1) // for the rotation itself
	}
	if h.NewNotice {
		for version := 1; version <= h.NewVersion; version++ {
			want.applied = append(want.applied, mark{"new", version})
		}
		want.atEnd = mark{"new", h.NewVersion}
		reread(h.NewVersion)
	}
	return want
}

// Driver

// A noticeRun is a managed on-demand run whose observer takes a step only when it is told to.
type noticeRun struct {
	*rig
	*run.Run
	line     line
	nextLoad chan func() // to run when the source is next asked for a subset
	observer *heldObserver
	log      noticeLog
	watcher  *live.Subscription
	reader   onceReader
	saw      sinceRotation
}

func (h lateNotice) drive(r *rig) sinceRotation {
	n := startNoticeRun(r)
	n.fill(mark{"old", h.OldVersion}, h.OldNotice, n.demand, n.observer.catchUp)
	must(n.watcher.Next(r.ctx))
	if h.OldNotice == "absent" {
		n.observer.catchUp()
	} else {
		n.observer.queue()
	}

	n.log.take()
	n.line.asked()
	n.fill(mark{"new", h.NewVersion}, "commit", n.rotate, n.reread)

	n.observer.look() // the old notice's turn
	n.saw.afterOldTurn, n.saw.found = n.position(), n.find()
	if h.NewNotice {
		if n.observer.look(); n.position() == (mark{"new", h.NewVersion}) && n.position() != n.saw.afterOldTurn {
			n.reread()
		}
		n.observer.catchUp() // a loop of notices would show here
	}
	n.saw.atEnd = n.position()
	for _, applied := range n.log.take() {
		n.saw.applied = append(n.saw.applied, mark{n.name(applied.Generation), applied.Version})
	}

	n.observer.release()
	do(n.WaitFresh(r.ctx)) // and a loop of requests here
	n.saw.loads, _ = n.line.asked()
	return n.saw
}

func startNoticeRun(r *rig) *noticeRun {
	n := &noticeRun{rig: r, nextLoad: make(chan func(), 1), observer: holdObserver(r)}
	n.line = line{server: &enginetest.Server{}, mode: source.OnDemand, before: func(_ context.Context, call enginetest.Call) error {
		if call.Subset != nil && len(n.nextLoad) > 0 {
			(<-n.nextLoad)()
		}
		return nil
	}}
	s := r.openSession(source.OnDemand, lifetime, &n.log, func(ctx context.Context, s sqltap.Statement, run func() error) error {
		switch hook, tapped := ctx.Value(tapped{}).(sqltap.Hook); {
		case tapped:
			return hook(ctx, s, run)
		case approachesHead(s):
			return errStayPrivate
		}
		return n.observer.hook(statement{s}, run)
	})
	src, env := n.line.source(), source.Env{Clock: r.clock, Logger: slog.New(slog.DiscardHandler)}
	n.Run = must(run.Start(r.ctx, s, run.Config{Feed: feed.Config{Source: src, Info: must(src.Describe()), Env: env, SubsetBytes: 1 << 20}}))
	n.reader.Reader = must(n.LiveReader(reads.Request{}))
	n.watcher = live.Watch(&n.reader, func() query.Query { return demandFor(everything) }, false)
	r.closers = append(r.closers, func() { do(n.Close()) }, n.watcher.Close, n.observer.release)
	n.observer.attach(s.Store.Bell)
	return n
}

func (n *noticeRun) demand() {
	must(n.LiveReader(reads.Request{})).Keep(map[live.Need]int{{Key: demand.KeyOf(demandFor(everything))}: 1})
}

// rotate makes the run rotate as it does in production: its claim expires beside a warm peer.
func (n *noticeRun) rotate() {
	do(n.openSession(source.OnDemand, peerLifetime, slog.DiscardHandler, nil).Open(n.ctx))
	n.setClock(epoch + lifetime)
}

// fill has the source bring a generation up to a mark, the last step by a commit or a reset.
// begin leads to the demand's load, which is version 1. beforeLast runs between two versions.
func (n *noticeRun) fill(last mark, kind string, begin, beforeLast func()) {
	for version := 1; version <= last.Version; version++ {
		changes := append([]source.Change{enginetest.Delete("old")}, puts(rowsAt(last.Generation, version))...)
		change := func() { n.line.server.Commit(changes...) }
		if version == last.Version && kind == "reset" {
			change = func() { n.line.server.StartOver(changes...) }
		}
		switch version {
		case 1:
			n.nextLoad <- change
			begin()
		case last.Version:
			beforeLast()
			change()
		default:
			change()
		}
		n.await(fmt.Sprint(last.Generation, " version ", version), func() bool {
			generations := n.file().generations
			g := generations[len(generations)-1]
			return g.Contents.Version == version && maps.Equal(g.Contents.Rows, rowsAt(last.Generation, version))
		})
	}
}

func (n *noticeRun) name(physicalID string) string {
	return []string{"old", "new"}[slices.Index(n.file().physicalIDs, physicalID)]
}

func (n *noticeRun) position() mark {
	physicalID, version := n.Session().Router.Position()
	return mark{n.name(physicalID), int(version)}
}

func (n *noticeRun) find() (found stamps) {
	do(n.Read(n.ctx, reads.Request{}, func(s reads.Copies) error {
		results, err := live.Evaluate(n.ctx, s, demandFor(everything), false)
		found = stampsOfResults(results)
		return err
	}))
	return found
}

// tapped is the context key of a hook for one call's statements.
type tapped struct{}

// A onceReader does not let a live query wait again once it has read.
type onceReader struct {
	live.Reader
	hasRead bool
}

func (r *onceReader) Read(ctx context.Context, fn func(reads.Copies) error) error {
	r.hasRead = true
	return r.Reader.Read(ctx, fn)
}

func (r *onceReader) Wait(ctx context.Context) error {
	if r.hasRead {
		return context.Canceled
	}
	return r.Reader.Wait(ctx)
}

// reread lets a live query that has been woken read once.
func (n *noticeRun) reread() {
	n.reader.hasRead = false
	_, err := n.watcher.Next(context.WithValue(n.ctx, tapped{}, sqltap.Hook(func(_ context.Context, s sqltap.Statement, run func() error) error {
		if (statement{s}).readsPosition() {
			n.saw.rereads = append(n.saw.rereads, n.name(fmt.Sprint(s.Args[0].Value)))
		}
		return run()
	})))
	if !errors.Is(err, context.Canceled) {
		do(err)
	}
	n.saw.watched = append(n.saw.watched, stampsOfResults(n.watcher.Results()))
}

func stampsOfResults(results []*live.Result) stamps {
	s := stamps{}
	for _, r := range results {
		s[r.Key] = decode(r.Value).Stamp
	}
	return s
}

// Comparison

func (want sinceRotation) compare(saw sinceRotation) error {
	switch {
	case !slices.Equal(saw.applied, want.applied):
		return campaign.Violated("RouteByID", "the notices applied are %v, want %v", saw.applied, want.applied)
	case saw.afterOldTurn != want.afterOldTurn || saw.atEnd != want.atEnd:
		return campaign.Violated("RouteByID", "the last version seen is %v and then %v, want %v and then %v",
			saw.afterOldTurn, saw.atEnd, want.afterOldTurn, want.atEnd)
	case !slices.Equal(saw.rereads, want.rereads):
		return campaign.Violated("RouteByID", "the live query read %q, want %q", saw.rereads, want.rereads)
	case !slices.Equal(saw.loads, want.loads):
		return campaign.Violated("ReloadDemands", "the source was asked for %q, want %q", saw.loads, want.loads)
	case !maps.Equal(saw.found, want.found):
		return campaign.Violated("ReloadDemands", "a read found %v, want %v", saw.found, want.found)
	case !slices.EqualFunc(saw.watched, want.watched, maps.Equal):
		return campaign.Violated("ReloadDemands", "the live query shows %v, want %v", saw.watched, want.watched)
	}
	return nil
}
