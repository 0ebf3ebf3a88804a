package campaign_test

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// once runs check on one history.
func once(t *testing.T, check func(*campaign.T) error) *recorder {
	p := toy()
	p.Check = func(t *campaign.T, _ []int) error { return check(t) }
	return record(t, p, env{"ORACLE_PROPERTY": "toy", "ORACLE_PATH": campaign.Path("toy", "[1]")})
}

func TestCleanupNeverHidesTheFirstFailure(t *testing.T) {
	t.Parallel()
	violation := campaign.Violated("First", "it broke")
	for _, c := range []struct {
		want  string
		check func(*campaign.T) error
	}{
		{"law First violated: it broke", func(*campaign.T) error { return violation }},
		{"law First violated: it broke", func(t *campaign.T) error { t.Fatal(violation); return nil }},
		{"setup error: no disk", func(*campaign.T) error { return errors.New("no disk") }},
		{"setup error: no disk 2", func(t *campaign.T) error { t.Fatalf("no disk %d", 2); return violation }},
		{"setup error: Fail was called", func(t *campaign.T) error { t.FailNow(); return nil }},
		{"setup error: panic: boom", func(*campaign.T) error { panic("boom") }},
		{"setup error: a history cannot be skipped", func(t *campaign.T) error { t.Skipf("why"); return nil }},
	} {
		r := once(t, func(t *campaign.T) error {
			t.Cleanup(func() { t.Error(campaign.Violated("Last", "at close")) })
			t.Cleanup(func() { t.Fatal("close failed") })
			t.Cleanup(func() { panic("in cleanup") })
			return c.check(t)
		})
		r.expect(r.failed && strings.Contains(r.output, "history failed\n"+c.want), "FirstFailure", c.want)
		later := r.find(`^later: (panic: in cleanup|close failed|law Last)`)
		r.expect(slices.Equal(later, []string{"panic: in cleanup", "close failed", "law Last"}), "FirstFailure", "each cleanup's failure after it")
	}
}

func TestCleanupAloneCanFail(t *testing.T) {
	t.Parallel()
	r := once(t, func(t *campaign.T) error {
		t.Log("step", 1)
		t.Cleanup(func() { t.Error(campaign.Violated("Intact", "at close")) })
		return nil
	})
	r.expect(r.failed && strings.Contains(r.output, "\nlaw Intact violated: at close\nlog: step 1\n"), "NoSilentPass", "the failure and the log")
}

func TestResourcesEndWithTheHistory(t *testing.T) {
	t.Parallel()
	var dir string
	var leaked *campaign.T
	r := once(t, func(t *campaign.T) error {
		dir, leaked = t.TempDir(), t
		return t.Context().Err()
	})
	_, err := os.Stat(dir)
	if r.failed || !errors.Is(err, fs.ErrNotExist) || leaked.Context().Err() == nil {
		t.Fatalf("directory: %v; context: %v; output: %s", err, leaked.Context().Err(), r.output)
	}
	leaked.Visit("any")
	r.expect(r.failed && strings.Contains(r.output, "outside any history"), "DeclaredReach", "a late visit to fail the test")
}
