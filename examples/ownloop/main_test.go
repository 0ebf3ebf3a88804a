package main

import (
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
)

func TestEachRunGoesOnFromTheLast(t *testing.T) {
	ctx, path := enginetest.Context(t), enginetest.Path(t)
	for range 2 {
		if err := sync(ctx, path); err != nil {
			t.Fatal(err)
		}
	}
	events := cache.View[struct{}](enginetest.Open(t, path).Peek("events"))
	if n, err := events.Count(ctx, query.All()); n != 6 || err != nil {
		t.Fatalf("got %d events (%v), want 6", n, err)
	}
}
