package trailbase_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestChangesAreReadWithoutListing(t *testing.T) {
	r := newRig(t)
	r.put(1, "a")
	run := r.synced()
	r.put(2, "b")
	r.sees(run, "1=a 2=b")
	r.exec("Delete", "DELETE FROM t WHERE id = 1")
	r.sees(run, "2=b")
	equal(t, "listings", r.listings(), 1)
}

func TestAChangeBehindTheListingIsMerged(t *testing.T) {
	r := newRig(t)
	r.records.PageSize = 2
	for id := range 3 {
		r.put(id, "old")
	}
	r.onRequest(func(_ http.ResponseWriter, req *http.Request) bool {
		if req.URL.Query().Has("cursor") {
			r.put(0, "new")
			r.exec("Delete", "DELETE FROM t WHERE id = 1")
		}
		return false
	})
	r.sees(r.start(), "0=new 2=old")
	equal(t, "listings", r.listings(), 1)
}

func TestALateEventTakesNoRowBack(t *testing.T) {
	r := newRig(t)
	run := r.synced()
	resume := r.pause()
	r.put(1, "old")
	r.exec("", "UPDATE t SET v = 'new'") // its event is later still
	must(t, run.WaitFresh(r.ctx))
	resume()
	r.put(2, "marker")
	r.until("the marker", 0, func() bool { return r.show(run, query.ByKey("2")) != "" })
	equal(t, "rows", r.show(run, query.All()), "1=new 2=marker")
}

func TestAnEventAheadOfItsCommit(t *testing.T) {
	r := newRig(t)
	r.records.Relist = 1000 * time.Hour
	r.put(1, "old")
	run := r.synced()
	r.set(func() {
		r.announce("Insert", row{"id": 2, "v": "rolled back"})
		r.announce("Update", row{"id": 1, "v": "new"})
	})
	r.put(3, "marker")
	r.sees(run, "1=old 3=marker")
	r.exec("", "UPDATE t SET v = 'new' WHERE id = 1")
	r.clock.advance(time.Second)
	r.sees(run, "1=new 3=marker")
	equal(t, "listings", r.listings(), 1)
}

func TestListsAgainWhenEventsAreMissed(t *testing.T) {
	const message = "data: {\"Insert\":{\"id\":9},\"seq\":%d}\n\n"
	for name, tail := range map[string]string{
		"the stream ends":  "",
		"a gap":            fmt.Sprintf(message+message, 1, 3),
		"a gap at first":   fmt.Sprintf(message, 2),
		"a loss":           "data: {\"Error\":{\"status\":2,\"message\":null},\"seq\":1}\n\n",
		"a malformed line": "data: {\n\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			act := make(chan struct{})
			r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
				r.onRequest(nil)
				w.Header().Set("Content-Type", "text/event-stream")
				w.(http.Flusher).Flush()
				select {
				case <-act:
				case <-req.Context().Done():
				}
				if fmt.Fprint(w, tail); tail != "" {
					w.(http.Flusher).Flush()
					<-req.Context().Done()
				}
				return true
			})
			run := r.synced()
			r.put(1, "missed")
			close(act)
			r.sees(run, "1=missed")
			r.put(2, "followed")
			r.sees(run, "1=missed 2=followed")
			equal(t, "subscriptions", r.count("subscribe"), 2)
		})
	}
}

// overrun has the server drop the event for the row 2, the last of a burst.
func (r *rig) overrun(run *cache.Run) {
	resume := r.pause()
	for i := range 70 {
		r.put(1, i)
	}
	r.put(2, "dropped")
	resume()
	r.until("the queue to drain", 0, func() (drained bool) {
		r.set(func() {
			for sub := range r.subscribers {
				drained = len(sub.queue) == 0
			}
		})
		return drained
	})
	r.sees(run, "1=69")
}

func TestTheServersQueueOverflows(t *testing.T) {
	r := newRig(t)
	run := r.synced()
	r.overrun(run)
	r.put(3, "reports the loss")
	r.sees(run, "1=69 2=dropped 3=reports the loss")
	r.put(3, "followed")
	r.sees(run, "1=69 2=dropped 3=followed")
	equal(t, "listings", r.listings(), 2)
}

func TestAChangeWithNoEventShowsAfterRelist(t *testing.T) {
	r := newRig(t)
	r.records.Relist = 20 * time.Second
	r.put(1, "a")
	run := r.synced()
	r.exec("", "DELETE FROM t")
	r.clock.advance(r.records.Relist)
	r.sees(run, "")
	equal(t, "subscriptions", r.count("subscribe"), 1)
}

func TestSubscribingIsForbidden(t *testing.T) {
	r := newRig(t)
	r.records.Every = time.Second
	r.set(func() { r.forbid = true })
	r.put(1, "a")
	run := r.synced()
	equal(t, "rows", r.show(run, query.All()), "1=a")
	if log := r.log.String(); !strings.Contains(log, "polling instead") || !strings.Contains(log, "403") {
		t.Fatalf("the log does not say that it polls, and why:\n%s", log)
	}

	id, err := run.Mutate(r.ctx, mutate.Update("", "1", row{"v": "b"}))
	must(t, err)
	must(t, run.WaitConfirmed(r.ctx, id))
	r.put(2, "c")
	r.clock.advance(r.records.Every)
	r.sees(run, "1=b 2=c")
	equal(t, "warnings", strings.Count(r.log.String(), "polling instead"), 1)

	r.set(func() { r.forbid = false })
	r.until("a subscription", 10*time.Millisecond, func() bool { return strings.Contains(r.log.String(), "no longer polling") })
	r.put(3, "d")
	r.sees(run, "1=b 2=c 3=d")
}

func TestTheSubscriptionsHeadersAreWithheld(t *testing.T) {
	r := newRig(t)
	r.put(1, "stored")
	must(t, r.synced().Close())
	answer := make(chan struct{})
	r.onRequest(func(_ http.ResponseWriter, req *http.Request) bool {
		if subscribes(req) {
			select {
			case <-answer:
			case <-req.Context().Done():
			}
		}
		return false
	})
	r.put(2, "listed")
	run := r.start()
	equal(t, "rows", r.show(run, query.All()), "1=stored")
	r.until("the request", 0, func() bool { return r.count("subscribe") == 2 })
	r.clock.advance(5 * time.Second)
	r.until("the status", 0, func() bool { return r.status(run).Err != nil })
	if err := r.status(run).Err; !strings.Contains(err.Error(), "did not answer the subscription") {
		t.Fatalf("the status says %v", err)
	}
	r.clock.advance(time.Second)
	r.sees(run, "1=stored 2=listed")

	r.put(3, "before the stream")
	close(answer)
	r.sees(run, "1=stored 2=listed 3=before the stream")
}

func TestSubscriptionsThatKeepFailingGiveWayToPolling(t *testing.T) {
	for name, answer := range map[string]func(http.ResponseWriter){
		"an error":       func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) },
		"an instant end": func(w http.ResponseWriter) { w.Header().Set("Content-Type", "text/event-stream") },
		"a page":         func(w http.ResponseWriter) { fmt.Fprint(w, "<html></html>") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.records.Every = 1000 * time.Hour
			r.onRequest(func(w http.ResponseWriter, req *http.Request) bool {
				if subscribes(req) {
					answer(w)
				}
				return subscribes(req)
			})
			r.put(1, "a")
			run := r.start()
			r.until("polling", 10*time.Millisecond, func() bool {
				return strings.Contains(r.log.String(), "polling instead") || r.count("subscribe") >= 3
			})
			must(t, run.WaitFresh(r.ctx))
			equal(t, "rows", r.show(run, query.All()), "1=a")
			if n := r.count("subscribe"); n > 3 {
				t.Fatalf("it subscribed %d times", n)
			}
		})
	}
}

func TestARestartWritesOnlyTheDifference(t *testing.T) {
	r := newRig(t)
	for id := range 5 {
		r.put(id, "a")
	}
	must(t, r.synced().Close())
	r.put(1, "b")
	r.exec("", "DELETE FROM t WHERE id = 2")
	run := r.synced()
	equal(t, "rows", r.show(run, query.All()), r.table())
	equal(t, "rows written", r.status(run).Written, 2)
}

func TestCredentialsAreAskedForEachRequest(t *testing.T) {
	r := newRig(t)
	var token atomic.Pointer[string]
	rotate := func(next string) {
		token.Store(&next)
		r.set(func() { r.token = next })
	}
	rotate("first-secret")
	run := r.synced(cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"Authorization": {"Bearer " + *token.Load()}}}, nil
	}))
	rotate("second-secret")
	must(t, run.WaitFresh(r.ctx))

	r.set(func() { r.token = "unknown" })
	if err := run.WaitFresh(r.ctx); !errors.Is(err, source.ErrPermanent) || strings.Contains(err.Error()+r.log.String(), "secret") {
		t.Fatalf("got %v, and the log:\n%s", err, r.log)
	}
}
