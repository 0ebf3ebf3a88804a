package cache_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A restarting source says just once that its server has restarted, in the kind of call that next names.
type restarting struct {
	enginetest.Source
	next *atomic.Value
}

func (s restarting) Open(context.Context, source.Env) (source.Conn, error) { return s, nil }

func (s restarting) Pull(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
	result, err := s.Source.Pull(ctx, req, w)
	result.Restarted = err == nil && s.next.CompareAndSwap("pull", "")
	return result, err
}

func (s restarting) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	result, err := s.Source.Load(ctx, req, w)
	result.Restarted = err == nil && s.next.CompareAndSwap("load", "")
	return result, err
}

func TestAnAcceptedWriteIsSentAgainWhicheverCallTellsOfARestart(t *testing.T) {
	t.Parallel()
	for _, call := range []string{"pull", "load"} {
		t.Run(call, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 1})
			src := restarting{enginetest.Source{Server: &r.stream, Info: source.Info{Mode: source.OnDemand}}, new(atomic.Value)}
			var calls atomic.Int64
			a := r.synced(src, cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
				if calls.Add(1) == 1 { // the restart loses this one
					return source.Receipt{Transaction: 1000}, nil
				}
				if err := r.push.Pass(ctx); err != nil {
					return source.Receipt{}, err
				}
				return source.Receipt{Transaction: r.stream.Commit(bin{"b", 2}.put())}, nil
			}))
			r.push.Shut()
			id := a.mutate(insertBin("b", 2))
			a.awaitStates("accepted")

			src.next.Store(call)
			a.find(a.view, query.All()) // a load, and the pull that completes it
			a.lists("pending")
			r.push.Open(nil)
			a.confirmed(id)
			a.hasConfirmed("a=1 b=2")
		})
	}
}

// An app may call every error of its API permanent, even that of a cancelled request.
func TestASendThatIsCutShortRefusesNothing(t *testing.T) {
	t.Parallel()
	for _, by := range []string{"a timeout", "closing"} {
		t.Run(by, func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 0})
			r.push.Shut()
			a := r.synced(r.pusher(0), cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
				return source.Receipt{}, source.Permanent(r.push.Pass(ctx))
			}))
			id := a.mutate(addToBin.With(bin{"a", 1}))
			r.UntilHeld(&r.push)
			if by == "a timeout" {
				r.Elapse("the call's end", 3*time.Second, func() bool { return r.push.Arrived.Load() > 1 || a.states() != "pending" })
			}
			a.quit()
			r.open().lists("pending")

			r.push.Open(nil)
			r.synced(r.pusher(0), r.api(noReceipt)).confirmed(id)
			r.serverHas("a=1")
		})
	}
}

func TestASendThatSucceedsAsItsRunClosesIsRecorded(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 0})
	r.push.Shut()
	a := r.synced(r.pusher(0), cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		_ = r.push.Pass(ctx) // the answer comes with the cancellation
		return source.Receipt{}, nil
	}))
	a.mutate(addToBin.With(bin{"a", 1}))
	r.UntilHeld(&r.push)
	a.quit()
	r.open().lists("accepted")
}
