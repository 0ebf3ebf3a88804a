package pushpull_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// refuse has the site answer with a status to the pulls whose lists fail a test.
func (s *site) refuse(status int, bad func(lists []string) bool) {
	s.intercept(func(w http.ResponseWriter, q request) bool {
		var lists []string
		for _, named := range q.pull().Queries {
			lists = append(lists, string(named.Args))
		}
		if isPush(q) || !bad(lists) {
			return false
		}
		http.Error(w, "not that", status)
		return true
	})
}

// newListSite gives each of the first lists one item, named after it.
func newListSite(t *testing.T, lists int) *site {
	s := newSite(t)
	s.server.OnDemand = byList
	for n := 1; n <= lists; n++ {
		s.store(item{fmt.Sprint(n), n, 0})
	}
	return s
}

// keep holds a live query on a list, and returns its next error once it has given its first result.
func (s *site) keep(run *cache.Run, list int) <-chan error {
	results := make(chan error)
	go func() {
		for _, err := range cache.View[item](run).Watch(s.ctx, inList(list)) {
			select {
			case results <- err:
			case <-s.ctx.Done():
			}
		}
	}()
	s.must(receive(s.rig, results))
	return results
}

func (s *site) stored() (ids []string) {
	items, err := cache.View[item](s.db.Peek("c", cache.Partial())).Find(s.ctx, query.All().From("t"))
	s.must(err)
	for _, it := range items {
		ids = append(ids, it.ID)
	}
	return ids
}

func TestASubsetThatIsRefusedLaterFailsAlone(t *testing.T) {
	s := newListSite(t, 5)
	run := s.start(s.server)
	for n := 1; n <= 3; n++ {
		s.finds(run, inList(n), fmt.Sprint(n))
	}
	full, empty := s.keep(run, 4), s.keep(run, 9)
	s.refuse(http.StatusBadRequest, func(lists []string) bool {
		return slices.ContainsFunc(lists, func(list string) bool { return strings.Contains("249", list) })
	})
	s.store(item{"1b", 1, 0})
	s.must(run.WaitFresh(s.ctx))
	if got := fmt.Sprint(s.stored()); got != "[1 1b 3]" {
		t.Errorf("law SubsetsApart violated: the stored rows are %s", got)
	}
	_, idle := cache.View[item](run).Find(s.ctx, inList(2))
	for _, err := range []error{idle, receive(s.rig, full), receive(s.rig, empty)} {
		if !errors.Is(err, cache.ErrNotReady) || !strings.Contains(err.Error(), "not that") {
			t.Errorf("a refused subset gave %v", err)
		}
	}
	s.finds(run, inList(5), "5")
	s.must(run.WaitConfirmed(s.ctx, s.mutate(run, mutate.Insert("t", "new", item{"new", 1, 0}))))
}

func TestAServerThatRefusesEveryPullCostsNoSubset(t *testing.T) {
	s := newListSite(t, 1)
	run := s.start(s.server)
	s.finds(run, inList(1), "1")
	s.refuse(http.StatusForbidden, func([]string) bool { return true })
	if err := run.WaitFresh(s.ctx); !errors.Is(err, source.ErrPermanent) {
		t.Fatalf("WaitFresh gave %v", err)
	}
	s.finds(run, inList(1), "1")
}

func TestOnlyTheReadThatDoesNotFitFails(t *testing.T) {
	for _, status := range []int{http.StatusRequestEntityTooLarge, http.StatusBadRequest} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			s := newListSite(t, 6)
			var room atomic.Int64
			room.Store(3)
			s.refuse(status, func(lists []string) bool { return len(lists) > int(room.Load()) || slices.Contains(lists, "99") })
			run := s.start(s.server)
			for n := 1; n <= 6; n++ {
				s.finds(run, inList(n), fmt.Sprint(n))
			}
			if _, err := cache.View[item](run).Find(s.ctx, inList(99)); !errors.Is(err, source.ErrPermanent) {
				t.Fatalf("a subset that is too large by itself gave %v", err)
			}
			if got := fmt.Sprint(s.stored()); got != "[4 5 6]" {
				t.Fatalf("the stored rows are %s, want those of the last three lists", got)
			}

			s.keep(run, 1)
			s.keep(run, 2)
			newest := s.keep(run, 3)
			if _, err := cache.View[item](run).Find(s.ctx, inList(4)); !errors.Is(err, source.ErrTooManySubsets) {
				t.Fatalf("one subset too many gave %v", err)
			}
			room.Store(2)
			s.must(run.WaitFresh(s.ctx))
			if err := receive(s.rig, newest); !errors.Is(err, source.ErrTooManySubsets) {
				t.Fatalf("when the room shrank, the newest live query gave %v", err)
			}
			s.finds(run, inList(1), "1")
		})
	}
}

func TestAPullListsFewIdleSubsets(t *testing.T) {
	s := newListSite(t, 0)
	s.refuse(http.StatusBadRequest, func(lists []string) bool {
		if len(lists) > 105 {
			t.Errorf("a pull lists %d queries", len(lists))
		}
		return false
	})
	run := s.start(s.server)
	for n := range 110 {
		s.finds(run, inList(n), "")
	}
}
