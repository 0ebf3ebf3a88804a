package cache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
)

func TestAWaitSaysWhatItWasFor(t *testing.T) {
	r := newWaitRig(t)
	run := r.start(cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		return source.Receipt{}, &source.HTTPError{Status: http.StatusUnauthorized}
	}))
	r.gives("WaitReady", run.WaitReady(r.Ctx), nil)
	id := r.insert(run, "k")

	ended, cancel := context.WithCancel(r.Ctx)
	cancel()
	for want, err := range map[string]error{
		fmt.Sprintf("mutation %d is not confirmed", id): run.WaitConfirmed(ended, id),
		"transaction 9 has not been seen":               run.WaitTransaction(ended, 9),
	} {
		if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
