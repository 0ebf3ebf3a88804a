package campaign_test

// Law DeclaredReach: outside a replay, a run passes only if its fixed histories all ran, and each
// listed state was visited by enough histories, one of them fixed.

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// A reachCase is a declaration, the histories that run under it, and the kind of run.
type reachCase struct {
	Reach     campaign.Reach
	Histories []reports `json:",omitzero"`
	Given     string    `json:",omitzero"` // in the environment: "", "seed" or "path"
	Option    string    `json:",omitzero"` // in code: "", "replay" or "full"
}

type reports struct {
	Fixed  bool     `json:",omitzero"`
	During []string `json:",omitzero"`
	After  []string `json:",omitzero"` // reported once the history has ended
}

type reachResult struct {
	Refused  bool
	Rejected []string // reports that returned an error
	Counts   string
	CutShort bool
	Rare     []string
	Unfixed  []string
}

// Model. It counts over the whole case at the end, where the tally counts as it goes.

func (c reachCase) names() (names []string) {
	for _, s := range c.Reach.States {
		names = append(names, s.Name)
	}
	return names
}

func (c reachCase) count(match func(reports) bool) (n int) {
	for _, h := range c.Histories {
		if match(h) {
			n++
		}
	}
	return n
}

func (c reachCase) marked() int { return c.count(func(h reports) bool { return h.Fixed }) }

func (c reachCase) visitors(state string) int {
	return c.count(func(h reports) bool { return slices.Contains(h.During, state) })
}

func (c reachCase) listsTwice() bool {
	return len(slices.Compact(slices.Sorted(slices.Values(c.names())))) != len(c.Reach.States)
}

func (c reachCase) lowMinimum() bool {
	return slices.ContainsFunc(c.Reach.States, func(s campaign.State) bool { return s.Min <= 0 })
}

func (c reachCase) unlisted(h reports) []string {
	return slices.DeleteFunc(slices.Clone(h.During), func(s string) bool { return slices.Contains(c.names(), s) })
}

func modelReach(c reachCase) (want reachResult) {
	if c.listsTwice() || c.lowMinimum() || c.Reach.Fixed <= -1 {
		return reachResult{Refused: true}
	}
	for _, h := range c.Histories {
		want.Rejected = slices.Concat(want.Rejected, c.unlisted(h), h.After)
	}
	checked := c.Option == "full" || c.Option == "" && c.Given != "path"
	want.CutShort = checked && c.marked() < c.Reach.Fixed
	for _, s := range c.Reach.States {
		want.Counts = strings.TrimSpace(fmt.Sprint(want.Counts, " ", s.Name, "=", c.visitors(s.Name)))
		if !checked || want.CutShort {
			continue
		}
		if s.Min > c.visitors(s.Name) {
			want.Rare = append(want.Rare, s.Name)
		}
		if c.count(func(h reports) bool { return h.Fixed && slices.Contains(h.During, s.Name) }) == 0 {
			want.Unfixed = append(want.Unfixed, s.Name)
		}
	}
	return want
}

// Grammar. The states' names occur in no message, so a message that names one can be told.

const red, blue, stray = "RED", "BLUE", "STRAY"

func genReachCase(t *rapid.T) reachCase {
	state := rapid.SampledFrom([]string{red, blue, red, blue, stray})
	history := rapid.Custom(func(t *rapid.T) reports {
		return reports{
			Fixed:  rapid.Bool().Draw(t, "fixed"),
			During: rapid.SliceOfN(state, 0, 4).Draw(t, "during"),
			After:  rapid.SliceOfN(state, 0, 1).Draw(t, "after"),
		}
	})
	c := reachCase{
		Reach:     campaign.Reach{Fixed: rapid.IntRange(0, 3).Draw(t, "declared")},
		Histories: rapid.SliceOfN(history, 0, 6).Draw(t, "histories"),
		Given:     rapid.SampledFrom([]string{"", "seed", "path"}).Draw(t, "given"),
		Option:    rapid.SampledFrom([]string{"", "", "full", "replay"}).Draw(t, "option"),
	}
	for _, name := range []string{red, blue}[:rapid.IntRange(1, 2).Draw(t, "states")] {
		c.Reach.States = append(c.Reach.States, campaign.State{Name: name, Min: rapid.IntRange(1, 3).Draw(t, "min")})
	}
	switch rapid.IntRange(0, 11).Draw(t, "flaw") {
	case 9:
		c.Reach.States = append(c.Reach.States, campaign.State{Name: red, Min: 1})
	case 10:
		c.Reach.States[0].Min = rapid.IntRange(-1, 0).Draw(t, "low")
	case 11:
		c.Reach.Fixed = -1
	}
	return c
}

func fixedReachCases() []reachCase {
	need := func(fixed, minimum int) campaign.Reach {
		return campaign.Reach{Fixed: fixed, States: []campaign.State{{Name: red, Min: minimum}}}
	}
	both := campaign.Reach{Fixed: 1, States: []campaign.State{{Name: red, Min: 1}, {Name: blue, Min: 1}}}
	fixed := func(states ...string) reports { return reports{Fixed: true, During: states} }
	drawn := func(states ...string) reports { return reports{During: states} }
	return []reachCase{
		{Reach: campaign.Reach{States: []campaign.State{{Name: red, Min: 1}, {Name: red, Min: 2}}}},
		{Reach: need(0, 0)},
		{Reach: need(-1, 1)},
		{Reach: campaign.Reach{}},
		{Reach: need(1, 2), Histories: []reports{fixed(red), drawn(red)}},
		{Reach: need(1, 2), Histories: []reports{fixed(red, red)}},
		{Reach: need(1, 1), Histories: []reports{drawn(), fixed(red)}},
		{Reach: need(1, 1), Histories: []reports{drawn(red), fixed()}},
		{Reach: need(1, 1), Histories: []reports{fixed(red), fixed(red)}},
		{Reach: need(2, 3), Histories: []reports{fixed(), drawn(red)}},
		{Reach: need(1, 1), Histories: []reports{fixed(stray, red)}},
		{Reach: need(1, 1), Histories: []reports{{Fixed: true, After: []string{red}}}},
		{Reach: both, Histories: []reports{fixed(red)}},
		{Reach: both, Histories: []reports{fixed()}},
		{Reach: both, Histories: []reports{fixed(red)}, Given: "seed"},
		{Reach: both, Histories: []reports{drawn(red)}, Given: "path"},
		{Reach: both, Histories: []reports{fixed(red)}, Given: "path", Option: "full"},
		{Reach: both, Histories: []reports{fixed(red)}, Option: "replay"},
	}
}

// Driver.

func (c reachCase) options() []campaign.Option {
	env := map[string]map[string]string{
		"seed": {"ORACLE_SEED": "7"},
		"path": {"ORACLE_SEED": "7", "ORACLE_PROPERTY": "another", "ORACLE_PATH": campaign.Path("another", "0")},
	}
	opts := []campaign.Option{campaign.Env(env[c.Given])}
	if c.Option != "" {
		opts = append(opts, campaign.Replay(c.Option == "replay"))
	}
	return opts
}

func driveReach(c reachCase) (got reachResult, message string) {
	tally, err := campaign.NewTally(c.Reach, c.options()...)
	if err != nil {
		return reachResult{Refused: true}, ""
	}
	for _, h := range c.Histories {
		trail := tally.Begin(h.Fixed)
		report := func(states []string) {
			for _, state := range states {
				if trail.Visit(state) != nil {
					got.Rejected = append(got.Rejected, state)
				}
			}
		}
		report(h.During)
		trail.End()
		report(h.After)
	}
	got.Counts = tally.String()
	if err = tally.Check(); err == nil {
		return got, ""
	}
	got.CutShort = errors.Is(err, campaign.ErrCutShort)
	if missed, ok := errors.AsType[*campaign.ReachError](err); ok {
		got.Rare, got.Unfixed = missed.Rare, missed.Unfixed
	}
	return got, err.Error()
}

// Comparison.

func checkReach(t *campaign.T, c reachCase) error {
	want := modelReach(c)
	for state, visited := range reachStates(c, want) {
		if visited {
			t.Visit(state)
		}
	}
	got, message := driveReach(c)
	if !reflect.DeepEqual(got, want) {
		return campaign.Violated("DeclaredReach", "got %+v, want %+v", got, want)
	}
	missed := slices.Concat(want.Rare, want.Unfixed)
	if fails := want.CutShort || len(missed) > 0; fails != (message != "") {
		return campaign.Violated("DeclaredReach", "the check said %q, want %+v", message, want)
	}
	for _, state := range c.names() {
		if strings.Contains(message, state) != slices.Contains(missed, state) {
			return campaign.Violated("DeclaredReach", "the check said %q, want it to name only %q", message, missed)
		}
	}
	return nil
}

func reachStates(c reachCase, want reachResult) map[string]bool {
	if want.Refused {
		return map[string]bool{"listed-twice": c.listsTwice(), "low-minimum": c.lowMinimum(), "negative-fixed": c.Reach.Fixed < 0}
	}
	some := func(match func(reports) bool) bool { return c.count(match) > 0 }
	fails := func(r reachResult) bool { return r.CutShort || r.Rare != nil || r.Unfixed != nil }
	full, plain := c, c
	full.Option, plain.Option = "full", ""
	return map[string]bool{
		"met":          !fails(modelReach(full)),
		"rare":         want.Rare != nil,
		"unfixed":      want.Unfixed != nil,
		"cut-short":    want.CutShort,
		"surplus":      c.marked() > c.Reach.Fixed,
		"fixed-late":   c.marked() > 0 && !c.Histories[0].Fixed,
		"repeat":       some(func(h reports) bool { return strings.Count(strings.Join(h.During, " "), red) > 1 }),
		"unlisted":     some(func(h reports) bool { return len(c.unlisted(h)) > 0 }),
		"outside":      some(func(h reports) bool { return len(h.After) > 0 }),
		"seed-checked": c.Given == "seed" && c.Option == "" && fails(want),
		"path-skipped": c.Given == "path" && c.Option == "" && fails(modelReach(full)),
		"option-wins":  fails(want) != fails(modelReach(plain)),
	}
}

func TestDeclaredReach(t *testing.T) {
	t.Parallel()
	campaign.Run(t, campaign.Property[reachCase]{
		Name:     "oracle.declared-reach",
		Seed:     2081,
		Runs:     200,
		Fixed:    fixedReachCases(),
		Generate: rapid.Custom(genReachCase),
		Check:    checkReach,
		Reach: campaign.Reach{Fixed: 18, States: []campaign.State{
			{Name: "listed-twice", Min: 2}, {Name: "low-minimum", Min: 2}, {Name: "negative-fixed", Min: 2},
			{Name: "met", Min: 10}, {Name: "rare", Min: 10}, {Name: "unfixed", Min: 10},
			{Name: "cut-short", Min: 10}, {Name: "surplus", Min: 10}, {Name: "fixed-late", Min: 10},
			{Name: "repeat", Min: 10}, {Name: "unlisted", Min: 10}, {Name: "outside", Min: 10},
			{Name: "seed-checked", Min: 5}, {Name: "path-skipped", Min: 5}, {Name: "option-wins", Min: 5},
		}},
	})
}
