package cache_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// A waitRig is a rig with a server that can be cut off.
type waitRig struct {
	*rig
	server  enginetest.Server
	offline atomic.Bool
}

var errCutOff = errors.New("cut off")

func newWaitRig(t *testing.T, options ...cache.OpenOption) *waitRig {
	return &waitRig{rig: newRig(t, options...)}
}

func (r *waitRig) start(options ...cache.Option) *cache.Run {
	r.Helper()
	run, err := r.DB.Sync(r.Ctx, "c", enginetest.Source{Server: &r.server, Before: func(context.Context, enginetest.Call) error {
		if r.offline.Load() {
			return errCutOff
		}
		return nil
	}}, options...)
	r.gives("Sync", err, nil)
	return run
}

func (r *waitRig) insert(run *cache.Run, key string) int64 {
	r.Helper()
	id, err := run.Mutate(r.Ctx, mutate.Insert("", key, struct{}{}))
	r.gives("Mutate", err, nil)
	return id
}

func (r *waitRig) gives(what string, err, want error) {
	r.Helper()
	if !errors.Is(err, want) || r.Ctx.Err() != nil {
		r.Fatalf("%s gave %v, want %v", what, err, want)
	}
}

func TestTrySyncGivesUpOnlyAtAFailureOfThePresentLeader(t *testing.T) {
	r := newWaitRig(t)
	r.offline.Store(true)
	leader := r.start()
	r.gives("a leader that is cut off", leader.TrySync(r.Ctx), errCutOff)

	follower := r.start()
	if err := follower.TrySync(r.Ctx); err == nil || r.Ctx.Err() != nil {
		t.Fatalf("its follower gave %v", err)
	}
	r.gives("Close", errors.Join(follower.Close(), leader.Close()), nil)

	r.offline.Store(false)
	r.gives("the next leader", r.start().TrySync(r.Ctx), nil)
}

func TestWaitAllConfirmedLooksPastARolledBackMutation(t *testing.T) {
	r := newWaitRig(t)
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	accept := make(chan struct{})
	run := r.start(cache.Send(func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		if m.Number > 1 {
			return source.Receipt{}, source.Permanent(errors.New("no"))
		}
		select {
		case <-accept:
		case <-ctx.Done():
		}
		return source.Receipt{Transaction: 2}, nil
	}))
	r.server.Commit(enginetest.Put("old", `{}`))
	r.gives("an empty outbox", run.WaitAllConfirmed(r.Ctx), nil)

	r.gives("WaitReady", run.WaitReady(r.Ctx), nil)
	r.insert(run, "accepted")
	refused := r.insert(run, "refused")
	ended := make(chan error, 2)
	go func() { ended <- run.WaitAllConfirmed(ctx) }()
	close(accept)
	if _, is := errors.AsType[*cache.RefusedError](run.WaitConfirmed(r.Ctx, refused)); !is {
		t.Fatal("the second mutation was not refused")
	}
	r.gives("WaitFresh", run.WaitFresh(r.Ctx), nil)
	cancel()
	r.gives("a wait that the first mutation outlasts", <-ended, context.Canceled)

	go func() { ended <- run.WaitAllConfirmed(r.Ctx) }()
	r.server.Commit(enginetest.Put("accepted", `{}`))
	r.gives("the wait", <-ended, nil)
	_, err := cache.View[struct{}](run).Confirmed().Get(r.Ctx, "accepted")
	r.gives("Get", err, nil)
	r.gives("Purge", r.DB.Purge(r.Ctx, ""), nil)
}

func TestPurgeRefusesTwoScopes(t *testing.T) {
	r := newWaitRig(t)
	run := r.start()
	r.gives("Purge", r.DB.Purge(r.Ctx, "", cache.Scope("ann")), cache.ErrInvalidOption)
	r.gives("Purge", r.DB.Purge(r.Ctx, "ann", cache.Scope("ann")), nil)
	r.gives("the run of the empty scope", run.WaitFresh(r.Ctx), nil)
}

func TestWaitAllConfirmedGoesOnWhenTheMutationThatItAwaitsIsRefused(t *testing.T) {
	r := newOutboxRig(t, bin{"a", 0})
	a := r.synced(r.streamed(source.Info{}), r.api(txidReceipt))
	r.push.Shut()
	r.answer.Shut()
	a.mutate(setBin("a", 1))
	refused := a.mutate(setBin("a", -1))
	ended := make(chan error, 1)
	go func() { ended <- a.run.WaitAllConfirmed(r.Ctx) }()
	r.Idle()
	r.push.Open(nil)
	a.refusal(refused)
	r.Idle()
	if len(ended) > 0 {
		t.Fatalf("the wait has ended with %v while the first mutation is unconfirmed", <-ended)
	}
	r.answer.Open(nil)
	r.OK(<-ended)
	a.hasConfirmed("a=1")
}
