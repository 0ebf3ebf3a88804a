package fetch_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

func TestRateLimitHeaders(t *testing.T) {
	const date = "Date: Tue, 14 Nov 2023 22:13:20 GMT" // 1,700,000,000
	r := newRig(t, echo)
	for _, c := range []struct {
		status         int
		headers        string
		refusal, pause time.Duration
	}{
		{403, "Retry-After: 7", 7 * time.Second, 0},
		{403, "Retry-After: 0", time.Second, 0},
		{503, "Retry-After: 1.5", 1500 * time.Millisecond, 0},
		{403, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1700000090|" + date, 90 * time.Second, 90 * time.Second},
		{403, "X-RateLimit-Remaining: 0|X-RateLimit-Reset: 1699999999|" + date, time.Second, 0},
		{403, "X-RateLimit-Remaining: 9|X-RateLimit-Reset: 1700000090|" + date, 0, 0},
		{429, "X-Rate-Limit-Reset: 1700000004500|" + date, 5 * time.Second, 0},
		{429, "RateLimit-Reset: 30", 30 * time.Second, 0},
		{429, "RateLimit-Reset: 30|Retry-After: 2", 2 * time.Second, 0},
		{429, "X-RateLimit-Reset: 2023-11-14T22:14:20Z|" + date, time.Minute, 0},
		{429, "X-RateLimit-Reset: 1800000000|" + date, time.Hour, 0},
		{429, "X-RateLimit-Reset: soon", 0, 0},
		{200, `RateLimit: "day";r=0;t=12`, 12 * time.Second, 12 * time.Second},
		{200, "RateLimit: limit=10, remaining=0, reset=3", 3 * time.Second, 3 * time.Second},
		{200, "RateLimit-Remaining: 1|RateLimit-Reset: 3", 0, 0},
	} {
		resp := &http.Response{StatusCode: c.status, Header: http.Header{}}
		for line := range strings.SplitSeq(c.headers, "|") {
			name, value, _ := strings.Cut(line, ": ")
			resp.Header.Set(name, value)
		}
		if refusal, pause := r.RetryAfter(resp), r.Pause(resp); refusal != c.refusal || pause != c.pause {
			t.Errorf("%d with %s: waits of %v and %v", c.status, c.headers, refusal, pause)
		}
	}
}

func TestLinksAreStoredWithoutSecrets(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) { fmt.Fprint(w, req.URL.RawQuery) })
	if _, err := r.get(t.Context(), r.origin); err != nil {
		t.Fatal(err)
	}
	link, _ := url.Parse(r.origin + "&s=hunter%2F1&pageToken=p2&q=a é")
	stored := r.Conceal(link)
	if strings.Contains(stored, "hunter") || !r.Storable(stored) {
		t.Fatalf("concealed as %s", stored)
	}
	link, _ = url.Parse(stored)
	got, err := r.get(t.Context(), r.Reveal(link).String())
	if want := "api_key=hunter-key&a=1&pageToken=p2&q=a%20%C3%A9&s=hunter%2F1"; err != nil || got != want {
		t.Errorf("the server got %s, %v; want %s", got, err, want)
	}
	for _, text := range []string{r.server.URL + "/?signature=abc", r.server.URL + "/hunter-key/2", `"hunter-key:2"`} {
		if r.Storable(text) {
			t.Errorf("%s may be stored", text)
		}
	}
}

func TestAnswerIsUnpackedWhateverEncodingTheAppAsksFor(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		fmt.Fprint(packed, req.Header.Get("Accept-Encoding"))
		_ = packed.Close()
	})
	origin, _ := url.Parse(r.server.URL)
	r.Client = fetch.New(source.Env{Client: r.server.Client(), Clock: r.clock, Credentials: func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"Accept-Encoding": {"br, gzip"}}}, nil
	}}, origin)
	if got, err := r.get(t.Context(), r.server.URL); err != nil || got != "gzip" {
		t.Errorf("got %q, %v", got, err)
	}
}
