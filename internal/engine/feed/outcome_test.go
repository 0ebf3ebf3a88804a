package feed

import (
	"errors"
	"testing"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/source"
)

func TestWhatAWorkerMakesOfAnOutcome(t *testing.T) {
	down := errors.New("down")
	fails := func(err error) outcome { return outcome{ending: failed, err: err} }
	status := func(code int) error { return &source.HTTPError{Status: code} }
	pushes := func(s *scene) { s.p.info.PushBatch = 1 }
	full := fails(source.ErrTooManySubsets)
	pull, load := plan{}, plan{subset: new(wanted(1))}

	type result struct {
		remedy              remedy
		stream              standing
		permanent, backsOff bool
	}
	for name, c := range map[string]struct {
		given []edit
		step  plan
		o     outcome
		want  result
	}{
		"success ends a backoff":                 {[]edit{backsOff}, pull, outcome{}, result{announce, current, false, false}},
		"success mends a broken stream":          {[]edit{stands(broken)}, pull, outcome{}, result{announce, current, false, false}},
		"an early end is not announced":          {nil, pull, outcome{ending: early}, result{carryOn, behind, false, false}},
		"nor is a load on the side":              {[]edit{aside}, load, outcome{}, result{carryOn, current, false, false}},
		"a cancelled step is no failure":         {nil, pull, outcome{ending: cancelled, err: down}, result{carryOn, unsure, false, false}},
		"a failure backs off":                    {nil, pull, fails(down), result{blameSource, unsure, false, true}},
		"a failure while behind":                 {[]edit{stands(behind)}, pull, fails(down), result{blameSource, behindUnsure, false, true}},
		"a failure while broken":                 {[]edit{stands(broken)}, pull, fails(down), result{blameSource, broken, false, true}},
		"a bad row is permanent":                 {nil, pull, fails(source.ErrInvalidRow), result{blameSource, unsure, true, true}},
		"a fenced step is not the source":        {nil, pull, fails(generation.ErrFenced), result{giveUp, unsure, false, false}},
		"nor is the run's own expiry":            {nil, pull, outcome{ending: claimEnded, err: claim.ErrExpired}, result{giveUp, unsure, false, false}},
		"but another claim's expiry is":          {nil, pull, fails(claim.ErrExpired), result{blameSource, unsure, false, true}},
		"an incompatible token rotates":          {nil, pull, fails(source.ErrIncompatible), result{distrust, unsure, false, false}},
		"with no token that is useless":          {[]edit{empty}, pull, fails(source.ErrIncompatible), result{blameSource, unsure, true, true}},
		"a patch of no row starts over":          {nil, pull, fails(source.ErrAbsentRow), result{carryOn, broken, false, false}},
		"and backs off if it had":                {nil, pull, outcome{ending: failed, err: source.ErrAbsentRow, replaced: true}, result{blameSource, broken, false, true}},
		"a forgotten client starts over":         {[]edit{pushes}, pull, fails(source.ErrForgotten), result{blameSource, broken, false, true}},
		"a refused load fails alone":             {[]edit{onDemand}, load, fails(loadError{status(400)}), result{blameSubset, unsure, true, false}},
		"bad credentials fail all":               {[]edit{onDemand}, load, fails(loadError{status(401)}), result{blameSource, unsure, true, true}},
		"an outage in a load fails all":          {[]edit{onDemand}, load, fails(loadError{down}), result{blameSource, unsure, false, true}},
		"a full server is no failure yet":        {[]edit{onDemand, stores(idle(2, 0))}, load, full, result{carryOn, unsure, false, false}},
		"until nothing is idle":                  {[]edit{onDemand, stores(inUse(2, 0))}, load, full, result{blameSubset, unsure, true, false}},
		"or, for a pull, nothing is stored":      {[]edit{onDemand}, pull, full, result{blameSource, unsure, true, true}},
		"a withdrawn subset is dropped first":    {[]edit{refetches, stores(inUse(1, 0))}, load, fails(loadError{status(403)}), result{carryOn, unsure, false, false}},
		"so is one that is not found":            {[]edit{refetches, stores(inUse(1, 0))}, load, fails(loadError{status(404)}), result{carryOn, unsure, false, false}},
		"or gone":                                {[]edit{refetches, stores(inUse(1, 0))}, load, fails(loadError{status(410)}), result{carryOn, unsure, false, false}},
		"a refusal of nothing stored is general": {[]edit{onDemand}, pull, fails(&source.SubsetError{Err: down}), result{blameSource, unsure, false, true}},
		"except on the side":                     {[]edit{aside}, load, fails(loadError{down}), result{blameSubset, unsure, false, false}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(c.given...)
			c.o.now = now
			v := s.p.judge(c.step, s.at, c.o)
			got := result{v.remedy, s.p.stream, errors.Is(v.err, source.ErrPermanent), s.p.backoff.Due(now).After(now)}
			if got != c.want {
				t.Errorf("got %+v, want %+v", got, c.want)
			}
			if want := errors.Is(c.o.err, source.ErrForgotten); v.forgotten != want {
				t.Errorf("forgotten is %v", v.forgotten)
			}
		})
	}
}

func TestASourceThatDoesNotWaitIsSlowedDown(t *testing.T) {
	for name, c := range map[string]struct {
		o      outcome
		slowed bool
	}{
		"nothing, at once":       {outcome{now: now}, true},
		"a reset, at once":       {outcome{now: now, written: true, replaced: true}, true},
		"an early end, at once":  {outcome{now: now, ending: early}, true},
		"no proof, at once":      {outcome{now: now, ending: unproven}, true},
		"changes, at once":       {outcome{now: now, written: true}, false},
		"nothing, after a while": {outcome{now: now.Add(time.Second)}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene()
			for range maxIdleSteps + 1 {
				step, ok := s.p.next(s.at).(plan)
				if !ok {
					t.Fatal("slowed down too soon")
				}
				s.p.judge(step, s.at, c.o)
			}
			if _, slowed := s.p.next(s.at).(sleep); slowed != c.slowed {
				t.Errorf("slowed is %v", slowed)
			}
		})
	}
}
