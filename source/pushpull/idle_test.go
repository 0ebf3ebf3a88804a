package pushpull_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

func TestIdleSubsetsAreNotSentAgain(t *testing.T) {
	s := newListSite(t, 3)
	s.server.OnDemand, s.server.Poke = pushpull.AnySubset, "nowhere"
	var sent atomic.Int64
	var forget atomic.Bool
	s.intercept(func(_ http.ResponseWriter, q request) bool {
		pull := q.pull()
		sent.Add(int64(len(q.body) - len(pull.Cookie)))
		if pull.Base != "" && forget.Swap(false) {
			pull.Base = "as if on another replica"
			body, _ := json.Marshal(pull)
			q.Body, q.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		}
		return false
	})
	ids := []string{"1"}
	for i := range 1000 {
		ids = append(ids, fmt.Sprintf("%036d", i))
	}
	run, long := s.start(s.server), query.In("id", ids...).From("t")
	s.finds(run, long, "1")
	for n := 10; n < 20; n++ {
		s.finds(run, inList(n).OrderBy("rank").Limit(5), "")
	}
	sent.Store(0)
	s.finds(run, inList(2), "2")
	if n := sent.Load(); n > 1000 {
		t.Errorf("one read beside idle subsets sent %d bytes", n)
	}

	forget.Store(true)
	s.store(item{ids[5], 7, 0}, item{"x", 12, 0})
	s.finds(run, inList(3), "3")
	if got, want := fmt.Sprint(s.stored()), fmt.Sprint([]string{ids[5], "1", "2", "3", "x"}); got != want || forget.Load() {
		t.Errorf("after the server forgot the list, the stored rows are %s, want %s", got, want)
	}
}

func TestAPermissionThatFailsForOneTableSparesTheOthers(t *testing.T) {
	t.Parallel()
	for _, cause := range []error{errors.New("a secret"), fmt.Errorf("a secret: %w", authority.ErrTemporary)} {
		t.Run(cause.Error(), func(t *testing.T) {
			s := newListSite(t, 2)
			s.server.OnDemand = pushpull.AnySubset
			s.write("u", "a", item{"a", 1, 0})
			run, other := s.start(s.server), inList(1).From("u")
			s.finds(run, inList(1), "1")
			s.finds(run, other, "a")

			s.authority.Load().SetPermission(func(_ context.Context, _ authority.Identity, table string, _ authority.Reader) (query.Query, error) {
				if table == "u" {
					return query.All(), cause
				}
				return query.All(), nil
			})
			s.store(item{"1b", 1, 0})
			s.must(run.WaitFresh(s.ctx))
			s.finds(run, inList(1), "11b")
			s.has("u", "")
			for _, q := range []query.Query{other, inList(2).From("u").Limit(1)} {
				_, err := cache.View[item](run).Find(s.ctx, q)
				if !errors.Is(err, cache.ErrNotReady) || !strings.Contains(err.Error(), "reference") || strings.Contains(err.Error(), "secret") {
					t.Errorf("a read of the table that fails gave %v", err)
				}
			}
			s.finds(run, inList(2), "2")
			s.must(run.WaitConfirmed(s.ctx, s.mutate(run, mutate.Insert("t", "new", item{"new", 1, 0}))))

			s.authority.Load().SetPermission(nil)
			for items, err := range cache.View[item](run).Watch(s.ctx, other) {
				if err == nil && len(items) == 1 {
					return
				}
				s.must(s.ctx.Err())
			}
			t.Error("the table was not served again")
		})
	}
}
