package trailbase_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
	"github.com/claimcache/claimcache/source/trailbase"
)

func TestConformance(t *testing.T) {
	adaptertest.Conform(t, harnesses()...)
}

// harnesses declares the adapter in each mode, against the imitation.
func harnesses() []sourcetest.Harness {
	imitation := func(t testing.TB) string {
		return newServer(t, "num INTEGER PRIMARY KEY", "grp INTEGER", "pos INTEGER", "parent INTEGER", "rev INTEGER").URL
	}
	return []sourcetest.Harness{harness(source.Eager, imitation), harness(source.OnDemand, imitation)}
}

// TestRealServer needs the record API that docs/sources/trailbase.md describes, and deletes its rows.
func TestRealServer(t *testing.T) {
	address := os.Getenv("CLAIMCACHE_TRAILBASE")
	if address == "" {
		t.Skip("set CLAIMCACHE_TRAILBASE to the base URL of a TrailBase server; see docs/sources/trailbase.md")
	}
	for _, mode := range []source.Mode{source.Eager, source.OnDemand} {
		h := harness(mode, func(t testing.TB) string {
			var page struct{ Records []sourcetest.Row }
			must(t, call(address, http.MethodGet, "?limit=1024", nil, &page))
			for _, r := range page.Records {
				must(t, call(address, http.MethodDelete, fmt.Sprint("/", r.Num), nil, nil))
			}
			return address
		})
		start := h.Start
		h.Start = func(t testing.TB, gate *sourcetest.Gate) sourcetest.Backend {
			b := start(t, gate)
			b.Source = inRealTime{b.Source}
			return b
		}
		t.Run(string(mode), func(t *testing.T) { sourcetest.Run(t, h) }) // one at a time, since they share a table
	}
}

// inRealTime lets a source read again by itself when it was ahead of a commit.
type inRealTime struct{ source.Source }

func (s inRealTime) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	env.Clock = clock.New()
	return s.Source.Open(ctx, env)
}

// harness acts only through the record API, so it suits the imitation and a real server alike.
func harness(mode source.Mode, emptyServer func(testing.TB) string) sourcetest.Harness {
	lacks := map[sourcetest.Capability]string{
		sourcetest.Resets:       "there is no position to lose",
		sourcetest.Resume:       "the server has no replay",
		sourcetest.Transactions: "an event names none",
	}
	if mode == source.OnDemand {
		lacks[sourcetest.OrderedLoading] = "the server's collations are unknown"
		lacks[sourcetest.Subscriptions] = "one subscription serves every subset"
	}
	return sourcetest.Harness{Name: "trailbase", Mode: mode, Lacks: lacks, Start: func(t testing.TB, gate *sourcetest.Gate) sourcetest.Backend {
		address := emptyServer(t)
		records := trailbase.Records{URL: address, API: apiName, Key: "num", Mode: mode, PageSize: 6}
		return sourcetest.Backend{
			Source:  records,
			Options: []cache.Option{cache.Send(records.SendFunc(source.Env{Client: &http.Client{Transport: gate}}))},
			Insert: func(r sourcetest.Row) (source.Receipt, error) {
				return source.Receipt{}, call(address, http.MethodPost, "", r, nil)
			},
			Update: func(r sourcetest.Row) (source.Receipt, error) {
				return source.Receipt{}, call(address, http.MethodPatch, fmt.Sprint("/", r.Num), r, nil)
			},
			Delete: func(r sourcetest.Row) (source.Receipt, error) {
				return source.Receipt{}, call(address, http.MethodDelete, fmt.Sprint("/", r.Num), nil, nil)
			},
		}
	}}
}

// call makes a request as another client of the server.
func call(address, method, path string, body, answer any) error {
	var text []byte
	if body != nil {
		text, _ = json.Marshal(body) // rows always marshal
	}
	req, err := http.NewRequest(method, address+"/api/records/v1/"+apiName+path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch {
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s %s: %s", method, path, resp.Status)
	case answer != nil:
		return json.NewDecoder(resp.Body).Decode(answer)
	}
	return nil
}
