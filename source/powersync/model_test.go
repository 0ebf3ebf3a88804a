package powersync_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/source/powersync"
)

// visible is what buckets mean: of the PUTs that nothing later in their own bucket undoes,
// each row shows the last.
func visible(buckets map[string]*bucket) string {
	latest := map[string]op{}
	for _, b := range buckets {
		for i, o := range b.ops {
			undone := slices.ContainsFunc(b.ops[i+1:], func(later op) bool {
				return later.Kind == "CLEAR" || later.Key == o.Key && later.Subkey == o.Subkey
			})
			if o.Kind == "PUT" && !undone && o.ID > latest[o.Key].ID {
				latest[o.Key] = o
			}
		}
	}
	var words []string
	for _, key := range slices.Sorted(maps.Keys(latest)) {
		words = append(words, "todos/"+strings.Split(*latest[key].Row, `"`)[3])
	}
	return strings.Join(words, " ")
}

func TestRandomOperationsMatchTheirMeaning(t *testing.T) {
	r, c := started(t, powersync.Service{})
	c.whole()
	random, buckets := rand.New(rand.NewPCG(1, 2)), map[string]*bucket{}
	for id := 1; id <= 1000; id++ {
		name, row := fmt.Sprint(random.IntN(3)), fmt.Sprintf("todos/%d/%d", random.IntN(3), random.IntN(2))
		if buckets[name] == nil {
			buckets[name] = newBucket(name)
		}
		switch b, n := buckets[name], random.IntN(20); {
		case n == 0:
			delete(buckets, name)
			c.send(leave(name))
		case n == 1:
			b = newBucket(name, op{ID: id, Kind: "CLEAR"}.summed())
			buckets[name] = b
			c.send(diff(b), b.data())
		case n < 9:
			c.send(diff(b.add(remove(id, row))), b.data())
		default:
			c.send(diff(b.add(put(id, row, fmt.Sprint(random.IntN(3))))), b.data())
		}
		if want := visible(buckets); random.IntN(4) == 0 && want != r.rows {
			c.send(complete)
			r.shows(want)
		}
	}
}
