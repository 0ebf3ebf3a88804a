package electric_test

import (
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/adaptertest"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/sourcetest"
)

const conformanceColumns = "num int8 primary key, grp int, pos int, parent int, rev int"

func TestConformance(t *testing.T) {
	harnesses := conformanceHarnesses(startImitation)
	adaptertest.Conform(t, harnesses...)
}

func conformanceHarnesses(start func(testing.TB, source.Mode) sourcetest.Backend) (all []sourcetest.Harness) {
	for _, mode := range []source.Mode{source.Eager, source.OnDemand, source.Progressive} {
		h := sourcetest.Harness{Name: "electric", Mode: mode}
		h.Start = func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend { return start(t, mode) }
		if mode == source.OnDemand {
			h.Lacks = map[sourcetest.Capability]string{sourcetest.Subscriptions: "one log serves every subset"}
		}
		all = append(all, h)
	}
	return all
}

func startImitation(t testing.TB, mode source.Mode) sourcetest.Backend {
	srv, err := electrictest.Start(electrictest.Options{ChunkBytes: 800}) // so that a snapshot takes several requests
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(srv.Close)
	if err := srv.CreateTable("t", conformanceColumns); err != nil {
		t.Fatal(err)
	}
	columns := func(r sourcetest.Row) electrictest.Row {
		return electrictest.Row{"num": r.Num, "grp": r.Group, "pos": r.Pos, "parent": r.Parent, "rev": r.Rev}
	}
	receipt := func(txid uint64, err error) (source.Receipt, error) { return source.Receipt{Transaction: txid}, err }
	return sourcetest.Backend{
		Source: electric.Shape{URL: srv.URL, Table: "t", Mode: mode},
		Insert: func(r sourcetest.Row) (source.Receipt, error) { return receipt(srv.Insert("t", columns(r))) },
		Update: func(r sourcetest.Row) (source.Receipt, error) { return receipt(srv.Update("t", columns(r), r.Num)) },
		Delete: func(r sourcetest.Row) (source.Receipt, error) { return receipt(srv.Delete("t", r.Num)) },
		Reset:  func() error { srv.MustRefetch(); return nil },
	}
}
