package soak

import (
	"errors"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

const fewestSamples = 16

// levels returns how high a series ran early and late: the 90th percentile of its second quarter,
// and the median of its last. The first quarter is for warming up. Neither the teeth of a saw nor
// a few spikes move these much, and steady growth puts two fifths of itself between them.
func levels(samples []int64) (early, late int64) {
	quarter := len(samples) / 4
	percentile := func(part []int64, p int) int64 { return slices.Sorted(slices.Values(part))[(len(part)-1)*p/100] }
	return percentile(samples[quarter:2*quarter], 90), percentile(samples[len(samples)-quarter:], 50)
}

// levelsOff returns a violation if a series ends more than slack above where it had settled.
func levelsOff(name string, samples []int64, slack int64) error {
	if len(samples) < fewestSamples {
		return errors.New(name + " has too few samples to judge")
	}
	if early, late := levels(samples); late > early+slack {
		return campaign.Violated("LevelsOff", "%s rose from %d to %d, which is by more than %d", name, early, late, slack)
	}
	return nil
}

func TestLevelsOff(t *testing.T) {
	spike := func(is bool) int64 { return map[bool]int64{true: 10_000}[is] }
	for _, c := range []struct {
		name string
		at   func(i int64) int64
		good bool
	}{
		{"flat", func(int64) int64 { return 500 }, true},
		{"warming up", func(i int64) int64 { return 50 * min(i, 100) }, true},
		{"a saw", func(i int64) int64 { return 100 * (i % 37) }, true},
		{"falling", func(i int64) int64 { return 1000 - i }, true},
		{"spikes at the end", func(i int64) int64 { return spike(i > 380) }, true},
		{"a late step of the slack", func(i int64) int64 { return i / 300 * 10 }, true},
		{"a late step past the slack", func(i int64) int64 { return i / 300 * 11 }, false},
		{"a slow leak", func(i int64) int64 { return 500 + i/10 }, false},
		{"a leak under a saw", func(i int64) int64 { return 5*(i%37) + i }, false},
		{"a leak behind early spikes", func(i int64) int64 { return i + spike(i < 200 && i%20 == 0) }, false},
		{"a leak that begins late", func(i int64) int64 { return max(0, i-300) }, false},
		{"a leak with a dip at the end", func(i int64) int64 { return i % 390 }, false},
	} {
		var samples []int64
		for i := range int64(400) {
			samples = append(samples, c.at(i))
		}
		if err := levelsOff(c.name, samples, 10); (err == nil) != c.good {
			t.Errorf("%s: got %v", c.name, err)
		}
	}
	if levelsOff("short", make([]int64, fewestSamples-1), 10) == nil {
		t.Error("a series that is too short has passed")
	}
}
