package rxdb_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

func TestOnlyAListOfConflictsDeliversAPush(t *testing.T) {
	for body, want := range map[string]error{
		"[]":                   nil,
		"<html>Sign in</html>": source.ErrMalformed,
		"":                     source.ErrMalformed,
		"OK":                   source.ErrMalformed,
		"null":                 source.ErrMalformed,
		`{"login":true}`:       source.ErrMalformed,
		"[] Sign in":           source.ErrMalformed,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
		t.Cleanup(server.Close)
		send, err := rxdb.Server{URL: server.URL + "/todos/0"}.OpenSender(source.Env{Client: server.Client(), Clock: clock.NewMock()})
		if err != nil {
			t.Fatal(err)
		}
		_, err = send(t.Context(), source.Mutation{Key: "k", Edits: []source.Edit{{Key: "a", After: []byte(`{"id":"a"}`)}}})
		if !errors.Is(err, want) || errors.Is(err, source.ErrPermanent) {
			t.Errorf("%q gave %v, want %v", body, err, want)
		}
	}
}

func TestAPushThatNeverLeftDoesNotExplainAnEqualDocument(t *testing.T) {
	for failure, refused := range map[error]bool{&net.OpError{Op: "dial", Err: io.EOF}: true, &net.OpError{Op: "read", Err: io.EOF}: false} {
		var pushes int
		send, err := rxdb.Server{URL: scripted}.OpenSender(newEnv(script(func(*http.Request) (*http.Response, error) {
			pushes++
			if pushes == 1 {
				return nil, failure
			}
			return answer(http.StatusOK, `[{"id":"a","n":2}]`), nil
		})))
		check(t, err)
		m := source.Mutation{Key: "k", Name: "increment", Edits: []source.Edit{{Key: "a", Before: []byte(`{"n":1}`), After: []byte(`{"n":2}`)}}}
		_, err = send(t.Context(), m)
		equal(t, "the first attempt fails", errors.Is(err, failure), true)
		_, err = send(t.Context(), m)
		if errors.Is(err, source.ErrPermanent) != refused || err != nil && !refused {
			t.Errorf("after %v it gave %v", failure, err)
		}
	}
}

// The server writes the rows of a push that do not conflict, so the next attempt meets its own work.
func TestAResolveThatFailsOnceDoublesNoRow(t *testing.T) {
	for failing := 1; failing <= 2; failing++ {
		r := newRig(t, startFake(t))
		r.sync(todo("a", 1), todo("b", 10), todo("c", 20))
		src, resolves := r.src, 0
		src.Resolve = func(ctx context.Context, base, ours, theirs json.RawMessage) (json.RawMessage, error) {
			resolves++
			if resolves == failing {
				return nil, io.ErrUnexpectedEOF
			}
			return addUp(ctx, base, ours, theirs)
		}
		send, err := src.OpenSender(newEnv(&r.line))
		check(t, err)
		m := source.Mutation{Key: "k", Name: "increment"}
		for _, key := range []string{"a", "b", "c"} {
			m.Edits = append(m.Edits, source.Edit{Key: key, Before: []byte(`{"owner":"u1","n":1}`), After: []byte(`{"owner":"u1","n":2}`)})
		}
		_, err = send(r.ctx, m)
		equal(t, "the first attempt fails", errors.Is(err, io.ErrUnexpectedEOF), true)
		m.Attempted = true
		_, err = send(r.ctx, m)
		check(t, err)
		r.has("a=2 b=11 c=21")
	}
}
