package electric_test

import (
	"testing"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
	"github.com/claimcache/claimcache/source/sourcetest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	onDemand := conformanceHarness(source.OnDemand)
	onDemand.Lacks = map[sourcetest.Capability]string{sourcetest.Subscriptions: "one log serves every subset"}
	harnesses := []sourcetest.Harness{conformanceHarness(source.Eager), onDemand, conformanceHarness(source.Progressive)}
	sourcetest.CheckTable(t, "../../docs/adapters.md", harnesses...)
	sourcetest.Run(t, harnesses...)
}

func conformanceHarness(mode source.Mode) sourcetest.Harness {
	return sourcetest.Harness{Name: "electric", Mode: mode, Start: func(t testing.TB, _ *sourcetest.Gate) sourcetest.Backend {
		srv, err := electrictest.Start(electrictest.Options{ChunkBytes: 800}) // so that a snapshot takes several requests
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(srv.Close)
		if err := srv.CreateTable("t", "num int8 primary key, grp int, pos int, parent int, rev int"); err != nil {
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
	}}
}
