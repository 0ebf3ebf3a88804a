package pushpull_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

// A site is a real authority behind a proxy that the test controls.
type site struct {
	*rig
	server    pushpull.Server
	authority atomic.Pointer[authority.Server]
	// proxy sees each request first, and reports whether it has dealt with it.
	proxy atomic.Pointer[func(http.ResponseWriter, request) bool]
}

func newSite(t *testing.T) *site {
	t.Parallel()
	s := &site{}
	front := httptest.NewServer(s)
	t.Cleanup(front.Close)
	s.rig, s.server = newRig(t), pushpull.Server{URL: front.URL + "/sync", Every: time.Hour}
	s.replace()
	return s
}

// replace gives the site a new, empty database.
func (s *site) replace() {
	cautious := mutate.Define("inc", func(ctx context.Context, tx mutate.Tx, args incArgs) error {
		if args.K == "locked" {
			return errors.New("that one is locked")
		}
		return inc.Run(ctx, tx, fmt.Appendf(nil, `{"k":%q,"by":%d}`, args.K, args.By))
	})
	list := authority.DefineQuery("list", func(_ authority.Identity, n int) (query.Query, error) {
		return query.Eq("list", n).From("t"), nil
	})
	server, err := authority.Open(s.ctx, authority.SQLite(filepath.Join(s.TempDir(), "server.db")), authority.Config{
		Authenticate: authority.Anonymous, Default: authority.Tables(""),
		Mutators: append(mutate.Builtins(), cautious), Queries: []authority.Query{list, authority.AnySubset()},
	})
	s.must(err)
	s.Cleanup(func() { s.must(server.Close()) })
	if old := s.authority.Swap(server); old != nil {
		s.must(old.Close())
	}
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	if proxy := s.proxy.Load(); proxy == nil || !(*proxy)(w, request{r, body}) {
		s.authority.Load().ServeHTTP(w, r)
	}
}

func (s *site) intercept(proxy func(http.ResponseWriter, request) bool) { s.proxy.Store(&proxy) }

func (s *site) write(table, key string, row any) {
	s.Helper()
	s.must(s.authority.Load().Write(s.ctx, func(tx *authority.Tx) error {
		if row == nil {
			return tx.Delete(s.ctx, table, key)
		}
		return tx.Put(s.ctx, table, key, row)
	}))
}

func isPush(q request) bool { return strings.HasSuffix(q.URL.Path, "/push") }

func TestTwoClientsShareEditsThroughPokes(t *testing.T) {
	s := newSite(t)
	other := newRig(t)
	mine, theirs := s.start(s.server), other.start(s.server)
	for n := 1; n < 10; n += 2 {
		s.mutate(mine, inc.With(incArgs{K: "a", By: 1}))
		other.sees(theirs, "a", n)
		other.mutate(theirs, inc.With(incArgs{K: "a", By: 1}))
		s.sees(mine, "a", n+1)
	}
}

func TestARowMadeHereAndDeletedThereLeaves(t *testing.T) {
	s := newSite(t)
	run := s.start(s.server)
	s.must(run.WaitConfirmed(s.ctx, s.mutate(run, inc.With(incArgs{K: "a", By: 1}))))
	s.must(run.Close())
	s.write("", "a", nil)
	s.must(s.start(s.server).WaitSynced(s.ctx))
	s.has("", "")
}

func TestALostReplyAppliesOnce(t *testing.T) {
	s := newSite(t)
	s.server.Poke = "nowhere" // so that no pull confirms the first attempt
	var pushes atomic.Int64
	s.intercept(func(_ http.ResponseWriter, q request) bool {
		if isPush(q) && pushes.Add(1) == 1 {
			s.authority.Load().ServeHTTP(httptest.NewRecorder(), q.Request)
			panic(http.ErrAbortHandler)
		}
		return false
	})
	run := s.start(s.server)
	s.must(run.WaitSynced(s.ctx))
	s.must(run.WaitConfirmed(s.ctx, s.mutate(run, inc.With(incArgs{K: "a", By: 1}))))
	if s.has("", `a={"$value":1}`); pushes.Load() < 2 {
		t.Error("it was not sent again")
	}
}

func TestOneBadMutationDoesNotBlockTheQueue(t *testing.T) {
	t.Parallel()
	for reason, bad := range map[string]incArgs{
		"that one is locked": {K: "locked", By: 1},
		"413":                {K: "big", By: 1, Pad: strings.Repeat("x", 600<<10)},
		"400":                {K: "invalid", By: 1},
	} {
		t.Run(reason, func(t *testing.T) {
			s := newSite(t)
			var open atomic.Bool
			s.intercept(func(w http.ResponseWriter, q request) bool {
				switch {
				case isPush(q) && !open.Load():
					w.WriteHeader(http.StatusServiceUnavailable)
				case len(q.body) > 1000:
					w.WriteHeader(http.StatusRequestEntityTooLarge)
				case bytes.Contains(q.body, []byte("invalid")):
					w.WriteHeader(http.StatusBadRequest)
				default:
					return false
				}
				return true
			})
			run := s.start(s.server)
			var ids []int64
			for i := range 13 {
				args := incArgs{K: "a", By: 1}
				if i == 9 {
					args = bad
				}
				ids = append(ids, s.mutate(run, inc.With(args)))
			}
			s.must(run.Close())
			open.Store(true)

			run = s.start(s.server)
			if refusal := s.refused(run, ids[9]); refusal.Doubtful || !strings.Contains(refusal.Reason, reason) {
				t.Errorf("got %v", refusal)
			}
			s.must(run.WaitConfirmed(s.ctx, ids[12]))
			if s.has("", `a={"$value":12}`); s.outbox() != "refused" {
				t.Errorf("the outbox has %q", s.outbox())
			}
		})
	}
}

func TestExpiredCredentialsAreReplacedForAPush(t *testing.T) {
	s := newSite(t)
	var valid atomic.Int64
	s.intercept(func(w http.ResponseWriter, q request) bool {
		expired := q.Header.Get("Authorization") != fmt.Sprint("token-", valid.Load())
		if expired {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return expired
	})
	run := s.start(s.server, cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"Authorization": {fmt.Sprint("token-", valid.Load())}}}, nil
	}))
	for range 2 {
		s.must(run.WaitConfirmed(s.ctx, s.mutate(run, inc.With(incArgs{K: "a", By: 1}))))
		valid.Add(1)
	}
	s.has("", `a={"$value":2}`)
}

func TestAReplacedDatabaseDropsNoWriteSilently(t *testing.T) {
	s := newSite(t)
	run := s.start(s.server)
	s.must(run.WaitConfirmed(s.ctx, s.mutate(run, inc.With(incArgs{K: "old", By: 1}))))
	tried := make(chan struct{}, 100)
	s.intercept(func(_ http.ResponseWriter, q request) bool {
		if isPush(q) {
			tried <- struct{}{}
			panic(http.ErrAbortHandler)
		}
		return false
	})
	id := s.mutate(run, inc.With(incArgs{K: "a", By: 1}))
	receive(s.rig, tried)
	s.replace()
	if !s.refused(run, id).Doubtful {
		t.Error("the mutation is not doubtful")
	}
	s.proxy.Store(nil)
	id, err := s.db.Resend(s.ctx, id)
	s.must(err)
	s.must(run.WaitConfirmed(s.ctx, id))
	if s.has("", `a={"$value":1}`); s.outbox() != "" {
		t.Errorf("the outbox has %q", s.outbox())
	}
}
