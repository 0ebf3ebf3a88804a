package run

import (
	"testing"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

var (
	// Mock clocks start here, so it must count as a time like any other.
	epoch    = time.Unix(0, 0)
	schedule = claim.Schedule{Lifetime: 60 * time.Second, Lease: 12 * time.Second}
)

func TestNextStepForAClaim(t *testing.T) {
	interval := claim.Interval{Acquired: epoch, Expiry: epoch.Add(schedule.Lifetime)}
	for name, c := range map[string]struct {
		tenure tenure
		after  time.Duration
		want   claimAction
	}{
		"just before a third of its lifetime": {tenure{claimLive, interval, true}, 20*time.Second - 1, leaveClaim},
		"at a third of its lifetime":          {tenure{claimLive, interval, true}, 20 * time.Second, renewClaim},
		"a reader renews too":                 {tenure{claimLive, interval, false}, 20 * time.Second, renewClaim},
		"only the file finds a claim dead":    {tenure{claimLive, interval, true}, time.Hour, renewClaim},
		"the clock has stepped back":          {tenure{claimLive, interval, true}, -time.Hour, leaveClaim},
		"dead, whatever the clock says":       {tenure{claimDead, interval, true}, 0, recoverClaim},
		"a dead reader":                       {tenure{claimDead, interval, false}, 0, followHead},
		"a reader that has found no head":     {tenure{state: unclaimed}, 0, followHead},
	} {
		if got := c.tenure.next(schedule, epoch.Add(c.after)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestNextStepForTheLead(t *testing.T) {
	resigned := wall.At(epoch)
	for name, c := range map[string]struct {
		candidacy candidacy
		after     time.Duration
		want      leadAction
	}{
		"a follower":                         {candidacy{state: following}, 0, campaign},
		"resting":                            {candidacy{state: following, resigned: resigned}, restFor - 1, carryOn},
		"rested":                             {candidacy{state: following, resigned: resigned}, restFor, campaign},
		"resting until the next poll":        {candidacy{state: following, resigned: resigned, pollEvery: time.Second}, time.Second - 1, carryOn},
		"the next poll is due":               {candidacy{state: following, resigned: resigned, pollEvery: time.Second}, time.Second, campaign},
		"a rare poll makes no longer rest":   {candidacy{state: following, resigned: resigned, pollEvery: time.Hour}, restFor, campaign},
		"a step back ends the rest":          {candidacy{state: following, resigned: resigned}, -1, campaign},
		"just before a quarter of the lease": {candidacy{state: leading, heartbeat: epoch}, 3*time.Second - 1, carryOn},
		"at a quarter of the lease":          {candidacy{state: leading, heartbeat: epoch}, 3 * time.Second, heartbeat},
		"a step back calls for a heartbeat":  {candidacy{state: leading, heartbeat: epoch}, -1, heartbeat},
		"another leader has been seen":       {candidacy{state: doubted, heartbeat: epoch}, 0, heartbeat},
		"the feeder has ended":               {candidacy{state: spent, heartbeat: epoch, resigned: resigned}, 0, resign},
	} {
		if got := c.candidacy.next(schedule, epoch.Add(c.after)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestNextPlace(t *testing.T) {
	for _, c := range []struct {
		role     generation.Role
		evidence generation.Evidence
		want     placeAction
	}{
		{generation.Head, generation.Complete, stayPut},
		{generation.Head, generation.Unknown, stayPut},
		{generation.Head, generation.Incompatible, rotateAway},
		{generation.Retired, generation.Complete, moveToHead},
		{generation.Private, generation.Unknown, moveToHead},
		{generation.Private, generation.Incompatible, rotateAway},
	} {
		for _, mode := range []source.Mode{source.Eager, source.OnDemand, source.Progressive} {
			if got := nextPlace(store.State{Role: c.role, Evidence: c.evidence}, mode); got != c.want {
				t.Errorf("%s, %s, %s: got %q, want %q", c.role, c.evidence, mode, got, c.want)
			}
		}
	}
}

func TestNextStepOfAMove(t *testing.T) {
	head := func(served int64, failure string) store.State {
		return store.State{Role: generation.Head, Served: served, Failure: failure}
	}
	loaded := store.State{Version: 3}
	for name, c := range map[string]struct {
		passage passage
		want    moveAction
	}{
		"the head is loading":            {passage{phase: approaching, there: head(0, "")}, waitBehind},
		"the head has the demands":       {passage{phase: approaching, there: head(0, ""), answers: true}, askHead},
		"nobody would load them":         {passage{phase: approaching, there: head(0, ""), vacant: true}, askHead},
		"the head has been retired":      {passage{phase: approaching, there: store.State{Role: generation.Retired}, answers: true}, abandonMove},
		"the head has been distrusted":   {passage{phase: asked, there: store.State{Role: generation.Head, Evidence: generation.Incompatible}, answers: true}, abandonMove},
		"the ticket is not served":       {passage{phase: asked, ticket: 5, there: head(4, ""), answers: true}, waitAtHead},
		"served, but a demand is not":    {passage{phase: asked, ticket: 5, there: head(5, "")}, waitAtHead},
		"served":                         {passage{phase: asked, ticket: 5, here: loaded, there: head(5, ""), answers: true}, adoptHead},
		"offline, with rows of its own":  {passage{phase: asked, ticket: 5, here: loaded, there: head(4, "down"), answers: true}, waitAtHead},
		"offline, with nothing to lose":  {passage{phase: asked, ticket: 5, there: head(4, "down"), answers: true}, adoptHead},
		"offline, and the head has less": {passage{phase: asked, ticket: 5, there: head(4, "down")}, waitAtHead},
	} {
		if got := c.passage.next(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestHeldUp(t *testing.T) {
	for name, c := range map[string]struct {
		state store.State
		after time.Duration
		want  bool
	}{
		"still fetching":             {store.State{}, maxCatchUp - 1, false},
		"the source fails":           {store.State{Leader: "peer", Failure: "down"}, 0, true},
		"a former leader failed":     {store.State{Failure: "down"}, 0, false},
		"out of patience":            {store.State{}, maxCatchUp, true},
		"the clock has stepped back": {store.State{}, -1, true},
	} {
		h := health{now: epoch.Add(c.after), hasSource: true, claim: claimLive, state: c.state}
		if got := heldUp(h, wall.At(epoch)); got != nil != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWorthFollowing(t *testing.T) {
	for _, c := range []struct {
		readable bool
		version  int64
		want     bool
	}{{true, 7, true}, {true, 0, true}, {false, 0, true}, {false, 7, false}} {
		if got := worthFollowing(store.Candidate{Readable: c.readable}, generation.Generation{}, c.version); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestPace(t *testing.T) {
	short := claim.Schedule{Lifetime: 300 * time.Millisecond, Lease: time.Hour}
	for name, c := range map[string]struct {
		pace     pace
		schedule claim.Schedule
		want     time.Duration
	}{
		"a leader":                      {pace{leading: true}, schedule, 4 * time.Second},
		"a follower":                    {pace{}, schedule, session.ProbeEvery},
		"a leader that moves":           {pace{leading: true, moving: true}, schedule, session.ProbeEvery},
		"a leader in trouble":           {pace{leading: true, troubled: true}, schedule, session.ProbeEvery},
		"a leader with a short claim":   {pace{leading: true}, short, 100 * time.Millisecond},
		"a follower with a short claim": {pace{}, short, 100 * time.Millisecond},
		"it never spins":                {pace{}, claim.Schedule{Lifetime: 1, Lease: 1}, time.Millisecond},
	} {
		if got := c.pace.every(c.schedule); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestJumped(t *testing.T) {
	const every = time.Second
	for gap, want := range map[time.Duration]bool{0: false, every + jump: false, every + jump + 1: true, -jump: false, -jump - 1: true} {
		if got := jumped(gap, every); got != want {
			t.Errorf("a gap of %v: got %v, want %v", gap, got, want)
		}
	}
}
