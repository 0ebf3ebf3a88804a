package trailbase_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/trailbase"
)

func send(t *testing.T, s *server, call mutate.Call) error {
	sender := trailbase.Records{URL: s.URL, API: apiName}.SendFunc(source.Env{})
	_, err := sender(t.Context(), source.Mutation{Name: call.Mutator.Name(), Args: mustJSON(t, call.Args)})
	return err
}

func TestOfflineWritesAreSentAfterARestart(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	r.put(2, "b")
	run := r.synced()
	r.onRequest(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusServiceUnavailable)
		return true
	})
	r.set(r.disconnect)
	var last int64
	for _, call := range []mutate.Call{mutate.Insert("", "3", row{"id": 3, "v": "c"}), mutate.Update("", "1", row{"v": "A"}), mutate.Delete("", "2")} {
		var err error
		last, err = run.Mutate(r.ctx, call)
		must(t, err)
	}
	equal(t, "rows while offline", r.show(run, query.All()), "1=A 3=c")
	must(t, run.Close())
	r.onRequest(nil)
	run = r.start()
	r.until("the writes", 10*time.Millisecond, func() bool { return r.status(run).Unconfirmed == 0 })
	must(t, run.WaitConfirmed(r.ctx, last))
	equal(t, "the server's rows", r.table(), "1=A 3=c")
	equal(t, "rows", r.show(run, query.All()), "1=A 3=c")
}

func TestAConfirmedWriteIsInTheRows(t *testing.T) {
	r := newRig(t, "id BLOB PRIMARY KEY", "v INTEGER")
	run := r.synced()
	const key = "-_-_AAAAcACAAAAAAAAAAQ=="
	for _, call := range []mutate.Call{mutate.Insert("", key, row{"v": 5}), mutate.Update("", key, row{"v": true, "unknown": 1}), mutate.Delete("", key)} {
		id, err := run.Mutate(r.ctx, call)
		must(t, err)
		must(t, run.WaitConfirmed(r.ctx, id))
		rows, err := cache.View[row](run).Find(r.ctx, query.All())
		must(t, err)
		equal(t, "rows", text(rows), r.table())
	}
}

// The listing has read the first write's page before that write, and the second's after it.
func TestAListingConfirmsNoWriteThatItHasPassed(t *testing.T) {
	r := newRig(t)
	r.records.PageSize = 2
	r.set(func() { r.forbid = true })
	for id := range 3 {
		r.put(id, "old")
	}
	run := r.synced()
	paged, written := make(chan struct{}), make(chan struct{})
	r.onRequest(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.URL.Query().Has("cursor") {
			r.onRequest(nil)
			close(paged)
			<-written
		}
		return false
	})
	fresh := make(chan error, 1)
	go func() { fresh <- run.WaitFresh(r.ctx) }()
	<-paged
	first, err := run.Mutate(r.ctx, mutate.Update("", "0", row{"v": "new"}))
	must(t, err)
	_, err = run.Mutate(r.ctx, mutate.Update("", "2", row{"v": "new"}))
	must(t, err)
	r.until("both writes", 0, func() bool {
		all, err := r.db.Mutations(r.ctx, "c")
		must(t, err)
		return all[1].State == cache.Accepted
	})
	close(written)
	must(t, <-fresh)
	must(t, run.WaitConfirmed(r.ctx, first))
	equal(t, "rows", r.show(run, query.All()), "0=new 1=old 2=new")
}

// The server would take an expired token for a stranger's, who may see no rows.
func TestAnExpiredTokenLosesNoRowAndNoWrite(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	claims := base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, `{"sub":"u","exp":%d}`, r.clock.Now().Unix()+2))
	token := func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"Authorization": {"Bearer e30." + claims + ".signed"}}}, nil
	}
	run := r.synced(cache.Credentials(token))
	r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
		if req.Method != http.MethodGet {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, `{"total_count":0,"records":[]}`)
		return true
	})
	r.clock.advance(2 * time.Second)
	check := func(what string, err error) {
		if err == nil || errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), "token expired") {
			t.Errorf("%s: got %v", what, err)
		}
	}
	sender := r.records.SendFunc(source.Env{Credentials: token, Clock: r.clock})
	for _, call := range []mutate.Call{mutate.Update("", "1", row{"v": "b"}), mutate.Delete("", "1")} {
		_, err := sender(r.ctx, source.Mutation{Name: call.Mutator.Name(), Args: mustJSON(t, call.Args)})
		check(call.Mutator.Name(), err)
	}
	must(t, run.Close())
	run = r.start(cache.Credentials(token))
	r.until("a listing", 0, func() bool { return r.status(run).Err != nil || r.show(run, query.All()) == "" })
	check("a listing", r.status(run).Err)
	equal(t, "rows", r.show(run, query.All()), "1=a")
}

func TestWritesAreSafeToRepeat(t *testing.T) {
	r := newRig(t)
	for _, c := range []struct {
		call mutate.Call
		want string
	}{
		{mutate.Insert("", "1", row{"v": "a"}), "1=a"},
		{mutate.Update("", "1", row{"id": 1, "v": "b"}), "1=b"},
		{mutate.Update("", "1", row{}), "1=b"},
		{mutate.Delete("", "1"), ""},
	} {
		for range 2 {
			must(t, send(t, r.server, c.call))
			equal(t, "rows", r.table(), c.want)
		}
	}
}

func TestAnInsertThatIsOvertakenByItsOwnAttempt(t *testing.T) {
	r := newRig(t)
	r.onRequest(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.Method == http.MethodPost {
			r.put(1, "a")
		}
		return false
	})
	must(t, send(t, r.server, mutate.Insert("", "1", row{"v": "a"})))
}

func TestRefusals(t *testing.T) {
	r := newRig(t, "id INTEGER PRIMARY KEY", "v INTEGER CHECK (v > 0)")
	r.set(func() { r.replace = true })
	r.put(1, 5)
	for name, c := range map[string]struct {
		call mutate.Call
		is   error
	}{
		"an insert over another row": {mutate.Insert("", "1", row{"v": 6}), mutate.ErrExists},
		"an update of no row":        {mutate.Update("", "2", row{"v": 6}), mutate.ErrNotFound},
		"a broken constraint":        {mutate.Insert("", "2", row{"v": 0}), source.ErrPermanent},
		"another key in the row":     {mutate.Insert("", "2", row{"id": 3, "v": 1}), source.ErrPermanent},
		"a path as the key":          {mutate.Delete("", "../1"), source.ErrPermanent},
		"a key spelt another way":    {mutate.Delete("", "01"), source.ErrPermanent},
		"a key of the wrong type":    {mutate.Delete("", "AAAAAAAAAAAAAAAAAAAAAA=="), source.ErrPermanent},
		"another table":              {mutate.Delete("other", "1"), source.ErrPermanent},
		"another mutator":            {mutate.Define[int]("other", nil).With(1), source.ErrPermanent},
	} {
		if err := send(t, r.server, c.call); !errors.Is(err, c.is) || !errors.Is(err, source.ErrPermanent) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	equal(t, "rows", r.table(), "1=5")
}

func TestAWriteWaitsWhenItIsNotToBlame(t *testing.T) {
	for name, fault := range map[string]func(*rig){
		"an expired token": func(r *rig) { r.set(func() { r.token = "new" }) },
		"a redirect": func(r *rig) {
			r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
				if req.Method != http.MethodGet {
					http.Redirect(w, req, "/api/records/v1/"+apiName, http.StatusFound)
				}
				return req.Method != http.MethodGet
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.put(1, "a")
			fault(r)
			for _, call := range []mutate.Call{mutate.Insert("", "2", row{}), mutate.Update("", "1", row{"v": "b"}), mutate.Delete("", "1")} {
				if err := send(t, r.server, call); err == nil || errors.Is(err, source.ErrPermanent) {
					t.Errorf("%s: got %v", call.Mutator.Name(), err)
				}
			}
		})
	}
}

func TestAStrangersSuccessDeliversNoWrite(t *testing.T) {
	for name, c := range map[string]struct {
		status     int
		kind, body string
		readsPass  bool
	}{
		"a sign-in page":           {200, "text/html", "<html>Sign in</html>", false},
		"a page for writes alone":  {200, "text/html", "<html>Sign in</html>", true},
		"an empty page":            {200, "text/html", "", true},
		"other JSON":               {200, "application/json", `{"login":true}`, true},
		"another status":           {202, "", "", true},
		"no content":               {204, "", "", true},
		"an empty 200 to anything": {200, "", "", false},
	} {
		t.Run(name, func(t *testing.T) {
			s := newServer(t, "id INTEGER PRIMARY KEY", "v ANY")
			must(t, send(t, s, mutate.Insert("", "1", row{"v": "a"})))
			s.set(func() {
				s.intercept = func(w http.ResponseWriter, req *http.Request) bool {
					if c.readsPass && req.Method == http.MethodGet {
						return false
					}
					w.Header().Set("Content-Type", c.kind)
					w.WriteHeader(c.status)
					fmt.Fprint(w, c.body)
					return true
				}
			})
			for _, call := range []mutate.Call{mutate.Insert("", "2", row{}), mutate.Update("", "1", row{"v": "b"}), mutate.Delete("", "1")} {
				if err := send(t, s, call); !errors.Is(err, source.ErrMalformed) || errors.Is(err, source.ErrPermanent) {
					t.Errorf("%s: got %v", call.Mutator.Name(), err)
				}
			}
		})
	}
}

func TestAWriteOutlastsASignInPage(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	run := r.synced()
	r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
		if req.Method == http.MethodGet {
			return false
		}
		r.onRequest(nil)
		fmt.Fprint(w, "<html>Sign in</html>")
		return true
	})
	id, err := run.Mutate(r.ctx, mutate.Update("", "1", row{"v": "b"}))
	must(t, err)
	r.until("the write", 100*time.Millisecond, func() bool { return r.status(run).Unconfirmed == 0 })
	must(t, run.WaitConfirmed(r.ctx, id))
	equal(t, "the server's rows", r.table(), "1=b")
}

// A proxy may pass a write on and change its answer.
func TestARecordThatShowsAWriteMakesUpForItsAnswer(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
		if req.Method == http.MethodGet {
			return false
		}
		r.put(1, "b")
		w.WriteHeader(http.StatusNoContent)
		return true
	})
	must(t, send(t, r.server, mutate.Update("", "1", row{"v": "b"})))
}

func TestAnUpdateThatIsOverwrittenAtOnceIsDelivered(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	r.onRequest(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.Method == http.MethodGet {
			r.exec("Delete", "DELETE FROM t")
		}
		return false
	})
	must(t, send(t, r.server, mutate.Update("", "1", row{"v": "b"})))
}

func TestAWriteThatAlwaysGets500IsHandedToTheApp(t *testing.T) {
	r := newRig(t, "id INTEGER PRIMARY KEY", "v INTEGER CHECK (v < 10)")
	r.put(1, 1)
	r.put(2, 2)
	run := r.synced()
	bad, err := run.Mutate(r.ctx, mutate.Update("", "1", row{"v": 99}))
	must(t, err)
	good, err := run.Mutate(r.ctx, mutate.Update("", "2", row{"v": 3}))
	must(t, err)
	r.until("the second write", time.Second, func() bool { return r.table() == "1=1 2=3" })
	must(t, run.WaitConfirmed(r.ctx, good))
	if refused, ok := errors.AsType[*cache.RefusedError](run.WaitConfirmed(r.ctx, bad)); !ok || !strings.Contains(refused.Error(), "constraint") {
		t.Errorf("the first write got %v", refused)
	}
	equal(t, "rows", r.show(run, query.All()), "1=1 2=3")
}

func TestAServerThatFailsEverythingRefusesNoWrite(t *testing.T) {
	r := newRig(t)
	r.onRequest(func(w http.ResponseWriter, _ *http.Request) bool {
		w.WriteHeader(http.StatusInternalServerError)
		return true
	})
	sender, call := r.records.SendFunc(source.Env{}), mutate.Update("", "1", row{"v": 1})
	for attempt := range 20 {
		_, err := sender(t.Context(), source.Mutation{Key: "k", Name: call.Mutator.Name(), Args: mustJSON(t, call.Args)})
		if err == nil || errors.Is(err, source.ErrPermanent) {
			t.Fatalf("attempt %d got %v", attempt, err)
		}
	}
}

func TestALongNumberIsShownByItsFloat(t *testing.T) {
	for sent, listed := range map[string]string{
		"18446744073709551615": "1.8446744073709552e19", "1.000000000000000001": "1.0", "123456789012345678.0": "1.2345678901234568e17",
	} {
		t.Run(sent, func(t *testing.T) {
			r := newRig(t)
			r.put(1, "a")
			r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
				if req.Method == http.MethodGet {
					_, _ = w.Write([]byte(`{"records":[{"id":1,"v":` + listed + `}]}`))
				} else {
					w.WriteHeader(http.StatusNoContent)
				}
				return true
			})
			must(t, send(t, r.server, mutate.Update("", "1", row{"v": json.Number(sent)})))
		})
	}
}
