package cache_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A peg's Sum is a checksum of what its mutator found, so one wrong Find shows in later rows.
type peg struct {
	ID        string
	List, Pos int
	Sum       uint32
}

func (p peg) put() source.Change {
	text, _ := json.Marshal(p) // a peg always marshals
	return source.Change{Key: p.ID, Value: text}
}

// A pegMove writes one peg, then finds some, then writes another and deletes a third.
type pegMove struct {
	First, Second peg
	Delete        string
	Query         query.Query
}

func checksum(found []peg) uint32 { return crc32.ChecksumIEEE(fmt.Append(nil, found)) }

var movePegs = mutate.Define("move", func(ctx context.Context, tx mutate.Tx, m pegMove) error {
	var found []peg
	if err := tx.Put(ctx, "", m.First.ID, m.First); err != nil {
		return err
	}
	if err := tx.Find(ctx, m.Query, &found); err != nil {
		return err
	}
	m.Second.Sum = checksum(found)
	if err := tx.Put(ctx, "", m.Second.ID, m.Second); err != nil {
		return err
	}
	return tx.Delete(ctx, "", m.Delete)
})

type pegModel map[string]peg

func (pegs pegModel) find(q query.Query) (found []peg) {
	var rows []querymodel.Row
	for id, p := range pegs {
		rows = append(rows, querymodel.Row{Key: id, Value: p.put().Value})
	}
	for _, row := range querymodel.Find(rows, q) {
		found = append(found, pegs[row.Key])
	}
	return found
}

func (pegs pegModel) move(m pegMove) {
	pegs[m.First.ID] = m.First
	m.Second.Sum = checksum(pegs.find(m.Query))
	pegs[m.Second.ID] = m.Second
	delete(pegs, m.Delete)
}

// The outbox spans several steps of a rebase, with a stretch between them that needs none.
func TestARebaseFindsRowsAsEarlierMutationsLeaveThemAndReadsEachOnce(t *testing.T) {
	t.Parallel()
	const statementsEach = 30
	mutations, keys := racetest.Size(900, 480), racetest.Size(200, 50)
	random := rand.New(rand.NewPCG(1, 2))
	anyPeg := func() peg {
		return peg{ID: fmt.Sprint(random.IntN(keys)), List: random.IntN(4), Pos: random.IntN(20)}
	}
	var server enginetest.Server
	model := pegModel{}
	for range keys {
		p := anyPeg()
		model[p.ID] = p
		server.Commit(p.put())
	}

	var statements atomic.Int64
	tap := cache.Connector(sqltap.Connector(func(_ context.Context, _ sqltap.Statement, run func() error) error {
		statements.Add(1)
		return run()
	}))
	offline := cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	})
	ctx, db := enginetest.Context(t), enginetest.Open(t, enginetest.Path(t), tap)
	run := sure(db.Sync(ctx, "pegs", enginetest.Source{Server: &server}, cache.Mutators(movePegs), offline))(t)
	sure(cache.View[peg](run).Count(ctx, query.All()))(t)

	var replay []func()
	for i := range mutations {
		m := pegMove{First: anyPeg(), Second: anyPeg(), Delete: anyPeg().ID}
		list := query.Eq("List", m.First.List)
		m.Query = []query.Query{
			list.OrderByDesc("Pos").Limit(1), list.Where(query.Eq("Pos", m.Second.Pos)), query.Gt("Pos", 17).OrderBy("List").Offset(2).Limit(3),
			list.OrderBy("Pos").After(query.Position{Values: []query.Value{sure(query.ValueOf(9))(t)}}.Cursor()).Limit(2),
		}[random.IntN(4)]
		call, step := movePegs.With(m), func() { model.move(m) }
		if i == 0 || i > 200 && i < 400 { // the first has been sent, so it is not run again
			call, step = mutate.Delete("", m.Delete), func() { delete(model, m.Delete) }
		}
		sure(run.Mutate(ctx, call))(t)
		replay = append(replay, step)
	}

	// One commit, so one rebase.
	var changes []source.Change
	for id, p := range model {
		p.Pos, p.Sum = 19-p.Pos, 1
		model[id], changes = p, append(changes, p.put())
	}
	for _, step := range replay {
		step()
	}
	want := slices.SortedFunc(maps.Values(model), func(a, b peg) int { return cmp.Compare(a.ID, b.ID) })
	statements.Store(0)
	server.Commit(changes...)
	for got, err := range cache.View[peg](run).Watch(ctx, query.All()) {
		if err != nil {
			t.Fatalf("the rows never became the model's: %v", err)
		}
		if slices.Equal(got, want) {
			break
		}
	}

	if n := statements.Load() / int64(mutations); n > statementsEach {
		t.Errorf("the rebase ran %d statements for each mutation", n)
	}
}

func TestARebaseKeepsApartOrdersThatDifferOnlyInTheirNulls(t *testing.T) {
	t.Parallel()
	type task struct {
		ID  string
		Due *int
	}
	pick := mutate.Define("pick", func(ctx context.Context, tx mutate.Tx, nullsLast bool) error {
		q := query.All().OrderBy("Due").NullsFirst()
		if nullsLast {
			q = query.All().OrderBy("Due").NullsLast()
		}
		var found []task
		if err := tx.Find(ctx, q.Limit(1), &found); err != nil {
			return err
		}
		return tx.Put(ctx, "picks", fmt.Sprint(nullsLast), task{ID: found[0].ID})
	})
	offline := cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	})
	var server enginetest.Server
	server.Commit(source.Change{Key: "a", Value: []byte(`{"ID":"a"}`)}, source.Change{Key: "b", Value: []byte(`{"ID":"b","Due":0}`)})
	ctx, db := enginetest.Context(t), enginetest.Open(t, enginetest.Path(t))
	run := sure(db.Sync(ctx, "tasks", enginetest.Source{Server: &server}, cache.Mutators(pick), offline))(t)
	for _, call := range []mutate.Call{mutate.Insert("", "x", task{"x", nil}), mutate.Insert("", "y", task{"y", new(1)}), pick.With(false), pick.With(true)} {
		sure(run.Mutate(ctx, call))(t)
	}

	server.Commit(source.Change{Op: source.Delete, Key: "a"}, source.Change{Op: source.Delete, Key: "b"})
	if err := run.WaitFresh(ctx); err != nil {
		t.Fatal(err)
	}
	if picks := sure(cache.View[task](run).From("picks").Find(ctx, query.All()))(t); !slices.Equal(picks, []task{{ID: "x"}, {ID: "y"}}) {
		t.Fatalf("law AtomicRebase violated: with nulls first and then last, the mutators have picked %v", picks)
	}
}
