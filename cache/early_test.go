package cache_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestAFirstLoadThatEndsEarlyIsNotComplete(t *testing.T) {
	t.Parallel()
	ctx := enginetest.Context(t)
	hasty := enginetest.Source{Answer: func(ctx context.Context, _ source.Request, w source.Writer) (source.Result, error) {
		return source.Result{Token: []byte("1"), Early: true}, w.Write(ctx, enginetest.Put("a", `{}`))
	}}
	run, err := enginetest.Open(t, enginetest.Path(t)).Sync(ctx, "c", hasty)
	if err != nil {
		t.Fatal(err)
	}
	if rows, err := cache.View[struct{}](run).Find(ctx, query.All()); !errors.Is(err, source.ErrPermanent) {
		t.Errorf("the read gave %v, %v; want a permanent failure", rows, err)
	}
}

// awaitProof makes a mutation that only a pull with Confirm can prove, and has confirm answer those.
func awaitProof(r *waitRig, confirm func(context.Context, source.Request, source.Writer) (early bool, err error)) (*cache.Run, int64) {
	src := enginetest.Source{Answer: func(ctx context.Context, req source.Request, w source.Writer) (result source.Result, err error) {
		result.Token = []byte("t")
		switch {
		case req.Wait:
			<-ctx.Done()
			err = ctx.Err()
		case req.Confirm:
			result.Early, err = confirm(ctx, req, w)
		}
		return result, err
	}}
	accept := func(context.Context, source.Mutation) (source.Receipt, error) { return source.Receipt{}, nil }
	run, err := r.DB.Sync(r.Ctx, "c", src, cache.Send(accept), cache.Lifetime(24*time.Hour), cache.Lease(24*time.Hour))
	r.OK(err)
	r.OK(run.WaitSynced(r.Ctx))
	return run, r.insert(run, "mine")
}

func TestChangesShowWhileAProofCannotBeHad(t *testing.T) {
	r := newWaitRig(t)
	var written atomic.Int64
	var provable atomic.Bool
	run, id := awaitProof(r, func(ctx context.Context, req source.Request, w source.Writer) (bool, error) {
		if provable.Load() {
			return false, nil
		}
		if !req.Early {
			<-ctx.Done()
			return false, ctx.Err()
		}
		return true, w.Write(ctx, enginetest.Put(query.Key(written.Add(1)), `{}`))
	})
	for _, rows := range []int{2, 3, 6} { // each round ends in a pull that the engine has to cancel
		r.Idle()
		status, err := run.Status(r.Ctx)
		r.OK(err)
		r.Same("rows, unconfirmed and error", []any{status.Rows, status.Unconfirmed, status.Err}, []any{rows, 1, nil})
		provable.Store(rows == 6)
		r.Clock.Add(10 * time.Second)
	}
	r.OK(run.WaitConfirmed(r.Ctx, id))
}

func TestUrgentRowsDoNotStarveAProof(t *testing.T) {
	r := newWaitRig(t)
	run, id := awaitProof(r, func(ctx context.Context, req source.Request, w source.Writer) (bool, error) {
		return req.Early, w.Write(ctx, enginetest.Put("urgent", `{}`))
	})
	r.OK(run.WaitConfirmed(r.Ctx, id))
}
