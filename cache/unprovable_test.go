package cache_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

func TestEachWaitFreshHasTheVerdictOfItsOwnPull(t *testing.T) {
	t.Parallel()
	var doubt atomic.Value
	doubt.Store("")
	src := enginetest.Source{Info: source.Info{Every: time.Hour}}
	src.Answer = func(_ context.Context, req source.Request, _ source.Writer) (source.Result, error) {
		result := source.Result{Token: []byte("token")}
		if why, _ := doubt.Load().(string); why != "" && req.Fresh {
			result.Unprovable = errors.New(why)
		}
		return result, nil
	}
	r := newRig(t)
	leader := sure(r.DB.Sync(r.Ctx, "todos", src))(t)
	follower := sure(r.DB.Follow(r.Ctx, "todos"))(t)
	for _, why := range []string{"the replica lags", "", "the replica lags", "the probe is gone", ""} {
		doubt.Store(why)
		for _, err := range []error{leader.WaitFresh(r.Ctx), follower.WaitFresh(r.Ctx)} {
			if why == "" {
				r.OK(err)
				continue
			}
			r.Is(err, source.ErrUnprovable)
			r.Same("the error says that "+why, strings.Contains(err.Error(), why), true)
		}
		r.OK(leader.Resync(r.Ctx)) // it asks for no proof
	}
}
