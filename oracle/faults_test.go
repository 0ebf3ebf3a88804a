package oracle

// AtomicCommit: what a step writes commits together, or not at all.
// AtomicReset: a reset that fails leaves the old rows.
//
// One statement of a step fails, or one of its commits takes effect and is then reported as failed.
// Its process is killed. The file must be the model's from before the step if nothing was
// committed, and from after it if anything was; and new processes must be able to carry on under
// every law. The fixed histories try each statement and each commit of every operation in turn.
//
// The model, and the comparison of outcomes and files, are the lifecycle's.

import (
	"errors"
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestFaults(t *testing.T) {
	a, b := actor(0), actor(1)
	filled := a.does(acquire, lead, reset, swap, lead, commit)
	staged := then(filled, a.does(reset, stage))
	everyOperation := []faulty{
		{Last: step{Do: acquire}},
		{Before: staged, Last: step{Run: b, Do: acquireIndexed}},
		{Before: then(filled, a.does(distrust)), Last: step{Run: b, Do: acquire}},
		{Before: then(filled, tick(1)), Last: step{Do: renew}},
		{Before: filled, Last: step{Do: release}},
		{Before: filled, Last: step{Do: read}},
		{Before: then(filled, b.does(acquire)), Last: step{Do: rotate}},
		{Before: then(filled, b.does(acquire), tick(lease)), Last: step{Run: b, Do: lead}},
		{Before: filled, Last: step{Do: commit}},
		{Before: filled, Last: step{Do: resign}},
		{Before: filled, Last: step{Do: distrust}},
		{Before: filled, Last: step{Do: reset}},
		{Before: staged, Last: step{Do: stage}},
		{Before: staged, Last: step{Do: swap}},
		{Before: staged, Last: step{Do: abort}},
		{Before: then(filled, a.does(rotate)), Last: step{Do: reclaim}},
		{Before: a.does(acquire), Last: step{Do: drop}},
	}
	if racetest.Short() {
		everyOperation = []faulty{{Before: filled, Last: step{Do: commit}}}
	}
	verify(t, campaign.Property[faulty]{
		Name:     "engine.faults",
		Seed:     2087,
		Runs:     20,
		Fixed:    everyOperation,
		Generate: faultyHistories,
		Reach: campaign.Reach{Fixed: len(everyOperation), States: []campaign.State{
			{Name: "a statement failed", Min: 20},
			{Name: "a commit failed", Min: 18},
			{Name: "a commit was reported as failed", Min: 18},
		}},
		Check: checkFaults,
	})
}

// Grammar

type faulty struct {
	Before steps
	Last   step
	// Fault numbers the ways in which Last can fail, from 1. Zero stands for each in turn.
	Fault int
	// AtCommit counts only the ways in which a commit can fail.
	AtCommit bool
}

var faultyHistories = rapid.Custom(func(t *rapid.T) faulty {
	a := actor(rapid.IntRange(0, actors-1).Draw(t, "run"))
	last := a.does(rapid.SampledFrom([][]verb{
		{lead, reset, swap, lead, commit}, {lead, reset, stage, swap}, {rotate}, {reclaim}, {acquireIndexed}, {lead, reset}, {lead}, {release},
	}).Draw(t, "last")...)
	h := faulty{
		Before:   then(episodes.Draw(t, "before"), a.does(acquire), last[:len(last)-1]),
		Last:     last[len(last)-1],
		AtCommit: rapid.Bool().Draw(t, "at commit"),
	}
	ways := 12
	if h.AtCommit {
		ways = 2
	}
	h.Fault = rapid.IntRange(1, ways).Draw(t, "fault")
	return h
})

// aftermath uses the file in every way, in new processes.
var aftermath = then(actor(0).does(acquire, read, lead, commit, reset, stage, swap, lead, commit, rotate), tick(lifetime), actor(0).does(reclaim))

// Driver

var errFault = errors.New("an injected fault")

// A fault breaks a step in the nth way that it can be broken.
type fault struct {
	nth       int
	atCommit  bool
	fired     string // how, or "" if the step had fewer ways
	at        statement
	committed bool
}

func (f *fault) intercept(s statement, run func() error) error {
	if !s.Commits() || !s.InWrite {
		if f.atCommit {
			return run()
		}
		return f.either("a statement failed", s, run)
	}
	if err := f.either("a commit failed", s, run); err != nil {
		return err
	}
	f.committed = true
	return f.either("a commit was reported as failed", s, func() error { return nil })
}

func (f *fault) either(how string, s statement, run func() error) error {
	if f.nth--; f.nth == 0 {
		f.fired, f.at = how, s
		return errFault
	}
	return run()
}

// Comparison

func checkFaults(t *campaign.T, h faulty) error {
	if h.Fault > 0 {
		_, err := h.try(t, h.Fault)
		return err
	}
	for nth := 1; ; nth++ {
		fired, err := h.try(t, nth)
		switch {
		case err != nil:
			return err
		case !fired && nth == 1:
			return errors.New("no fault fired")
		case !fired:
			return nil
		}
	}
}

func (h faulty) try(t *campaign.T, nth int) (fired bool, err error) {
	tr := newTrial(t, campaign.Reach{})
	defer tr.close()
	if err := tr.play(h.Before); err != nil || !tr.model.can(h.Last) {
		return false, err
	}
	f, data := &fault{nth: nth, atCommit: h.AtCommit}, tr.nextWrite()
	saw := tr.workers[h.Last.Run].take(h.Last, data, f.intercept)
	if f.fired == "" {
		return false, compareResult(h.Last.Do, tr.model.begin(h.Last, data)(), saw)
	}
	t.Visit(f.fired)
	if err := tr.survives(h.Last, data, f, saw); err != nil {
		return true, fmt.Errorf("fault %d (%s: %q): %w", nth, f.fired, f.at, err)
	}
	return true, nil
}

func (tr *trial) survives(s step, data write, f *fault, saw result) error {
	if saw.err == nil {
		return campaign.Violated("AtomicCommit", "the step reported success")
	}
	if f.committed {
		tr.model.begin(s, data)()
	}
	if err := tr.compareFile(s.Do); err != nil {
		return err
	}
	if err := tr.play(then(actor(0).does(reopen), actor(1).does(reopen), actor(2).does(reopen))); err != nil {
		return err
	}
	if err := tr.check(); err != nil {
		return err
	}
	return tr.play(aftermath)
}
