package fetch_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"go.uber.org/goleak"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a server and a client for it, whose nth credentials are hunter/n.
type rig struct {
	*fetch.Client
	server *httptest.Server
	clock  *clock.Mock
	origin string
	asked  int
}

func newRig(t *testing.T, handler http.HandlerFunc) *rig {
	r := &rig{server: httptest.NewServer(handler), clock: clock.NewMock()}
	t.Cleanup(r.server.Close)
	r.origin = strings.Replace(r.server.URL, "//", "//ann:hunter-pw@", 1) + "/rows?api_key=hunter-key&a=1"
	origin, err := url.Parse(r.origin)
	if err != nil {
		t.Fatal(err)
	}
	r.Client = fetch.New(source.Env{Client: r.server.Client(), Clock: r.clock, Credentials: r.credentials}, origin)
	return r
}

func (r *rig) credentials(context.Context) (source.Credentials, error) {
	r.asked++
	secret := fmt.Sprint("hunter/", r.asked)
	return source.Credentials{Header: http.Header{"x-token": {"Bearer " + secret}}, Query: url.Values{"s": {secret}}}, nil
}

// get returns the body of a response with status 200, or else an error.
func (r *rig) get(ctx context.Context, target string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return "", err
	}
	resp, err := r.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", r.Failure(resp)
	}
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func echo(w http.ResponseWriter, req *http.Request) {
	_, password, _ := req.BasicAuth()
	fmt.Fprintln(w, req.URL, req.Header, password)
}

func TestCredentialsAreCachedAndAskedAgainOnceAfter401(t *testing.T) {
	good := "hunter/2"
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if req.FormValue("s") != good || req.Header.Get("X-Token") != "Bearer "+good {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	for range 3 {
		if _, err := r.get(t.Context(), r.origin); err != nil || r.asked != 2 {
			t.Fatalf("asked %d times: %v", r.asked, err)
		}
	}
	good = "none"
	if _, err := r.get(t.Context(), r.origin); !errors.Is(err, source.ErrPermanent) || r.asked != 3 {
		t.Fatalf("asked %d times: %v", r.asked, err)
	}
}

func TestCredentialsReachOnlyTheOrigin(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(echo))
	defer other.Close()
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Path == "/rows" {
			http.Redirect(w, req, other.URL+"/?"+req.URL.RawQuery, http.StatusFound)
		} else {
			echo(w, req)
		}
	})
	for _, target := range []string{r.origin, other.URL + "/?a=1&api_key=hunter-key"} {
		got, err := r.get(t.Context(), target)
		if err != nil || strings.Contains(got, "hunter") || strings.Contains(got, "Authorization") || !strings.HasPrefix(got, "/?a=1 ") {
			t.Errorf("the other server saw %s, %v", got, err)
		}
	}
	got, err := r.get(t.Context(), r.server.URL+"/next?s=stale")
	for _, want := range []string{"/next?s=hunter%2F1 ", "Bearer hunter/1", "hunter-pw"} {
		if !strings.Contains(got, want) {
			t.Errorf("the origin saw %s, %v; want %s", got, err, want)
		}
	}
}

func TestErrorsHoldNoSecret(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"echo": func(w http.ResponseWriter, req *http.Request) {
			w.WriteHeader(http.StatusUnauthorized)
			echo(w, req)
		},
		"echo at the cut": func(w http.ResponseWriter, req *http.Request) {
			http.Error(w, strings.Repeat("x", 293)+req.FormValue("s"), http.StatusBadRequest)
		},
		"hang up": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"bad redirect": func(w http.ResponseWriter, req *http.Request) {
			w.Header().Set("Location", "/%zz?"+req.URL.RawQuery)
			w.WriteHeader(http.StatusFound)
		},
		"redirect loop": func(w http.ResponseWriter, req *http.Request) {
			http.Redirect(w, req, req.URL.String(), http.StatusFound)
		},
	} {
		r := newRig(t, handler)
		_, err := r.get(t.Context(), r.origin)
		if err == nil || strings.Contains(err.Error(), "hunter") || !strings.Contains(err.Error(), r.server.URL+"/rows?a=1") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestSilentServerIsGivenUp(t *testing.T) {
	arrived := make(chan struct{})
	r := newRig(t, func(_ http.ResponseWriter, req *http.Request) {
		close(arrived)
		<-req.Context().Done()
	})
	go func() {
		<-arrived
		r.clock.Add(fetch.IdleTimeout)
	}()
	if _, err := r.get(t.Context(), r.origin); !errors.Is(err, fetch.ErrIdle) || errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestOnlyWaitingForTheBodyCountsAsIdle(t *testing.T) {
	more := make(chan struct{})
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		w.(http.Flusher).Flush()
		<-more
		fmt.Fprint(w, "x")
		w.(http.Flusher).Flush()
		<-req.Context().Done()
	})
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, r.origin, nil)
	resp, err := r.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()

	r.clock.Add(3 * fetch.IdleTimeout)
	close(more)
	if _, err := io.ReadFull(resp.Body, make([]byte, 1)); err != nil {
		t.Fatalf("a slow reader was blamed on the server: %v", err)
	}
	failed := make(chan error, 1)
	go func(body io.Reader) {
		_, err := body.Read(make([]byte, 1))
		failed <- err
	}(resp.Body)
	for len(failed) == 0 {
		r.clock.Add(fetch.IdleTimeout)
	}
	if err := <-failed; !errors.Is(err, fetch.ErrIdle) {
		t.Fatalf("got %v", err)
	}
}

func TestCancellationStaysItself(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	r := newRig(t, func(_ http.ResponseWriter, req *http.Request) {
		cancel()
		<-req.Context().Done()
	})
	if _, err := r.get(ctx, r.origin); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v", err)
	}
}

func TestFailure(t *testing.T) {
	const date = "Fri, 02 Jan 2026 10:00:00 GMT"
	for _, c := range []struct {
		retryAfter, body, message string
		wait                      time.Duration
	}{
		{"7", "slow\r\n  down\x1b[2J\u202e", `slow down\x1b[2J\u202e`, 7 * time.Second},
		{"Fri, 02 Jan 2026 10:01:30 GMT", "<!DOCTYPE html><title> Bad &amp; gone </title><p>text", `an HTML page titled "Bad & gone"`, 90 * time.Second},
		{"Fri, 02 Jan 2026 09:00:00 GMT", "<html><p>text", "an HTML page", 0},
		{"99999999999999999999", strings.Repeat("é", 1<<20), strings.Repeat("é", 300) + "…", time.Hour},
		{"-5", "", "", 0},
	} {
		r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", date)
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(http.StatusTooManyRequests)
			fmt.Fprint(w, c.body)
		})
		_, err := r.get(t.Context(), r.origin)
		want := source.HTTPError{Status: http.StatusTooManyRequests, URL: r.server.URL + "/rows?a=1", Message: c.message, RetryAfter: c.wait}
		if got, ok := errors.AsType[*source.HTTPError](err); !ok || *got != want {
			t.Errorf("got %#v, want %#v", err, want)
		}
	}
}

func TestARepeatedFailureKeepsItsText(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) })
	for _, want := range []string{"/rows?a=1 answered 502", `/rows?a=1": `} {
		if _, err := r.get(t.Context(), r.origin+"&"+fetch.CacheBuster+"=x"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		r.server.Close()
	}
}

func TestIdentity(t *testing.T) {
	for text, want := range map[string]string{
		"https://u:p@h/x?secret=1&a=b;c&API_KEY=2&access%5Ftoken=3#part": "https://h/x?a=b;c",
		"https://h/x?X-Amz-Date=1&X-Amz-Signature=2&sig=3":               "https://h/x",
		"https://h/x?keyword=a&author=b&sort_key=c&tokens=d":             "https://h/x?keyword=a&author=b&sort_key=c&tokens=d",
	} {
		u, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := fetch.Identity(u); got != want {
			t.Errorf("Identity(%s) = %s, want %s", text, got, want)
		}
	}
}

func TestSecretHasWhatTellsUsersApart(t *testing.T) {
	for text, want := range map[string]string{
		"https://h/x?a=1&sig=2&hmac=3&Signature=4": "",
		"https://h/x?token=%42&a=1&key=A":          "key=A&token=B",
		"https://h/x?key=A%26token%3DB":            "key=A%26token%3DB",
		"https://ann:p%40ss@h/x?key=a;b":           "ann:p%40ss&key=a%3Bb",
		"https://h/x?X-Amz-Credential=AK%2F20260102%2Feu%2Fs3&X-Amz-Date=1&X-Amz-Expires=2&X-Amz-Signature=3": "X-Amz-Credential=AK",
	} {
		u, err := url.Parse(text)
		if err != nil {
			t.Fatal(err)
		}
		if got := fetch.Secret(u, u); got != want {
			t.Errorf("Secret(%s) = %s, want %s", text, got, want)
		}
	}
}

// net/http returns a context's cause, but a cancelled call must end with the context's error.
func TestACancelledCallEndsWithTheContextsError(t *testing.T) {
	for _, inBody := range []bool{false, true} {
		ctx, cancel := context.WithCancelCause(t.Context())
		stop := func() { cancel(errors.New("the run has closed")) }
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
			if inBody {
				w.(http.Flusher).Flush()
			} else {
				stop()
			}
			<-req.Context().Done()
		})
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, r.server.URL, nil)
		resp, err := r.Do(req)
		if stop(); err == nil {
			_, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		if !errors.Is(err, context.Canceled) {
			t.Errorf("in the body: %v: got %v", inBody, err)
		}
	}
}
