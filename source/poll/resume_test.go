package poll_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

// failOnce makes the next request for an offset misbehave.
func failOnce(l *list, at, way int) {
	l.before = func(w http.ResponseWriter, offset int) bool {
		if offset != at {
			return false
		}
		l.before = nil
		return misbehave(w, way)
	}
}

func TestPassGoesOnFromThePageThatFailed(t *testing.T) {
	for way, want := range []string{"0 2 4! 4 6", "0 2 4! 4 6", "0 2 4! 4 6", "0 2 4! 4 6", "0 2 4! 4 6", "0 2 4 6"} {
		r, l := newRig(t), &list{size: 2}
		s := r.stepper(r.serve(l, 7))
		for range 2 { // in a first load, and in a comparison
			l.change(1, false)
			failOnce(l, 4, way)
			if failures := s.pass(); failures != 1 {
				t.Errorf("way %d: %d pulls failed", way, failures)
			}
			r.expectLog(l, want)
			r.expectCopy(l)
		}
	}
}

func TestPassThatIsHeldUpShowsHowFarItIs(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	s := r.stepper(r.serve(l, 7))
	s.pass()
	for _, want := range []int64{2, 6, 0} {
		failOnce(l, int(want), 2)
		if want == 0 {
			l.before = nil
		}
		_ = s.pull()
		status, err := s.run.Status(t.Context())
		if r.must(err); status.Staged != want {
			t.Errorf("%d changes are staged, want %d", status.Staged, want)
		}
	}
}

func TestFirstLoadGoesOnAfterARestart(t *testing.T) {
	for pause, upToDate := range map[time.Duration]bool{time.Minute: true, 2 * time.Hour: false} {
		r, l := newRig(t), &list{size: 2}
		src := r.serve(l, 7)
		src.URL += "&api_key=hunter2"
		failOnce(l, 4, 2)
		s := r.stepper(src)
		_ = s.pull()
		r.expectLog(l, "0 2 4!")
		for _, name := range []string{"cache.db", "cache.db-wal"} {
			content, err := os.ReadFile(filepath.Join(r.dir, name))
			if r.must(err); bytes.Contains(content, []byte("hunter")) {
				t.Errorf("%s holds a secret", name)
			}
		}
		s.clock.Add(pause)
		s.reopen()
		r.must(s.pull())
		r.expectLog(l, "4 6")
		r.expectCopy(l)
		status, err := s.run.Status(t.Context())
		if r.must(err); status.ConfirmedAt.IsZero() == upToDate {
			t.Errorf("after a pause of %v the copy was confirmed at %v", pause, status.ConfirmedAt)
		}
	}
}

func TestExpiredCursorStartsTheListOver(t *testing.T) {
	r, l := newRig(t), &list{size: 2, style: byCursor}
	s := r.stepper(r.serve(l, 5))
	failOnce(l, 2, 0)
	_ = s.pull()
	l.before = func(w http.ResponseWriter, _ int) bool {
		l.before = nil
		w.WriteHeader(http.StatusBadRequest)
		return true
	}
	r.must(s.pull())
	r.expectLog(l, "0 2! 2! 0 2 4")
	r.expectCopy(l)
}

// The pages before the failure were read before WaitFresh was called.
func TestPassThatGoesOnIsNotFresh(t *testing.T) {
	for _, firstLoad := range []bool{true, false} {
		r, l := newRig(t), &list{size: 2}
		src := r.serve(l, 5)
		if !firstLoad {
			_, err := r.pass(src)
			r.must(err)
		}
		failOnce(l, 4, 2)
		run := r.start(src)
		if err := run.TrySync(t.Context()); err == nil {
			t.Fatal("the page did not fail")
		}
		l.change(1, false)
		r.must(run.WaitFresh(t.Context()))
		r.expectCopy(l)
	}
}

func TestLastRequestAllowedPausesTheNextPass(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	src := r.serve(l, 1)
	failOnce(l, 0, 5)
	run := r.start(src)
	r.must(run.WaitSynced(t.Context()))
	status, err := run.Status(t.Context())
	if r.must(err); !status.RetryAt.Equal(r.clock.Now().Add(2 * time.Second)) {
		t.Errorf("the next request is at %v", status.RetryAt)
	}
}

func TestQuotaInTheBodyOfA200IsAWait(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(`{"errors":[{"type":"RATE_LIMITED"}]}`, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60")})
	a.Array = "data"
	answer, ok := errors.AsType[*source.HTTPError](r.stepper(a.URL).pull())
	if !ok || answer.RetryAfter != time.Minute || !strings.Contains(answer.Message, "RATE_LIMITED") {
		t.Errorf("got %v", answer)
	}
}

func TestDeletionIsNotConfirmedByChangesAlone(t *testing.T) {
	r, l := newRig(t), &list{size: 2}
	src := r.serve(l, 3)
	src.Incremental = poll.Incremental{Param: "since", Field: "at"}
	remove := mutate.Define("remove", func(ctx context.Context, tx mutate.Tx, key string) error { return tx.Delete(ctx, "", key) })
	run := r.start(src, cache.Mutators(remove), cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.change(1, true)
		return source.Receipt{}, nil
	}))
	r.must(run.WaitSynced(t.Context()))
	id, err := run.Mutate(t.Context(), remove.With("1"))
	r.must(err)
	r.must(run.WaitConfirmed(t.Context(), id))
	r.expectCopy(l)
}

func TestDeletionIsConfirmedOnlyOnceItsRowHasLeft(t *testing.T) {
	r, l := newRig(t), &list{size: 3}
	remove := mutate.Define("remove", func(ctx context.Context, tx mutate.Tx, key string) error { return tx.Delete(ctx, "", key) })
	s := r.stepper(r.serve(l, 6), cache.Mutators(remove), cache.Send(func(context.Context, source.Mutation) (source.Receipt, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.change(2, true)
		return source.Receipt{}, nil
	}))
	s.pass()
	l.before = func(_ http.ResponseWriter, offset int) bool {
		if offset == 0 { // some row is always in doubt
			l.change(l.entries[len(l.entries)-1].ID, true)
			l.insert()
		}
		return false
	}
	_, err := s.run.Mutate(t.Context(), remove.With("2"))
	r.must(err)
	for passes := 0; ; passes++ {
		s.pass()
		s.clock.Add(30 * time.Minute)
		status, err := s.run.Status(t.Context())
		if r.must(err); status.Unconfirmed == 0 {
			break
		} else if passes == 200 {
			t.Fatal("the write is never confirmed")
		}
	}
	if r.has(2) {
		t.Error("NoFalseConfirm: the deleted row is back")
	}
}

func TestBookmarkIsHeldBackInEverySpelling(t *testing.T) {
	const date = "Fri, 02 Jan 2026 10:00:00 GMT" // 1,767,348,000
	r := newRig(t)
	for newest, want := range map[string]string{
		`"2026-01-02T10:00:00Z"`:          "2026-01-02T09:55:00Z",
		`"2026-01-02T10:00:00.000+0000"`:  "2026-01-02T09:55:00.000+0000",
		`"2026-01-02T05:00:00-05:00"`:     "2026-01-02T04:55:00-05:00",
		`"2026-01-02 10:00:00.123456+00"`: "2026-01-02 09:55:00.000000+00",
		`"2026-01-02 10:00:00 UTC"`:       "2026-01-02 09:55:00 UTC",
		`"2026-01-02T10:00:00"`:           "2026-01-02T09:55:00",
		`"2026-01-02 02:00:00"`:           "2026-01-02 01:55:00", // it may be 10:00 UTC on the server's clock
		`"2025-06-01 02:00:00"`:           "2025-06-01 02:00:00",
		`"2026-01-02"`:                    "2025-12-31",
		`"20260102T100000Z"`:              "20260102T095500Z",
		`"` + date + `"`:                  "Fri, 02 Jan 2026 09:55:00 GMT",
		`1767348000`:                      "1767347700",
		`1767348000123`:                   "1767347700000",
		`"1767348000.000200"`:             "1767347700.000000",
		`1767348000123456789`:             "1767347700000000000",
		`"Fri, 02 Jan 2026 10:00:00 UTC"`: "Fri, 02 Jan 2026 09:55:00 UTC",
		`1767000000`:                      "1767000000",
		`42`:                              "42",
	} {
		a := r.api(map[string]reply{"": ok(`[{"id":1,"at":`+newest+`}]`, "Date", date)})
		a.Incremental = poll.Incremental{Param: "since", Field: "at", LookBack: 5 * time.Minute}
		_, err := r.pass(a.URL)
		r.must(err)
		_, _ = r.pass(a.URL)
		r.expectAsked(a, "? ?"+url.Values{"since": {want}}.Encode())
	}
}

func TestTimeWithoutAZoneCatchesUp(t *testing.T) {
	const row = `{"id":1,"at":"2026-01-02 02:00:00"}`
	since := func(clock string) string { return url.Values{"since": {"2026-01-02 " + clock}}.Encode() }
	answer := ok(array(row), "Date", "Fri, 02 Jan 2026 10:00:00 GMT")
	r := newRig(t)
	a := r.api(map[string]reply{"": answer, since("01:59:00"): answer, since("02:00:00"): answer})
	a.Incremental = poll.Incremental{Param: "since", Field: "at"}
	for range 3 {
		_, err := r.pass(a.URL)
		r.must(err)
		r.clock.Add(time.Minute)
	}
	r.expectAsked(a, fmt.Sprintf("? ?%s ?%s", since("01:59:00"), since("02:00:00")))
}

func TestBookmarkMovesOnAListThatNeverStandsStill(t *testing.T) {
	r, l := newRig(t), &list{size: 4}
	src := r.serve(l, 40)
	src.Incremental = poll.Incremental{Param: "since", Field: "at"}
	l.before = func(_ http.ResponseWriter, offset int) bool {
		if offset == 0 {
			l.insert()
		}
		return false
	}
	s := r.stepper(src)
	for range 3 {
		s.pass()
	}
	l.asked()
	s.pass()
	r.expectLog(l, "0 4 0 4")
	r.expectCopy(l)
}

func TestServerOf(t *testing.T) {
	for identity, want := range map[string]string{
		`https://api.example/v2/users?z=1&a=b c key=["id"]`:                      "https://api.example/v2/users",
		`https://api.example/graphql key=["a" "b"] array="data.x" body=0123abcd`: "https://api.example/graphql",
		`/tmp/what?.json key=["id"] array="rows"`:                                "/tmp/what?.json",
		`func users key=["id"]`:                                                  "func users",
		`https://api.example/v2?table=todos`:                                     "https://api.example/v2?table=todos",
	} {
		for _, selector := range []source.Selector{poll.URL{}, poll.File{}, poll.Func[item]{}, poll.Subsets[item]{}} {
			if got := selector.ServerOf(identity); got != want {
				t.Errorf("the server of %s is %s", identity, got)
			}
		}
	}
}
