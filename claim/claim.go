// Package claim has the rules of a claim: one run's expiring authority over one generation.
//
// The law is HalfOpen. A claim is live for the interval [acquired, expiry), so it is dead from
// the very instant of its expiry, and once it has been found dead nothing revives it. Every
// transaction on a generation checks its claim by [Interval.Live] first. That is why a copy can
// be replaced under a process that is slow, asleep or dead.
//
// A claim itself comes from cache.DB.Claim, and [Keep] keeps it alive.
package claim

import (
	"errors"
	"fmt"
	"time"
)

// An Interval is the time for which a claim holds. At its exact Expiry the claim is dead.
type Interval struct {
	Acquired time.Time `json:"acquired"`
	Expiry   time.Time `json:"expiry"`
}

// Live reports whether the claim admits work at now.
func (i Interval) Live(now time.Time) bool { return now.Before(i.Expiry) }

// Renewed returns the interval of a live claim that is renewed at now. A renewal never shortens
// a claim, even if the clock has stepped back.
func (i Interval) Renewed(now time.Time, lifetime time.Duration) Interval {
	if expiry := now.Add(lifetime); expiry.After(i.Expiry) {
		i.Expiry = expiry
	}
	return i
}

// RenewAt returns when to renew the claim: once a third of its lifetime has passed, which leaves
// room for one renewal to fail.
func (i Interval) RenewAt(lifetime time.Duration) time.Time {
	return i.Expiry.Add(lifetime/3 - lifetime)
}

// ErrExpired matches every [ExpiredError].
var ErrExpired = errors.New("the claim has expired")

// An ExpiredError says that a claim is dead. It stays dead.
type ExpiredError struct {
	PhysicalID string // of the generation that it was on
	Expiry     time.Time
}

// Error says when the claim expired, and what to do next.
func (e *ExpiredError) Error() string {
	return fmt.Sprintf("the claim on generation %s expired at %s; take a new claim and resume",
		e.PhysicalID, e.Expiry.UTC().Format(time.RFC3339Nano))
}

// Is reports whether target is [ErrExpired].
func (e *ExpiredError) Is(target error) bool { return target == ErrExpired }
