package format

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/poll"
	"github.com/claimcache/claimcache/source/powersync"
	"github.com/claimcache/claimcache/source/pushpull"
	"github.com/claimcache/claimcache/source/rxdb"
	"github.com/claimcache/claimcache/source/trailbase"
)

// An identity that changed would strand every pending mutation that was made under the old one.
func TestDefaultIdentitiesStay(t *testing.T) {
	const base = "https://ada:secret@api.example/v2"
	key := []string{"id"}
	for _, c := range []struct {
		source source.Source
		want   string
	}{
		{electric.Shape{URL: base, Table: "todos"}, `https://api.example/v2?table=todos`},
		{electric.Shape{URL: base + "/v1/shape?source_id=7&secret=x", Table: "app.todos", Where: "a = $1", Params: []string{"é"}, Columns: []string{"id", "a"}, Mode: source.OnDemand}, `https://api.example/v2/v1/shape?columns=%22a%22%2C%22id%22&params%5B1%5D=%C3%A9&source_id=7&table=app.todos&where=a+%3D+%241`},
		{poll.URL{URL: base + "/users?z=1&api_key=x&a=b+c&token=x#top", Key: key}, `https://api.example/v2/users?z=1&a=b+c key=["id"]`},
		{poll.Func[int]{Name: "users", Key: key, Rows: func(context.Context) ([]int, error) { return nil, nil }}, `func users key=["id"]`},
		{poll.Subsets[int]{Name: "users", Key: key, Rows: func(context.Context, query.Query) ([]int, error) { return nil, nil }}, `func users key=["id"]`},
		{pushpull.Server{URL: base}, `https://api.example/v2/pull`},
		{pushpull.Server{URL: base, Pull: "down", Queries: []pushpull.Query{{Name: "mine", Args: map[string]int{"b": 1, "a": 2}}, {Name: "all"}}}, `https://api.example/v2/down "all" "mine"{"a":2,"b":1}`},
		{powersync.Service{URL: base}, `https://api.example/v2/sync/stream`},
		{powersync.Service{URL: base, Parameters: map[string]any{"b": 1, "a": "<"}, SkipDefaults: true, Streams: []powersync.Stream{{Name: "list", Parameters: map[string]any{"id": 7}}, {Name: "all"}}}, `https://api.example/v2/sync/stream {"a":"\u003c","b":1} "all"{} "list"{"id":7} without defaults`},
		{trailbase.Records{URL: base, API: "todos"}, `https://api.example/v2/api/records/v1/todos`},
		{rxdb.Server{URL: base + "/todos/0"}, `https://api.example/v2/todos/0`},
	} {
		info, err := c.source.Describe()
		check(t, err)
		equal(t, "identity", info.Identity, c.want)
	}
	file := t.TempDir()
	equal(t, "identity", must(poll.File{Path: file, Key: key}.Describe()).Identity, file+` key=["id"]`)
}

// A recorder keeps requests as text, and turns them down.
type recorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *recorder) RoundTrip(req *http.Request) (*http.Response, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.WriteString(req.URL.RawQuery + " " + req.Header.Get("If-None-Match") + " ")
	if req.Body != nil {
		must(io.Copy(&r.text, req.Body))
	}
	w := httptest.NewRecorder()
	w.WriteHeader(http.StatusNotFound)
	return w.Result(), nil
}

func TestStoredTokensAreResumedFrom(t *testing.T) {
	const base = "https://api.example"
	for name, c := range map[string]struct {
		source source.Source
		token  string
		asks   []string
	}{
		"electric": {
			electric.Shape{URL: base, Table: "todos"},
			`{"format":1,"handle":"71-9","offset":"26800584_4","cursor":"1674440","schema":"{\"id\":{\"type\":\"int4\",\"pk_index\":0}}","up_to_date":true,"last":750,"reported":true}`,
			[]string{"handle=71-9", "offset=26800584_4", "cursor=1674440", "live=true"},
		},
		"poll": {
			poll.URL{URL: base, Key: []string{"id"}},
			`{"settings":"94a8db29457b77d7","array":true,"etag":"\"v7\""}`,
			[]string{`"v7"`},
		},
		"powersync": {
			powersync.Service{URL: base},
			`{"format":1,"buckets":{"1#lists[]":{"after":42,"sum":4000000000}}}`,
			[]string{`"name":"1#lists[]"`, `"after":"42"`},
		},
		"pushpull": {
			pushpull.Server{URL: base},
			`{"format":1,"client":"c7","cookie":{"order":9},"applied":3}`,
			[]string{`"cookie":{"order":9}`, `"clientGroupID":"c7"`},
		},
		"rxdb": {
			rxdb.Server{URL: base + "/todos/0"},
			`{"id":"k9","lwt":1767225600000.25,"streamed":1767225600001}`,
			[]string{"id=k9", "lwt=1767225600000.25"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, r := enginetest.Context(t), new(recorder)
			conn := must(c.source.Open(ctx, source.Env{Client: &http.Client{Transport: r}, Clock: clockAt(made()), Logger: slog.New(slog.DiscardHandler)}))
			_, err := conn.Pull(ctx, source.Request{Token: []byte(c.token), Client: "c7", Wait: name == "electric"}, nil)
			check(t, conn.Close())
			r.mu.Lock()
			defer r.mu.Unlock()
			for _, want := range c.asks {
				if !strings.Contains(r.text.String(), want) {
					t.Errorf("no request has %s: %s (%v)", want, &r.text, err)
				}
			}
		})
	}
}
