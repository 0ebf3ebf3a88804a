package fetch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

func (r *rig) url(path string) *url.URL {
	u, _ := url.Parse(r.server.URL + path)
	return u
}

func (r *rig) call(ctx context.Context, request fetch.Request) (string, error) {
	resp, err := r.Call(ctx, request)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func TestAWriteFollowsAMovedEndpointWholeAndNothingElse(t *testing.T) {
	stranger := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer stranger.Close()
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if status, err := strconv.Atoi(req.URL.Query().Get("status")); err == nil {
			w.Header().Set("Location", req.URL.Query().Get("to"))
			w.WriteHeader(status)
			return
		}
		body, _ := io.ReadAll(req.Body)
		fmt.Fprintf(w, "%s %s %s", req.Method, req.Header.Get("Content-Type"), body)
	})
	for _, method := range []string{http.MethodPost, http.MethodPatch, http.MethodDelete} {
		for _, status := range []string{"301", "302", "303", "307", "308"} {
			for to, moved := range map[string]bool{"/new/push": true, "/old/push/": true, "/login": false, "": false, stranger.URL + "/push": false} {
				got, err := r.call(t.Context(), fetch.Request{Method: method, URL: r.url("/old/push"), Params: url.Values{"status": {status}, "to": {to}}, Body: "<row>"})
				if moved && status != "303" {
					if want := method + " application/json \"<row>\"\n"; err != nil || got != want {
						t.Errorf("%s, %s to %q: the server got %q, %v", method, status, to, got, err)
					}
				} else if !strings.Contains(fmt.Sprint(err), "redirect") || errors.Is(err, source.ErrPermanent) {
					t.Errorf("%s, %s to %q: got %q, %v; want a passing error that names the redirect", method, status, to, got, err)
				}
			}
		}
	}
}

// An uplink takes a request's body at the pace of a mock clock, and answers after a silence.
type uplink struct {
	clock   *clock.Mock
	chunk   int64
	pause   time.Duration // after each chunk
	silence time.Duration
	timers  chan struct{}
}

func (u *uplink) Now() time.Time { return u.clock.Now() }

func (u *uplink) After(d time.Duration) <-chan time.Time {
	timer := u.clock.After(d)
	u.timers <- struct{}{}
	return timer
}

// pass returns once the watchdog has judged the time that has passed, which must fire its timer.
func (u *uplink) pass(ctx context.Context, d time.Duration) {
	u.clock.Add(d)
	select {
	case <-u.timers:
	case <-ctx.Done():
	}
}

func (u *uplink) RoundTrip(req *http.Request) (*http.Response, error) {
	defer req.Body.Close()
	<-u.timers
	for ctx := req.Context(); ctx.Err() == nil; u.pass(ctx, u.pause) {
		if _, err := io.CopyN(io.Discard, req.Body, u.chunk); err != nil {
			u.pass(ctx, u.silence)
			break
		}
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func TestAnUploadThatMakesProgressIsNotIdle(t *testing.T) {
	const idle = fetch.IdleTimeout
	for name, c := range map[string]struct {
		uplink
		size  int
		fails bool
	}{
		"slow for half an hour":            {uplink{chunk: 50 << 10, pause: idle, silence: idle}, 2 << 20, false},
		"all at once into system buffers":  {uplink{chunk: 8 << 20, silence: 4 * time.Minute}, 4 << 20, false},
		"stalled part of the way":          {uplink{chunk: 50 << 10, pause: 2 * idle}, 2 << 20, true},
		"never answered":                   {uplink{chunk: 8 << 20, silence: 6 * time.Minute}, 4 << 20, true},
		"a short write gets no extra time": {uplink{chunk: 8 << 20, silence: idle}, 1000, true},
	} {
		link := &c.uplink
		link.clock, link.timers = clock.NewMock(), make(chan struct{}, 100)
		at := &url.URL{Scheme: "http", Host: "127.0.0.1"} // nothing is dialled
		r := &rig{Client: fetch.New(source.Env{Client: &http.Client{Transport: link}, Clock: link}, at)}
		_, err := r.call(t.Context(), fetch.Request{URL: at, Body: strings.Repeat("x", c.size)})
		if errors.Is(err, os.ErrDeadlineExceeded) != c.fails || (err != nil) != c.fails {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
