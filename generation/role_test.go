package generation_test

import (
	"testing"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/source"
)

// Each test has the name of the action in tla/ClaimCache.tla whose rule it checks.

func TestRotate(t *testing.T) {
	for name, c := range map[string]struct {
		rotation generation.Rotation
		want     generation.Role
	}{
		"live, on the head":     {generation.Rotation{From: "a", Live: true, Head: "a"}, generation.Head},
		"expired, on the head":  {generation.Rotation{From: "a", Head: "a"}, generation.Private},
		"live, behind the head": {generation.Rotation{From: "a", Live: true, Head: "b"}, generation.Private},
		"expired, behind it":    {generation.Rotation{From: "a", Head: "b"}, generation.Private},
		"live, with no head":    {generation.Rotation{From: "a", Live: true}, generation.Head},
		"expired, with no head": {generation.Rotation{From: "a"}, generation.Head},
	} {
		if got := c.rotation.Role(); got != c.want {
			t.Errorf("HeadAuthority: %s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestRecover(t *testing.T) {
	for recovery, want := range map[generation.Recovery]generation.Role{
		{Mode: source.Eager}:                       generation.Head,
		{Mode: source.Eager, WarmPeer: true}:       generation.Head,
		{Mode: source.Progressive}:                 generation.Head,
		{Mode: source.Progressive, WarmPeer: true}: generation.Head,
		{Mode: source.OnDemand}:                    generation.Head,
		{Mode: source.OnDemand, WarmPeer: true}:    generation.Private,
	} {
		if got := recovery.Role(); got != want {
			t.Errorf("%+v: got %s, want %s", recovery, got, want)
		}
	}
}
