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

// A hastySource returns early whether it may or not.
type hastySource struct{}

func (hastySource) Describe() (source.Info, error) { return source.Info{Identity: "hasty"}, nil }
func (hastySource) Close() error                   { return nil }

func (h hastySource) Open(context.Context, source.Env) (source.Conn, error) { return h, nil }

func (hastySource) Pull(ctx context.Context, _ source.Request, w source.Writer) (source.Result, error) {
	return source.Result{Token: []byte("1"), Early: true}, w.Write(ctx, enginetest.Put("a", `{}`))
}

func TestAFirstLoadThatEndsEarlyIsNotComplete(t *testing.T) {
	t.Parallel()
	ctx := enginetest.Context(t)
	run, err := enginetest.Open(t, enginetest.Path(t)).Sync(ctx, "c", hastySource{})
	if err != nil {
		t.Fatal(err)
	}
	if rows, err := cache.View[struct{}](run).Find(ctx, query.All()); !errors.Is(err, source.ErrPermanent) {
		t.Errorf("the read gave %v, %v; want a permanent failure", rows, err)
	}
}
