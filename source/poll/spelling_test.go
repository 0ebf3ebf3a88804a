package poll_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

func TestOtherSpellingsOfMore(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{})
	a.Array, a.URL.URL = "users", a.URL.URL+"?limit=10"
	for name, rest := range map[string]string{
		"cursor":                  `"cursor":"10"`, // it is not the page size coming back
		"after":                   `"after":17`,
		"has_more":                `"has_more":"yes"`,
		"hasMoreData":             `"hasMoreData":true`,
		"has_more_users":          `"has_more_users":true`,
		"lastPage":                `"lastPage":false`,
		"is_last":                 `"is_last":"false"`,
		"next_page_number":        `"next_page_number":2`,
		"hydra:view.hydra:next":   `"hydra:view":{"hydra:next":"/2"}`,
		"pager.more_items":        `"pager":{"more_items":true}`,
		"total_users":             `"total_users":9`,
		"totalDocs":               `"totalDocs":9.0`,
		"total":                   `"total":{"value":9,"relation":"eq"}`,
		"pagination_info.nbPages": `"pagination_info":{"nbPages":3}`,
		"total_pages":             `"page_count":1,"total_pages":3`,
		"pageCount":               `"pageCount":3`,
	} {
		a.set("limit=10", ok(`{"users":[`+ann+`],`+rest+`}`))
		_ = r.fails(a.URL, source.ErrMalformed, `"`+name+`" says that there are`)
	}

	a.URL.URL += "&after=17"
	a.set("limit=10&after=17", ok(`{"users":`+array(ann, bob)+`,"after":17,"page_count":2,"next_id":3,"total":{"value":9},"status":"failed"}`))
	r.passes(a.URL, 2, ann+bob)
}

func TestCounterThatTheServerIgnores(t *testing.T) {
	r := newRig(t)
	for rest, pages := range map[string]poll.Pages{
		`"total_pages":2`: {NumberParam: "p"},
		`"n":4`:           {NumberParam: "p", Total: "n"},
		`"n":null`:        {NumberParam: "p"},
		`"total":3`:       {OffsetParam: "p"},
	} {
		page := envelope(rest, ann, bob)
		a := r.api(map[string]reply{"limit=5&p=0": page, "limit=5&p=1": page, "limit=5&p=2": page, "limit=5&p=3": page})
		a.Array, a.Pages, a.URL.URL = "data", pages, a.URL.URL+"?limit=5"
		for range 2 { // the second run goes on from the page that failed
			_ = r.fails(a.URL, source.ErrMalformed, "check the name of the paging parameter")
		}
	}
}

func TestPagesThatCountFromZero(t *testing.T) {
	r := newRig(t)
	for _, replies := range []map[string]reply{
		{"p=1": envelope(`"first":false,"last":true`, bob)},
		{"p=1": envelope(`"nbPages":2,"nbHits":2`, bob), "p=2": envelope(`"nbPages":2,"nbHits":2`)},
		// These say nothing of their first page.
		{"p=0": envelope(`"ok":true`, ann), "p=1": envelope(`"ok":true`, bob), "p=2": envelope(`"ok":true`)},
		{"p=0": envelope(`"ok":true`, ann), "p=1": envelope(`"has_more":false`, bob)},
		{"p=0": envelope(`"ok":true`, ann), "p=1": envelope(`"ok":true`)},
	} {
		a := r.api(replies)
		a.Array, a.Pages.NumberParam = "data", "p"
		_ = r.fails(a.URL, source.ErrMalformed, "count from 0")
	}
}

func TestWhatAServerThatCountsFromOneMakesOfPageZero(t *testing.T) {
	for name, c := range map[string]struct {
		zero       reply
		askedAgain bool
	}{
		"its first page": {zero: ok(array(ann))},
		"its last page":  {zero: ok(array(bob))},
		"every row":      {zero: ok(array(ann, bob))},
		"no row":         {zero: ok(array())},
		"a refusal":      {zero: reply{status: 400}},
		"a complaint":    {zero: ok(`{"error":"no such page"}`), askedAgain: true},
		"a fault":        {zero: reply{status: 500}, askedAgain: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(map[string]reply{"p=0": c.zero, "p=1": ok(array(ann)), "p=2": ok(array(bob)), "p=3": ok(array())})
			a.Pages.NumberParam = "p"
			s := r.stepper(a.URL)
			r.must(s.pull())
			a.asked()
			r.must(s.pull())
			if asked := a.asked(); r.rows() != ann+bob || strings.Contains(asked, "p=0") != c.askedAgain {
				t.Errorf("it has %s, and its second pass asked %s", r.rows(), asked)
			}
		})
	}
}

func TestAPassWaitsForPageZero(t *testing.T) {
	spent := []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"}
	for name, hindrance := range map[string]map[string]reply{
		"no requests remain": {"p=2": ok(array(), spent...)},
		"too many requests":  {"p=0": {status: 429}},
		"a wait":             {"p=0": {status: 503, header: []string{"Retry-After", "60"}}},
		"an expired token":   {"p=0": {status: 401}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(map[string]reply{"p=0": ok(array(ann)), "p=1": ok(array(bob)), "p=2": ok(array())})
			a.Pages.NumberParam = "p"
			maps.Copy(a.replies, hindrance)
			s := r.stepper(a.URL)
			for range 4 {
				if err := s.pull(); err == nil || r.rows() != "not ready" {
					t.Fatalf("HonestPass: the pass gave %v, and left %s", err, r.rows())
				}
			}
			a.set("p=0", ok(array(ann)))
			a.set("p=2", ok(array()))
			if err := errors.Join(s.pull(), s.pull()); !strings.Contains(fmt.Sprint(err), "count from 0") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestAPassingFaultDoesNotHidePageZero(t *testing.T) {
	for name, c := range map[string]struct {
		failures int
		ofAll    bool
	}{"of that page": {2, false}, "of the server": {9, true}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := &api{replies: map[string]reply{"p=0": ok(array(ann)), "p=1": ok(array(bob)), "p=2": ok(array())}}
			var failed atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if n := int(failed.Load()); n < c.failures && (req.URL.RawQuery == "p=0" || n > 0 && c.ofAll) {
					failed.Add(1)
					w.WriteHeader(http.StatusInternalServerError)
					return
				}
				a.ServeHTTP(w, req)
			}))
			t.Cleanup(server.Close)
			s := r.stepper(poll.URL{URL: server.URL, Key: id(), Pages: poll.Pages{NumberParam: "p"}})
			for err := s.pull(); !errors.Is(err, source.ErrMalformed); err = s.pull() {
				if err == nil {
					t.Fatalf("HonestPass: %s has passed for the whole set", r.rows())
				}
			}
		})
	}
}

// The cache ignores Cache-Control. It has the pages from 1 on, and the server behind it is down.
func TestACacheDoesNotHideAnOutageAtPageZero(t *testing.T) {
	r := newRig(t)
	a := &api{replies: map[string]reply{"p=0": ok(array(ann)), "p=1": ok(array(bob)), "p=2": ok(array())}}
	var up atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if cached := req.URL.RawQuery == "p=1" || req.URL.RawQuery == "p=2"; !cached && !up.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		a.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	s := r.stepper(poll.URL{URL: server.URL, Key: id(), Pages: poll.Pages{NumberParam: "p"}})
	for range 4 {
		if s.pull() == nil {
			t.Fatalf("HonestPass: %s has passed for the whole set", r.rows())
		}
	}
	up.Store(true)
	if err := s.pull(); !strings.Contains(fmt.Sprint(err), "page 0 has rows") {
		t.Errorf("got %v", err)
	}
}

// Bob has slid onto page 0 since the cache stored page 1.
func TestAnOldPageOneInACacheDoesNotHidePageZero(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"p=0": ok(array(ann, bob)), "p=1": ok(array(bob, cy)), "cache-buster&p=1": ok(array(cy)), "p=2": ok(array())})
	a.Pages.NumberParam = "p"
	_ = r.fails(a.URL, source.ErrMalformed, "page 0 has rows")
}

func TestAServerMayRefuseTheParameterThatPassesACache(t *testing.T) {
	refusals := []reply{
		{status: 400}, {status: 400, header: []string{"Retry-After", "60"}}, ok(`{"error":"unknown parameter"}`), ok(array()),
		{status: 401}, // a signature covers every parameter but the page's
		{status: 500}, {status: 500, header: []string{"Retry-After", "60"}},
	}
	for _, refusal := range refusals {
		for _, zero := range []reply{{status: 500}, ok(array(ann, bob))} {
			t.Run(fmt.Sprint(zero.status, refusal), func(t *testing.T) {
				r := newRig(t)
				a := r.api(map[string]reply{"p=0": zero, "p=1": ok(array(ann)), "cache-buster&p=1": refusal, "p=2": ok(array(bob)), "p=3": ok(array())})
				a.Pages.NumberParam = "p"
				if r.stepper(a.URL).pass(); r.rows() != ann+bob {
					t.Errorf("it has %s", r.rows())
				}
			})
		}
	}
}

func TestAPageZeroThatWasFoundIsNotForgotten(t *testing.T) {
	for name, later := range map[string]map[string]reply{
		"a fault":        {"p=0": {status: 500}},
		"a refusal":      {"p=0": {status: 404}},
		"a row has slid": {"p=1": ok(array(ann, bob))},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(map[string]reply{"p=0": ok(array(ann)), "p=1": ok(array(bob)), "p=2": ok(array())})
			a.Pages.NumberParam = "p"
			s := r.stepper(a.URL)
			if err := s.pull(); !errors.Is(err, source.ErrMalformed) {
				t.Fatalf("got %v", err)
			}
			for at, answer := range later {
				a.set(at, answer)
			}
			for range 4 {
				if err := s.pull(); !strings.Contains(fmt.Sprint(err), "count from 0") {
					t.Fatalf("HonestPass: the pass gave %v, and left %s", err, r.rows())
				}
			}
		})
	}
}

func TestScatteredFailuresOfPageZeroDoNotAddUp(t *testing.T) {
	r := newRig(t)
	a := &api{replies: map[string]reply{"p=0": ok(array()), "p=1": ok(array())}}
	var failNext atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.URL.RawQuery == "p=0" && failNext.Swap(false) {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		a.ServeHTTP(w, req)
	}))
	t.Cleanup(server.Close)
	s := r.stepper(poll.URL{URL: server.URL, Key: id(), Pages: poll.Pages{NumberParam: "p"}})
	for range 3 { // an empty list does not show where it counts from
		failNext.Store(true)
		r.must(s.pull())
	}
	a.set("p=0", ok(array(ann)))
	failNext.Store(true)
	if err := s.pull(); !errors.Is(err, source.ErrMalformed) {
		t.Errorf("HonestPass: the pass gave %v, and left %s", err, r.rows())
	}
}

func TestPageZeroIsCheckedAtOneRequestATime(t *testing.T) {
	spent := []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"}
	for name, c := range map[string]struct {
		zero  reply
		asked string
	}{
		"every row": {ok(array(ann, bob), spent...), "?p=0 ?cache-buster&p=1"},
		"a refusal": {reply{status: 400, header: spent}, "?p=0 ?cache-buster&p=1 ?p=0 ?cache-buster&p=1 ?p=0"},
		"a fault":   {reply{status: 500, header: spent}, "?p=0 ?cache-buster&p=1 ?p=0 ?cache-buster&p=1 ?p=0"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(map[string]reply{"p=0": c.zero, "p=1": ok(array(ann), spent...), "p=2": ok(array(bob), append(spent, "X-Total-Pages", "2")...)})
			a.set("cache-buster&p=1", a.replies["p=1"])
			a.Pages.NumberParam = "p"
			r.stepper(a.URL).pass()
			r.expectAsked(a, "?p=1 ?p=2 "+c.asked)
			if r.rows() != ann+bob {
				t.Errorf("it has %s", r.rows())
			}
		})
	}
}

func TestARowThatSlidesDuringAWaitDoesNotHidePageZero(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"p=0": ok(array(ann), "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"), "p=1": ok(array(bob)), "p=2": ok(array())})
	a.Pages.NumberParam = "p"
	s := r.stepper(a.URL)
	waited := s.pull()
	a.set("p=1", ok(array(ann, bob)))
	if err := s.pull(); waited == nil || !errors.Is(err, source.ErrMalformed) {
		t.Errorf("HonestPass: got %v and then %v, with %s", waited, err, r.rows())
	}
}

func TestAFirstLoadThatWaitsForPageZeroGoesOnAfterARestart(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"p=0": {status: 429}, "p=1": ok(array(ann)), "p=2": ok(array(bob), "X-Total-Pages", "2")})
	a.Pages.NumberParam = "p"
	s := r.stepper(a.URL)
	_ = s.pull()
	r.expectAsked(a, "?p=1 ?p=2 ?p=0")
	a.set("p=0", reply{status: 400})
	s.reopen()
	r.must(s.pull())
	r.expectAsked(a, "?p=2 ?p=0")
	if r.rows() != ann+bob {
		t.Errorf("it has %s", r.rows())
	}
}

func TestOtherWaysToEndAList(t *testing.T) {
	cursor := poll.Pages{Next: "next", CursorParam: "c"}
	for name, c := range map[string]struct {
		pages   poll.Pages
		replies map[string]reply
	}{
		"cursors beside no link": {poll.Pages{Next: "paging.next"}, map[string]reply{
			"": envelope(`"paging":{"cursors":{"before":"a","after":"b"}}`, ann, bob),
		}},
		"a link of 0": {poll.Pages{Next: "next"}, map[string]reply{"": envelope(`"next":0`, ann, bob)}},
		"a cursor of 0 that starts over": {cursor, map[string]reply{
			"": envelope(`"next":1`, ann), "c=1": envelope(`"next":0`, bob), "c=0": envelope(`"next":1`, ann),
		}},
		"a cursor of 0 that goes on":     {cursor, map[string]reply{"": envelope(`"next":0`, ann), "c=0": envelope(`"next":null`, bob)}},
		"a cursor of -1 that is refused": {cursor, map[string]reply{"": envelope(`"next":-1`, ann, bob), "c=-1": {status: 400}}},
		"a named flag that is true at the end": {poll.Pages{NumberParam: "p", More: "x.is_last"}, map[string]reply{
			"p=1": envelope(`"x":{"is_last":false}`, ann), "p=2": envelope(`"x":{"is_last":true}`, bob),
		}},
		"the only page again, past its total": {poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": envelope(`"total_count":2`, ann, bob), "p=2": envelope(`"total_count":2`, ann, bob),
		}},
		"a code in the body after a short page": {poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": ok(`{"data":` + array(ann, bob) + `}`), "p=2": envelope(`"code":0`, bob), "p=3": envelope(`"code":404`),
		}},
		"numbers with a flag that may be data": {poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": envelope(`"truncated":false`, ann), "p=2": envelope(`"truncated":false`, bob), "p=3": envelope(`"truncated":false`),
		}},
		"a 206 for a range of rows": {poll.Pages{OffsetParam: "o"}, map[string]reply{
			"o=0": {206, `{"data":[` + ann + `]}`, []string{"Content-Range", "0-0/2"}},
			"o=1": {206, `{"data":[` + bob + `]}`, []string{"Content-Range", "1-1/2"}},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(c.replies)
			a.Array, a.Pages = "data", c.pages
			if _, err := r.pass(a.URL); err != nil || r.rows() != ann+bob {
				t.Errorf("got %s, %v", r.rows(), err)
			}
		})
	}
}

func TestPostThatIsAnsweredWith201(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": {status: 201, body: array(ann)}})
	a.Body = `{"all":true}`
	r.passes(a.URL, 1, ann)
}

func TestOtherSpellingsOfAFailure(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": envelope(`"status":"ok"`, ann)})
	a.Array = "data"
	r.passes(a.URL, 1, ann)
	for _, rest := range []string{
		`"status":"error"`, `"stat":"FAIL"`, `"status":503`, `"isSuccess":false`, `"hasErrors":true`, `"error_description":"x"`,
		`"errorCode":7`, `"meta":{"error":"x"}`,
	} {
		a.set("", envelope(rest))
		_ = r.fails(a.URL, source.ErrMalformed, "reports a failure")
	}
	a.set("", envelope(`"status":200,"errorCode":"OK","error_code":0,"meta":{"error":null}`))
	r.passes(a.URL, 1, "")
}

func TestKeyedRowWithTheNameOfAFlag(t *testing.T) {
	r := newRig(t)
	src := r.file(`{"OH":{},"OK":{},"success":true}`)
	src.Array = "*"
	r.passes(src, 2, `{"id":"OH"}{"id":"OK"}`)
}

func TestAllowEmptyHidesNoMisspeltArray(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(`{"files":` + array(ann) + `}`)})
	a.Array, a.AllowEmpty = "file", true
	_ = r.fails(a.URL, source.ErrMalformed, `"files"`)
	for _, none := range []string{`{"reminders":[{"minutes":5}]}`, `{"file":null,"owners":` + array(ann) + `}`, `null`} {
		a.set("", ok(none))
		r.passes(a.URL, 0, "")
	}
}

func TestLinkThatLeavesOutTheKey(t *testing.T) {
	r := newRig(t)
	other := r.api(map[string]reply{"p=3": ok(array(cy))})
	a := r.api(map[string]reply{
		"key=hunter1&sync_token=7": ok(array(ann), "Link", "<?p=2>; rel=next"),
		"p=2&key=hunter1":          ok(array(bob), "Link", "<"+other.URL.URL+"?p=3>; rel=next"),
	})
	a.URL.URL += "?key=hunter1&sync_token=7"
	r.passes(a.URL, 3, ann+bob+cy)
}
