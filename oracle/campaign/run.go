package campaign

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// A Property is a rule over histories of type H. A history must come back from encoding/json
// unchanged, since that is how it is printed and replayed.
type Property[H any] struct {
	// Name is what ORACLE_PROPERTY selects, such as "sqlite-resume.managed-claim-read". It must be
	// registered: in this package's properties folder, or from another module with [Register].
	Name string
	// Seed is the seed of the fixed-seed campaign.
	Seed uint64
	// Runs is the number of generated histories in each campaign.
	Runs int
	// Fixed holds chosen histories. They run first, on top of Runs.
	Fixed []H
	// Generate draws a history.
	Generate *rapid.Generator[H]
	// Shrink, if set, searches for a smaller history in place of rapid. It offers ever smaller ones to
	// fails, which reports whether one fails as the first did. The last that does is reported.
	Shrink func(found H, fails func(H) bool)
	// Reach must be met by the fixed histories and the first campaign together. The random-seed
	// campaign only reports its counts, so bad luck cannot fail a test.
	Reach Reach
	// Check drives the system through one history and compares it with the model. It returns nil,
	// the result of [Violated], or a setup error. It must depend on the history alone.
	Check func(t *T, history H) error
}

var validName = regexp.MustCompile(`^\w[\w./-]*$`)

func (p Property[H]) validate(registered []string) error {
	switch {
	case !validName.MatchString(p.Name):
		return errors.New("a property's name must be made of letters, digits and . / - _")
	case !slices.Contains(registered, p.Name):
		return errors.New("the name is not registered; add it to a file in oracle/campaign/properties, " +
			"or from another module pass campaign.Register")
	case p.Runs < 1 || p.Generate == nil || p.Check == nil:
		return errors.New("a property needs Generate, Check and Runs of at least 1")
	}
	return nil
}

// Run runs p as the environment asks, and reports to t. If ORACLE_PROPERTY names another property it
// skips t, so give each property a test or subtest of its own.
func Run[H any](t testing.TB, p Property[H], opts ...Option) {
	t.Helper()
	r, err := newRunner(t, p, opts)
	if err == nil {
		if r.settings.property != "" && r.settings.property != p.Name {
			t.Skipf("%s: %s selects %s", p.Name, envProperty, r.settings.property)
		}
		err = r.run()
	}
	if err != nil {
		t.Fatalf("%s: %s%v", p.Name, setupPrefix, err)
	}
	if r.failed {
		t.Fatalf("%s: histories run: %d", p.Name, r.ran)
	}
}

type runner[H any] struct {
	Property[H]
	tb       testing.TB
	settings settings
	ownSeed  uint64 // Seed, before the environment replaced it
	judged   *Tally // the fixed histories and the first campaign
	unjudged *Tally // the random-seed campaign
	oneSeed  bool
	ran      int
	failed   bool
}

func newRunner[H any](tb testing.TB, p Property[H], opts []Option) (r *runner[H], err error) {
	o := newOptions(opts)
	if err := p.validate(o.registered); err != nil {
		return nil, err
	}
	r = &runner[H]{Property: p, tb: tb, ownSeed: p.Seed, oneSeed: o.oneSeed}
	r.settings, err = o.settings()
	if err != nil {
		return nil, err
	}
	if r.settings.seed != nil {
		r.Seed = *r.settings.seed
	}
	r.Runs *= r.settings.multiplier
	r.judged, err = NewTally(p.Reach, opts...)
	if err != nil {
		return nil, err
	}
	r.unjudged, err = NewTally(p.Reach, opts...)
	return r, err
}

// run reports counterexamples itself, and returns whatever else went wrong.
func (r *runner[H]) run() error {
	r.tb.Helper()
	if r.settings.fixedOnly && r.settings.history == nil {
		return r.fixed() // they cannot meet the reach alone
	}
	histories := r.explore
	if r.settings.history != nil {
		histories = r.replay
	}
	if err := histories(); err != nil || r.failed {
		return err
	}
	if err := r.judged.Check(); err != nil {
		return fmt.Errorf("%w\nseed %d, reach: %v%s", err, r.Seed, r.judged, r.luck(err))
	}
	return nil
}

// luck returns a hint for a run that missed its reach under a seed from the environment, so that an unlucky
// seed is not taken for a broken law or a broken generator.
func (r *runner[H]) luck(err error) string {
	if missed, ok := errors.AsType[*ReachError](err); !ok || missed.Rare == nil || r.Seed == r.ownSeed {
		return ""
	}
	return fmt.Sprintf("\nno law was broken, and seed %d is the one that the minimums are set for; try a higher %s", r.ownSeed, envMultiplier)
}

func (r *runner[H]) replay() error {
	r.tb.Helper()
	history, err := unmarshal[H](r.settings.history)
	if err != nil {
		return fmt.Errorf("%s holds %s, which is not a history of this property: %w", envPath, r.settings.history, err)
	}
	c, err := r.try(history, r.judged.Begin(false))
	if err != nil {
		return err
	}
	if c.outcome.failed() {
		r.fail(c, "replayed history", r.Seed)
	} else {
		r.tb.Logf("%s: replayed history passed: %s", r.Name, c.history)
	}
	return nil
}

func (r *runner[H]) explore() error {
	r.tb.Helper()
	if err := r.fixed(); err != nil {
		return err
	}
	// This runs even after a fixed history has failed, since only a generated one can be shrunk.
	if r.settings.seed != nil {
		return r.campaign("given-seed", r.Seed, r.judged)
	}
	if err := r.campaign("fixed-seed", r.Seed, r.judged); err != nil || r.failed || r.oneSeed {
		return err
	}
	return r.campaign("random-seed", r.settings.secondSeed, r.unjudged)
}

func (r *runner[H]) fixed() error {
	r.tb.Helper()
	for i, history := range r.Fixed {
		c, err := r.try(history, r.judged.Begin(true))
		if err != nil {
			return err
		}
		if c.outcome.failed() {
			r.fail(c, fmt.Sprintf("fixed history %d of %d", i+1, len(r.Fixed)), r.Seed)
			return nil
		}
	}
	r.tb.Logf("%s: %d fixed histories passed, reach: %v", r.Name, len(r.Fixed), r.judged)
	return nil
}

func (r *runner[H]) campaign(kind string, seed uint64, tally *Tally) error {
	r.tb.Helper()
	seeds := rand.NewPCG(seed, 0)
	for i := range r.Runs {
		// The seed must fit a 32-bit int, and must not be 0, which rapid takes to mean "random".
		drawSeed := max(1, int(seeds.Uint64()>>33))
		history, err := draw(r.Generate, drawSeed)
		if err != nil {
			return fmt.Errorf("seed %d: %w", seed, err)
		}
		c, err := r.try(history, tally.Begin(false))
		if err != nil {
			return fmt.Errorf("seed %d: %w", seed, err)
		}
		if c.outcome.failed() {
			c, how := r.minimize(c, drawSeed)
			r.fail(c, fmt.Sprintf("generated history %d of %d (%s campaign, seed %d, %s)", i+1, r.Runs, kind, seed, how), seed)
			return nil
		}
	}
	r.tb.Logf("%s: %s campaign passed: seed %d, %d runs, reach: %v", r.Name, kind, seed, r.Runs, tally)
	return nil
}

func (r *runner[H]) try(history H, trail *Trail) (trial, error) {
	text, err := marshal(history)
	if err != nil {
		return trial{}, err
	}
	return trial{history: text, outcome: r.play(text, trail)}, nil
}

// play is the one way that any history is run. Check gets a copy, decoded as a replay would decode it.
func (r *runner[H]) play(text []byte, trail *Trail) outcome {
	r.ran++
	return runHistory(r.tb, trail, func(t *T) error {
		history, err := unmarshal[H](text)
		if err != nil {
			return err
		}
		return r.Check(t, history)
	})
}

// minimize returns the smallest history found that breaks the same law, and says how the search went.
func (r *runner[H]) minimize(found trial, drawSeed int) (smallest trial, how string) {
	smallest = found
	// rapid offers the same history many times over, and a run may be slow.
	known := map[string]outcome{string(found.history): found.outcome}
	fails := func(history H) bool {
		text, err := marshal(history)
		if err != nil {
			return false
		}
		result, ok := known[string(text)]
		if !ok {
			result = r.play(text, r.unjudged.Begin(false))
			known[string(text)] = result
		}
		if !result.failedLike(found.outcome) {
			return false
		}
		smallest = trial{history: text, outcome: result}
		return true
	}
	var err error
	if r.Shrink == nil {
		err = shrink(r.Generate, drawSeed, fails)
	} else {
		err = r.shrinkOwnWay(found.history, fails)
	}
	switch {
	case err != nil:
		return found, "not shrunk: " + err.Error()
	case !r.play(smallest.history, r.unjudged.Begin(false)).failedLike(found.outcome):
		return smallest, "flaky: it did not fail again, so Check depends on more than the history"
	}
	return smallest, "shrunk"
}

// shrinkOwnWay gives the property's own search as much time as rapid's would have.
func (r *runner[H]) shrinkOwnWay(found []byte, fails func(H) bool) error {
	history, err := unmarshal[H](found)
	if err != nil {
		return err
	}
	end := time.Now().Add(flag.Lookup("rapid.shrinktime").Value.(flag.Getter).Get().(time.Duration))
	r.Shrink(history, func(smaller H) bool { return time.Now().Before(end) && fails(smaller) })
	return nil
}

func (r *runner[H]) fail(c trial, origin string, seed uint64) {
	r.tb.Helper()
	r.failed = true
	r.tb.Errorf("%s: %s failed%s\nreplay: %s", r.Name, origin, c.describe(), replayCommand(r.Name, seed, c.history, r.tb.Name()))
}
