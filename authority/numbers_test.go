package authority_test

import (
	"encoding/json"
	"math"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/query"
)

func TestLongIntegersCompareExactly(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		for _, indexes := range []map[string][]string{nil, {"t": {"n"}}} {
			s := p.open(t, authority.Config{Indexes: indexes})
			write(t, s, rows{"t/a": `{"n":18446744073709551616}`, "t/b": `{"n":18446744073709551615}`, "t/c": `{"n":18446744073709551614}`})
			for want, q := range map[string]query.Query{
				"t/b":     query.Eq("n", uint64(math.MaxUint64)),
				"t/a":     query.Gt("n", uint64(math.MaxUint64)),
				"t/b t/c": query.All().OrderBy("n").Limit(2),
				"t/c":     query.ByKey("c").Join("r", query.On("n", "", "n").Select(query.All().From("t"))),
			} {
				c := newClient(t, s, "ann", "g").want(q.From("t"))
				c.pull()
				equal(t, string(marshal(q)), c.keys(), want)
			}
		}
	})
}

func TestLongDecimalsCompareExactly(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		for _, indexes := range []map[string][]string{nil, {"t": {"n"}}} {
			s := p.open(t, authority.Config{Indexes: indexes})
			write(t, s, rows{"t/a": `{"n":1.000000000000000002}`, "t/b": `{"n":1.000000000000000001}`, "t/c": `{"n":1.000000000000000000}`})
			for want, q := range map[string]query.Query{
				"t/b":     query.Eq("n", json.Number("1.000000000000000001")),
				"t/a t/b": query.Gt("n", 1),
				"t/b t/c": query.All().OrderBy("n").Limit(2),
				"t/c":     query.ByKey("c").Join("r", query.On("n", "", "n").Select(query.All().From("t"))),
			} {
				c := newClient(t, s, "ann", "g").want(q.From("t"))
				c.pull()
				equal(t, string(marshal(q)), c.keys(), want)
			}
		}
	})
}
