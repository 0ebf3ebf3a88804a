package oracle

// HalfOpen, AdmitFirst, NoLateRead, HeadAuthority, FreshStorage, WarmPeer, NoLateFetch, OneWriter,
// HonestEvidence, AtomicCommit, AtomicReset and SafeReclaim, all at once.
//
// Three runs, each in a process of its own, take any steps in any order while the clock moves both
// ways. A step can be held half-way while others take theirs. After each, its outcome and the whole
// file must be the model's.
//
// This file has the grammar. The model, the driver and the comparison each have a file beside it,
// since the reclamation and fault properties use them too.

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestLifecycle(t *testing.T) {
	a, b, c := actor(0), actor(1), actor(2)
	reach := campaign.Reach{Fixed: 10, States: []campaign.State{
		{Name: atExactExpiry, Min: 10},
		{Name: deadAfterStepBack, Min: 3},
		{Name: lateRead, Min: 3},
		{Name: headMoved, Min: 10},
		{Name: rotatedPrivately, Min: 10},
		{Name: rotatedBesidePeer, Min: 10},
		{Name: tookOver, Min: 3},
		{Name: deposedWrite, Min: 3},
		{Name: lateFetch, Min: 5},
		{Name: swapped, Min: 10},
		{Name: distrustedHead, Min: 2},
		{Name: reclaimed, Min: 5},
		{Name: revokedWork, Min: 2},
	}}
	verify(t, campaign.Property[steps]{
		Name: "engine.lifecycle",
		Seed: 2081,
		Runs: 50,
		Fixed: []steps{
			// A renewal counts from now, and a dead claim stays dead when the clock steps back.
			then(a.does(acquire), tick(99), a.does(renew, read), tick(100), a.does(renew), tick(-50), a.does(read, lead)),
			// So does one that another run has swept.
			then(a.does(acquire), tick(100), b.does(reclaim), tick(-1), a.does(read, rotate)),
			// A claim ends in the middle of a read.
			then(a.does(acquire, lead, reset, swap, lead, commit), a.does(read).while(tick(100))),
			// The head moves under a warm peer, who can then only rotate privately.
			then(a.does(acquire), b.does(acquire, lead, reset, swap, lead, commit), a.does(rotate), b.does(commit, read, rotate), c.does(reclaim, acquire, read)),
			// An expired claim cannot move the head.
			then(a.does(acquire, lead, reset, swap, lead, commit), tick(100), a.does(rotate), b.does(acquire, read)),
			// A frozen leader is replaced at the end of its lease, and a killed one at once.
			then(a.does(acquire, lead, reset, swap, lead), b.does(acquire, lead), tick(lease), b.does(lead), a.does(commit), b.does(reopen), a.does(lead, commit)),
			// A commit before the first reset is refused. Work that began before a reset or a rotation
			// does not land after it.
			then(a.does(acquire, lead, commit, reset, swap, lead, commit, reset, commit, stage, read, swap, read, lead, rotate, commit)),
			// A distrusted head is rotated by the next claim, and a swap sets evidence anew.
			then(a.does(acquire, lead, distrust), b.does(acquire, read), a.does(reset, stage, abort, swap, lead, reset, swap, lead, resign, commit)),
			// Nor does work that began during a reset.
			then(a.does(acquire, lead, reset, lead, swap, commit, lead, commit)),
			// A drop ends every claim.
			then(a.does(acquire, lead), b.does(drop), a.does(commit, rotate, release, acquire)),
		},
		Generate: lifecycles,
		Reach:    reach,
		Check:    func(t *campaign.T, h steps) error { return newTrial(t, reach).play(h) },
	})
}

// Grammar

// A verb is what a step does.
type verb string

const (
	acquire  verb = "acquire" // a claim that the run had before is left to expire
	renew    verb = "renew"
	release  verb = "release"
	read     verb = "read"
	rotate   verb = "rotate"
	lead     verb = "lead"
	commit   verb = "commit" // under the run's last term, as are resign, distrust and reset
	resign   verb = "resign"
	distrust verb = "distrust"
	reset    verb = "reset"
	stage    verb = "stage" // under the run's last reset, as are swap and abort
	swap     verb = "swap"
	abort    verb = "abort"
	reclaim  verb = "reclaim"
	drop     verb = "drop"
	reopen   verb = "reopen" // kills the process and starts another
	clockBy  verb = "clock"

	acquireIndexed verb = "acquire with an index"
)

const actors, lease = 3, 30

// A step that needs a claim, a term or a reset does nothing if its run has never had one.
type step struct {
	Run    actor `json:",omitempty"`
	Do     verb
	Millis int `json:",omitempty"`
	// Meanwhile is what others do while a read has its snapshot, or a write waits for the lock.
	Meanwhile steps `json:",omitempty"`
}

type steps []step

type actor int

func (a actor) does(verbs ...verb) (s steps) {
	for _, v := range verbs {
		s = append(s, step{Run: a, Do: v})
	}
	return s
}

func tick(millis int) steps { return steps{{Do: clockBy, Millis: millis}} }

func then(parts ...steps) steps { return slices.Concat(parts...) }

// while holds the last step for the others.
func (s steps) while(others ...steps) steps {
	s[len(s)-1].Meanwhile = then(others...)
	return s
}

// Single steps are mostly refused, so a move may also be a few that belong together.
// rapid favours the start and the end of a list.
var moves = [][]verb{
	{lead, commit}, {commit}, {rotate}, {lead}, {read}, {acquire}, {reclaim}, {lead, reset, stage, swap},
	{renew}, {lead, reset, stage}, {swap}, {stage}, {release, acquireIndexed}, {lead, distrust, acquire},
	{reopen, acquire}, {release}, {resign}, {abort}, {reset}, {drop, read, acquire}, {acquire, lead, reset, swap, lead, commit},
}

// Ticks land on and beside the ends of leases and claims.
var ticks = rapid.Map(rapid.SampledFrom([]int{lease, lifetime, -1, lifetime - lease, +1, -lease, lifetime - 1, -lifetime}), tick)

func drawMove(t *rapid.T, among ...actor) steps {
	a := rapid.SampledFrom(among).Draw(t, "run")
	switch rapid.IntRange(0, 7).Draw(t, "kind") {
	case 3, 7:
		return ticks.Draw(t, "tick")
	case 6: // a takeover
		return then(tick(lease), a.does(acquire, lead))
	}
	return a.does(rapid.SampledFrom(moves).Draw(t, "move")...)
}

// episodes are a few moves, and perhaps a step that is held while other runs make some.
var episodes = rapid.Custom(func(t *rapid.T) steps {
	some := func(most int, among ...actor) steps {
		move := rapid.Custom(func(t *rapid.T) steps { return drawMove(t, among...) })
		return then(rapid.SliceOfN(move, 1, most).Draw(t, "moves")...)
	}
	episode := some(8, 0, 1, 2)
	if rapid.Bool().Draw(t, "holds") {
		a := actor(rapid.IntRange(0, actors-1).Draw(t, "run"))
		held := rapid.SampledFrom([][]verb{{acquire, read}, {lead, commit}, {rotate}, {renew}, {reclaim}, {lead}, {swap}}).Draw(t, "held")
		episode = then(episode, a.does(held...).while(some(2, (a+1)%actors, (a+2)%actors), ticks.Draw(t, "tick")))
	}
	return episode
})

var lifecycles = rapid.Map(rapid.SliceOfN(episodes, 1, 12), func(e []steps) steps {
	return then(actor(0).does(acquire), actor(1).does(acquire), actor(2).does(acquire, lead, reset, swap, lead), then(e...))
})
