package cache_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A probeReport is what a probe has found, stored where no generated query looks.
type probeReport struct {
	Found [][]probeMark `json:"found"`
}

// A commit runs again only the mutators whose reads it may have changed. So here each commit changes
// one row, and each mutator has one query: nothing else makes up for a read that was noted too narrowly.
func TestAPendingFindFollowsEachRowThatTheServerChanges(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t)
	r.push.Shut()
	db := r.open().DB
	seeded.Check(t, func(t *rapid.T) {
		ok := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		r.NextRound()
		marks := 0
		write := func(op source.Op, row querymodel.Row) source.Change {
			marks++
			return source.Change{Op: op, Table: row.Table, Key: row.Key, Value: marked(row.Value, marks)}
		}
		server, base := &enginetest.Server{}, probeModel{}
		commit := func(c source.Change) {
			base.write(c)
			server.Commit(c)
		}
		rows := rapid.SliceOfN(querymodel.AnyRow(), 8, 12).Draw(t, "rows")
		for _, row := range rows {
			commit(write(source.Put, row))
		}
		probes := make([]probe, 4)
		for i := range probes {
			probes[i].queries = []query.Query{windowedQuery().Draw(t, "query")}
			if rapid.IntRange(0, 3).Draw(t, "writes") == 3 {
				op := rapid.SampledFrom([]source.Op{source.Patch, source.Put, source.Delete}).Draw(t, "op")
				probes[i].writes = []source.Change{write(op, querymodel.AnyRow().Draw(t, "own row"))}
			}
		}
		report := mutate.Define("report", func(ctx context.Context, tx mutate.Tx, i int) error {
			found, err := probes[i].run(ctx, tx)
			return errors.Join(err, tx.Put(ctx, "reports", string(rune('a'+i)), probeReport{found}))
		})

		run, err := db.Sync(r.Ctx, "rows", enginetest.Source{Server: server}, cache.Mutators(report), r.api(noReceipt))
		ok(err)
		defer func() { ok(errors.Join(run.Close(), db.Drop(r.Ctx, "rows", cache.Force()))) }()
		ok(run.WaitReady(r.Ctx))
		_, err = run.Mutate(r.Ctx, mutate.Delete("", "the one that is sent"))
		ok(err)
		for i := range probes {
			_, err := run.Mutate(r.Ctx, report.With(i))
			ok(err)
		}

		for _, row := range rows {
			op := rapid.SampledFrom([]source.Op{source.Put, source.Put, source.Delete}).Draw(t, "op")
			if rapid.Bool().Draw(t, "moves") {
				row.Value = querymodel.Object().Draw(t, "value")
			}
			commit(write(op, row))
			ok(run.WaitFresh(r.Ctx))
			reports, err := cache.View[probeReport](run).Find(r.Ctx, query.All().From("reports"))
			ok(err)
			checkReports(t, reports, probes, maps.Clone(base))
		}
	})
}

func checkReports(t *rapid.T, reports []probeReport, probes []probe, shown probeModel) {
	if len(reports) != len(probes) {
		t.Fatalf("%d of %d mutations show", len(reports), len(probes))
	}
	for i, p := range probes {
		for _, c := range p.writes {
			shown.write(c)
		}
		if got, want := reports[i].Found[0], shown.find(p.queries[0]); !slices.Equal(got, want) {
			t.Fatalf("law AtomicRebase violated: mutation %d shows %v, want %v", i, got, want)
		}
	}
}

// windowedQuery often has an offset and a limit that a dozen rows can fill.
func windowedQuery() *rapid.Generator[query.Query] {
	return rapid.Custom(func(t *rapid.T) query.Query {
		q := querymodel.Query().Draw(t, "query")
		if rapid.Bool().Draw(t, "windowed") {
			q = q.Offset(rapid.IntRange(0, 2).Draw(t, "offset")).Limit(rapid.IntRange(1, 2).Draw(t, "limit"))
		}
		return q
	})
}
