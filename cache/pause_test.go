package cache_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// A limited source asks for a wait in its first answer, and counts its pulls.
type limited struct {
	*rig
	first func() (source.Result, error)
	pulls atomic.Int64
}

func (l *limited) sync(options ...cache.Option) *cache.Run {
	l.Helper()
	src := enginetest.Source{Info: source.Info{Every: time.Second}, Answer: func(context.Context, source.Request, source.Writer) (source.Result, error) {
		if l.pulls.Add(1) == 1 {
			return l.first()
		}
		return source.Result{Token: []byte("t")}, nil
	}}
	options = append(options, cache.Lifetime(100*time.Hour), cache.Lease(100*time.Hour))
	run, err := l.DB.Sync(l.Ctx, "c", src, options...)
	l.OK(err)
	return run
}

// want checks what has happened by the present time, and how long is left to wait.
func (l *limited) want(run *cache.Run, pulls int, left time.Duration) {
	l.Helper()
	l.Idle()
	l.Same("pulls", l.pulls.Load(), pulls)
	status, err := run.Status(l.Ctx)
	l.OK(err)
	var until time.Time
	if left > 0 {
		until = l.Clock.Now().Add(left)
	}
	l.Same("Status.RetryAt", status.RetryAt.UTC(), until.UTC())
	all := l.generations()
	l.Same("GenerationInfo.RetryAt", all[len(all)-1].RetryAt.UTC(), until.UTC())
}

// eachWait runs a test for each way in which a source passes on a server's wait.
func eachWait(t *testing.T, wait time.Duration, test func(*limited)) {
	refusal := func(status int) func() (source.Result, error) {
		return func() (source.Result, error) {
			return source.Result{}, &source.HTTPError{Status: status, RetryAfter: wait}
		}
	}
	for name, first := range map[string]func() (source.Result, error){
		"429":              refusal(429),
		"403":              refusal(403),
		"the last request": func() (source.Result, error) { return source.Result{Token: []byte("t"), Pause: wait}, nil },
	} {
		t.Run(name, func(t *testing.T) { test(&limited{rig: newRig(t), first: first}) })
	}
}

func TestAServersWaitOutlastsRestartsAndTickets(t *testing.T) {
	eachWait(t, 10*time.Minute, func(l *limited) {
		leader := l.sync()
		l.want(leader, 1, 10*time.Minute)
		peer := l.sync()
		l.want(peer, 1, 10*time.Minute)
		if status, _ := peer.Status(l.Ctx); status.State == cache.Failed {
			l.Fatalf("the failure is permanent: %v", status.Err)
		}
		l.OK(leader.Close())
		l.Clock.Add(time.Minute)
		l.want(peer, 1, 9*time.Minute)

		l.Restart()
		run := l.sync(cache.SchemaVersion(2)) // which makes a new generation
		if err := run.TrySync(l.Ctx); err == nil || !strings.Contains(err.Error(), "asked not to be called") {
			l.Fatalf("TrySync gave %v", err)
		}
		fresh := make(chan error, 1)
		go func() { fresh <- run.WaitFresh(l.Ctx) }()
		l.want(run, 1, 9*time.Minute)
		l.Clock.Add(9*time.Minute - 1)
		l.want(run, 1, 1)
		l.Clock.Add(1)
		l.OK(<-fresh)
		l.want(run, 2, 0)
	})
}

func TestAServersWaitDoesNotGrowWhenTheClockStepsBack(t *testing.T) {
	eachWait(t, 10*time.Minute, func(l *limited) {
		run := l.sync()
		l.want(run, 1, 10*time.Minute)
		l.Clock.Add(4 * time.Minute)
		l.Clock.Jump(-24 * time.Hour)
		go func() { _ = run.WaitFresh(l.Ctx) }()
		l.want(run, 1, 10*time.Minute)
		l.Clock.Add(6 * time.Minute)
		l.want(run, 2, 0)
	})
}

func TestAServersWaitIsBoundedAndSurvivesARestartInThePast(t *testing.T) {
	eachWait(t, 1000*time.Hour, func(l *limited) {
		l.want(l.sync(), 1, time.Hour)
		l.Restart()
		l.Clock.Jump(-24 * time.Hour)
		run := l.sync()
		l.want(run, 1, time.Hour)
		l.Clock.Add(time.Hour)
		l.want(run, 2, 0)
	})
}
