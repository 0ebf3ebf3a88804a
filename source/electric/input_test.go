package electric_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/electric/internal/recording"
)

func TestBadResponsesChangeNothing(t *testing.T) {
	const change = `{"value":{"id":"1","v":"changed"},"headers":{"operation":"update"}}`
	row := func(value string) recording.Step {
		return made("1_0", change, `{"value":`+value+`,"headers":{"operation":"insert"}}`, upToDate)
	}
	body := func(text string) recording.Step {
		step := made("1_0")
		step.Body = text
		return step
	}
	header := func(name, value string) recording.Step {
		step := made("1_0", change, upToDate)
		step.Headers[name] = value
		return step
	}
	p := newPlayer(t)
	a := newApp(t)
	p.play(a, made("0_0", `{"value":{"id":"1","v":"kept"},"headers":{"operation":"insert"}}`, snapshotEnd), made("0_inf", upToDate))
	token := *a.token.Load()

	for want, step := range map[string]recording.Step{
		"cut off":                      body("[" + change + "," + upToDate),
		"the input ends":               body(""),
		"HTML":                         body("<html><title>Sign in</title></html>"),
		"an object where an array":     body(`{"rows":[]}`),
		"more data follows":            body("[" + change + "," + upToDate + "][]"),
		"no headers":                   made("1_0", change, `{"id":1}`, upToDate),
		"unknown operation":            made("1_0", change, `{"headers":{"operation":"merge"}}`, upToDate),
		"no operation":                 made("1_0", change, `{"value":{"id":"2"},"headers":{}}`, upToDate),
		"for its txids":                made("1_0", change, `{"headers":{"txids":"x"}}`, upToDate),
		"neither moves":                made("0_inf", change),
		"an array where an object":     row(`[]`),
		`lacks its key column "id"`:    row(`{"v":"x"}`),
		`which is not of its type`:     row(`{"id":"x"}`),
		`"id" holds a number`:          row(`{"id":2}`),
		`which the schema lacks`:       row(`{"id":"2","w":"x"}`),
		`twice`:                        row(`{"id":"2","id":"3"}`),
		"not UTF-8":                    row("{\"id\":\"2\",\"v\":\"\xff\"}"),
		"row size":                     row(`{"id":"2","v":"` + strings.Repeat("x", limit.RowBytes) + `"}`),
		"key size":                     row(`{"id":"` + strings.Repeat("1", limit.KeyBytes+1) + `"}`),
		"JSON nesting":                 row(`{"id":"2","v":` + strings.Repeat("[", 600) + strings.Repeat("]", 600) + `}`),
		"no electric-handle":           header("electric-handle", ""),
		"no electric-offset":           header("electric-offset", ""),
		"not an offset":                header("electric-offset", "x"),
		"header \"{\" does not list c": header("electric-schema", "{"),
	} {
		a.stop()
		p.give(step)
		a.start(electric.Shape{URL: p.url, Table: "t"})
		err := a.failure()
		_, past := errors.AsType[*cache.LimitError](err)
		if !strings.Contains(err.Error(), want) || !past && !errors.Is(err, source.ErrMalformed) {
			t.Errorf("got %.300v, want a typed error that says %s", err, want)
		}
		a.expect(query.All(), `{"id":1,"v":"kept"}`)
		p.play(a)
		if got := *a.token.Load(); !bytes.Equal(got, token) {
			t.Fatalf("after %q the token is %s, was %s", want, got, token)
		}
	}
}

func TestAnUnreadableTokenIsIncompatible(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{}, 3)
	info, err := shape.Describe()
	a.ok(err)
	for _, token := range []string{"x", "{}", `{"format":2,"handle":"h","offset":"0_0"}`, `{"format":1,"handle":"h","offset":"0_0","schema":"x"}`} {
		a.stop()
		claim, err := a.db.Claim(a.ctx, "c", info.Identity)
		a.ok(err)
		term, err := claim.Lead(a.ctx)
		a.ok(err)
		reset, err := term.Reset(a.ctx)
		a.ok(err)
		a.ok(reset.Commit(a.ctx, cache.Commit{Token: []byte(token)}))
		a.ok(claim.Release(a.ctx))

		a.start(shape)
		if err := a.failure(); !errors.Is(err, source.ErrIncompatible) {
			t.Errorf("%s gives %v", token, err)
		}
		a.converges(srv)
	}
}

func TestDescribe(t *testing.T) {
	for want, shape := range map[string]electric.Shape{
		"http://h:3000/v1/shape?table=t":                          {URL: "http://h:3000", Table: "t"},
		"https://h/electric/v1/shape?source_id=s&table=t":         {URL: "https://me:pw@h/electric/?secret=x&source_id=s", Table: "t"},
		"https://h/api/todos":                                     {URL: "https://h/api/todos"},
		"http://h/v1/shape?columns=%22a%22%2C%22b%22&table=t":     {URL: "http://h", Table: "t", Columns: []string{"b", "a"}},
		"http://h/v1/shape?params%5B1%5D=%26&table=t&where=a%3D1": {URL: "http://h", Table: "t", Where: "a=1", Params: []string{"&"}},
	} {
		if info, err := shape.Describe(); err != nil || info.Identity != want {
			t.Errorf("got %q, %v; want %q", info.Identity, err, want)
		}
	}
	for want, shape := range map[string]electric.Shape{
		"start with http": {URL: "localhost:3000?secret=hunter2", Table: "t"},
		"malformed":       {URL: "http://h?secret=hunter2%", Table: "t"},
		"protocol sets":   {URL: "http://h/v1/shape?table=t&offset=-1"},
		"no table":        {URL: "http://h"},
		"no Where":        {URL: "http://h", Table: "t", Params: []string{"1"}},
		"unknown mode":    {URL: "http://h", Table: "t", Mode: "lazy"},
	} {
		if _, err := shape.Describe(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error that says %s", err, want)
		}
	}
}

func TestARefusedShapeIsPermanent(t *testing.T) {
	a := newApp(t)
	_, shape := a.server(electrictest.Options{}, 0)
	shape.Where = "nope = 1"
	a.start(shape)
	err := a.run.WaitReady(a.ctx)
	if !errors.Is(err, source.ErrPermanent) || !strings.Contains(err.Error(), "unknown reference nope") {
		t.Errorf("got %v", err)
	}
}

func TestOddNamesAndKeysAreData(t *testing.T) {
	const table, key = `"a.b ""c""/🎉"`, `x"/'; --\🎉`
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		a := newApp(t)
		srv, _ := a.server(electrictest.Options{}, 0)
		a.ok(srv.CreateTable(table, `"k ""é"",." text primary key, n int, other int`))
		a.tx(srv.Insert(table, Row{`k "é",.`: key, "n": 1}, Row{`k "é",.`: "second"}))
		a.sync(electric.Shape{URL: srv.URL, Table: table, Columns: []string{`k "é",.`, "n"}, Mode: mode})
		a.expect(query.ByKey(key), `{"k \"é\",.":"x\"/'; --\\🎉","n":1}`)
		a.tx(srv.Update(table, Row{"n": 2}, key))
		a.ok(a.run.WaitFresh(a.ctx))
		a.expect(query.Eq(query.Field(`k "é",.`), key), `{"k \"é\",.":"x\"/'; --\\🎉","n":2}`)
	}
}

func TestTheSecretIsAskedForAgainAndNeverStored(t *testing.T) {
	a := newApp(t)
	srv, shape := a.server(electrictest.Options{Secret: "hunter2"}, 3)
	secrets := []string{"outdated", "hunter2"}
	a.sync(shape, cache.Credentials(func(context.Context) (source.Credentials, error) {
		secret := secrets[:1]
		secrets = secrets[1:]
		return source.Credentials{Query: map[string][]string{"secret": secret}}, nil
	}))
	a.converges(srv)

	a.start(electric.Shape{URL: srv.URL + "?secret=hunter3", Table: "t"})
	failure, ok := errors.AsType[*source.HTTPError](a.failure())
	if !ok || failure.Status != http.StatusUnauthorized || strings.Contains(failure.Error(), "hunter") {
		t.Errorf("a wrong secret gives %v", failure)
	}
	a.stop()
	// Closing a descriptor of the file itself would drop SQLite's locks, and no
	// checkpoint has emptied the WAL.
	text, err := os.ReadFile(filepath.Clean(a.path + "-wal"))
	if a.ok(err); !bytes.Contains(text, []byte("table=t")) || bytes.Contains(text, []byte("hunter")) {
		t.Error("the WAL should have the source identity and no secret")
	}
}

func TestRowsAndColumnsAreNoPartOfTheServer(t *testing.T) {
	var selector source.Selector = electric.Shape{}
	for identity, want := range map[string]string{
		"http://h/v1/shape?columns=%22a%22&params%5B1%5D=%26&source_id=s&table=t&where=a%3D1": "http://h/v1/shape?source_id=s&table=t",
		"http://h/v1/shape?table=u":           "http://h/v1/shape?table=u",
		"https://h/api/todos?where=done":      "https://h/api/todos",
		`https://h/rows/7?where=a key=["id"]`: `https://h/rows/7?where=a key=["id"]`,
		`a source of the app's`:               `a source of the app's`,
	} {
		if got := selector.ServerOf(identity); got != want {
			t.Errorf("the server of %s is %s, want %s", identity, got, want)
		}
	}
}
