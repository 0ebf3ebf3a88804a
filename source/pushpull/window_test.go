package pushpull_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

// meter counts the rows that pulls bring, and fails the test if one resets the copy. With old, the
// server hears of neither windows nor repeats, as a released authority does not.
func (s *site) meter(old bool) *atomic.Int64 {
	puts := new(atomic.Int64)
	s.intercept(func(w http.ResponseWriter, q request) bool {
		if q.Method != http.MethodPost || isPush(q) {
			return false
		}
		pull := q.pull()
		if old {
			for i := range pull.Queries {
				pull.Queries[i].Window, pull.Queries[i].Again = nil, false
			}
			body, _ := json.Marshal(pull)
			q.Body, q.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		answer := httptest.NewRecorder()
		s.authority.Load().ServeHTTP(answer, q.Request)
		puts.Add(int64(strings.Count(answer.Body.String(), `"op":"put"`)))
		if strings.Contains(answer.Body.String(), `"op":"clear"`) && string(pull.Cookie) != "null" {
			s.Error("a pull started over")
		}
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
		return true
	})
	return puts
}

func TestAPageFetchesItsOwnRows(t *testing.T) {
	t.Parallel()
	for name, onDemand := range map[string]func(query.Query) (pushpull.Query, error){"a named query": byList, "any subset": pushpull.AnySubset} {
		for _, old := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", ignored: ", old), func(t *testing.T) {
				s := newSite(t)
				s.must(s.authority.Load().Write(s.ctx, func(tx *authority.Tx) (err error) {
					for i := 0; i < 26 && err == nil; i++ {
						id := string(rune('a' + i))
						err = tx.Put(s.ctx, "t", id, item{id, 1, -2 * i})
					}
					return err
				}))
				s.server.OnDemand = onDemand
				puts, run := s.meter(old), s.start(s.server)
				first := inList(1).Where(query.Lt("rank", 0)).OrderByDesc("rank").Limit(3)
				_, cursor, err := cache.View[item](run).Page(s.ctx, first)
				s.must(err)
				second := first.After(cursor)
				s.finds(run, first, "bcd")
				s.finds(run, second, "efg")
				if got := puts.Load(); !old && got > 8 {
					t.Errorf("two pages of 3 fetched %d rows", got)
				}

				s.store(item{"1", 1, -3}, item{"2", 1, -7}, item{"y", 1, -99})
				s.must(run.WaitFresh(s.ctx))
				s.finds(run, first, "b1c")
				s.finds(run, second, "2ef")

				// The window keeps its old end when it is loaded again, and loads more once it runs short.
				s.must(run.Invalidate(s.ctx, first))
				s.finds(run, first, "b1c")
				s.store(item{"d", 1, -5})
				s.write("t", "b", nil)
				s.must(run.WaitFresh(s.ctx))
				s.finds(run, first, "1cd")
				for _, id := range []string{"1", "c", "d", "2", "e", "f"} {
					s.write("t", id, nil)
				}
				s.must(run.WaitFresh(s.ctx))
				s.finds(run, first, "ghi")
				s.finds(run, second, "ghi")
			})
		}
	}
}

func TestTwoNamesForOneQueryEachGetItsRows(t *testing.T) {
	s := newSite(t)
	s.store(item{"a", 1, 1}, item{"b", 1, 2})
	s.server.OnDemand = func(subset query.Query) (pushpull.Query, error) {
		if subset.Filter.Of[1].Op == query.OpLt || subset.Filter.Of[0].Op == query.OpLt {
			return pushpull.Query{Name: wire.Subset, Args: inList(1)}, nil
		}
		return byList(subset)
	}
	run := s.start(s.server)
	s.finds(run, inList(1).Where(query.Lt("rank", 2)), "a")
	s.finds(run, inList(1).Where(query.Gt("rank", 1)), "b")
}

func TestAQueryOfManyValuesStandsBesideOthers(t *testing.T) {
	s := newSite(t)
	ids := make([]string, racetest.Size(30_000, 3000)) // which make a request of over 1 MiB
	for i := range ids {
		ids[i] = fmt.Sprintf("%036x", i*i)
	}
	s.store(item{ids[7], 1, 0}, item{"a", 2, 0}, item{"b", 3, 0})
	s.server.OnDemand = pushpull.AnySubset
	s.meter(false)
	run, long := s.start(s.server), query.In("id", ids...).From("t")
	s.finds(run, long, ids[7])
	s.finds(run, inList(2), "a")
	s.store(item{ids[9], 1, 0})
	s.finds(run, inList(3), "b")
	s.finds(run, long, ids[7]+ids[9])
}

func TestALongerWindowFetchesOnlyTheRowsThatItAdds(t *testing.T) {
	t.Parallel()
	const letters = "abcdefghijklmnopqrstuvwxyz"
	for name, onDemand := range map[string]func(query.Query) (pushpull.Query, error){"a named query": byList, "any subset": pushpull.AnySubset} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			var all []item
			for i, id := range letters {
				all = append(all, item{string(id), 1, 2 * i})
			}
			s.store(all...)
			s.server.OnDemand = onDemand
			puts, run, byRank := s.meter(false), s.start(s.server), inList(1).OrderBy("rank")
			costs := func(q query.Query, want string, rows int64) {
				t.Helper()
				puts.Store(0)
				if s.finds(run, q, want); puts.Load() != rows {
					t.Errorf("%s fetched %d rows, want %d", want, puts.Load(), rows)
				}
			}
			for page := range 3 {
				costs(byRank.Offset(4*page).Limit(4), letters[4*page:][:4], 4)
			}
			costs(byRank.Limit(15), letters[:15], 3)

			// The longest window follows its first rows too, and one that has run short loads only what it lacks.
			s.store(item{"z", 1, 1})
			s.write("t", "b", nil)
			s.write("t", "c", nil)
			s.must(run.WaitFresh(s.ctx))
			costs(byRank.Limit(15), "az"+letters[3:16], 1)

			s.must(run.Invalidate(s.ctx, byRank))
			costs(byRank.Limit(15), "az"+letters[3:16], 15)
			costs(byRank.Offset(20).Limit(10), "vwxy", 9)
			costs(byRank.Offset(30).Limit(10), "", 0)
		})
	}
}
