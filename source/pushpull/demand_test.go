package pushpull_test

import (
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

type item struct {
	ID   string `json:"id"`
	List int    `json:"list"`
	Rank int    `json:"rank"`
}

func (s *site) store(items ...item) {
	for _, it := range items {
		s.write("t", it.ID, it)
	}
}

func inList(n int) query.Query { return query.Eq("list", n).From("t") }

var errNoList = errors.New("name a list")

// byList maps a subset to the named query of the list that it is part of.
func byList(subset query.Query) (pushpull.Query, error) {
	for _, f := range append([]query.Filter{subset.Filter}, subset.Filter.Of...) {
		if f.Op == query.OpEq && f.Field.String() == "list" {
			return pushpull.Query{Name: "list", Args: f.Values[0]}, nil
		}
	}
	return pushpull.Query{}, errNoList
}

func (s *site) finds(run *cache.Run, q query.Query, want string) {
	s.Helper()
	items, err := cache.View[item](run).Find(s.ctx, q)
	s.must(err)
	got := ""
	for _, it := range items {
		got += it.ID
	}
	if got != want {
		s.Fatalf("found %q, want %q, for %+v", got, want, q)
	}
}

func TestAFixedListOfQueriesCanChangeUnderOneIdentity(t *testing.T) {
	s := newSite(t)
	s.store(item{"a", 1, 0}, item{"b", 2, 0}, item{"c", 3, 0})
	for _, c := range []struct {
		first, second int
		want          string
	}{{1, 2, "ab"}, {3, 2, "bc"}} {
		s.server.Queries = []pushpull.Query{{Name: "list", Args: c.first}, {Name: "list", Args: c.second}}
		run := s.start(s.server, cache.Identity("lists"))
		s.must(run.WaitSynced(s.ctx))
		s.finds(run, query.All().From("t"), c.want)
		s.must(run.Close())
	}
}

func TestSubsetsOfOneNamedQueryEachGetTheirRows(t *testing.T) {
	s := newSite(t)
	s.store(item{"a", 1, 1}, item{"b", 1, 2}, item{"c", 1, 3}, item{"x", 2, 1})
	s.server.OnDemand = byList
	run := s.start(s.server)
	low, high := inList(1).Where(query.Lt("rank", 2)), inList(1).Where(query.Gt("rank", 2))
	s.finds(run, low, "a")
	s.has("t", `a={"id":"a","list":1,"rank":1}`)
	s.finds(run, high, "c")
	s.finds(run, low, "a")

	s.store(item{"b", 1, 9}, item{"a", 2, 1})
	s.must(run.WaitFresh(s.ctx))
	s.finds(run, high, "bc")
	s.finds(run, low, "")

	if _, err := cache.View[item](run).Find(s.ctx, query.All().From("t")); !errors.Is(err, errNoList) {
		t.Errorf("a subset with no named query gave %v", err)
	}
	s.finds(run, inList(2), "ax")
}

func TestARowThatChangesInsideALoadIsListedOnce(t *testing.T) {
	s := newSite(t)
	s.store(item{"a", 1, 1}, item{"b", 1, 2}, item{"c", 1, 3})
	s.server.OnDemand = func(subset query.Query) (pushpull.Query, error) {
		if subset.Filter.Op == query.OpKey {
			return pushpull.AnySubset(subset)
		}
		return byList(subset)
	}
	s.server.Poke = "nowhere"
	run := s.start(s.server)
	s.finds(run, query.ByKey("c").From("t"), "c")
	s.finds(run, inList(1).Where(query.Eq("rank", 2)), "b")

	// The first of the load's two patches moves c to the front, and the second to the back.
	var pulls atomic.Int64
	s.intercept(func(_ http.ResponseWriter, q request) bool {
		if q.Method == http.MethodPost && pulls.Add(1) <= 2 {
			s.store(item{"c", 1, int(pulls.Load()-1) * 9})
		}
		return false
	})
	s.finds(run, inList(1).Where(query.Lt("rank", 2)), "a")
	s.finds(run, query.ByKey("c").Where(query.Eq("rank", 9)).From("t"), "c")
}

func TestAnEvictedSubsetsQueryIsDropped(t *testing.T) {
	s := newSite(t)
	s.store(item{"a", 1, 0}, item{"b", 2, 0})
	s.server.OnDemand = byList
	var asked atomic.Pointer[string]
	s.intercept(func(_ http.ResponseWriter, q request) bool {
		if q.Method == http.MethodPost {
			var names []string
			for _, listed := range q.pull().Queries {
				names = append(names, fmt.Sprintf("{%s %s}", listed.Name, listed.Args))
			}
			asked.Store(new(fmt.Sprint(names)))
		}
		return false
	})
	run := s.start(s.server, cache.SubsetBytes(1))
	for range cache.View[item](run).Watch(s.ctx, inList(2)) {
		for _, err := range cache.View[item](run).Watch(s.ctx, inList(1)) {
			s.must(err)
			break
		}
		for *asked.Load() != "[{list 2}]" {
			s.must(run.WaitFresh(s.ctx))
		}
		s.has("t", `b={"id":"b","list":2,"rank":0}`)
		s.finds(run, inList(1), "a")
		break
	}
}

func TestANamedQueryIsFollowedUntilTheLastOfItsSubsetsGoes(t *testing.T) {
	for _, stays := range []string{"the first", "the second"} {
		t.Run(stays, func(t *testing.T) {
			s := newSite(t)
			s.store(item{"a", 1, 1}, item{"c", 1, 3})
			s.server.OnDemand = byList
			run := s.start(s.server, cache.SubsetBytes(1))
			hold := func(q query.Query) (release func()) {
				next, stop := iter.Pull2(cache.View[item](run).Watch(s.ctx, q))
				t.Cleanup(stop)
				_, err, _ := next()
				s.must(err)
				return stop
			}
			low, high := inList(1).Where(query.Lt("rank", 2)), inList(1).Where(query.Gt("rank", 2))
			releaseLow := hold(low)
			releaseHigh := hold(high)
			kept, release, want := low, releaseHigh, "ab"
			if stays == "the second" {
				kept, release, want = high, releaseLow, "cd"
			}
			release()
			for stored := 2; stored > 1; {
				s.must(run.WaitFresh(s.ctx))
				info, err := s.db.Inspect(s.ctx)
				s.must(err)
				stored = len(info.Generations[0].Subsets)
			}
			s.store(item{"b", 1, 1}, item{"d", 1, 3})
			s.must(run.WaitFresh(s.ctx))
			s.finds(run, kept, want)
		})
	}
}

func TestMutationsAreConfirmedOnDemand(t *testing.T) {
	s := newSite(t)
	s.server.OnDemand = pushpull.AnySubset
	s.server.Poke = "nowhere"
	run := s.start(s.server)
	s.must(run.WaitSynced(s.ctx))
	s.must(run.WaitConfirmed(s.ctx, s.mutate(run, mutate.Delete("t", "outside every subset"))))

	// The push is applied, but not answered, so it is a load that first hears of it.
	applied := make(chan struct{})
	s.intercept(func(w http.ResponseWriter, q request) bool {
		if isPush(q) {
			s.authority.Load().ServeHTTP(unsent{w}, q.Request)
			close(applied)
			<-q.Context().Done()
		}
		return isPush(q)
	})
	id := s.mutate(run, inc.With(incArgs{K: "locked", By: 1}))
	receive(s.rig, applied)
	s.finds(run, inList(1), "")
	if s.outbox() != "refused" || !strings.Contains(s.refused(run, id).Reason, "locked") {
		t.Errorf("the outbox has %q", s.outbox())
	}
}

type unsent struct{ http.ResponseWriter }

func (unsent) WriteHeader(int)             {}
func (unsent) Write(p []byte) (int, error) { return len(p), nil }

func TestAStockServerIsNotTakenForAnEmptyAnswer(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]reply{"with rows": patch(1, put("t/a", "{}")), "without": patch(1)} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t)
			s.server.OnDemand = pushpull.AnySubset
			for range cap(s.replies) {
				s.replies <- first
			}
			_, err := cache.View[item](s.start(s.server)).Find(s.ctx, inList(1))
			if !errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), "ignores named queries") {
				t.Errorf("got %v", err)
			}
		})
	}
}

// Reads on demand agree with a map through writes, restarts, pruning and new databases.
func TestRandomHistoriesOnDemand(t *testing.T) {
	t.Parallel()
	for name, onDemand := range map[string]func(query.Query) (pushpull.Query, error){"lists": byList, "any subset": pushpull.AnySubset} {
		t.Run(name, func(t *testing.T) {
			s, random, model := newSite(t), rand.New(rand.NewPCG(1, uint64(len(name)))), map[string]item{}
			s.server.OnDemand = onDemand
			run := s.start(s.server)
			for step := range racetest.Size(150, 40) {
				it := item{string(rune('a' + random.IntN(16))), random.IntN(2), random.IntN(8)}
				if model[it.ID] = it; step%5 == 4 {
					delete(model, it.ID)
					s.write("t", it.ID, nil)
				} else {
					s.store(it)
				}
				switch step % 50 {
				case 20:
					s.must(run.Close())
					s.store(item{"z", 5, step})
					s.must(s.authority.Load().Prune(s.ctx, 0))
					run = s.start(s.server)
				case 35:
					s.replace()
					for _, it := range model {
						s.store(it)
					}
				}
				s.must(run.WaitFresh(s.ctx))
				list, from, limit := random.IntN(2), random.IntN(8), 1+random.IntN(4)
				s.finds(run, inList(list).Where(query.Gte("rank", from)).OrderBy("rank").Limit(limit), firstOf(model, list, from, limit))
			}
		})
	}
}

func firstOf(model map[string]item, list, from, limit int) (ids string) {
	var ranked []string
	for _, it := range model {
		if it.List == list && it.Rank >= from {
			ranked = append(ranked, fmt.Sprint(it.Rank, it.ID))
		}
	}
	slices.Sort(ranked)
	for _, text := range ranked[:min(limit, len(ranked))] {
		ids += text[1:]
	}
	return ids
}
