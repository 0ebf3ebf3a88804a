package cache_test

import (
	"context"
	"fmt"
	"iter"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/source"
)

// An eventLog reads a DB's events as a test expects them.
type eventLog struct {
	*rig
	next func() (cache.Event, bool)
}

func (r *rig) listen(db *cache.DB) eventLog {
	next, stop := iter.Pull(db.Events(r.Ctx))
	r.Cleanup(stop)
	return eventLog{r, next}
}

// saw takes the next events, which want lists as "kind" or "kind:count", and returns the
// last. It passes over reclaiming, which has its own time.
func (l eventLog) saw(want string) (last cache.Event) {
	l.Helper()
	var got []string
	for len(got) < len(strings.Fields(want)) {
		var ok bool
		if last, ok = l.next(); !ok {
			break
		}
		if last.Kind != cache.EventReclaim {
			got = append(got, strings.TrimSuffix(fmt.Sprintf("%s:%d", last.Kind, last.Count), ":0"))
		}
	}
	l.Same("the events", strings.Join(got, " "), want)
	return last
}

func (l eventLog) ended() {
	l.Helper()
	for e, ok := l.next(); ok; e, ok = l.next() {
		if e.Kind != cache.EventReclaim {
			l.Fatalf("one event too many: %+v", e)
		}
	}
	l.OK(l.Ctx.Err())
}

func TestEventsOfARun(t *testing.T) {
	r := newRig(t)
	log := r.listen(r.DB)
	run, p := r.sync(steady(cache.Scope("ann"))...)
	first := r.status(run).PhysicalID
	r.pull(p, "").answer("1", keyed("a", "b", "c")...)
	r.Same("the first load", log.saw("lead_taken reset:3"), cache.Event{Kind: cache.EventReset, Collection: "todos", Scope: "ann", PhysicalID: first, Count: 3})
	r.pull(p, "1").answer("2", keyed("a", "d", "e")...)
	r.pull(p, "2").answer("3")
	log.saw("commit:2 commit")

	r.pull(p, "3").fail(source.ErrIncompatible, keyed("f")...)
	e := log.saw("lead_ended")
	for e.Kind != cache.EventRotation && r.Ctx.Err() == nil { // it may lead again before it sees the distrust
		e, _ = log.next()
	}
	second := e.PhysicalID
	r.pull(p, "").answer("1", keyed("z")...)
	log.saw("lead_taken reset:1")
	r.Same("the new generation", []any{second, second != first}, []any{r.status(run).PhysicalID, true})
	r.OK(r.DB.Close())
	log.saw("lead_ended")
	log.ended()
}

func TestEventsOfARunThatLosesItsClaim(t *testing.T) {
	r := newRig(t)
	log := r.listen(r.DB)
	run, p := r.sync()
	r.pull(p, "").answer("1", keyed("a")...)
	log.saw("lead_taken reset:1")
	r.Clock.Add(time.Hour)
	r.status(run)
	log.saw("claim_lost lead_ended lead_taken")
	r.OK(r.DB.Drop(r.Ctx, "todos"))
	r.OK(r.DB.Close())
	log.saw("lead_ended")
	log.ended()
}

func TestEventsOfAClaim(t *testing.T) {
	r := newRig(t)
	log, c := r.listen(r.DB), r.claim()
	r.lead(c)
	r.OK(r.lead(c).Resign(r.Ctx))
	log.saw("lead_taken lead_ended")

	r.lead(c)
	r.Clock.Add(time.Minute)
	usurper := sure(r.Open().Claim(r.Ctx, "todos", "test"))(t)
	r.lead(usurper)
	r.Is(errOnly(c.Lead(r.Ctx)), cache.ErrFollower)
	log.saw("lead_taken lead_ended")
	r.OK(usurper.Release(r.Ctx))

	r.lead(c)
	r.OK(c.Rotate(r.Ctx))
	r.Same("the new generation", log.saw("lead_taken lead_ended rotation").PhysicalID, c.Generation().PhysicalID)
	r.Clock.Add(time.Hour)
	r.Is(c.Renew(r.Ctx), cache.ErrExpired)
	r.Is(c.Renew(r.Ctx), cache.ErrExpired)
	r.OK(c.Rotate(r.Ctx))
	r.Clock.Add(time.Hour)
	r.OK(c.Rotate(r.Ctx))
	log.saw("claim_lost rotation claim_lost rotation")
	r.OK(r.DB.Close())
	log.ended()
}

func TestReclaimEventsCountGenerations(t *testing.T) {
	r := newRig(t)
	events, c := r.DB.Events(r.Ctx), r.claim()
	r.OK(c.Rotate(r.Ctx))
	r.OK(c.Rotate(r.Ctx))
	r.OK(r.DB.Reclaim(r.Ctx))
	r.OK(r.DB.Close())
	var reclaimed int64
	for e := range events {
		if e.Kind == cache.EventReclaim {
			reclaimed += e.Count
		}
	}
	r.Same("the generations reclaimed", reclaimed, 2)
}

func TestALoopThatFallsBehindIsToldWhatItMissed(t *testing.T) {
	if racetest.Short() {
		t.Skip("it takes a thousand writes")
	}
	r := newRig(t)
	events, c := r.DB.Events(r.Ctx), r.claim()
	for range 520 {
		r.OK(r.lead(c).Resign(r.Ctx))
	}
	r.OK(r.DB.Close())
	counts := map[cache.EventKind]int64{}
	for e := range events {
		counts[e.Kind] += max(e.Count, 1)
	}
	r.Same("the events", counts, "map[lead_ended:512 lead_taken:512 missed:16]")
}

func TestAnEventLoopMayCallAnything(t *testing.T) {
	r := newRig(t)
	events := r.DB.Events(r.Ctx)
	run, p := r.sync(steady()...)
	r.pull(p, "").answer("1", keyed("a")...)
	var kinds []cache.EventKind
	for e := range events {
		if kinds = append(kinds, e.Kind); e.Kind == cache.EventReset {
			fresh := r.begin(run.WaitFresh)
			r.fresh(p, "1").answer("2", keyed("b")...)
			r.OK(fresh())
			r.OK(r.DB.Close())
		}
	}
	r.Same("the events", kinds, "[lead_taken reset commit lead_ended]")
	r.Same("the events of a closed DB", slices.Collect(r.DB.Events(r.Ctx)), "[]")
}

func TestEventsEndWithTheirContext(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.Ctx)
	events, other := r.DB.Events(ctx), r.listen(r.DB)
	term := r.lead(r.claim())
	cancel()
	r.Same("the events up to then", len(slices.Collect(events)), 1)
	r.OK(term.Resign(r.Ctx))
	other.saw("lead_taken lead_ended")
}

func TestGaugesOfTheOutboxAndTheFile(t *testing.T) {
	r := newOutboxRig(t)
	a := r.synced(r.pusher(1))
	r.Same("the oldest of none", a.status().OldestUnconfirmed.IsZero(), true)
	r.push.Shut()
	made := r.Clock.Now()
	a.mutate(insertBin("a", 1))
	r.Clock.Add(time.Second)
	last := a.mutate(insertBin("b", 1))
	r.Same("the oldest", a.status().OldestUnconfirmed.Equal(made), true)
	r.push.Open(nil)
	a.confirmed(last)
	r.Same("the oldest once confirmed", a.status().OldestUnconfirmed.IsZero(), true)

	a.quit()
	a = r.open()
	file, _ := a.DB.Size()
	r.Same("the size", file, sure(os.Stat(r.Path))(t).Size())
}
