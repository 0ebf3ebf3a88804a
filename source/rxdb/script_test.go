package rxdb_test

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

// scripted is an address that no request reaches, since a script answers first.
const scripted = "http://127.0.0.1/todos/1"

// A script is a transport that answers by itself.
type script func(*http.Request) (*http.Response, error)

func (s script) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := s(req)
	if resp != nil {
		resp.Request = req
	}
	return resp, err
}

func answer(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(body))}
}

func always(body string) script {
	return func(*http.Request) (*http.Response, error) { return answer(http.StatusOK, body), nil }
}

func newEnv(transport http.RoundTripper) source.Env {
	return source.Env{Client: &http.Client{Transport: transport}, Clock: clock.NewMock(), Logger: slog.New(slog.DiscardHandler)}
}

func open(t testing.TB, src rxdb.Server, env source.Env) source.Conn {
	conn, err := src.Open(t.Context(), env)
	check(t, err)
	t.Cleanup(func() { check(t, conn.Close()) })
	return conn
}

func deliver(t testing.TB, src rxdb.Server, env source.Env, edits ...source.Edit) error {
	send, err := src.OpenSender(env)
	check(t, err)
	_, err = send(enginetest.Context(t), source.Mutation{Key: "key", Name: "update", Edits: edits})
	return err
}

// A tape is a writer that keeps what it is told.
type tape struct {
	source.Writer
	changes []source.Change
	marks   []string
}

func (w *tape) Write(_ context.Context, c source.Change) error {
	mark := c.Key
	if c.Op == source.Delete {
		mark = "-" + mark
	}
	w.changes, w.marks = append(w.changes, c), append(w.marks, mark)
	return nil
}

func (w *tape) Reset(context.Context) error {
	w.marks = append(w.marks, "reset")
	return nil
}

func (w *tape) Checkpoint(context.Context, []byte) error {
	w.marks = append(w.marks, "checkpoint")
	return nil
}

// step pulls once, checks what that wrote, and returns the token.
func step(t testing.TB, conn source.Conn, req source.Request, want string) []byte {
	t.Helper()
	var w tape
	result, err := conn.Pull(enginetest.Context(t), req, &w)
	check(t, err)
	equal(t, "the step", strings.Join(w.marks, " "), want)
	return result.Token
}
