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
	*engineRig
	next func() (cache.Event, bool)
}

func (r *engineRig) listen(db *cache.DB) eventLog {
	next, stop := iter.Pull(db.Events(r.ctx))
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
	l.same("the events", strings.Join(got, " "), want)
	return last
}

func (l eventLog) ended() {
	l.Helper()
	for e, ok := l.next(); ok; e, ok = l.next() {
		if e.Kind != cache.EventReclaim {
			l.Fatalf("one event too many: %+v", e)
		}
	}
	l.ok(l.ctx.Err())
}

func TestEventsOfARun(t *testing.T) {
	r := newEngineRig(t)
	log := r.listen(r.db)
	run, p := r.sync(steady(cache.Scope("ann"))...)
	first := r.status(run).PhysicalID
	r.pull(p, "").answer("1", keyed("a", "b", "c")...)
	r.same("the first load", log.saw("lead_taken reset:3"), cache.Event{Kind: cache.EventReset, Collection: "todos", Scope: "ann", PhysicalID: first, Count: 3})
	r.pull(p, "1").answer("2", keyed("a", "d", "e")...)
	r.pull(p, "2").answer("3")
	log.saw("commit:2 commit")

	r.pull(p, "3").fail(source.ErrIncompatible, keyed("f")...)
	e := log.saw("lead_ended")
	for e.Kind != cache.EventRotation && r.ctx.Err() == nil { // it may lead again before it sees the distrust
		e, _ = log.next()
	}
	second := e.PhysicalID
	r.pull(p, "").answer("1", keyed("z")...)
	log.saw("lead_taken reset:1")
	r.same("the new generation", []any{second, second != first}, []any{r.status(run).PhysicalID, true})
	r.ok(r.db.Close())
	log.saw("lead_ended")
	log.ended()
}

func TestEventsOfARunThatLosesItsClaim(t *testing.T) {
	r := newEngineRig(t)
	log := r.listen(r.db)
	run, p := r.sync()
	r.pull(p, "").answer("1", keyed("a")...)
	log.saw("lead_taken reset:1")
	r.clock.Add(time.Hour)
	r.status(run)
	log.saw("claim_lost lead_ended lead_taken")
	r.ok(r.db.Drop(r.ctx, "todos"))
	r.ok(r.db.Close())
	log.saw("lead_ended")
	log.ended()
}

func TestEventsOfAClaim(t *testing.T) {
	r := newEngineRig(t)
	log, c := r.listen(r.db), r.claim()
	r.lead(c)
	r.ok(r.lead(c).Resign(r.ctx))
	log.saw("lead_taken lead_ended")

	r.lead(c)
	r.clock.Add(time.Minute)
	usurper := sure(r.open().Claim(r.ctx, "todos", "test"))(t)
	r.lead(usurper)
	r.is(errOnly(c.Lead(r.ctx)), cache.ErrFollower)
	log.saw("lead_taken lead_ended")
	r.ok(usurper.Release(r.ctx))

	r.lead(c)
	r.ok(c.Rotate(r.ctx))
	r.same("the new generation", log.saw("lead_taken lead_ended rotation").PhysicalID, c.Generation().PhysicalID)
	r.clock.Add(time.Hour)
	r.is(c.Renew(r.ctx), cache.ErrExpired)
	r.is(c.Renew(r.ctx), cache.ErrExpired)
	r.ok(c.Rotate(r.ctx))
	r.clock.Add(time.Hour)
	r.ok(c.Rotate(r.ctx))
	log.saw("claim_lost rotation claim_lost rotation")
	r.ok(r.db.Close())
	log.ended()
}

func TestReclaimEventsCountGenerations(t *testing.T) {
	r := newEngineRig(t)
	events, c := r.db.Events(r.ctx), r.claim()
	r.ok(c.Rotate(r.ctx))
	r.ok(c.Rotate(r.ctx))
	r.ok(r.db.Reclaim(r.ctx))
	r.ok(r.db.Close())
	var reclaimed int64
	for e := range events {
		if e.Kind == cache.EventReclaim {
			reclaimed += e.Count
		}
	}
	r.same("the generations reclaimed", reclaimed, 2)
}

func TestALoopThatFallsBehindIsToldWhatItMissed(t *testing.T) {
	if racetest.Short() {
		t.Skip("it takes a thousand writes")
	}
	r := newEngineRig(t)
	events, c := r.db.Events(r.ctx), r.claim()
	for range 520 {
		r.ok(r.lead(c).Resign(r.ctx))
	}
	r.ok(r.db.Close())
	counts := map[cache.EventKind]int64{}
	for e := range events {
		counts[e.Kind] += max(e.Count, 1)
	}
	r.same("the events", counts, "map[lead_ended:512 lead_taken:512 missed:16]")
}

func TestAnEventLoopMayCallAnything(t *testing.T) {
	r := newEngineRig(t)
	events := r.db.Events(r.ctx)
	run, p := r.sync(steady()...)
	r.pull(p, "").answer("1", keyed("a")...)
	var kinds []cache.EventKind
	for e := range events {
		if kinds = append(kinds, e.Kind); e.Kind == cache.EventReset {
			fresh := r.begin(run.WaitFresh)
			r.fresh(p, "1").answer("2", keyed("b")...)
			r.ok(fresh())
			r.ok(r.db.Close())
		}
	}
	r.same("the events", kinds, "[lead_taken reset commit lead_ended]")
	r.same("the events of a closed DB", slices.Collect(r.db.Events(r.ctx)), "[]")
}

func TestEventsEndWithTheirContext(t *testing.T) {
	r := newEngineRig(t)
	ctx, cancel := context.WithCancel(r.ctx)
	events, other := r.db.Events(ctx), r.listen(r.db)
	term := r.lead(r.claim())
	cancel()
	r.same("the events up to then", len(slices.Collect(events)), 1)
	r.ok(term.Resign(r.ctx))
	other.saw("lead_taken lead_ended")
}

func TestGaugesOfTheOutboxAndTheFile(t *testing.T) {
	r := newOutboxRig(t)
	a := r.synced(r.pusher(1))
	r.equal("the oldest of none", a.status().OldestUnconfirmed.IsZero(), true)
	r.push.shut()
	made := r.clock.Now()
	a.mutate(insertBin("a", 1))
	r.clock.Add(time.Second)
	last := a.mutate(insertBin("b", 1))
	r.equal("the oldest", a.status().OldestUnconfirmed.Equal(made), true)
	r.push.open(nil)
	a.confirmed(last)
	r.equal("the oldest once confirmed", a.status().OldestUnconfirmed.IsZero(), true)

	a.quit()
	a = r.open()
	file, _ := a.db.Size()
	r.equal("the size", file, sure(os.Stat(r.path))(t).Size())
}
