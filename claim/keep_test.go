package claim_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimcache/claimcache/claim"
)

type systemClock struct{}

func (systemClock) Now() time.Time                         { return time.Now() }
func (systemClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

var errBusy = errors.New("busy")

// A holder is a claim in memory that always leads. Its next writes fail while busy is above 0.
type holder struct {
	mu             sync.Mutex
	expiry, lease  time.Time
	busy, renewals int
	lapsed, ended  bool
}

const lifetime, lease = 5 * time.Minute, 10 * time.Second

func newHolder() *holder {
	return &holder{expiry: time.Now().Add(lifetime), lease: time.Now().Add(lease)}
}

func (h *holder) Standing() claim.Standing {
	h.mu.Lock()
	defer h.mu.Unlock()
	schedule := claim.Schedule{Lifetime: lifetime, Lease: lease}
	return claim.Standing{Clock: systemClock{}, Schedule: schedule, Interval: claim.Interval{Expiry: h.expiry}, Ended: h.ended}
}

func (h *holder) write(change func(now time.Time)) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	now := time.Now()
	h.ended = h.ended || !now.Before(h.expiry)
	switch {
	case h.ended:
		return claim.ErrExpired
	case h.busy > 0:
		h.busy--
		return errBusy
	}
	change(now)
	return nil
}

func (h *holder) Renew(context.Context) error {
	return h.write(func(now time.Time) { h.expiry, h.renewals = now.Add(lifetime), h.renewals+1 })
}

func (h *holder) Heartbeat(context.Context) error {
	return h.write(func(now time.Time) { h.lapsed, h.lease = h.lapsed || !now.Before(h.lease), now.Add(lease) })
}

func TestKeepOutlastsAFetchOfAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHolder()
		h.busy = 1
		err := claim.Keep(t.Context(), h, func(ctx context.Context) error {
			time.Sleep(time.Hour)
			return ctx.Err()
		})
		if err != nil || h.lapsed || h.renewals < 30 || h.renewals > 36 {
			t.Errorf("got %v after %d renewals; lapsed is %v", err, h.renewals, h.lapsed)
		}
	})
}

func TestWhatKeepReturns(t *testing.T) {
	errOwn := errors.New("work's own")
	for name, c := range map[string]struct {
		expires  bool
		returned error
		is       []error
		isNot    error
	}{
		"work succeeds":                {false, nil, []error{nil}, claim.ErrExpired},
		"work fails":                   {false, errOwn, []error{errOwn}, claim.ErrExpired},
		"expiry cancels work":          {true, context.Canceled, []error{claim.ErrExpired}, context.Canceled},
		"work fails after the expiry":  {true, errOwn, []error{claim.ErrExpired, errOwn}, context.Canceled},
		"work finishes despite expiry": {true, nil, []error{nil}, claim.ErrExpired},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := newHolder()
				if c.expires {
					h.busy = 1 << 20
				}
				err := claim.Keep(t.Context(), h, func(ctx context.Context) error {
					if c.expires {
						<-ctx.Done()
					}
					return c.returned
				})
				for _, want := range c.is {
					if !errors.Is(err, want) || errors.Is(err, c.isNot) {
						t.Errorf("got %v, want %v", err, want)
					}
				}
			})
		})
	}
}
