package poll_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/claimcache/claimcache/source/poll"
)

var seeds = flag.Int("seeds", 40, "how many generated APIs TestHonestPass syncs from")

// TestHonestPass syncs from generated APIs that change and fail between any two pages.
func TestHonestPass(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			honestPass(newRig(t), seed)
		})
	}
}

func honestPass(r *rig, seed int) {
	dice := rand.New(rand.NewPCG(uint64(seed), 16))
	chance := func(percent int) bool { return dice.IntN(100) < percent }
	l := &list{
		style: style(seed) % styles, size: 1 + dice.IntN(4),
		byTime: chance(50), descending: chance(50), totals: chance(50), etags: chance(60), tombstones: chance(50),
	}
	src := r.serve(l, 4+dice.IntN(12))
	incremental := chance(40)
	if incremental {
		src.Incremental = poll.Incremental{Param: "since", Field: "at", Deleted: "gone", WholeEvery: 5 * time.Minute}
	}
	churn, faults := []int{5, 20, 45}[dice.IntN(3)], []int{0, 10, 25}[dice.IntN(3)]
	l.before = func(w http.ResponseWriter, _ int) bool {
		for chance(churn) {
			if alive := l.alive(); len(alive) < 3 || chance(33) {
				l.insert()
			} else {
				l.change(alive[dice.IntN(len(alive))].ID, chance(50))
			}
		}
		return chance(faults) && misbehave(w, dice.IntN(6))
	}
	r.Logf("style %d, %d to a page, by time %t, descending %t, totals %t, ETags %t, incremental %t, churn %d, faults %d",
		l.style, l.size, l.byTime, l.descending, l.totals, l.etags, incremental, churn, faults)

	s := r.stepper(src)
	var before []entry
	pull := func() error {
		err := s.pull()
		after := r.copied()
		if err != nil && !slices.Equal(before, after) {
			r.Fatalf("law HonestPass violated: a pull turned %v into %v, and failed: %v", before, after, err)
		}
		r.expectHonest(l, before, after)
		before = after
		return err
	}
	pass := func() {
		l.asked()
		for failures, err := 0, pull(); err != nil; failures, err = failures+1, pull() {
			if failures == 100 {
				r.Fatalf("law HonestPass violated: a pass through a quiet list of %d rows does not end: %v, after %s", len(l.alive()), err, l.asked())
			}
		}
	}
	var last error
	for range 14 {
		last = pull()
		s.clock.Add(time.Minute)
		if chance(10) {
			s.reopen()
		}
	}

	churn = 0
	if last != nil {
		pass() // it began before the list went quiet
	}
	pass()
	if incremental {
		for _, e := range l.alive() {
			if !slices.Contains(before, e) {
				r.Fatalf("law HonestPass violated: a pass after the list went quiet, the copy lacks %v: %v", e, before)
			}
		}
		s.clock.Add(time.Hour)
	}
	pass()
	r.expectCopy(l)
}

// expectHonest checks what one pull has made of the copy.
func (r *rig) expectHonest(l *list, before, after []entry) {
	for _, e := range l.alive() { // no ID is used twice, so these rows have stayed on the server
		same := func(other entry) bool { return other.ID == e.ID }
		if slices.ContainsFunc(before, same) && !slices.ContainsFunc(after, same) {
			r.Fatalf("law HonestPass violated: row %d stayed on the server, but left the copy", e.ID)
		}
	}
	if slices.ContainsFunc(after, func(e entry) bool { return e.ID < 0 }) {
		r.Fatalf("law HonestPass violated: the copy has a row from a response that reported a failure: %v", after)
	}
}

// misbehave fails a request in one of several ways, and reports whether it has answered it.
func misbehave(w http.ResponseWriter, way int) bool {
	switch way {
	case 0:
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(http.StatusTooManyRequests)
	case 1:
		w.Header().Set("Retry-After", "2")
		w.WriteHeader(http.StatusForbidden)
	case 2:
		w.WriteHeader(http.StatusBadGateway)
	case 3:
		fmt.Fprint(w, `{"rows":[{"id":-1,"at":1}],"errors":["two shards timed out"]}`)
	case 4:
		fmt.Fprint(w, `{"rows":[{"id":-1,"at":1},`)
	default:
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("X-RateLimit-Reset", "2")
		return false
	}
	return true
}
