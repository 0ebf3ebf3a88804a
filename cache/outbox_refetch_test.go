package cache_test

import (
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

func TestOutboxRefusesAPusherThatRefetches(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	src := enginetest.Source{Server: &r.stream, Info: source.Info{Mode: source.OnDemand, Refetch: true, PushBatch: 1}}
	if _, err := r.open().DB.Sync(r.Ctx, "bins", src); err == nil || !strings.Contains(err.Error(), "never pulled") {
		t.Errorf("got %v, want a refusal", err)
	}
}
