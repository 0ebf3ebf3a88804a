package spec

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// What a recording of the outbox keeps within.
const (
	outboxTraces = 30 // for each route
	outboxSteps  = 50
	maxFiles     = 2
	maxGens      = 4
	maxMutations = 7 // a keySet has no room for more
)

var outboxActions = map[string]struct {
	weight int
	take   func(*outboxWorld, outboxCall)
}{
	"Other":   {2, (*outboxWorld).other},
	"Restore": {6, (*outboxWorld).restore},
	"Copy":    {1, (*outboxWorld).copy},
	"Create":  {1, (*outboxWorld).create},
	"Claim":   {6, (*outboxWorld).claim},
	"Reclaim": {2, (*outboxWorld).reclaim},
	"Leave":   {1, (*outboxWorld).leave},
	"Enqueue": {3, (*outboxWorld).enqueue},
	"Chase":   {1, (*outboxWorld).chase},
	"Commit":  {6, (*outboxWorld).commit},
	"Send":    {2, (*outboxWorld).send},
	"Pull":    {3, (*outboxWorld).pull},
}

// choices lists each call that a client or the server could make now, as often as its weight.
func (w *outboxWorld) choices(scopes []string) (choices []outboxCall) {
	offer := func(possible bool, action string, file, gen int, args ...string) {
		if len(args) == 0 {
			args = []string{""}
		}
		for _, arg := range args {
			if possible {
				choices = append(choices, slices.Repeat([]outboxCall{{action, file, gen, arg}}, outboxActions[action].weight)...)
			}
		}
	}
	pulling := false
	for i, f := range w.files {
		file, garbage := i+1, []int{}
		offer(len(w.files) < maxFiles && w.made > 0, "Copy", file, 0)
		offer(len(f.gens) < maxGens, "Create", file, 0, scopes...)
		for j, g := range f.gens {
			gen := j + 1
			if g.session == nil {
				offer(f.head(g.scope) == gen, "Claim", file, gen)
				if f.head(g.scope) != gen && w.now.stored(file, gen) {
					garbage = append(garbage, gen)
				}
				continue
			}
			m, unsent := w.next(outboxCall{File: file, Gen: gen})
			offer(true, "Leave", file, gen)
			offer(true, "Chase", file, gen)
			offer(w.made < maxMutations, "Enqueue", file, gen)
			offer(unsent, "Send", file, gen, "dropped", "unanswered")
			offer(unsent && w.transactionOf(g.scope, m) == 0, "Send", file, gen, "refused")
			offer(unsent && w.route == pushing, "Send", file, gen, "number", "number", "number")
			offer(unsent && w.route == calling, "Send", file, gen, "transaction", "transaction", "match", "fetch")
			offer(g.pull == nil, "Pull", file, gen, "waiting", "fetching")
			offer(g.pull != nil, "Commit", file, gen)
			pulling = pulling || g.pull != nil
		}
		// The engine reclaims all that it can, and the spec one generation at a time.
		offer(len(garbage) == 1, "Reclaim", file, slices.Max(append(garbage, 0)))
	}
	for _, scope := range scopes {
		offer(w.route == calling, "Other", 0, 0, scope)
		offer(len(w.log[scope]) > 0 && !w.attempted && !pulling, "Restore", 0, 0, scope)
	}
	return choices
}

// TestRecordOutbox is TestRecord for the outbox.
func TestRecordOutbox(t *testing.T) {
	if *recordDir == "" {
		t.Skip("only TLC can judge the traces; run tla/check traces")
	}
	names, recorded := slices.Sorted(maps.Keys(outboxActions)), map[string][][]outboxLine{}
	for _, route := range []string{pushing, calling} {
		for i := range outboxTraces {
			t.Run(route+"/"+strconv.Itoa(i+1), func(t *testing.T) {
				w, random := newOutboxWorld(t, route), rand.New(rand.NewPCG(*seed, uint64(i)))
				scopes := []string{"ann", "bo"}[:1+i%3/2]
				trace := make([]outboxLine, outboxSteps)
				for n := range trace {
					choices := w.choices(scopes)
					trace[n] = w.step(choices[random.IntN(len(choices))])
				}
				recorded[route] = append(recorded[route], trace)
			})
		}
		writeModule(t, route, names, recorded[route])
	}
	requireOutboxReach(t, slices.Concat(recorded[pushing], recorded[calling]))
	writeModule(t, "confirmed-early", names, [][]outboxLine{confirmEarly(t, recorded[pushing])})
}

// confirmEarly returns a real trace, altered to say that the answer to a push confirmed it.
func confirmEarly(t *testing.T, traces [][]outboxLine) []outboxLine {
	for _, trace := range traces {
		for i, l := range trace {
			if l.Arg == "number" {
				l.Mutations = slices.Clone(l.Mutations)
				l.Mutations[0].State = "seen"
				return append(slices.Clone(trace[:i]), l)
			}
		}
	}
	t.Fatal("no trace has a push that was answered")
	return nil
}

// requireOutboxReach checks that traces take every action, and that each kind of proof confirms something.
func requireOutboxReach(t *testing.T, traces [][]outboxLine) {
	met := map[string]bool{}
	for _, trace := range traces {
		proofs := map[[2]int]string{}
		for _, l := range trace {
			met[l.Action] = true
			for _, m := range l.Mutations {
				id := [2]int{m.File, m.ID}
				if m.State == "seen" || m.State == "gone" {
					met[proofs[id]] = true
				}
				met[m.State], proofs[id] = true, m.Proof
			}
		}
	}
	for _, want := range append(slices.Collect(maps.Keys(outboxActions)), "number", "transaction", "match", "fetch", "seen", "gone", "refused") {
		if !met[want] {
			t.Errorf("no trace reaches %q", want)
		}
	}
}

// TestOutboxBehaviours is TestBehaviours for the outbox.
func TestOutboxBehaviours(t *testing.T) {
	var all [][]outboxLine
	for _, route := range []string{pushing, calling} {
		for i, behaviour := range behaviours[outboxLine](t, route) {
			all = append(all, behaviour)
			t.Run(route+"/"+strconv.Itoa(i+1), func(t *testing.T) {
				t.Parallel()
				w := newOutboxWorld(t, route)
				var steps strings.Builder
				for n, want := range behaviour {
					fmt.Fprintf(&steps, "%3d %s(%d, %d, %q)\n", n+1, want.Action, want.File, want.Gen, want.Arg)
					if got := w.step(want.outboxCall); got.String() != want.String() {
						t.Fatalf("the engine departs from the spec at the last of these steps:\n%sspec:   %v\nengine: %v", &steps, want, got)
					}
				}
			})
		}
	}
	requireOutboxReach(t, all)
}
