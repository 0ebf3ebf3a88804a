package powersync_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
)

func TestABadStreamFailsAndLosesNothing(t *testing.T) {
	t.Parallel()
	a := newBucket("a", put(1, "todos/1", "old"))
	next := func(o op) []string {
		return []string{checkpoint(a), newBucket("a", put(2, "todos/1", "new"), o).data()}
	}
	for want, lines := range map[string][]string{
		`an HTML page titled "Sign in"`: {"<html><title>Sign in</title>"},
		`stream: bad [hidden]`:          {"bad Bearer secret-token-1"},
		`{"data":{"data":[{"op_id":3}`:  {checkpoint(a), `{"data":{"data":[{"op_id":3}]}}`},
		"does not begin with":           {complete},
		"not in the checkpoint":         {checkpoint(a), newBucket("b").data()},
		`unknown kind "PATCH"`:          next(op{ID: 3, Kind: "PATCH"}),
		`key "2" in table "todos"`:      next(op{ID: 3, Kind: "PUT", Table: "todos", Key: "2", Row: new("[1]")}),
	} {
		t.Run(want, func(t *testing.T) {
			r, c := started(t, powersync.Service{}, numberedTokens())
			c.whole(newBucket("a", a.ops...))
			r.shows("todos/old")
			r.retry()
			r.stream(map[string]int{"a": 1}).send(lines...)
			r.fails(nil, want)
			if check(t, r.run.Close()); r.look().rows != "todos/old" {
				t.Errorf("the rows are now %q", r.look().rows)
			}
		})
	}
}

func TestAnEndlessLineIsRefused(t *testing.T) {
	r, c := started(t, powersync.Service{})
	c.send(strings.Repeat(" ", 49<<20))
	if err, ok := errors.AsType[*cache.LimitError](receive(t, r.failures)); !ok || err.Limit != "line size" {
		t.Errorf("the limit is %v", err)
	}
}

func TestWhatRetryingCannotMendIsPermanent(t *testing.T) {
	t.Run("an unknown stream", func(t *testing.T) {
		r, c := started(t, powersync.Service{Streams: []powersync.Stream{{Name: "todos"}, {Name: "typo"}}})
		c.whole()
		r.fails(source.ErrPermanent, `the stream "typo"`)
	})
	t.Run("a wrong address", func(t *testing.T) {
		r, c := started(t, powersync.Service{})
		c.fail(http.StatusNotFound)
		r.fails(source.ErrPermanent, "/sync/stream answered 404")
	})
}

func TestDescribe(t *testing.T) {
	t.Parallel()
	const url = "https://sync.example.com"
	type streams = []powersync.Stream
	for want, src := range map[string]powersync.Service{
		"http:// or https://":          {URL: "sync.example.com"},
		"nothing to sync":              {URL: url, SkipDefaults: true},
		"the parameters: ":             {URL: url, Parameters: object{"f": t.Fail}},
		`parameters of the stream "a"`: {URL: url, Streams: streams{{Name: "a", Parameters: object{"f": t.Fail}}}},
		"needs a name":                 {URL: url, Streams: streams{{}}},
		"from 0 to 3":                  {URL: url, Streams: streams{{Name: "a", Priority: new(-1)}}},
	} {
		if _, err := src.Describe(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for _, c := range []struct {
		src  powersync.Service
		want string
	}{
		{powersync.Service{URL: "https://me:secret@sync.example.com/?token=secret"}, ""},
		{powersync.Service{URL: url, Parameters: object{"b": 1, "a": "x"}}, ` {"a":"x","b":1}`},
		{powersync.Service{URL: url, SkipDefaults: true, Streams: streams{{Name: "b"}, {Name: "a"}}}, ` "a"{} "b"{} without defaults`},
		{powersync.Service{URL: url, Streams: streams{{Name: "a", Priority: new(0)}, {Name: "a"}}}, ` "a"{}`},
	} {
		if info, err := c.src.Describe(); err != nil || info.Identity != url+"/sync/stream"+c.want {
			t.Errorf("the identity is %q, %v; want it to end in %q", info.Identity, err, c.want)
		}
	}
}

func TestStreamsAndParametersAreNoPartOfTheServer(t *testing.T) {
	var selector source.Selector = powersync.Service{}
	for identity, want := range map[string]string{
		`https://h/a/sync/stream?org=1 {"p":"x y"} "lists"{} without defaults`: "https://h/a/sync/stream?org=1",
		"https://h/sync/stream without defaults":                               "https://h/sync/stream",
		"https://h/sync/stream":                                                "https://h/sync/stream",
		`https://h/rows/7?where=a key=["id"]`:                                  `https://h/rows/7?where=a key=["id"]`,
		`a source of the app's`:                                                `a source of the app's`,
	} {
		if got := selector.ServerOf(identity); got != want {
			t.Errorf("the server of %s is %s, want %s", identity, got, want)
		}
	}
}
