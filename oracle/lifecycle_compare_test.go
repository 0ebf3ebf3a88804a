package oracle

// The lifecycle's comparison: it gives each step to the model and to the driver, and names the
// law that a difference breaks.

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// A trial is the model and the engine, side by side.
type trial struct {
	*rig
	model   world
	workers [actors]worker
	taken   int            // steps so far
	numbers map[string]int // the generation that each physical ID has named
}

// newTrial reports those of the model's states that reach declares.
func newTrial(t *campaign.T, reach campaign.Reach) *trial {
	tr := &trial{rig: newRig(t), numbers: map[string]int{}}
	tr.model = world{now: epoch, visit: func(state string) {
		if slices.ContainsFunc(reach.States, func(s campaign.State) bool { return s.Name == state }) {
			t.Visit(state)
		}
	}}
	for i := range tr.workers {
		tr.workers[i].rig = tr.rig
	}
	return tr
}

func (tr *trial) play(history steps) error {
	for _, s := range history {
		if err := tr.step(s); err != nil {
			return err
		}
	}
	return nil
}

// nextWrite returns data that no earlier step has written.
func (tr *trial) nextWrite() write {
	tr.taken++
	return write{put: fmt.Sprint("k", tr.taken%3), remove: fmt.Sprint("k", (tr.taken+1)%3), stamp: fmt.Sprint("step ", tr.taken)}
}

func (tr *trial) step(s step) error {
	if !tr.model.can(s) {
		return nil
	}
	data, waiting := tr.nextWrite(), s.Meanwhile
	finish := tr.model.begin(s, data)
	var meanwhile error
	saw := tr.workers[s.Run].take(s, data, func(next statement, run func() error) error {
		if waiting != nil && (next.BeginsWrite() || s.Do == read && next.generationSpecific()) {
			meanwhile, waiting = tr.play(waiting), nil
		}
		return run()
	})
	if meanwhile != nil {
		return meanwhile
	}
	want := finish()
	if err := cmp.Or(compareResult(s.Do, want, saw), tr.compareFile(s.Do)); err != nil {
		return fmt.Errorf("%s (run %d, %s) at %d: %w", data.stamp, s.Run, s.Do, tr.model.now, err)
	}
	return nil
}

func compareResult(do verb, want verdict, saw result) error {
	// These end a claim, live or not, or need none.
	exempt := slices.Contains([]verb{acquire, acquireIndexed, release, rotate, reclaim, drop}, do)
	switch early := saw.ran.unadmitted(); {
	case early != "" && !exempt:
		return campaign.Violated("AdmitFirst", "ahead of its claim query, it ran %q", early)
	case saw.outcome() != want.outcome:
		return campaign.Violated(want.law, "the outcome is %s (%v), want %s", saw.outcome(), saw.err, want.outcome)
	case !saw.read.equal(want.read):
		return campaign.Violated(cmp.Or(lawOfContents[do], want.law), "it read %+v, want %+v", saw.read, want.read)
	}
	return nil
}

// lawOfContents is the law that says what a step may do to a generation that was already there.
var lawOfContents = map[verb]string{
	acquire: "WarmPeer", acquireIndexed: "WarmPeer", rotate: "WarmPeer",
	reset: "AtomicReset", stage: "AtomicReset", swap: "AtomicReset", abort: "AtomicReset",
	reclaim: "SafeReclaim", drop: "SafeReclaim",
}

func (tr *trial) compareFile(do verb) error {
	want, saw := tr.model.stored(), tr.file()
	if !slices.EqualFunc(saw.generations, want, func(a, b stored) bool { return a.Number == b.Number }) {
		law := "SafeReclaim"
		if len(want) > 0 && want[len(want)-1].Number > len(tr.numbers) {
			law = "FreshStorage"
		}
		return campaign.Violated(law, "the file has %+v, want %+v", saw.generations, want)
	}
	for i, g := range saw.generations {
		before, known := tr.numbers[saw.physicalIDs[i]]
		if known && before != g.Number {
			return campaign.Violated("FreshStorage", "generation %d has the physical ID of generation %d", g.Number, before)
		}
		tr.numbers[saw.physicalIDs[i]] = g.Number
		if law := lawOfDifference(do, !known, want[i], g); law != "" {
			return campaign.Violated(law, "the file has %+v, want %+v", g, want[i])
		}
	}
	return nil
}

func lawOfDifference(do verb, fresh bool, want, saw stored) string {
	switch {
	case saw.Role != want.Role:
		return "HeadAuthority"
	case fresh && !saw.Contents.equal(want.Contents):
		return "FreshStorage"
	case saw.Contents.Evidence != want.Contents.Evidence:
		return "HonestEvidence"
	case !saw.Contents.equal(want.Contents) || saw.Staging != want.Staging || saw.Indexed != want.Indexed:
		return cmp.Or(lawOfContents[do], "AtomicCommit")
	case !slices.Equal(saw.Claims, want.Claims) && do == rotate:
		return "WarmPeer"
	case !slices.Equal(saw.Claims, want.Claims):
		return "HalfOpen"
	case saw.Term != want.Term || saw.Leader != want.Leader:
		return "OneWriter"
	}
	return ""
}
