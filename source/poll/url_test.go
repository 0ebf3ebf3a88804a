package poll_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

func envelope(rest string, rows ...string) reply {
	return ok(`{"data":` + array(rows...) + `,` + rest + `}`)
}

func TestPages(t *testing.T) {
	for name, c := range map[string]struct {
		array   string
		pages   poll.Pages
		replies map[string]reply
		asked   string
	}{
		"link": {"", poll.Pages{}, map[string]reply{
			"":      ok(array(ann), "Link", `<?a=0>; title="x, <y>; rel=next"; rel="prev", </rows?a=1,2>; REL="last next"`),
			"a=1,2": ok(array(bob), "Link", `<?a=0>; rel=first`),
		}, "? ?a=1,2"},
		"URL in the body": {"data", poll.Pages{Next: "@odata.nextLink"}, map[string]reply{
			"":    envelope(`"@odata.nextLink":"?a=1"`, ann),
			"a=1": envelope(`"@odata.nextLink":null`, bob),
		}, "? ?a=1"},
		"cursor": {"data", poll.Pages{Next: "meta.next", CursorParam: "c"}, map[string]reply{
			"":                   envelope(`"meta":{"next":"a&b=+"}`, ann),
			"c=a%26b%3D%2B":      envelope(`"meta":{"next":9007199254740993}`),
			"c=9007199254740993": envelope(`"meta":{"next":""}`, bob),
		}, "? ?c=a%26b%3D%2B ?c=9007199254740993"},
		"cursor that stays at the end": {"data", poll.Pages{Next: "next", CursorParam: "c"}, map[string]reply{
			"":    envelope(`"next":"z"`, ann, bob),
			"c=z": envelope(`"next":"z"`),
		}, "? ?c=z"},
		"numbers": {"", poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": ok(array(ann)), "p=2": ok(array(bob)), "p=3": ok(array()),
		}, "?p=1 ?p=2 ?p=3 ?p=0"},
		"offsets": {"", poll.Pages{OffsetParam: "o"}, map[string]reply{
			"o=0": ok(array(ann, bob)), "o=2": ok(array()),
		}, "?o=0 ?o=2"},
		"the last row's key": {"data", poll.Pages{Next: "last:id", CursorParam: "after"}, map[string]reply{
			"": envelope(`"has_more":true`, ann), "after=1": envelope(`"has_more":false`, bob),
		}, "? ?after=1"},
		"a cursor that includes its row": {"", poll.Pages{Next: "last:id", CursorParam: "from"}, map[string]reply{
			"": ok(array(ann, bob)), "from=2": ok(array(bob)),
		}, "? ?from=2"},
		"cursor in a header": {"", poll.Pages{Next: "header:x-cursor", CursorParam: "c"}, map[string]reply{
			"": ok(array(ann), "X-Cursor", "z"), "c=z": ok(array(bob)),
		}, "? ?c=z"},
		"link objects, and a space": {"data", poll.Pages{Next: "links"}, map[string]reply{
			"":        envelope(`"links":[{"rel":"self","href":"?"},{"rel":"next","href":"?a=b c"}]`, ann),
			"a=b%20c": envelope(`"links":[{"rel":"self","href":"?"}]`, bob),
		}, "? ?a=b%20c"},
		"numbers with a named total": {"data", poll.Pages{NumberParam: "p", Total: "n.all"}, map[string]reply{
			"p=1": envelope(`"n":{"all":2}`, ann), "p=2": envelope(`"n":{"all":2}`, bob),
		}, "?p=1 ?p=2"},
		"numbers with a count of pages": {"", poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": ok(array(ann), "X-Total-Pages", "3"), "p=2": ok(array(), "X-Total-Pages", "3"), "p=3": ok(array(bob), "X-Total-Pages", "3"),
		}, "?p=1 ?p=2 ?p=3 ?p=0"},
		"a count of only this page": {"data", poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": envelope(`"count":1`, ann), "p=2": envelope(`"count":1`, bob), "p=3": envelope(`"count":0`),
		}, "?p=1 ?p=2 ?p=3 ?p=0"},
		"a 404 once the total is reached": {"data", poll.Pages{NumberParam: "p"}, map[string]reply{
			"p=1": envelope(`"total":2`, ann), "p=2": envelope(`"total":2`, bob),
		}, "?p=1 ?p=2 ?p=3"},
		"a flag that may be data": {"data", poll.Pages{Next: "next"}, map[string]reply{
			"": envelope(`"truncated":false,"next":"?2"`, ann), "2": envelope(`"has_more":false,"next":"?3"`, bob),
		}, "? ?2"},
		"numbers with a flag": {"data", poll.Pages{NumberParam: "p", More: "more"}, map[string]reply{
			"p=1": envelope(`"more":true`, ann), "p=2": envelope(`"more":true`), "p=3": envelope(`"more":false`, bob),
		}, "?p=1 ?p=2 ?p=3 ?p=0"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(c.replies)
			a.Array, a.Pages = c.array, c.pages
			r.passes(a.URL, 2, ann+bob)
			r.expectAsked(a, c.asked)
		})
	}
}

func TestListEndsAfterAShortPage(t *testing.T) {
	for name, pastTheEnd := range map[string]reply{"a 400": {status: 400}, "the last page again": ok(array(cy))} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			a := r.api(map[string]reply{"p=1": ok(array(ann, bob)), "p=2": ok(array(cy)), "p=3": pastTheEnd})
			a.Pages.NumberParam = "p"
			r.passes(a.URL, 3, ann+bob+cy)
			r.expectAsked(a, "?p=1 ?p=2 ?p=3 ?p=0")
		})
	}
}

func TestPagesThatGoWrong(t *testing.T) {
	cursor := poll.Pages{Next: "next", CursorParam: "c", More: "more"}
	for want, c := range map[string]struct {
		pages   poll.Pages
		replies map[string]reply
	}{
		"form a loop": {cursor, map[string]reply{
			"": envelope(`"next":1`, ann), "c=1": envelope(`"next":2`, bob), "c=2": envelope(`"next":1`, cy),
		}},
		"no next page is named": {cursor, map[string]reply{"": envelope(`"more":true`, ann)}},
		"neither a URL nor":     {cursor, map[string]reply{"": envelope(`"next":{"after":1}`, ann)}},
		"page 2: http":          {cursor, map[string]reply{"": envelope(`"next":1`, ann), "c=1": ok(`{"data":null}`)}},
		"if that is a cursor":   {poll.Pages{Next: "next"}, map[string]reply{"": envelope(`"next":"abc"`, ann)}},
		"not named by an HTTP":  {poll.Pages{Next: "next"}, map[string]reply{"": envelope(`"next":"mailto:a/b"`, ann)}},
	} {
		r := newRig(t)
		a := r.api(c.replies)
		a.Array, a.Pages = "data", c.pages
		_ = r.fails(a.URL, source.ErrMalformed, want)
	}

	r := newRig(t)
	a := r.api(map[string]reply{"p=1": ok(array(ann)), "p=2": ok(array(ann))})
	a.Pages.NumberParam = "p"
	_ = r.fails(a.URL, nil, "page 2")
}

func TestFailedFetchDeletesNothing(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(array(ann, bob), "ETag", `"1"`, "Accept-Ranges", "bytes")})
	r.passes(a.URL, 2, ann+bob)
	for want, bad := range map[string]reply{
		"it is empty":          ok(""),
		"cut off":              ok(cy+"\n", "Content-Length", "500"),
		"HTML page":            ok("<!doctype html><title>Sign in</title>"),
		"rate limit":           ok(`{"error":"rate limit"}`),
		"a single object came": ok(`{"id":"not_found"}`),
	} {
		a.set("", bad)
		_ = r.fails(a.URL, source.ErrMalformed, want)
	}
	for want, bad := range map[string]reply{
		"503 Service Unavailable: an HTML page": {status: 503, body: "<html>down"},
		"206 Partial Content":                   {status: 206, body: array(ann)},
		"202 Accepted":                          {status: 202, body: array()},
		"page 2":                                ok(array(cy), "Link", "<?gone>; rel=next"),
	} {
		a.set("", bad)
		if _, typed := errors.AsType[*source.HTTPError](r.fails(a.URL, nil, want)); !typed {
			t.Errorf("%s is not an HTTPError", want)
		}
	}
	a.asked()
	a.set("", ok("", "ETag", `"1"`))
	r.passes(a.URL, 0, ann+bob)
	r.expectAsked(a, `?"1"`) // the token has not moved
}

func TestETagIsForgottenWhenPagingIsSetUp(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(`{"next":"?2","data":`+array(ann)+`}`, "ETag", `"1"`), "2": envelope(`"next":null`, bob)})
	a.Array = "data"
	a.Pages.More = "-"
	r.passes(a.URL, 1, ann)
	a.Pages = poll.Pages{Next: "next"}
	r.passes(a.URL, 1, ann+bob)
}

func TestLastModifiedCountsOnceItsSecondIsOver(t *testing.T) {
	const modified, later = "Fri, 02 Jan 2026 10:00:00 GMT", "Fri, 02 Jan 2026 10:00:05 GMT"
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(array(ann), "Last-Modified", modified, "Date", modified)})
	r.passes(a.URL, 1, ann)
	a.set("", ok(array(bob), "Last-Modified", modified, "Date", later, "Accept-Ranges", "bytes"))
	r.passes(a.URL, 2, bob)
	r.passes(a.URL, 0, bob)
	r.expectAsked(a, "? ? ?"+modified)
}

func TestRetryAfterIsObeyed(t *testing.T) {
	r := newRig(t)
	a := r.api(map[string]reply{"": {status: http.StatusTooManyRequests, header: []string{"Retry-After", "120"}}})
	run, began := r.start(a.URL), r.clock.Now()
	for status := (cache.Status{}); !status.Ready; r.clock.Add(time.Second) {
		var err error
		status, err = run.Status(t.Context())
		if r.must(err); status.State == cache.Offline {
			a.set("", ok(array(ann)))
		}
	}
	if waited := r.clock.Since(began); waited < 2*time.Minute {
		t.Errorf("asked again after %v", waited)
	}
	r.expectAsked(a, "? ?")
}

func TestIncremental(t *testing.T) {
	const (
		one   = `{"id":1,"at":9}`
		two   = `{"id":2,"at":10,"gone":false}`
		three = `{"id":3,"at":11}`
	)
	r := newRig(t)
	a := r.api(map[string]reply{
		"":         ok(array(two, one, `{"id":4,"at":8,"gone":true}`), "ETag", `"1"`),
		"since=10": ok(array(two, three, `{"id":1,"at":12,"gone":"2026-01-01"}`)),
		"since=12": ok(""),
	})
	a.Incremental = poll.Incremental{Param: "since", Field: "at", Deleted: "gone", WholeEvery: time.Minute}
	r.passes(a.URL, 2, one+two)
	r.passes(a.URL, 2, two+three)
	r.passes(a.URL, 0, two+three)
	r.expectAsked(a, "? ?since=10 ?since=12")

	r.clock.Add(time.Minute)
	a.set("", ok(array(three)))
	r.passes(a.URL, 1, three)
	a.set("since=11", reply{status: http.StatusGone})
	a.set("", ok(array(one)))
	r.passes(a.URL, 2, one)
	r.expectAsked(a, "? ?since=11 ?")

	a.set("since=9", ok(array(three, `{"id":5}`)))
	_ = r.fails(a.URL, source.ErrMalformed, `row 2 (line 1): malformed data: the field "at"`)
}

func TestAWholePassIsDueOnceTheClockHasSteppedBackPastTheLast(t *testing.T) {
	const one, two = `{"id":1,"at":1}`, `{"id":2,"at":2}`
	r := newRig(t)
	a := r.api(map[string]reply{"": ok(array(one, two)), "since=2": ok(array(two))})
	a.Incremental = poll.Incremental{Param: "since", Field: "at"}
	right := r.clock.Now()
	r.clock.Set(right.AddDate(1, 0, 0))
	r.passes(a.URL, 2, one+two)

	r.clock.Set(right)
	a.set("", ok(array(two)))
	r.passes(a.URL, 1, two)
	r.expectAsked(a, "? ?")
}

func TestIncrementalTimeStaysBehindTheServersDate(t *testing.T) {
	const (
		newest = `{"id":1,"at":"2026-01-02T10:00:00.5Z"}`
		older  = `{"id":2,"at":"2026-01-02T11:00:00+02:00"}`
	)
	held := url.Values{"since": {"2026-01-02T09:59:01Z"}}.Encode()
	exact := url.Values{"since": {"2026-01-02T10:00:00.5Z"}}.Encode()
	r := newRig(t)
	a := r.api(map[string]reply{
		"":    ok(array(newest, older), "Date", "Fri, 02 Jan 2026 10:00:01 GMT"),
		held:  ok(array(newest), "Date", "Fri, 02 Jan 2026 10:05:00 GMT"),
		exact: ok(array(), "Date", "Fri, 02 Jan 2026 10:06:00 GMT"),
	})
	a.Incremental = poll.Incremental{Param: "since", Field: "at"}
	r.passes(a.URL, 2, newest+older)
	r.passes(a.URL, 0, newest+older)
	r.passes(a.URL, 0, newest+older)
	r.expectAsked(a, "? ?"+held+" ?"+exact)
}

func TestSecretsReachNeitherErrorsNorTheFile(t *testing.T) {
	r := newRig(t)
	other := r.api(map[string]reply{"p=2": ok(array(bob))})
	const asked = "api_key=hunter1&secret=hunter2"
	a := r.api(map[string]reply{asked: ok(array(ann), "Link", "<"+other.URL.URL+"?p=2&"+asked+">; rel=next")})
	a.URL.URL = strings.Replace(a.URL.URL, "//", "//ann:hunter3@", 1) + "?api_key=hunter1"
	credentials := cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Query: url.Values{"secret": {"hunter2"}}}, nil
	})
	_, err := r.pass(a.URL, credentials)
	r.must(err)
	r.expectAsked(other, "?p=2")

	a.set(asked, ok(`{"error":"hunter1, hunter2 and hunter3 are wrong"}`))
	if _, err := r.pass(a.URL, credentials); err == nil || strings.Contains(err.Error(), "hunter") {
		t.Errorf("got %v", err)
	}
	for _, name := range []string{"cache.db", "cache.db-wal"} {
		content, err := os.ReadFile(filepath.Join(r.dir, name))
		if r.must(err); bytes.Contains(content, []byte("hunter")) {
			t.Errorf("%s holds a secret", name)
		}
	}
}

func TestWrongSettingsAreRefused(t *testing.T) {
	const u = "http://127.0.0.1/rows"
	for i, src := range []source.Source{
		poll.URL{URL: u},
		poll.URL{URL: u, Key: id(), Every: -1},
		poll.URL{URL: "http://ann:hunter2@ho st/", Key: id()},
		poll.URL{URL: "rows.json", Key: id()},
		poll.URL{URL: u, Key: id(), Pages: poll.Pages{Next: "next"}},
		poll.URL{URL: u, Key: id(), Pages: poll.Pages{CursorParam: "c"}},
		poll.URL{URL: u, Key: id(), Array: "a", Pages: poll.Pages{Next: "next", NumberParam: "p"}},
		poll.URL{URL: u, Key: id(), Incremental: poll.Incremental{Param: "since"}},
		poll.URL{URL: u, Key: id(), Pages: poll.Pages{NumberParam: "p", OffsetParam: "o"}},
		poll.URL{URL: u, Key: id(), Pages: poll.Pages{Next: "last:id"}},
		poll.URL{URL: u + "?p=first", Key: id(), Pages: poll.Pages{NumberParam: "p"}},
		poll.URL{URL: u, Key: id(), Pages: poll.Pages{OffsetParam: "body:skip"}},
		poll.URL{URL: u, Key: id(), Body: `["hunter2"]`},
		poll.File{Key: id()},
		poll.Func[item]{Name: "items", Key: id()},
		poll.Subsets[item]{Name: "items", Key: id()},
	} {
		if _, err := src.Describe(); err == nil || strings.Contains(err.Error(), "hunter") {
			t.Errorf("case %d: got %v", i, err)
		}
	}
}
