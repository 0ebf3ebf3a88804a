package zero_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/postgres"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
)

const storeVariable = "CLAIMCACHE_ZERO_STORE"

// TestMain also is the authority's own process, whose memory can be measured.
func TestMain(m *testing.M) {
	store := os.Getenv(storeVariable)
	if store == "" {
		m.Run()
		return
	}
	s, err := openMeasured(context.Background(), store)
	if err != nil {
		log.Fatal(err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(http.Serve(listener, handler(s)))
}

func openMeasured(ctx context.Context, store string) (*authority.Server, error) {
	config := app(false)
	config.CompoundIndexes = map[string][][]string{"issues": {{"project", "id"}}}
	if strings.Contains(store, "://") {
		return authority.Open(ctx, postgres.Store(store), config)
	}
	return authority.Open(ctx, authority.SQLite(store), config)
}

func measuredRows() (writes []write) {
	for i := range 10_000 {
		writes = append(writes, write{Table: "issues", Row: row{
			"id": float64(i), "project": fmt.Sprint("p", i%10), "title": fmt.Sprintf("Issue %d, whose title has about sixty characters in all", i),
			"due": "2027-01-01T00:00:00Z", "rank": 0.0, "open": i%3 > 0,
		}})
	}
	return writes
}

// BenchmarkServers measures each server once. Like zero-cache, it runs only where there is no network but loopback.
func BenchmarkServers(b *testing.B) {
	cluster := pgtest.Start(b, "fsync=on")
	b.Run("zero-cache", func(b *testing.B) {
		database := startUpstream(b, cluster)
		must(b, database.commit(measuredRows()))
		pgtest.Exec(b, database.url, "CREATE INDEX ON issues (project, id)")
		began := time.Now()
		cache := database.startCache()
		m := measurement{b, cache.URL, cache.PID}
		m.run(began)
		b.ReportMetric(m.fanOut(project(), func() {
			_, err := database.conn.Exec(b.Context(), "UPDATE issues SET rank = rank + 1 WHERE id = 3")
			must(b, err)
		}), "sql-to-100-ms")
	})
	for _, name := range []string{"postgres", "sqlite"} {
		b.Run(name, func(b *testing.B) {
			store := filepath.Join(b.TempDir(), "server.db")
			if name == "postgres" {
				store = cluster.NewDatabase(b)
			}
			loader, err := openMeasured(b.Context(), store)
			must(b, err)
			must(b, commitTo(b.Context(), loader, measuredRows()))
			must(b, loader.Close())
			began := time.Now()
			spawnAuthority(b, store).run(began)
		})
	}
}

func spawnAuthority(b *testing.B, store string) measurement {
	self, err := os.Executable()
	must(b, err)
	cmd := exec.CommandContext(b.Context(), self)
	cmd.Env, cmd.Stderr = append(os.Environ(), storeVariable+"="+store), os.Stderr
	stdout, err := cmd.StdoutPipe()
	must(b, err)
	must(b, cmd.Start())
	b.Cleanup(func() { _ = cmd.Wait() })
	address, err := bufio.NewReader(stdout).ReadString('\n')
	must(b, err)
	return measurement{b, "http://" + strings.TrimSpace(address), cmd.Process.Pid}
}

type measurement struct {
	b   *testing.B
	url string
	pid int
}

// project has 1,000 rows.
func project() spec {
	return spec{Table: "issues", Where: &condition{Op: "=", Column: "project", Value: "p3"}}
}

func (m measurement) run(began time.Time) {
	m.hydrate(project()).Close()
	m.b.ReportMetric(0, "ns/op")
	m.b.ReportMetric(time.Since(began).Seconds()*1000, "start-ms")
	m.b.ReportMetric(m.megabytes(), "idle-MB")
	m.b.ReportMetric(median(func() {
		tab := m.hydrate(project())
		if tab.Close(); len(tab.Rows) != 1000 {
			m.b.Fatalf("%d rows have come", len(tab.Rows))
		}
	}), "hydrate-ms")

	writer := m.hydrate(spec{Table: "marks"})
	defer writer.Close()
	pushed := int64(0)
	mutate := func() {
		must(m.b, writer.Until(m.b.Context(), func() bool { return writer.Applied[writer.Client] == pushed }))
		pushed++
		must(m.b, writer.Push(m.b.Context(), zerowire.Mutation{ID: pushed, Name: "bump", Args: []json.RawMessage{[]byte(`{"id":3}`)}}))
	}
	window := project()
	window.Limit = new(50)
	m.b.ReportMetric(m.fanOut(window, mutate), "window-to-100-ms")
	m.b.ReportMetric(m.fanOut(project(), mutate), "write-to-100-ms")
}

func (m measurement) hydrate(q spec) *zerotest.Tab {
	tab := &zerotest.Tab{URL: m.url, Group: rand.Text(), Client: rand.Text(), User: "ann", Token: "ann:" + admin, Schema: clientSchema()}
	must(m.b, tab.Connect(m.b.Context(), zerotest.Put("q", "any", 0, q)))
	must(m.b, tab.Until(m.b.Context(), func() bool { return tab.Got["q"] }))
	return tab
}

// fanOut returns the time from a write until 100 clients have it, each in a group of its own.
func (m measurement) fanOut(q spec, write func()) float64 {
	var tabs []*zerotest.Tab
	for range 100 {
		tabs = append(tabs, m.hydrate(q))
		defer tabs[len(tabs)-1].Close()
	}
	rank := func(tab *zerotest.Tab) int64 { return gjson.GetBytes(tab.Rows["issues/[3]"], "rank").Int() }
	took := median(func() {
		next := rank(tabs[0]) + 1
		write()
		var all errgroup.Group
		for _, tab := range tabs {
			all.Go(func() error { return tab.Until(m.b.Context(), func() bool { return rank(tab) == next }) })
		}
		must(m.b, all.Wait())
	})
	if q.Limit == nil {
		m.b.ReportMetric(m.megabytes(), "loaded-MB")
	}
	return took
}

// median returns the milliseconds of 31 runs, after 10 to warm up.
func median(run func()) float64 {
	var times []time.Duration
	for range 41 {
		began := time.Now()
		run()
		times = append(times, time.Since(began))
	}
	slices.Sort(times[10:])
	return times[25].Seconds() * 1000
}

// megabytes returns the resident memory of the server's processes. A page that they share counts once.
func (m measurement) megabytes() (total float64) {
	for pids := []string{strconv.Itoa(m.pid)}; len(pids) > 0; pids = pids[1:] {
		rollup, err := os.ReadFile(filepath.Join("/proc", pids[0], "smaps_rollup"))
		must(m.b, err)
		_, line, _ := strings.Cut(string(rollup), "\nPss:")
		var kilobytes float64
		_, err = fmt.Sscan(line, &kilobytes)
		must(m.b, err)
		total += kilobytes / 1024
		pids = append(pids, childrenOf(pids[0])...)
	}
	return total
}

func childrenOf(pid string) (children []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		status, _ := os.ReadFile(file) // the process may have ended
		if strings.Contains(string(status), "\nPPid:\t"+pid+"\n") {
			children = append(children, filepath.Base(filepath.Dir(file)))
		}
	}
	return children
}
