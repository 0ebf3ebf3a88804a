package pushpull_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/pushpull"
)

func TestKeysAndValuesBecomeRows(t *testing.T) {
	s := newScript(t)
	s.must(s.pull(patch(1,
		put("todos/7", `{"n":9007199254740993}`), put("todos/a/b", `[1]`), put("todos/", `{}`),
		put("count", `null`), put("/a/b", `"x"`), put("boxed", `{"$value":1}`), put("", `true`),
		`{"value": {"late":"key"}, "extra": [{}], "key": "todos/8", "op": "put"}`)))
	s.has("todos", `={} 7={"n":9007199254740993} 8={"late":"key"} a/b={"$value":[1]}`)
	s.has("", `={"$value":true} a/b={"$value":"x"} boxed={"$value":{"$value":1}} count={"$value":null}`)
}

func TestUpdateMergesCreatesAndConstrains(t *testing.T) {
	s := newScript(t)
	s.must(s.pull(patch(1, put("a", `{"x":1,"y":{"z":1}}`), put("b", `{"x":1,"y":2}`), put("c", `{"x":1}`), put("d", `{"$value":1}`))))
	s.must(s.pull(patch(2,
		`{"op":"update","key":"a","merge":{"y":{"w":2},"n":null},"constrain":[]}`,
		`{"op":"update","key":"b","merge":{"k":1,"out":2},"constrain":["y","k"]}`,
		`{"op":"del","key":"c"}`, `{"op":"update","key":"c","merge":{"new":1}}`,
		`{"op":"update","key":"d","merge":{"x":2}}`, `{"op":"update","key":"e"}`)))
	s.has("", `a={"x":1,"y":{"w":2},"n":null} b={"y":2,"k":1} c={"new":1} d={"$value":1,"x":2} e={}`)
	s.must(s.pull(patch(3, put("gone", "1"), `{"op":"clear"}`, `{"op":"update","key":"a","merge":{"only":1}}`)))
	s.has("", `a={"only":1}`)
}

func TestMembersComeInAnyOrder(t *testing.T) {
	s := newScript(t)
	late := func(cookie int, operations ...string) reply {
		return reply{body: fmt.Sprintf(`{"patch":[%s],"more":{"patch":1},"lastMutationIDChanges":{},"cookie":%d}`, strings.Join(operations, ","), cookie)}
	}
	s.must(s.pull(late(5, put("a", `{"v":5}`))))
	s.must(s.pull(late(5, `{"op":"clear"}`, put("a", `{"v":"same cookie"}`))))
	if err := s.pull(late(4, put("a", `{"v":4}`))); err == nil || !strings.Contains(err.Error(), "behind") {
		t.Errorf("a lower cookie gave %v", err)
	}
	s.has("", `a={"v":5}`)

	// This one outgrows memory while it waits for its cookie.
	var operations, rows []string
	for i := range 5 {
		row := fmt.Sprintf(`{"pad":"%s"}`, strings.Repeat(fmt.Sprint(i), 600<<10))
		operations, rows = append(operations, put(fmt.Sprint("b", i), row)), append(rows, fmt.Sprint("b", i, "=", row))
	}
	s.must(s.pull(late(6, append(operations, `{"op":"update","key":"a","merge":{"w":1},"constrain":["w"]}`)...)))
	s.has("", `a={"w":1} `+strings.Join(rows, " "))
}

func TestCookieOrder(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		first, second string
		applied       bool
	}{
		{`9007199254740992`, `9007199254740993`, true},
		{`1`, `1.0`, false},
		{`-2`, `-1.5`, true},
		{`1e1`, `"2"`, true},
		{`"1"`, `1`, true},
		{`"\uff5e"`, `"\ud83d\ude00"`, false}, // JavaScript compares UTF-16
		{`{"order":"a","x":"<"}`, `{ "x": "\u003c", "order": "a" }`, false},
		{`{"order":2}`, `3`, true},
		{`2`, `{"order":1}`, false},
	} {
		t.Run(c.first+" then "+c.second, func(t *testing.T) {
			s := newScript(t)
			s.must(s.pull(patch(c.first, put("a", `{}`))))
			_ = s.pull(patch(c.second, `{"op":"del","key":"a"}`))
			s.has("", map[bool]string{false: "a={}"}[c.applied])
		})
	}
}

func TestABadResponseChangesNothing(t *testing.T) {
	s := newScript(t)
	s.must(s.pull(patch(1, put("a", "1"))))
	s.push(inc.With(incArgs{K: "b", By: 1}))
	start := []string{`{"op":"clear"}`, put("z", "2")}
	with := func(operation string) reply { return confirm(2, 1, append(start, operation)...) }
	whole := confirm(2, 1, start...).body
	bad := map[string]reply{
		"HTML":                 {body: "<html><title>Sign in</title></html>"},
		"more data":            {body: whole + "{}"},
		"its cookie twice":     {body: whole[:len(whole)-1] + `,"cookie":0}`},
		`the error "Oops"`:     {body: whole[:len(whole)-1] + `,"error":"Oops"}`},
		"not as the protocol":  {body: strings.Replace(whole, `"$C":1`, `"$C":"1"`, 1)},
		"should be":            {status: http.StatusNoContent},
		"no key":               with(`{"op":"del"}`),
		"no value":             with(`{"op":"put","key":"k"}`),
		"not a string":         with(`{"op":"del","key":7}`),
		"needs its value":      with(`{"op":"update","key":"z","merge":{}}`),
		"merge to be objects":  with(`{"op":"update","key":"k","merge":[]}`),
		"key size":             with(put(strings.Repeat("k", limit.KeyBytes+1), "1")),
		"JSON nesting":         with(put("k", strings.Repeat("[", limit.Nesting+1)+strings.Repeat("]", limit.Nesting+1))),
		"503 Service":          {status: http.StatusServiceUnavailable, body: whole},
		"unknown operation \"": with(`{}`),
	}
	check := func(answer reply, text string) {
		t.Helper()
		if err := s.pull(answer); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%.200s gave %.200v, want %q", answer.body, err, text)
		}
		<-s.pulls
		if s.has("", `a={"$value":1} b={"$value":1}`); s.outbox() != "waiting" {
			t.Fatalf("%.200s left the outbox %q", answer.body, s.outbox())
		}
	}
	for text, answer := range bad {
		check(answer, text)
	}
	for cut := len(whole) - 1; cut > 0; cut -= 11 {
		check(reply{body: whole[:cut]}, source.ErrMalformed.Error())
	}
	s.must(s.pull(reply{body: whole}))
	s.has("", `z={"$value":2}`)
}

func TestARowMayBeAsDeepAsTheLimit(t *testing.T) {
	s := newScript(t)
	row := strings.Repeat(`{"a":`, limit.Nesting) + "1" + strings.Repeat("}", limit.Nesting)
	s.must(s.pull(patch(1, put("k", row))))
	s.has("", "k="+row)
}

func TestANewSchemaVersionStartsWithNoCookie(t *testing.T) {
	s := newScript(t)
	for version, want := range []string{"", "1"} {
		s.must(s.pull(patch(7, put("a", "1")), cache.SchemaVersion(version)))
		if got := receive(s.rig, s.pulls).pull(); got.SchemaVersion != want || string(got.Cookie) != "null" {
			t.Errorf("version %d sent %+v", version, got)
		}
	}
}

func TestEndpointsAndSecrets(t *testing.T) {
	s := newScript(t)
	s.server.URL, s.server.Pull = s.server.URL+"/api/?space=7&token=hunter2", "v1/replicache-pull?x=1"
	credentials := cache.Credentials(func(context.Context) (source.Credentials, error) {
		return source.Credentials{Query: url.Values{"auth": {"swordfish"}}}, nil
	})
	err := s.pull(reply{body: `{"error":"VersionNotSupported","detail":"hunter2 swordfish \u001b[2J"}`}, credentials)
	if !errors.Is(err, pushpull.ErrVersion) || !strings.Contains(err.Error(), `[hidden] [hidden] \x1b[2J`) {
		t.Errorf("got %v", err)
	}
	if got := receive(s.rig, s.pulls).URL.String(); got != "/api/v1/replicache-pull?space=7&token=hunter2&x=1&auth=swordfish" {
		t.Errorf("asked %s", got)
	}
	s.must(s.db.Close())
	file, err := os.ReadFile(s.path)
	if s.must(err); bytes.Contains(file, []byte("hunter2")) || bytes.Contains(file, []byte("swordfish")) || !bytes.Contains(file, []byte("space=7")) {
		t.Error("the file has a secret, or lacks the identity")
	}
}

func TestDescribe(t *testing.T) {
	const at = "http://127.0.0.1/sync"
	for text, server := range map[string]pushpull.Server{
		"http://":      {URL: "127.0.0.1:8080/?token=hunter2"},
		"endpoints":    {URL: at, Poke: "ws://127.0.0.1/poke"},
		"negative":     {URL: at, Every: -1},
		"needs a name": {URL: at, Queries: []pushpull.Query{{}}},
		"arguments":    {URL: at, Queries: []pushpull.Query{{Name: "q", Args: t.Name}}},
		"not both":     {URL: at, Queries: []pushpull.Query{{Name: "q"}}, OnDemand: pushpull.AnySubset},
	} {
		if _, err := server.Describe(); err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, text)
		}
	}
	identity := func(url string, queries ...pushpull.Query) string {
		info, _ := pushpull.Server{URL: url, Queries: queries}.Describe()
		return info.Identity
	}
	a, b := pushpull.Query{Name: "q", Args: query.All()}, pushpull.Query{Name: "q", Args: 2}
	if identity(at, a, b) != identity(at+"/", b, a, b) || identity(at, a) == identity(at, b) || identity(at) == identity(at, a) {
		t.Errorf("identities are wrong, such as %s", identity(at+"/", b, a, b))
	}
}
