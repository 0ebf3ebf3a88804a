package rxdb_test

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/rxdb"
	"github.com/claimcache/claimcache/source/sourcetest"
)

func TestConformance(t *testing.T) {
	adaptertest.Conform(t, harnesses(startFake)...)
}

// harnesses declares the adapter, for a server that start makes.
func harnesses(start func(testing.TB) string) []sourcetest.Harness {
	return []sourcetest.Harness{{
		Name: "rxdb", Mode: source.Eager,
		Lacks: map[sourcetest.Capability]string{
			sourcetest.Resets:       "the server takes any checkpoint",
			sourcetest.Transactions: "a checkpoint names none",
		},
		Start: func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
			other := newPeer(t, start(t))
			write := func(deleted bool) func(sourcetest.Row) (source.Receipt, error) {
				return func(r sourcetest.Row) (source.Receipt, error) {
					d := doc{"id": strconv.Itoa(r.Num), "_deleted": deleted}
					if err := json.Unmarshal([]byte(encode(r)), &d); err != nil {
						return source.Receipt{}, err
					}
					return source.Receipt{}, other.overwrite(d)
				}
			}
			return sourcetest.Backend{
				Source: rxdb.Server{URL: other.url + "/all/1", PageSize: 5}, // so that a first load has pages
				Insert: write(false), Update: write(false), Delete: write(true),
			}
		},
	}}
}
