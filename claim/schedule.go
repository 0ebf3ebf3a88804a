package claim

import "time"

// A Schedule says when a claim and its lead need attention. [Keep] and the managed run both
// follow it.
type Schedule struct {
	// Lifetime is how long the claim lasts from each renewal.
	Lifetime time.Duration
	// Lease is how long the lead lasts from each heartbeat.
	Lease time.Duration
}

// Every returns the longest that a leader may go without asking what is due. It leaves room for
// one renewal or heartbeat to fail.
func (s Schedule) Every() time.Duration {
	return max(time.Millisecond, min(s.Lifetime, s.Lease)/3)
}

// RenewDue reports whether a claim with this interval is to be renewed at now.
func (s Schedule) RenewDue(i Interval, now time.Time) bool {
	return !now.Before(i.RenewAt(s.Lifetime))
}

// HeartbeatDue reports whether a leader whose last heartbeat was at last is to send one at now.
// That is so after a quarter of the lease, so that a timer set by [Schedule.Every] finds one due
// even if it fires a little early. It is also so if the clock has stepped back.
func (s Schedule) HeartbeatDue(last, now time.Time) bool {
	return last.IsZero() || now.Before(last) || now.Sub(last) >= s.Lease/4
}
