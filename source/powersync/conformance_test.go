package powersync_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/powersync"
	"github.com/claimcache/claimcache/source/sourcetest"
)

func TestConformance(t *testing.T) {
	all := harnesses(startFake)
	for i := range all {
		all[i].Restricts = true
	}
	adaptertest.Conform(t, all...)
}

// A server is a service with the streams of testdata/streams.yaml, and its source database.
type server struct {
	url     string
	options []cache.Option
	// put and delete return once the service has the change. upload does not wait for that.
	put, delete, upload func(sourcetest.Row) error
	reset               func() error
	// Only the fake has these.
	limit  func(int) error
	refuse func(int, bool) error
}

func startFake(t testing.TB) server {
	f := newFake(t)
	return server{url: f.url, put: f.put, delete: f.delete, upload: f.upload, reset: f.redeploy, limit: f.limit, refuse: f.refuse}
}

func harnesses(start func(testing.TB) server) []sourcetest.Harness {
	const checkpoints = "a write checkpoint confirms mutations"
	harness := func(mode source.Mode, src powersync.Service, lacks map[sourcetest.Capability]string) sourcetest.Harness {
		return sourcetest.Harness{
			Name: "powersync", Mode: mode, Table: "items", Lacks: lacks,
			Start: func(t testing.TB, gate *sourcetest.Gate) sourcetest.Backend { return start(t).backend(src, gate) },
		}
	}
	return []sourcetest.Harness{
		harness(source.Eager, powersync.Service{Parameters: object{"groups": []int{0, 1, 2}}},
			map[sourcetest.Capability]string{sourcetest.Transactions: checkpoints}),
		harness(source.OnDemand, powersync.Service{SkipDefaults: true, OnDemand: byGroup},
			map[sourcetest.Capability]string{sourcetest.Transactions: checkpoints, sourcetest.OrderedLoading: "a stream has no limit"}),
	}
}

// byGroup gives subsets buckets that overlap.
func byGroup(subset query.Query) ([]powersync.Stream, error) {
	if f := subset.Filter; f.Op == query.OpEq && f.Field.String() == "grp" {
		return []powersync.Stream{{Name: "group", Parameters: object{"grp": f.Values[0].Any()}}}, nil
	}
	return []powersync.Stream{{Name: "all"}}, nil
}

func (s server) backend(src powersync.Service, gate *sourcetest.Gate) sourcetest.Backend {
	plain := func(write func(sourcetest.Row) error) func(sourcetest.Row) (source.Receipt, error) {
		return func(row sourcetest.Row) (source.Receipt, error) { return source.Receipt{}, write(row) }
	}
	send := func(_ context.Context, m source.Mutation) (source.Receipt, error) {
		var args struct{ Value sourcetest.Row }
		if err := json.Unmarshal(m.Args, &args); err != nil {
			return source.Receipt{}, source.Permanent(err)
		}
		return source.Receipt{}, s.upload(args.Value)
	}
	src.URL = s.url
	counter := &subscriptionCounter{next: gate}
	return sourcetest.Backend{
		Source: src, Insert: plain(s.put), Update: plain(s.put), Delete: plain(s.delete), Reset: s.reset, Limit: s.limit, Refuse: s.refuse,
		Options:  append(s.options, cache.Send(send), cache.HTTPClient(&http.Client{Transport: counter})),
		Acquired: func() int { return int(counter.last.Load()) },
	}
}

// A subscriptionCounter notes how many subscriptions the last stream was opened with.
type subscriptionCounter struct {
	next http.RoundTripper
	last atomic.Int64
}

func (c *subscriptionCounter) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method == http.MethodPost {
		var r request
		body, _ := io.ReadAll(req.Body)
		if req.Body = io.NopCloser(bytes.NewReader(body)); json.Unmarshal(body, &r) == nil {
			c.last.Store(int64(len(r.Streams.Subscriptions)))
		}
	}
	resp, err := c.next.RoundTrip(req)
	if err == nil {
		// A load needs only the first line, so that is where the gate must halve the body.
		resp.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(io.LimitReader(resp.Body, 64), resp.Body), resp.Body}
	}
	return resp, err
}
