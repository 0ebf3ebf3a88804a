package authority_test

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/pushpull"
)

// A stock is the published Replicache client, in Node.
type stock struct {
	t   *testing.T
	in  *json.Encoder
	out *json.Decoder
}

type stockState struct {
	Rows             map[string]json.RawMessage
	Pending          int
	Forgotten        bool
	Problems, Strays []string
}

func startStock(t *testing.T, mount string) stock {
	dir := filepath.Join("testdata", "replicache")
	_, noNode := exec.LookPath("node")
	_, noPackage := os.Stat(filepath.Join(dir, "node_modules", "replicache"))
	if err := errors.Join(noNode, noPackage); err != nil {
		end := t.Skipf
		if os.Getenv("CI") == "true" {
			end = t.Fatalf
		}
		end("this needs Node, and npm install in authority/%s: %v", dir, err)
	}
	node := exec.CommandContext(enginetest.Context(t), "node", filepath.Join(dir, "client.js"), mount, "ann")
	node.Stderr = t.Output()
	in, err := node.StdinPipe()
	check(t, err)
	out, err := node.StdoutPipe()
	check(t, err)
	check(t, node.Start())
	t.Cleanup(func() { _, _ = in.Close(), node.Wait() }) // the end of the test's context may kill it first
	return stock{t, json.NewEncoder(in), json.NewDecoder(out)}
}

func (s stock) send(command map[string]any) (state stockState) {
	s.t.Helper()
	check(s.t, s.in.Encode(command))
	check(s.t, s.out.Decode(&state))
	if len(state.Strays) > 0 || len(state.Problems) > 0 && !state.Forgotten {
		s.t.Fatalf("the client logged %q, and tried to reach %q", state.Problems, state.Strays)
	}
	return state
}

func (s stock) mutate(name string, args any) {
	s.t.Helper()
	s.send(map[string]any{"do": "mutate", "name": name, "args": args})
}

func (s stock) push() { s.t.Helper(); s.send(map[string]any{"do": "push"}) }

// sees pulls, and checks all that the client then holds.
func (s stock) sees(pending int, want rows) {
	s.t.Helper()
	state := s.send(map[string]any{"do": "pull"})
	if !maps.EqualFunc(state.Rows, want, func(a json.RawMessage, b string) bool { return string(a) == b }) || state.Pending != pending {
		s.t.Fatalf("the stock client has %s with %d pending, want %s with %d", state.Rows, state.Pending, want, pending)
	}
}

func TestStockClientSharesDataWithAGoClient(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		type entry struct {
			Key   string
			Value json.RawMessage
		}
		set := mutate.Define("set", func(ctx context.Context, tx mutate.Tx, e entry) error {
			table, key := wire.SplitKey(e.Key)
			return tx.Put(ctx, table, key, json.RawMessage(wire.ToRow(e.Value)))
		})
		config := authority.Config{Mutators: append(mutate.Builtins(), set), Default: authority.Tables("t", "")}
		s := p.open(t, config)
		var serving atomic.Pointer[authority.Server]
		serving.Store(s)
		web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") == "" {
				r.Header.Set("Authorization", "bob") // the Go client
			}
			serving.Load().ServeHTTP(w, r)
		}))
		t.Cleanup(web.Close)
		js, ctx := startStock(t, web.URL+"/sync"), enginetest.Context(t)
		js.sees(0, rows{})

		inc := mutate.Define("increment", increment)
		run, err := enginetest.Open(t, enginetest.Path(t)).Sync(ctx, "app", pushpull.Server{URL: web.URL + "/sync", Every: time.Hour}, cache.Mutators(inc))
		check(t, err)
		confirm := func(call mutate.Call) {
			id, err := run.Mutate(ctx, call)
			check(t, err)
			check(t, run.WaitConfirmed(ctx, id))
		}
		// The Go client does not poll within the test, so only a poke can bring it a change.
		await := func(table, key, want string) {
			for row, err := range cache.View[json.RawMessage](run).WatchFirst(ctx, query.ByKey(key).From(table)) {
				check(t, err)
				if row != nil && string(*row) == want {
					return
				}
			}
		}

		js.mutate("increment", "a")
		js.mutate("refuse", "no")
		js.mutate("set", map[string]any{"key": "title", "value": "é😀"})
		confirm(inc.With("a"))
		confirm(mutate.Insert("", "x/y", map[string]any{"$value": []int{1}}))
		js.sees(3, rows{"t/a": `{"n":2}`, "t/refused": `{"n":0}`, "title": `"é😀"`, "/x/y": `[1]`})
		js.push()
		js.push()
		want := rows{"t/a": `{"n":2}`, "title": `"é😀"`, "/x/y": `[1]`}
		js.sees(0, want)
		js.sees(0, want)
		await("t", "a", `{"n":2}`)
		await("", "title", `{"$value":"é😀"}`)

		js.mutate("refuse", "alone")
		js.push()
		js.sees(0, want)

		confirm(mutate.Delete("", "x/y"))
		confirm(inc.With("a"))
		check(t, s.Prune(ctx, 0))
		js.sees(0, rows{"t/a": `{"n":3}`, "title": `"é😀"`})
		s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.Gt("n", 0), nil
		})
		js.sees(0, rows{"t/a": `{"n":3}`})

		check(t, run.Close())
		serving.Store(newPlace(t, "sqlite").open(t, config))
		equal(t, "the stock client knows that it is forgotten", js.send(map[string]any{"do": "pull"}).Forgotten, true)
	})
}
