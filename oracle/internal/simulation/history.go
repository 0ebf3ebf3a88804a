package simulation

import (
	"slices"

	"pgregory.net/rapid"
)

// A World is a source in one mode, with the server behind it.
type World string

// The worlds.
const (
	PushPull            World = "pushpull"
	PushPullOnDemand    World = "pushpull-on-demand"
	Electric            World = "electric"
	ElectricOnDemand    World = "electric-on-demand"
	ElectricProgressive World = "electric-progressive"
	Poll                World = "poll"
	PollPages           World = "poll-pages"
	PollSubsets         World = "poll-subsets"
	Log                 World = "log"
)

// Worlds lists them all.
func Worlds() []World {
	return []World{PushPull, PushPullOnDemand, Electric, ElectricOnDemand, ElectricProgressive, Poll, PollPages, PollSubsets, Log}
}

// pushes reports whether the source takes mutations itself. The others need a Send function.
func (w World) pushes() bool { return w == PushPull || w == PushPullOnDemand }

// transactional reports whether a copy is always one committed state of the server.
func (w World) transactional() bool { return w.pushes() || w == Electric || w == Poll || w == Log }

// partial reports whether a copy may hold only some of the rows.
func (w World) partial() bool {
	return w == PushPullOnDemand || w == ElectricOnDemand || w == ElectricProgressive || w == PollSubsets
}

// A History is everything that decides one simulation.
type History struct {
	World World
	Seed  uint64 // of the schedule, the first rows, IDs and jitter
	// Files gives each process the number of the file that it opens.
	Files       []int
	LifetimeMs  int
	LeaseMs     int
	SubsetBytes int64
	CommitBytes int
	OutboxLimit int
	Indexed     bool
	MaxAgeMs    int
	// Dashboard has the first process watch its status and its outbox.
	Dashboard bool
	Steps     []Step
}

// A Step is one thing that the app, the server or a fault does, after a pause. It does not wait for
// earlier steps to finish. What A, B and C choose depends on the kind, and any value is valid.
type Step struct {
	// Number names its calls and mutations, so that those keep their schedules as other steps shrink away.
	Number  int
	PauseMs int `json:",omitempty"`
	Kind    Kind
	Process int `json:",omitempty"`
	A, B, C int `json:",omitempty"`
}

// A Kind is what a step does.
type Kind string

// What the app does.
const (
	Read       Kind = "read"
	Watch      Kind = "watch"
	Unwatch    Kind = "unwatch"
	Mutate     Kind = "mutate"
	Burst      Kind = "burst" // several mutations at once
	Wait       Kind = "wait"
	Rest       Kind = "rest"
	Resync     Kind = "resync"
	Invalidate Kind = "invalidate"
	Discard    Kind = "discard"
	Resend     Kind = "resend"
	Reopen     Kind = "reopen"
	Upgrade    Kind = "upgrade"
	Purge      Kind = "purge"
	Copy       Kind = "copy" // the process moves to a copy of its file
)

// What the server does.
const (
	Commit   Kind = "commit"
	Reset    Kind = "reset"
	Restore  Kind = "restore"  // takes a backup, or goes back to the one taken
	Hide     Kind = "hide"     // a permission hides one group of rows
	Refuse   Kind = "refuse"   // it refuses the subsets of one group
	Crowd    Kind = "crowd"    // it follows only a few subsets for each client
	Reformat Kind = "reformat" // it finds every token so far incompatible
	Clog     Kind = "clog"     // writes are slow to reach it, so that commits pass under them
	Lag      Kind = "lag"
)

// Undercut takes both: the app makes a mutation that reads, and before that arrives the server changes what it has read.
const Undercut Kind = "undercut"

// Overtake takes both too: while the reply to one WaitFresh is on its way, the server commits and the app waits again.
const Overtake Kind = "overtake"

// The faults, and their end.
const (
	BadDisk   Kind = "bad-disk"
	BadLink   Kind = "bad-link"  // requests and replies are lost, late, repeated and cut
	BadProxy  Kind = "bad-proxy" // it answers with an error status in the server's place
	Offline   Kind = "offline"
	Mute      Kind = "mute" // requests arrive, and their replies do not
	Freeze    Kind = "freeze"
	Kill      Kind = "kill"
	ClockStep Kind = "clock-step"
	Settle    Kind = "settle" // the faults end, and everything must converge
)

// troubles reports whether calls may fail, or take long, after a step of this kind.
func (k Kind) troubles() bool {
	return slices.Contains([]Kind{BadDisk, BadLink, BadProxy, Offline, Mute, Freeze, Kill, ClockStep, Purge, Restore, Refuse, Crowd, Lag, Reformat}, k)
}

// has reports whether any step is of one of these kinds.
func (h History) has(kinds ...Kind) bool {
	return slices.ContainsFunc(h.Steps, func(s Step) bool { return slices.Contains(kinds, s.Kind) })
}

// calm reports whether nothing ever goes wrong in a history.
func (h History) calm() bool {
	return !slices.ContainsFunc(h.Steps, func(s Step) bool { return s.Kind.troubles() })
}

// rareKinds are those of which each history has only some, so that they meet often where they are on.
func rareKinds(w World) []Kind {
	kinds := []Kind{Burst, Resync, Invalidate, Discard, Resend, Reopen, Upgrade, Purge, Copy, BadDisk, BadLink, BadProxy, Offline, Mute, Freeze, Kill, ClockStep, Settle, Undercut}
	switch w {
	case PushPull:
		return append(kinds, Reset, Restore, Hide)
	case PushPullOnDemand:
		return append(kinds, Reset, Restore, Hide, Refuse, Crowd)
	case Electric:
		return append(kinds, Reset, Restore, Lag)
	case ElectricOnDemand, ElectricProgressive:
		return append(kinds, Reset, Lag)
	case Log:
		return append(kinds, Reset, Reformat, Lag, Lag)
	default:
		return append(kinds, Overtake, Overtake)
	}
}

// Histories generates the histories of a world. Each has the rare kinds given, besides some others.
func Histories(w World, with ...Kind) *rapid.Generator[History] {
	return rapid.Custom(func(t *rapid.T) History {
		h := History{World: w, Seed: rapid.Uint64().Draw(t, "seed")}
		// rapid favours small numbers. Hashing them spreads the choices evenly.
		salt := mix(h.Seed, uint64(rapid.Uint32().Draw(t, "salt")), hashText(string(w)))
		settings := dice{salt}
		h.Files = choose(&settings, []int{0, 0}, []int{0, 0}, []int{0, 1}, []int{0, 0, 1}, []int{0, 0, 0})
		h.LifetimeMs = choose(&settings, 4_000, 15_000, 60_000)
		h.LeaseMs = choose(&settings, 2_000, 10_000)
		h.SubsetBytes = choose[int64](&settings, 1, 300, 1<<20)
		h.CommitBytes = choose(&settings, 0, 0, 0, 0, 1, 600)
		h.OutboxLimit = choose(&settings, 1000, 1000, 1000, 6)
		h.Dashboard = settings.roll(3) == 0
		h.Indexed = settings.roll(2) == 0
		h.MaxAgeMs = choose(&settings, 0, 0, 0, 5_000)

		kinds := []Kind{Read, Read, Read, Watch, Watch, Unwatch, Mutate, Mutate, Mutate, Wait, Commit, Commit, Commit}
		// Live queries and reads soon demand every row, which hides whatever goes wrong with the rows that nobody demands.
		if w.partial() && settings.roll(3) == 0 {
			kinds = []Kind{Read, Mutate, Mutate, Mutate, Wait, Commit, Commit, Commit, Clog}
		}
		kinds = append(slices.Repeat(kinds, 2), Rest)
		kinds = append(kinds, slices.Repeat([]Kind{Clog}, choose(&settings, 0, 1, 3))...)
		kinds = append(kinds, slices.Repeat(with, 3)...)
		calm := settings.roll(5) == 0
		for _, kind := range rareKinds(w) {
			if settings.roll(4) == 0 && (!calm || !kind.troubles()) {
				kinds = append(kinds, slices.Repeat([]Kind{kind}, choose(&settings, 1, 2, 4))...)
			}
		}
		step := rapid.Custom(func(t *rapid.T) Step {
			d := dice{mix(salt, rapid.Uint64().Draw(t, "step"), rapid.Uint64().Draw(t, "more"))}
			return Step{
				PauseMs: d.roll(choose(&d, 1, 4, 4, 30, 30, 200, 1500)), Kind: choose(&d, kinds...), Process: d.roll(len(h.Files)),
				A: d.roll(120), B: d.roll(120), C: d.roll(120),
			}
		})
		h.Steps = slices.Concat(rapid.SliceOfN(rapid.SliceOfN(step, 1, 20), 6, 16).Draw(t, "steps")...)
		for i := range h.Steps {
			h.Steps[i].Number = (i + 1) * opsPerStep
			if i > 0 && settings.roll(8) == 0 { // a step often matters most while another of its kind is under way
				h.Steps[i].Kind, h.Steps[i].PauseMs = h.Steps[i-1].Kind, settings.roll(40)
			}
		}
		return h
	})
}
