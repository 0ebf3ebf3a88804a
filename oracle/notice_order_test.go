package oracle

// RouteByID: a notice takes effect only if its physical ID is the one that the run is bound to.
// Versions are compared only within one physical ID.
// AtomicCommit: each commit and each reset has one notice, with its version and its keys.
//
// A writer fills one head after another, and the notices that the engine emits for it are kept. A
// run that rotates and rejoins as it pleases is given any of them, in any order, any number of
// times. At the end it reads the change log, which must make up for those that it never got.

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/notice"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/source"
)

func TestNoticeOrder(t *testing.T) {
	commit, reset, rotate, rejoin := event{Is: "commit"}, event{Is: "reset"}, event{Is: "rotate"}, event{Is: "rejoin"}
	deliver := func(age int) event { return event{Is: "deliver", Age: age} }
	verify(t, campaign.Property[events]{
		Name: "persistence.notice-order",
		Seed: 2089,
		Runs: 40,
		Fixed: []events{
			{commit, commit, reset, commit, deliver(2), deliver(2), deliver(3)},
			{commit, commit, rotate, commit, deliver(1), deliver(0), deliver(2), rotate, deliver(0), reset, deliver(0)},
			{commit, commit, rejoin, deliver(0), commit, deliver(0)},
		},
		Generate: eventLists,
		Reach: campaign.Reach{Fixed: 3, States: []campaign.State{
			{Name: "late", Min: 5},
			{Name: "late, with a higher version", Min: 10},
			{Name: "doubled", Min: 10},
			{Name: "reordered", Min: 10},
			{Name: "dropped", Min: 10},
			{Name: "several rotations", Min: 10},
		}},
		Check: func(t *campaign.T, h events) error {
			return h.model(t.Visit).compare(h.drive(newRig(t)))
		},
	})
}

// Grammar

type event struct {
	// Is "commit" or "reset" by the writer; "rotate" or "rejoin" (claim the head anew) by the run;
	// or "deliver".
	Is string
	// Age picks the notice to deliver: 0 is the newest. It wraps around.
	Age int `json:",omitempty"`
}

type events []event

var eventLists = rapid.Map(rapid.SliceOfN(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) event {
	e := event{Is: rapid.SampledFrom([]string{"commit", "deliver", "rotate", "deliver", "reset", "rejoin", "commit", "deliver"}).Draw(t, "is")}
	if e.Is == "deliver" {
		e.Age = rapid.IntRange(0, 6).Draw(t, "age")
	}
	return e
}), 1, 12), 1, 8), func(lists [][]event) events { return slices.Concat(lists...) })

func (e event) pick(emitted int) int { return emitted - 1 - e.Age%emitted }

// Model

// A hint is a notice. Generations are numbered from 1.
type hint struct {
	Generation, Version int
	Kind                string
	Key                 string // empty if any row may have changed
}

type traffic struct{ emitted, applied, recovered []hint }

func (h events) model(visit func(string)) (want traffic) {
	generation, version, seen := 1, 0, 0
	delivered := map[hint]bool{}
	for i, e := range h {
		switch {
		case e.Is == "commit" && version > 0:
			version++
			want.emitted = append(want.emitted, hint{generation, version, "commit", fmt.Sprint(i)})
		case e.Is == "commit", e.Is == "reset": // a generation's first write has to be a reset
			version++
			want.emitted = append(want.emitted, hint{generation, version, "reset", ""})
		case e.Is == "rotate":
			if generation, version, seen = generation+1, 0, 0; generation > 2 {
				visit("several rotations")
			}
		case e.Is == "rejoin":
			seen = version
		case len(want.emitted) > 0:
			n := want.emitted[e.pick(len(want.emitted))]
			if state := n.fault(generation, seen, delivered[n]); state != "" {
				visit(state)
			}
			if delivered[n] = true; n.Generation == generation && n.Version > seen {
				if n.Version > seen+1 {
					n.Key = "" // the notices in between are lost, and their keys with them
				}
				seen, want.applied = n.Version, append(want.applied, n)
			}
		}
	}
	if want.recovered = want.emitted[len(want.emitted)-(version-seen):]; version > seen {
		visit("dropped")
	}
	return want
}

func (n hint) fault(generation, seen int, again bool) string {
	switch {
	case n.Generation != generation && n.Version > seen:
		return "late, with a higher version"
	case n.Generation != generation:
		return "late"
	case again:
		return "doubled"
	case n.Version != seen+1:
		return "reordered"
	}
	return ""
}

// Driver

func (h events) drive(r *rig) (saw traffic) {
	run := r.openSession(source.Eager, lifetime, slog.DiscardHandler, nil)
	do(run.Open(r.ctx))
	db := r.open(nil)
	writer := must(db.Claim(r.ctx, collection, identity))
	numbers := map[string]int{writer.Generation().PhysicalID: 1}
	var emitted []notice.Notice
	note := func(into *[]hint) func(notice.Notice) {
		return func(n notice.Notice) {
			*into = append(*into, hint{numbers[n.PhysicalID], int(n.Version), map[bool]string{false: "commit", true: "reset"}[n.Reset], strings.Join(n.Keys[""], " ")})
		}
	}
	for i, e := range h {
		switch {
		case e.Is == "commit", e.Is == "reset":
			emitted = append(emitted, r.emit(writer, e.Is, stamped("written", fmt.Sprint(i))))
			note(&saw.emitted)(emitted[len(emitted)-1])
		case e.Is == "rotate":
			do(run.Rotate(r.ctx))
			writer = must(db.Claim(r.ctx, collection, identity))
			numbers[writer.Generation().PhysicalID] = len(numbers) + 1
		case e.Is == "rejoin":
			do(run.Open(r.ctx))
		case len(emitted) > 0:
			run.Router.Route(emitted[e.pick(len(emitted))], note(&saw.applied))
		}
	}
	for _, n := range r.unrouted(run) {
		run.Router.Route(n, note(&saw.recovered))
	}
	return saw
}

// emit writes rows, and returns the notice that the engine gives for it.
func (r *rig) emit(writer *cache.Claim, kind string, rows stamps) notice.Notice {
	if kind == "reset" || must(writer.Resume(r.ctx)).Version == 0 {
		r.load(writer, contents{Rows: rows})
	} else {
		do(must(writer.Lead(r.ctx)).Commit(r.ctx, cache.Commit{Changes: puts(rows)}))
	}
	for n, err := range writer.Notices(r.ctx) {
		do(err)
		return n
	}
	panic("notices ended without an error")
}

func (r *rig) unrouted(s *session.Session) (notices []notice.Notice) {
	do(s.Binding().Read(r.ctx, func(a admit.Admission) (err error) {
		_, notices, err = s.Unrouted(a)
		return err
	}))
	return notices
}

// Comparison

func (want traffic) compare(saw traffic) error {
	switch {
	case !slices.Equal(saw.emitted, want.emitted):
		return campaign.Violated("AtomicCommit", "the notices emitted are %v, want %v", saw.emitted, want.emitted)
	case !slices.Equal(saw.applied, want.applied):
		return campaign.Violated("RouteByID", "the notices applied are %v, want %v", saw.applied, want.applied)
	case !slices.Equal(saw.recovered, want.recovered):
		return campaign.Violated("RouteByID", "the change log then gave %v, want %v", saw.recovered, want.recovered)
	}
	return nil
}
