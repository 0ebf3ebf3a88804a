// Package wall is the engine's view of the injected clock.
package wall

import (
	"context"
	"database/sql/driver"
	"fmt"
	"time"
)

// A Clock tells wall time.
type Clock interface {
	Now() time.Time
	After(d time.Duration) <-chan time.Time
}

// Now reads c without its monotonic part, which stands still while a machine sleeps.
func Now(c Clock) time.Time { return c.Now().Round(0) }

// Until returns a channel that is ready once c has reached t.
func Until(c Clock, t time.Time) <-chan time.Time {
	if d := t.Sub(Now(c)); d > 0 {
		timer := c.After(d)
		// If t has passed by now, the clock jumped while the timer was being set, and the timer would fire
		// late.
		if Now(c).Before(t) {
			return timer
		}
	}
	ready := make(chan time.Time, 1)
	ready <- t
	return ready
}

// WithTimeout is [context.WithTimeoutCause] on c. The context's error is [context.Canceled] either way.
func WithTimeout(ctx context.Context, c Clock, d time.Duration, cause error) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	over := c.After(d)
	go func() {
		select {
		case <-over:
			cancel(cause)
		case <-ctx.Done():
		}
	}()
	return ctx, func() { cancel(nil) }
}

// Time is stored as Unix nanoseconds, and as NULL when it is zero. Unix time 0 is
// a time like any other, since mock clocks start there.
type Time struct{ time.Time }

// At wraps t for storing.
func At(t time.Time) Time { return Time{t} }

// Value implements [driver.Valuer].
func (t Time) Value() (driver.Value, error) {
	if t.IsZero() {
		return nil, nil
	}
	return t.UnixNano(), nil
}

// Scan implements sql.Scanner.
func (t *Time) Scan(src any) error {
	switch src := src.(type) {
	case nil:
		*t = Time{}
	case int64:
		*t = Time{time.Unix(0, src).UTC()}
	default:
		return fmt.Errorf("a stored time is a %T", src)
	}
	return nil
}

// Within reports whether t is set and less than d before now. A time ahead of now
// is not: the clock has stepped back, so its age is unknown.
func (t Time) Within(d time.Duration, now time.Time) bool {
	return !t.IsZero() && !now.Before(t.Time) && now.Sub(t.Time) < d
}
