package campaign_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
)

func TestBudgets(t *testing.T) {
	t.Parallel()
	const law = "EqualBudgets"
	r := record(t, toy(), nil)
	r.expect(!r.failed && len(r.histories) == 2+20+20, law, "the fixed histories on top of two campaigns")
	r.expect(reflect.DeepEqual(r.histories[:2], toy().Fixed), law, "the fixed histories first")
	seeds := r.find(`passed: seed (\d+), 20 runs, reach: any=2[02]$`)
	r.expect(len(seeds) == 2 && seeds[0] == "5", law, "each campaign's seed, runs and reach")

	again := record(t, toy(), nil)
	again.expect(reflect.DeepEqual(again.histories[:22], r.histories[:22]), law, "the same fixed-seed campaign")
	again.expect(!reflect.DeepEqual(again.histories[22:], r.histories[22:]), law, "another random-seed campaign")

	pinned := record(t, toy(), env{"ORACLE_SECOND_SEED": seeds[1]})
	pinned.expect(reflect.DeepEqual(pinned.histories, r.histories), law, "both campaigns again")

	tripled := record(t, toy(), env{"ORACLE_RUNS_MULTIPLIER": "3"})
	tripled.expect(len(tripled.histories) == 2+60+60, law, "both campaigns tripled")

	seeded := record(t, toy(), env{"ORACLE_SEED": seeds[1]})
	seeded.expect(reflect.DeepEqual(seeded.histories, slices.Concat(toy().Fixed, r.histories[22:])),
		"ExactReplay", "the fixed histories and the campaign of that seed")
}

func TestReplay(t *testing.T) {
	t.Parallel()
	const law = "ExactReplay"
	r := record(t, broken(), nil)
	histories := r.find(`^history: (.*)`)
	r.expect(r.failed && slices.Equal(histories, []string{"[-2,900]", "[100]"}), law, "a fixed and a shrunk history")
	r.expect(len(r.find(`^at the end: law (Small) violated: saw \d+$`)) == 2, law, "each to name its law")
	r.expect(len(r.find(`( go test \S+/oracle/campaign -run '\^TestReplay\$' )`)) == 2, law, "a command for each")

	for i, e := range r.replays() {
		again := record(t, broken(), e)
		again.expect(again.failed && len(again.histories) == 1, law, "a failure in one run")
		again.expect(slices.Equal(again.find(`^history: (.*)`), histories[i:i+1]), law, histories[i])
		again.expect(slices.Equal(again.find(`histories run: (\d+)`), []string{"1"}), law, "that run counted")

		mended := record(t, toy(), e)
		mended.expect(!mended.failed && len(mended.histories) == 1, law, "a pass in one run")

		other := toy()
		other.Name = "other"
		skipped := record(t, other, e)
		skipped.expect(skipped.skipped && len(skipped.histories) == 0, law, "other properties skipped")
	}
	_, err := os.Stat("testdata")
	r.expect(errors.Is(err, fs.ErrNotExist), law, "no fail file")
}

func TestCommandSelectsASubtest(t *testing.T) {
	t.Parallel()
	t.Run("it's a.b", func(t *testing.T) {
		r := record(t, broken(), nil)
		const want = `-run '^TestCommandSelectsASubtest$/^it'\''s_a\.b$' `
		r.expect(strings.Contains(r.output, want), "ExactReplay", want)
	})
}

func TestParallelShrinksAgree(t *testing.T) {
	t.Parallel()
	want := record(t, broken(), nil).histories
	for i := range 8 {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			r := record(t, broken(), nil)
			r.expect(reflect.DeepEqual(r.histories, want), "ExactReplay", "the same search every time")
		})
	}
}

func TestShrinkingKeepsTheLaw(t *testing.T) {
	t.Parallel()
	p, check, failed := broken(), broken().Check, false
	p.Fixed = nil
	p.Check = func(t *campaign.T, h []int) error {
		err := check(t, h)
		if err == nil && failed {
			return errors.New("a smaller history that cannot be set up")
		}
		failed = failed || err != nil
		return err
	}
	r := record(t, p, nil)
	r.expect(slices.Equal(r.find(`^history: (.*)`), []string{"[100]"}), "FirstFailure", "the smallest history that breaks the law")
}

func TestFlakyFailureIsNamed(t *testing.T) {
	t.Parallel()
	p, calls := toy(), 0
	p.Check = func(*campaign.T, []int) error {
		if calls++; calls == 5 {
			return campaign.Violated("Luck", "fifth call")
		}
		return nil
	}
	r := record(t, p, nil)
	r.expect(r.failed && strings.Contains(r.output, "flaky"), "NoSilentPass", "a flaky failure")
}

func TestReachIsJudged(t *testing.T) {
	t.Parallel()
	p := toy()
	p.Reach.States[0].Min++
	for _, e := range []env{nil, {"ORACLE_SEED": "1"}} {
		r := record(t, p, e)
		r.expect(r.failed && strings.Contains(r.output, "too few histories"), "DeclaredReach", "a missed minimum to fail")
		r.expect(strings.Contains(r.output, "seed 5 is the one") == (e != nil), "DeclaredReach", "luck named only under another seed")
	}
	r := record(t, p, nil, campaign.Replay(true))
	r.expect(!r.failed, "DeclaredReach", "the option to skip the check")
}

func TestBadEnvironment(t *testing.T) {
	t.Parallel()
	path := campaign.Path("toy", "[1]")
	for _, c := range []struct {
		blame string
		env   env
	}{
		{"ORACLE_PROPERTY", env{"ORACLE_PROPERTY": "tyo"}},
		{"ORACLE_SEED", env{"ORACLE_SEED": "12x"}},
		{"ORACLE_SEED", env{"ORACLE_SEED": "-1", "ORACLE_PROPERTY": "other"}},
		{"ORACLE_RUNS_MULTIPLIER", env{"ORACLE_RUNS_MULTIPLIER": "0"}},
		{"ORACLE_RUNS_MULTIPLIER", env{"ORACLE_RUNS_MULTIPLIER": "1.5"}},
		{"ORACLE_RUNS_MULTIPLIER", env{"ORACLE_RUNS_MULTIPLIER": "9223372036854775807"}},
		{"ORACLE_PATH", env{"ORACLE_PATH": path}},
		{"ORACLE_PATH", env{"ORACLE_PROPERTY": "toy", "ORACLE_PATH": "0:1:2"}},
		{"ORACLE_PATH", env{"ORACLE_PROPERTY": "toy", "ORACLE_PATH": path[:len(path)-2]}},
		{"ORACLE_PATH", env{"ORACLE_PROPERTY": "toy", "ORACLE_PATH": path + "AAAA"}},
		{"ORACLE_PATH", env{"ORACLE_PROPERTY": "other", "ORACLE_PATH": path}},
		{"ORACLE_PATH", env{"ORACLE_PROPERTY": "toy", "ORACLE_PATH": campaign.Path("toy", `{"a":1}`)}},
	} {
		r := record(t, toy(), c.env)
		r.expect(r.failed && len(r.histories) == 0 && strings.Contains(r.output, "setup error: "+c.blame),
			"NoSilentPass", fmt.Sprint(c.env, " refused"))
	}
}

func TestBadProperty(t *testing.T) {
	t.Parallel()
	type property = campaign.Property[[]int]
	for want, spoil := range map[string]func(*property){
		"not registered":     func(p *property) { p.Name = "unheard-of" },
		"made of letters":    func(p *property) { p.Name = "two words" },
		"Runs of at least 1": func(p *property) { p.Runs = 0 },
		"cannot be negative": func(p *property) { p.Reach.Fixed = -1 },
		"cut short":          func(p *property) { p.Fixed = p.Fixed[:1] },
		"not listed":         func(p *property) { p.Reach.States = nil },
		"too long to replay": func(p *property) { p.Fixed = [][]int{make([]int, 1<<19)} },
		"generator failed":   func(p *property) { p.Generate = rapid.Custom(func(*rapid.T) []int { panic("oops") }) },
	} {
		p := toy()
		spoil(&p)
		r := record(t, p, nil)
		r.expect(r.failed && strings.Contains(r.output, want), "NoSilentPass", want)
	}
}

func TestHistoryMustSurviveJSON(t *testing.T) {
	t.Parallel()
	type history struct{ hidden int }
	r := &recorder{TB: t}
	recordInto(r, campaign.Property[history]{
		Name: "toy", Runs: 1, Generate: rapid.Just(history{hidden: 1}),
		Check: func(*campaign.T, history) error { return nil },
	}, nil)
	r.expect(r.failed && strings.Contains(r.output, "does not survive JSON"), "ExactReplay", "a lossy history refused")
}
