package rxdb_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
)

func TestDescribe(t *testing.T) {
	for want, src := range map[string]rxdb.Server{
		"start with http": {URL: "ann:hunter2@example.com/todos/1"},
		"must be valid":   {URL: "https://ann:hunter2@example.com/%"},
		"PageSize":        {URL: scripted, PageSize: -1},
		"_rev":            {URL: scripted, Key: "_rev"},
	} {
		_, err := src.Describe()
		mentions(t, err, want)
		equal(t, "it shows the password", strings.Contains(err.Error(), "hunter2"), false)
	}
	info, err := rxdb.Server{URL: "https://ann:hunter2@example.com/todos/1"}.Describe()
	check(t, err)
	equal(t, "the identity", info.Identity, "https://example.com/todos/1")
}

func TestPullKeepsARowsTextAndTheURLsParameters(t *testing.T) {
	conn := open(t, rxdb.Server{URL: scripted + "/?team=7", Key: "a.b"}, newEnv(script(func(req *http.Request) (*http.Response, error) {
		if req.URL.Query().Get("id") == "k" {
			return answer(http.StatusOK, `{"checkpoint":{"id":"k","lwt":1},"documents":[]}`), nil
		}
		equal(t, "the request", req.URL.RequestURI(), "/todos/1/pull?team=7&id=&limit=1000&lwt=0")
		return answer(http.StatusOK, `{"checkpoint":{"id":"k","lwt":1},"new":[],"documents":[
			{"_deleted":false, "a.b":"\u006b", "big":12345678901234567890, "in":{"_deleted":true}}]}`+"\r\n"), nil
	})))
	var w tape
	_, err := conn.Pull(t.Context(), source.Request{}, &w)
	check(t, err)
	equal(t, "the row", w.changes[0].Key+string(w.changes[0].Value), `k{"a.b":"\u006b","big":12345678901234567890,"in":{"_deleted":true}}`)
}

func TestPullSaysWhatIsWrong(t *testing.T) {
	const end = `"checkpoint":{"id":"a","lwt":1}}`
	for body, want := range map[string]string{
		``:                                      "input ends",
		`<html>`:                                "HTML",
		`{"documents":[{"id":"a"}`:              "cut off",
		`{"documents":[]}`:                      "needs documents and a checkpoint",
		`{"documents":null,` + end:              "where an array should be",
		`{"documents":[7],` + end:               "not an object",
		`{"documents":[{"id":7}],` + end:        "set Key",
		`{"documents":[],` + end + `{}`:         "more data",
		`{"documents":[{"id":"a"}],` + end:      "did not advance",
		`{"documents":[],"checkpoint":{"a":1}}`: "needs a string id",
	} {
		_, err := open(t, rxdb.Server{URL: scripted, PageSize: 1}, newEnv(always(body))).Pull(t.Context(), source.Request{}, &tape{})
		mentions(t, err, want)
		equal(t, "it is malformed", errors.Is(err, source.ErrMalformed), true)
	}
	_, err := open(t, rxdb.Server{URL: scripted}, newEnv(always(""))).Pull(t.Context(), source.Request{Token: []byte("7")}, &tape{})
	equal(t, "a strange token is incompatible", errors.Is(err, source.ErrIncompatible), true)
}

var increment = source.Edit{Key: "a", Before: []byte(`{"id":"a","n":1,"owner":"u1"}`), After: []byte(`{"id":"a","n":2,"owner":"u1"}`)}

func TestPushIsNeitherAcceptedNorRefusedByAStrangeReply(t *testing.T) {
	for _, body := range []string{``, `{}`, `null`, `[`, `<html>`, `[{"id":"z"}]`, `[{"n":1}]`} {
		if err := deliver(t, rxdb.Server{URL: scripted}, newEnv(always(body)), increment); err == nil || errors.Is(err, source.ErrPermanent) {
			t.Errorf("the reply %q gave %v", body, err)
		}
	}
}

func TestPushThatRemovesAFieldIsNotTakenForApplied(t *testing.T) {
	edit := source.Edit{Key: "a", Before: []byte(`{"id":"a","n":1}`), After: []byte(`{"id":"a"}`)}
	mentions(t, deliver(t, rxdb.Server{URL: scripted}, newEnv(always(`[{"id":"a","n":5}]`)), edit), "conflict")
}

func TestResolveIsBoundedAndChecked(t *testing.T) {
	resolving := func(row string) error {
		n := 4
		env := newEnv(script(func(*http.Request) (*http.Response, error) {
			n++
			return answer(http.StatusOK, encode([]doc{{"id": "a", "n": n}})), nil
		}))
		return deliver(t, rxdb.Server{URL: scripted, Resolve: func(context.Context, json.RawMessage, json.RawMessage, json.RawMessage) (json.RawMessage, error) {
			return []byte(row), nil
		}}, env, increment)
	}
	check(t, resolving(`{"n":5}`))
	err := resolving(`{"n":0}`)
	mentions(t, err, "keeps changing")
	equal(t, "that refuses it", errors.Is(err, source.ErrPermanent), false)
	for _, row := range []string{`[]`, `{"n":`, `{"id":"b"}`, `{"_deleted":true}`} {
		equal(t, row+" refuses it", errors.Is(resolving(row), source.ErrPermanent), true)
	}
}

func TestResolutionWhoseReplyIsLostIsNotResolvedAgain(t *testing.T) {
	r := newRig(t, startFake(t))
	r.put(todo("a", 100))
	r.src.Resolve = addUp
	pushes := 0
	send, err := r.src.OpenSender(newEnv(script(func(req *http.Request) (*http.Response, error) {
		resp, err := r.RoundTrip(req)
		if pushes++; pushes == 2 && err == nil {
			return nil, errors.Join(io.ErrUnexpectedEOF, resp.Body.Close())
		}
		return resp, err
	})))
	check(t, err)
	m := source.Mutation{Key: "key", Edits: []source.Edit{increment}}
	_, err = send(r.ctx, m)
	mentions(t, err, "EOF")
	_, err = send(r.ctx, m)
	check(t, err)
	r.start()
	r.has("a=101")
}

func TestTheVersionIsNoPartOfTheServer(t *testing.T) {
	var selector source.Selector = rxdb.Server{}
	for identity, want := range map[string]string{
		"https://h/todos/0":                   "https://h/todos",
		"https://h:8/v/2/todos/12/?org=a/1":   "https://h:8/v/2/todos?org=a/1",
		"https://h/todos?org=a/1":             "https://h/todos?org=a/1",
		`https://h/rows/7?where=a key=["id"]`: `https://h/rows/7?where=a key=["id"]`,
		`a source of the app's`:               `a source of the app's`,
	} {
		if got := selector.ServerOf(identity); got != want {
			t.Errorf("the server of %s is %s, want %s", identity, got, want)
		}
	}
}
