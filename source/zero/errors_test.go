package zero_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/zero"
)

// recovery names what the engine does about an error.
func recovery(err error) string {
	switch {
	case err == nil:
		return "none"
	case retry.HasStatus(err, http.StatusUnauthorized):
		return "sign in"
	case errors.Is(err, source.ErrForgotten):
		return "new group"
	case errors.Is(err, source.ErrBadMutation), retry.HasStatus(err, http.StatusRequestEntityTooLarge):
		return "send less"
	case errors.Is(err, source.ErrPermanent):
		return "stop"
	}
	return fmt.Sprint("retry after ", retry.After(err))
}

func bearer(token func() string) func(context.Context) (source.Credentials, error) {
	return func(context.Context) (source.Credentials, error) {
		return source.Credentials{Header: http.Header{"Authorization": {"Bearer " + token()}}}, nil
	}
}

func TestEachErrorHasItsRecovery(t *testing.T) {
	t.Parallel()
	for body, want := range map[string]string{
		`"kind":"TransformFailed","status":401`:         "sign in",
		`"kind":"TransformFailed","status":403`:         "sign in",
		`"kind":"PushFailed","status":401`:              "sign in",
		`"kind":"Unauthorized"`:                         "sign in",
		`"kind":"AuthInvalidated"`:                      "sign in",
		`"kind":"TransformFailed","status":404`:         "retry after 0s",
		`"kind":"PushFailed","status":503`:              "retry after 0s",
		`"kind":"PushFailed","status":413`:              "send less",
		`"kind":"ClientNotFound"`:                       "new group",
		`"kind":"InvalidConnectionRequestBaseCookie"`:   "new group",
		`"kind":"SchemaVersionNotSupported"`:            "stop",
		`"kind":"VersionNotSupported"`:                  "stop",
		`"kind":"InvalidConnectionRequest"`:             "stop",
		`"kind":"InvalidMessage"`:                       "stop",
		`"kind":"InvalidPush"`:                          "stop",
		`"kind":"Rehome"`:                               "retry after 0s",
		`"kind":"Rebalance","minBackoffMs":250`:         "retry after 250ms",
		`"kind":"ServerOverloaded","minBackoffMs":1e99`: "retry after 1h0m0s",
		`"kind":"Internal"`:                             "retry after 0s",
		`"kind":"OfALaterRelease"`:                      "retry after 0s",
	} {
		var asked atomic.Int64
		src := items(script(t, func(l *line) { l.say(`["error",{"message":"so sorry",` + body + `}]`) }), all("items"))
		d := newDirect(t, src, bearer(func() string { return fmt.Sprint("token", asked.Add(1)) }))
		_, pulled := d.pull(source.Request{})
		if renewed := asked.Load() > 1; renewed != (want == "sign in") {
			t.Errorf("%s: the credentials were asked %d times", body, asked.Load())
		}
		for _, err := range []error{pulled, d.push(1)} {
			if got := recovery(err); got != want || !strings.Contains(err.Error(), "so sorry") {
				t.Errorf("%s: got %q for %v, want %q", body, got, err, want)
			}
		}
		if errors.Is(pulled, zero.ErrVersion) != (body == `"kind":"VersionNotSupported"`) {
			t.Errorf("%s: got %v", body, pulled)
		}
	}
}

func TestARehomedSocketResumesWhereItIsTold(t *testing.T) {
	t.Parallel()
	stored := make(chan struct{})
	d := newDirect(t, items(script(t, func(l *line) {
		if l.params.Get("home") == "b" && l.params.Get("clientGroupID") == "group" {
			l.say(poke(l.params.Get("baseCookie"), "2", rows(putOp(`{"num":1}`)))...)
			return
		}
		l.say(poke("", "1", got)...)
		<-stored
		l.say(`["error",{"kind":"Rehome","reconnectParams":{"home":"b","clientGroupID":"another"}}]`)
	}), all("items")), nil)
	result, err := d.pull(source.Request{})
	close(stored)
	d.OK(err)
	_, err = d.pull(source.Request{Token: result.Token, Wait: true})
	d.OK(err)
	d.Same("the rows", d.written, 1)
}

func TestAGapIsTriedAgainAndThenTakesANewGroup(t *testing.T) {
	t.Parallel()
	d := newDirect(t, items(newFake(t).url, all("items")), nil)
	d.Same("a gap", recovery(d.push(3)), "retry after 0s")
	d.OK(d.push(1, 2, 3))
	d.Same("another gap", recovery(d.push(5)), "retry after 0s")
	d.Same("the same gap", recovery(d.push(5)), "new group")
}

func TestAPushThatIsTooLargeIsBlamed(t *testing.T) {
	t.Parallel()
	d := newDirect(t, items(script(t, func(l *line) {
		l.say(poke("", "1")...)
		<-l.inbox
		_ = l.ws.Close(websocket.StatusMessageTooBig, "")
	}), all("items")), nil)
	d.Same("the recovery", recovery(d.push(1)), "send less")
}

func TestNothingIsPushedToAGroupThatIsPurged(t *testing.T) {
	t.Parallel()
	f := newFake(t)
	d := newDirect(t, items(f.url, all("items")), nil)
	d.OK(f.purge("group"))
	d.Same("the recovery", recovery(d.push(1)), "new group")
	d.Same("the pushes", f.sent(zerowire.NamePush, ""), 0)
}

// elapse runs the clock until a call has returned.
func (d *direct) elapse(call func() error) error {
	ended := make(chan error, 1)
	go func() { ended <- call() }()
	d.Elapse("the call returns", time.Second, func() bool { return len(ended) > 0 })
	return <-ended
}

func TestASilentServerIsGivenUp(t *testing.T) {
	t.Parallel()
	d := newDirect(t, items(script(t, func(*line) {}), all("items")), nil)
	d.Is(d.elapse(func() error {
		_, err := d.pull(source.Request{Wait: true})
		return err
	}), os.ErrDeadlineExceeded)
}

func TestATokenIsRenewedBeforeItExpires(t *testing.T) {
	t.Parallel()
	jwt := func(expires time.Time) string {
		return "head." + base64.RawURLEncoding.EncodeToString(marshal(object{"exp": expires.Unix()})) + ".signature"
	}
	lines := make(chan *line, 1)
	var token atomic.Pointer[string]
	d := newDirect(t, items(script(t, func(l *line) {
		l.say(poke("", "1", got)...)
		lines <- l
	}), all("items")), bearer(func() string { return *token.Load() }))
	start := d.Clock.Now()
	token.Store(new(jwt(start.Add(70 * time.Second))))
	_, err := d.pull(source.Request{})
	d.OK(err)

	token.Store(new(jwt(start.Add(time.Hour))))
	l := <-lines
	// Each beat waits for a frame to be read, so that the clock cannot make the server seem silent.
	for len(l.inbox) == 0 && d.Ctx.Err() == nil {
		d.Clock.Add(time.Second)
		l.say(`["pong",{}]`)
		d.OK(l.ws.Ping(d.Ctx))
	}
	m := <-l.inbox
	d.Same("the message", m.Name+" "+as[zerowire.UpdateAuth](m.Body).Token, "updateAuth "+*token.Load())
}

func TestATokenReachesNoFileLogOrError(t *testing.T) {
	t.Parallel()
	const secret = "expired-hunter2hunter2"
	var followed atomic.Bool
	elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Store(true) }))
	defer elsewhere.Close()
	redirect := httptest.NewServer(http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect))
	defer redirect.Close()
	f := newFake(t)
	// The fake quotes the token in one error, and the whole subprotocol in another.
	for address, want := range map[string]string{f.url: "no good: [hidden]", f.url + "/wrong": "no such place for [hidden]", redirect.URL: "307"} {
		r := enginetest.NewRig(t, enginetest.Path(t))
		var log bytes.Buffer
		r.Start(cache.Logger(slog.New(slog.NewTextHandler(&log, nil))))
		run, err := r.DB.Sync(r.Ctx, "app", items(address, all("items")), tokens(secret))
		r.OK(err)
		failure := run.TrySync(r.Ctx)
		r.OK(r.DB.Close())
		file, err := os.ReadFile(r.Path)
		r.OK(err)
		if failure == nil || !strings.Contains(failure.Error(), want) {
			t.Fatalf("got %v, want an error with %q", failure, want)
		}
		if all := failure.Error() + log.String() + string(file); strings.Contains(all, secret) || strings.Contains(all, "eyJ") {
			t.Errorf("the token has leaked, with the error %v", failure)
		}
	}
	if followed.Load() {
		t.Error("the handshake has followed a redirect")
	}
}
