// Package retry decides whether a failure is worth another attempt, and when.
package retry

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/source"
)

// The bounds of a backoff's pause, before jitter halves it at most.
const (
	Shortest = 250 * time.Millisecond
	Longest  = 30 * time.Second
)

// LongestAsked bounds a wait that a server asks for. Nothing cuts such a wait short, so a wrong
// one must not stop a copy for long, and asking once an hour harms no server.
const LongestAsked = time.Hour

const maxReasonBytes = 2 << 10

// A Backoff doubles its pause with each failure. The zero value has no pause.
type Backoff struct {
	failures     int
	since, until time.Time
}

// Failed returns the backoff after one more failure.
func (b Backoff) Failed(now time.Time) Backoff {
	ceiling := min(Shortest<<min(b.failures, 16), Longest)
	return Backoff{b.failures + 1, now, now.Add(ceiling/2 + jitter(ceiling/2))}
}

// jitter returns a duration under limit. It draws on crypto/rand, as IDs do, so that a test
// seeds both with testing/cryptotest.
func jitter(limit time.Duration) time.Duration {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return time.Duration(binary.BigEndian.Uint64(random[:]) % uint64(limit))
}

// AtLeast returns the backoff with a pause that lasts for d from now, or longer.
func (b Backoff) AtLeast(now time.Time, d time.Duration) Backoff {
	return Backoff{b.failures, now, wall.Later(b.Due(now), now.Add(d))}
}

// Cut returns the backoff with its pause over. The next is still twice as long.
func (b Backoff) Cut() Backoff { return Backoff{failures: b.failures} }

// Due returns when the pause ends. That is at once if the clock has stepped back.
func (b Backoff) Due(now time.Time) time.Time {
	if now.Before(b.since) {
		return time.Time{}
	}
	return b.until
}

// After returns how long the server has asked to be left alone, or 0.
func After(err error) time.Duration {
	if answer, ok := errors.AsType[*source.HTTPError](err); ok {
		return min(max(answer.RetryAfter, 0), LongestAsked)
	}
	return 0
}

// Permanent reports whether retrying cannot mend err.
func Permanent(err error) bool {
	_, tooLarge := errors.AsType[*limit.Error](err)
	return tooLarge || errors.Is(err, source.ErrPermanent) || errors.Is(err, source.ErrIncompatible) ||
		errors.Is(err, source.ErrInvalidRow) || errors.Is(err, source.ErrDuplicateKey) || errors.Is(err, source.ErrTooManySubsets)
}

// BlamesRequest reports whether err is permanent for what was asked, and says nothing about
// other requests. Bad credentials fail them all.
func BlamesRequest(err error) bool { return Permanent(err) && !HasStatus(err, http.StatusUnauthorized) }

// HasStatus reports whether err is an HTTP response with that status.
func HasStatus(err error, status int) bool {
	answer, ok := errors.AsType[*source.HTTPError](err)
	return ok && answer.Status == status
}

// Reason returns the text of err as it is stored for other processes.
func Reason(err error) string {
	text := err.Error()
	if text == "" {
		return "the source failed"
	}
	return strings.ToValidUTF8(text[:min(len(text), maxReasonBytes)], "")
}
