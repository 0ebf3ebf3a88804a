package claim_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/claim"
)

// Tests with the name of an action in tla/ClaimCache.tla check that action's rule.

func at(seconds float64) time.Time { return time.Unix(0, int64(seconds*1e9)) }

var held = claim.Interval{Acquired: at(0), Expiry: at(30)}

func TestAdmit(t *testing.T) {
	for name, c := range map[string]struct {
		now  time.Time
		live bool
	}{
		"when it is acquired":        {at(0), true},
		"just before its expiry":     {at(30).Add(-1), true},
		"at its exact expiry":        {at(30), false},
		"after its expiry":           {at(31), false},
		"the clock has stepped back": {at(-5), true},
	} {
		if got := held.Live(c.now); got != c.live {
			t.Errorf("HalfOpen: %s: live is %v", name, got)
		}
	}
}

func TestRenew(t *testing.T) {
	schedule := claim.Schedule{Lifetime: 30 * time.Second}
	for name, c := range map[string]struct {
		now    time.Time
		due    bool
		expiry time.Time
	}{
		"early":                      {at(9), false, at(39)},
		"at a third of its lifetime": {at(10), true, at(40)},
		"late":                       {at(29), true, at(59)},
		"the clock has stepped back": {at(-5), false, at(30)},
	} {
		due, renewed := schedule.RenewDue(held, c.now), held.Renewed(c.now, schedule.Lifetime)
		if due != c.due || !renewed.Expiry.Equal(c.expiry) || !renewed.Acquired.Equal(held.Acquired) {
			t.Errorf("%s: due is %v, and it becomes %v", name, due, renewed)
		}
	}
}

// A heartbeat is the spec's Lead by a claim that leads already.
func TestLead(t *testing.T) {
	schedule := claim.Schedule{Lifetime: time.Minute, Lease: 12 * time.Second}
	for name, c := range map[string]struct {
		last, now time.Time
		due       bool
	}{
		"never sent":                 {time.Time{}, at(0), true},
		"just sent":                  {at(0), at(0), false},
		"just before a quarter":      {at(0), at(3).Add(-1), false},
		"at a quarter of the lease":  {at(0), at(3), true},
		"at the next look":           {at(0), at(0).Add(schedule.Every()), true},
		"the clock has stepped back": {at(0), at(-1), true},
	} {
		if got := schedule.HeartbeatDue(c.last, c.now); got != c.due {
			t.Errorf("%s: due is %v", name, got)
		}
	}
}

func TestAnExpiredErrorMatchesErrExpired(t *testing.T) {
	if err := fmt.Errorf("wrapped: %w", &claim.ExpiredError{}); !errors.Is(err, claim.ErrExpired) {
		t.Error("it does not")
	}
}
