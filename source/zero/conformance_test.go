package zero_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/sourcetest"
	"github.com/claimcache/claimcache/source/zero"
)

func TestConformance(t *testing.T) {
	all := harnesses(func(t testing.TB, gate *sourcetest.Gate, src zero.Server, table string) sourcetest.Backend {
		f := newFake(t)
		b := f.site().backend(&network{next: gate}, tampered{Server: src}, table)
		b.Limit = func(n int) error {
			f.locked(func() { f.mostQueries = n })
			return nil
		}
		b.Refuse = func(group int, refused bool) error {
			f.locked(func() {
				f.refusedGroups[float64(group)] = refused
				f.replicate()
			})
			return nil
		}
		return b
	})
	for i := range all {
		all[i].Restricts = true
	}
	adaptertest.Conform(t, all...)
}

func harnesses(start func(t testing.TB, gate *sourcetest.Gate, src zero.Server, table string) sourcetest.Backend) []sourcetest.Harness {
	const numbers = "a poke confirms mutations by number"
	harness := func(mode source.Mode, table string, src zero.Server, lacks map[sourcetest.Capability]string) sourcetest.Harness {
		src.Keys = map[string][]string{table: keyOf(table)}
		return sourcetest.Harness{
			Name: "zero", Mode: mode, Table: table, Lacks: lacks,
			Start: func(t testing.TB, gate *sourcetest.Gate) sourcetest.Backend { return start(t, gate, src, table) },
		}
	}
	return []sourcetest.Harness{
		harness(source.Eager, "eager", zero.Server{Queries: []zero.Query{all("eager")}},
			map[sourcetest.Capability]string{sourcetest.Transactions: numbers}),
		harness(source.OnDemand, "demand", zero.Server{OnDemand: byGroup},
			map[sourcetest.Capability]string{sourcetest.Transactions: numbers, sourcetest.OrderedLoading: "a subset's query has no limit"}),
	}
}

// realClock keeps the suite's clock, which races after a fault, from timing out a server that is busy.
type realClock struct{}

func (realClock) Now() time.Time                         { return time.Now() }
func (realClock) After(d time.Duration) <-chan time.Time { return time.After(d) }

func (s site) backend(net *network, src tampered, table string) sourcetest.Backend {
	write := func(exists bool) func(item) (source.Receipt, error) {
		return func(row item) (source.Receipt, error) { return source.Receipt{}, s.write(table, row, exists) }
	}
	src.URL, src.env = s.url, func(env *source.Env) { env.Clock = realClock{} }
	return sourcetest.Backend{
		Source: src, Insert: write(true), Update: write(true), Delete: write(false),
		Options: []cache.Option{cache.HTTPClient(&http.Client{Transport: net})},
		Reset: func() error {
			groups, _ := net.seen()
			return s.purge(groups...)
		},
		Acquired: func() int {
			groups, _ := net.seen()
			return s.queries(groups[len(groups)-1])
		},
	}
}
