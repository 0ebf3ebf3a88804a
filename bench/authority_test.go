package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/mutate"
)

const (
	// replicaVariable names the store of a spawned replica: a URL or a path.
	replicaVariable = "CLAIMCACHE_BENCH_REPLICA"
	pushers         = 30
	listeners       = 1000
)

// BenchmarkPushes has concurrent clients push one mutation at a time, all to one counter.
func BenchmarkPushes(b *testing.B) {
	onEachCluster(b, func(b *testing.B, replicas cluster) {
		clients := replicas.clients(b, "pusher", pushers)
		var left atomic.Int64
		left.Store(int64(b.N))
		cpu := replicas.cpuTime(b)
		b.ResetTimer()
		check(b, together(clients, func(c *lightClient) (err error) {
			for err == nil && left.Add(-1) >= 0 {
				err = c.push(b.Context())
			}
			return err
		}))
		b.StopTimer()
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "pushes/s")
		b.ReportMetric(milliseconds(replicas.cpuTime(b)-cpu)/float64(b.N*len(replicas)), "replica-cpu-ms/push")
		check(b, together(clients, func(c *lightClient) error {
			if err := c.pull(b.Context()); err != nil || c.Count == b.N && c.confirmed == c.pushed {
				return err
			}
			return fmt.Errorf("%s sees %d of %d pushes, and %d of its own %d", c.group, c.Count, b.N, c.confirmed, c.pushed)
		}))
	})
}

// BenchmarkFanOut times one push until each of 1,000 clients has been poked and has pulled it.
// It reports the median client and the last, each of the median push.
func BenchmarkFanOut(b *testing.B) {
	onEachCluster(b, func(b *testing.B, replicas cluster) {
		pusher := replicas.clients(b, "pusher", 1)[0]
		await := listen(b, replicas.clients(b, "listener", listeners))
		push := func() (took []time.Duration) {
			start := time.Now()
			check(b, pusher.push(b.Context()))
			for range listeners {
				took = append(took, await(int(pusher.pushed)).Sub(start))
			}
			slices.Sort(took)
			return took
		}
		push() // by which every stream is open
		var median, last []time.Duration
		cpu := replicas.cpuTime(b)
		for b.Loop() {
			took := push()
			median, last = append(median, took[listeners/2]), append(last, took[listeners-1])
		}
		slices.Sort(median)
		slices.Sort(last)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(milliseconds(median[b.N/2]), "median-client-ms")
		b.ReportMetric(milliseconds(last[b.N/2]), "last-client-ms")
		b.ReportMetric(milliseconds(replicas.cpuTime(b)-cpu)/float64(b.N*len(replicas)), "replica-cpu-ms/push")
	})
}

// listen has clients follow their poke streams. await returns when one more of them saw a count.
func listen(b *testing.B, clients []*lightClient) (await func(count int) time.Time) {
	type arrival struct {
		count int
		at    time.Time
		err   error
	}
	arrivals := make(chan arrival, 2*len(clients))
	var following sync.WaitGroup
	b.Cleanup(following.Wait)
	for _, c := range clients {
		following.Go(func() {
			err := c.follow(b.Context(), func() { arrivals <- arrival{count: c.Count, at: time.Now()} })
			arrivals <- arrival{err: err}
		})
	}
	return func(count int) time.Time {
		a := <-arrivals
		if a.err != nil || a.count != count {
			b.Fatalf("a client saw %d, want %d: %v", a.count, count, a.err)
		}
		return a.at
	}
}

func together(clients []*lightClient, do func(*lightClient) error) error {
	var all errgroup.Group
	all.SetLimit(pushers)
	for _, c := range clients {
		all.Go(func() error { return do(c) })
	}
	return all.Wait()
}

// A cluster is the URLs of one store's replicas, each a process on loopback.
type cluster []string

func onEachCluster(b *testing.B, run func(*testing.B, cluster)) {
	b.Run("sqlite", func(b *testing.B) { run(b, startCluster(b, newPath(b), 1)) })
	for _, n := range []int{1, 3} {
		b.Run(fmt.Sprint("postgres x", n), func(b *testing.B) { run(b, startCluster(b, pgtest.URL(b), n)) })
	}
}

func startCluster(b *testing.B, store string, n int) (replicas cluster) {
	for range n {
		child := exec.CommandContext(b.Context(), os.Args[0], "-test.run=^TestReplicaInChild$")
		child.Env, child.Stderr = append(os.Environ(), replicaVariable+"="+store), os.Stderr
		_, err := child.StdinPipe()
		check(b, err)
		out, err := child.StdoutPipe()
		check(b, err)
		check(b, child.Start())
		b.Cleanup(func() { _ = child.Wait() }) // it has been killed
		lines := bufio.NewReader(out)
		url, _ := lines.ReadString('\n')
		if !strings.HasPrefix(url, "http://") {
			rest, _ := io.ReadAll(lines)
			b.Fatalf("a replica did not start: %s%s", url, rest)
		}
		replicas = append(replicas, strings.TrimSpace(url))
	}
	return replicas
}

// cpuTime is that of all replicas, without PostgreSQL's own.
func (replicas cluster) cpuTime(b *testing.B) (total time.Duration) {
	for _, url := range replicas {
		var used time.Duration
		c := lightClient{url: url, http: http.DefaultClient}
		check(b, c.post(b.Context(), "/cpu", nil, &used))
		total += used
	}
	return total
}

// clients returns new clients, spread over the replicas, that have pulled once.
func (replicas cluster) clients(b *testing.B, name string, n int) []*lightClient {
	clients := make([]*lightClient, n)
	for i := range clients {
		own := &http.Client{Transport: &http.Transport{}}
		b.Cleanup(own.CloseIdleConnections)
		clients[i] = &lightClient{url: replicas[i%len(replicas)], http: own, group: fmt.Sprint(name, i)}
	}
	check(b, together(clients, func(c *lightClient) error { return c.pull(b.Context()) }))
	return clients
}

type counter struct {
	Count int `json:"count"`
}

func increment(ctx context.Context, tx mutate.Tx, key string) error {
	var row counter
	if err := tx.Get(ctx, "counters", key, &row); err != nil && !errors.Is(err, mutate.ErrNotFound) {
		return err
	}
	row.Count++
	return tx.Put(ctx, "counters", key, row)
}

// TestReplicaInChild prints its URL, and serves until its input ends.
func TestReplicaInChild(t *testing.T) {
	place := os.Getenv(replicaVariable)
	if place == "" {
		t.Skip("the authority's benchmarks spawn it")
	}
	store := authority.SQLite(place)
	if strings.Contains(place, "://") {
		store = postgres.Store(place)
	}
	server, err := authority.Open(t.Context(), store, authority.Config{
		Authenticate: authority.Anonymous,
		Mutators:     []mutate.Mutator{mutate.Define("increment", increment)},
		Default:      authority.Tables("counters"),
	})
	check(t, err)
	routes := http.NewServeMux()
	routes.Handle("/", server)
	routes.HandleFunc("/cpu", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, int64(cpuTime())) })
	web := httptest.NewServer(routes)
	defer web.Close()
	fmt.Println(web.URL)
	_, err = io.Copy(io.Discard, os.Stdin)
	check(t, errors.Join(err, server.Close()))
}

// A lightClient speaks the protocol over connections of its own, and keeps only the counter.
type lightClient struct {
	url, group        string
	http              *http.Client
	cookie            json.RawMessage
	pushed, confirmed int64
	counter
}

func (c *lightClient) request(ctx context.Context, method, path string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s: %s", path, response.Status), response.Body.Close())
	}
	return response.Body, nil
}

func (c *lightClient) post(ctx context.Context, path string, request, response any) error {
	text, _ := json.Marshal(request) // the protocol's messages always do
	body, err := c.request(ctx, http.MethodPost, path, bytes.NewReader(text))
	if err != nil {
		return err
	}
	defer body.Close()
	if text, err = io.ReadAll(body); err != nil {
		return err
	}
	return json.Unmarshal(text, response)
}

func (c *lightClient) push(ctx context.Context) error {
	c.pushed++
	mutations := []wire.Mutation{{ClientID: c.group, ID: c.pushed, Name: "increment", Args: json.RawMessage(`"all"`)}}
	var failure wire.Failure
	err := c.post(ctx, wire.PushPath, wire.PushRequest{PushVersion: wire.Version, ClientGroupID: c.group, Mutations: mutations}, &failure)
	if failure.Error != "" {
		return fmt.Errorf("a push failed: %+v", failure)
	}
	return err
}

func (c *lightClient) pull(ctx context.Context) error {
	var got wire.PullResponse
	if err := c.post(ctx, wire.PullPath, wire.PullRequest{PullVersion: wire.Version, ClientGroupID: c.group, Cookie: c.cookie}, &got); err != nil {
		return err
	}
	if c.cookie != nil && len(got.Patch) > 1 || got.Cookie == nil || got.Refusals != nil {
		return fmt.Errorf("%s pulled %+v", c.group, got)
	}
	c.cookie, c.confirmed = got.Cookie, max(c.confirmed, got.LastMutationIDChanges[c.group])
	for _, op := range got.Patch {
		if op.Op == wire.OpPut && op.Key == wire.JoinKey("counters", "all") {
			return json.Unmarshal(op.Value, &c.counter)
		}
	}
	return nil
}

// follow pulls at each poke, and calls changed when the counter has. It ends only by failing.
func (c *lightClient) follow(ctx context.Context, changed func()) error {
	stream, err := c.request(ctx, http.MethodGet, wire.PokePath, nil)
	if err != nil {
		return err
	}
	defer stream.Close()
	lines := bufio.NewScanner(stream)
	for lines.Scan() {
		if lines.Text() != "data: poke" {
			continue
		}
		before := c.Count
		if err := c.pull(ctx); err != nil {
			return err
		}
		if c.Count != before {
			changed()
		}
	}
	return errors.Join(io.ErrUnexpectedEOF, lines.Err())
}
