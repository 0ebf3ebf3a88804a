package run

import (
	"errors"
	"testing"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

func TestHealth(t *testing.T) {
	down, refused, full := errors.New("down"), source.Permanent(errors.New("refused")), errors.New("full")
	failed := func(err error) *feed.Failure { return &feed.Failure{Err: err, Since: epoch} }
	withSource := func(state store.State, own, trouble *feed.Failure) health {
		return health{hasSource: true, claim: claimLive, claimID: "me", state: state, own: own, trouble: trouble}
	}
	for name, c := range map[string]struct {
		health                   health
		obstacle, setback, fatal error
		canLoad                  bool
	}{
		"all is well":               {withSource(store.State{Leader: "me"}, nil, nil), errLoading, nil, nil, true},
		"its own failure, stored":   {withSource(store.State{Leader: "me", Failure: "down"}, failed(down), nil), down, down, nil, true},
		"its own failure, unstored": {withSource(store.State{Leader: "me"}, failed(down), nil), down, down, nil, true},
		"confirmed since":           {withSource(store.State{ConfirmedAt: wall.At(epoch.Add(1))}, failed(down), nil), errLoading, nil, nil, true},
		"a permanent failure":       {withSource(store.State{Failure: refused.Error()}, failed(refused), nil), refused, refused, refused, false},
		"a peer tries instead":      {withSource(store.State{Leader: "peer"}, failed(refused), nil), errLoading, nil, nil, true},
		"the file comes first":      {withSource(store.State{Failure: "down"}, failed(down), failed(full)), full, full, nil, true},
		"recovering":                {health{hasSource: true, claim: claimDead}, errRecovering, nil, nil, true},
		"a reader with no head":     {health{claim: unclaimed}, session.ErrNoHead, errNoLeader, nil, false},
		"a reader with no leader":   {health{claim: claimLive}, errNoLeader, errNoLeader, nil, false},
		"a reader with a leader":    {health{claim: claimLive, state: store.State{Leader: "peer"}}, errLoading, nil, nil, true},
	} {
		h := c.health
		if !errors.Is(h.obstacle(), c.obstacle) || !errors.Is(h.setback(), c.setback) || !errors.Is(h.fatal(), c.fatal) || h.canLoad() != c.canLoad {
			t.Errorf("%s: obstacle %v, setback %v, fatal %v, canLoad %v", name, h.obstacle(), h.setback(), h.fatal(), h.canLoad())
		}
	}
}

func TestAnotherRunsFailureKeepsItsTextAndPermanence(t *testing.T) {
	for name, c := range map[string]struct {
		leader    string
		permanent bool
		setback   bool
	}{
		"the leader's":                {"peer", false, true},
		"the leader's, and permanent": {"peer", true, true},
		"a former leader's":           {"me", false, false},
	} {
		state := store.State{Leader: c.leader, Failure: "down", Permanent: c.permanent, FailingSince: wall.At(epoch)}
		h := health{hasSource: true, claim: claimLive, claimID: "me", state: state}
		got := h.failure()
		if got.Err.Error() != "down" || errors.Is(got.Err, source.ErrPermanent) != c.permanent || !got.Since.Equal(epoch) {
			t.Errorf("%s: got %+v", name, got)
		}
		if (h.setback() != nil) != c.setback || h.fatal() != nil {
			t.Errorf("%s: setback %v, fatal %v", name, h.setback(), h.fatal())
		}
	}
}
