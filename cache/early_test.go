package cache_test

import (
	"context"
	"errors"
	"testing"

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
