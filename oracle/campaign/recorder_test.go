package campaign_test

import (
	"fmt"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/oracle/campaign"
)

type env = map[string]string

// recorder is the test that a property under test reports to.
type recorder struct {
	testing.TB
	output          string
	failed, skipped bool
	histories       [][]int
}

func (r *recorder) Logf(format string, args ...any) { r.output += fmt.Sprintf(format+"\n", args...) }

func (r *recorder) Errorf(format string, args ...any) {
	r.failed = true
	r.Logf(format, args...)
}

func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func (r *recorder) Skipf(string, ...any) {
	r.skipped = true
	runtime.Goexit()
}

// find returns the first group of each match in the output.
func (r *recorder) find(pattern string) (groups []string) {
	for _, m := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(r.output, -1) {
		groups = append(groups, m[1])
	}
	return groups
}

// replays returns the environment of each replay command in the output.
func (r *recorder) replays() (envs []env) {
	for _, assignments := range r.find(`^replay: (.*) go test `) {
		e := env{}
		for field := range strings.FieldsSeq(assignments) {
			key, value, _ := strings.Cut(field, "=")
			e[key] = value
		}
		envs = append(envs, e)
	}
	return envs
}

// expect fails the real test, by the name of the law, unless ok.
func (r *recorder) expect(ok bool, law, want string) {
	r.Helper()
	if !ok {
		r.Fatal(campaign.Violated(law, "want %s; %d histories ran and the output was %q", want, len(r.histories), r.output))
	}
}

func record(t *testing.T, p campaign.Property[[]int], e env, opts ...campaign.Option) *recorder {
	r := &recorder{TB: t}
	check := p.Check
	p.Check = func(t *campaign.T, h []int) error {
		r.histories = append(r.histories, slices.Clone(h))
		return check(t, h)
	}
	recordInto(r, p, e, opts...)
	return r
}

func recordInto[H any](r *recorder, p campaign.Property[H], e env, opts ...campaign.Option) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		campaign.Run(r, p, append(opts, campaign.Env(e), campaign.Register("toy", "other"))...)
	}()
	<-done
}

// toy is a property that holds.
func toy() campaign.Property[[]int] {
	return campaign.Property[[]int]{
		Name:     "toy",
		Seed:     5,
		Runs:     20,
		Fixed:    [][]int{{-1}, {-2, 900}},
		Generate: rapid.SliceOfN(rapid.IntRange(0, 1023), 1, 8),
		Reach:    campaign.Reach{Fixed: 2, States: []campaign.State{{Name: "any", Min: 22}}},
		Check:    func(t *campaign.T, _ []int) error { t.Visit("any"); return nil },
	}
}

// broken fails on its second fixed history, and its smallest counterexample is [100].
func broken() campaign.Property[[]int] {
	p := toy()
	p.Check = func(_ *campaign.T, h []int) error {
		if slices.Max(h) >= 100 {
			return fmt.Errorf("at the end: %w", campaign.Violated("Small", "saw %d", slices.Max(h)))
		}
		return nil
	}
	return p
}
