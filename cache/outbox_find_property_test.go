package cache_test

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A probe is one mutation: some writes, and then some Finds.
type probe struct {
	writes  []source.Change
	queries []query.Query
}

// marked gives a row a field that says which write made it, and drops repeated names.
func marked(value json.RawMessage, mark int) json.RawMessage {
	text, _ := json.Marshal(map[string]int{"mark": mark}) // a map of numbers always marshals
	return patched(value, text)
}

func patched(row, patch json.RawMessage) json.RawMessage {
	var fields map[string]json.RawMessage
	_, _ = json.Unmarshal(row, &fields), json.Unmarshal(patch, &fields) // both are objects
	text, _ := json.Marshal(fields)
	return text
}

type probeMark struct {
	Mark int `json:"mark"`
}

func (p probe) run(ctx context.Context, tx mutate.Tx) (found [][]probeMark, err error) {
	for _, c := range p.writes {
		switch c.Op {
		case source.Put:
			_ = tx.Put(ctx, c.Table, c.Key, c.Value) // a write that fails shows in what is found
		case source.Patch:
			_ = tx.Patch(ctx, c.Table, c.Key, c.Value)
		case source.Delete:
			_ = tx.Delete(ctx, c.Table, c.Key)
		}
	}
	found = make([][]probeMark, len(p.queries))
	for i, q := range p.queries {
		if err := tx.Find(ctx, q, &found[i]); err != nil {
			return nil, err
		}
	}
	return found, nil
}

type probeModel map[[2]string]querymodel.Row

func (m probeModel) write(c source.Change) {
	id := [2]string{c.Table, c.Key}
	switch old, exists := m[id]; {
	case c.Op == source.Put:
		m[id] = querymodel.Row{Table: c.Table, Key: c.Key, Value: c.Value}
	case c.Op == source.Delete:
		delete(m, id)
	case exists:
		old.Value = patched(old.Value, c.Value)
		m[id] = old
	}
}

func (m probeModel) find(q query.Query) (found []probeMark) {
	for _, row := range querymodel.Find(slices.Collect(maps.Values(m)), q) {
		var mark probeMark
		_ = json.Unmarshal(row.Value, &mark) // marked wrote it
		found = append(found, mark)
	}
	return found
}

// probeMaker draws from one seed after another.
type probeMaker struct{ seed int }

func drawn[T any](m *probeMaker, from *rapid.Generator[T]) T {
	m.seed++
	return from.Example(m.seed)
}

func (m *probeMaker) change(op source.Op) source.Change {
	row := drawn(m, querymodel.AnyRow())
	return source.Change{Op: op, Table: row.Table, Key: row.Key, Value: marked(row.Value, m.seed)}
}

func (m *probeMaker) probe() (p probe) {
	for _, op := range []source.Op{source.Put, source.Patch, source.Put, source.Delete} {
		p.writes = append(p.writes, m.change(op))
	}
	for range 8 {
		p.queries = append(p.queries, drawn(m, querymodel.Query()))
	}
	return p
}

// Rows and queries are of every kind that the model has, and the outbox spans several steps.
func TestEveryFindOfARebaseAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	const mutations = 60
	var maker probeMaker
	probes := make([]probe, mutations)
	for i := range probes {
		probes[i] = maker.probe()
	}
	var mu sync.Mutex
	got, ended := map[int][][]probeMark{}, make(chan struct{}, 2) // by a Mutate and by the rebase
	mutator := mutate.Define("probe", func(ctx context.Context, tx mutate.Tx, args bulky) error {
		found, err := probes[args.Place].run(ctx, tx)
		mu.Lock()
		defer mu.Unlock()
		if got[args.Place] = found; args.Place == mutations-1 {
			select {
			case ended <- struct{}{}:
			default:
			}
		}
		return err
	})

	var server enginetest.Server
	offline := cache.Send(func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	})
	ctx, db := enginetest.Context(t), enginetest.Open(t, enginetest.Path(t))
	run := sure(db.Sync(ctx, "rows", enginetest.Source{Server: &server}, cache.Mutators(mutator), offline))(t)
	sure(cache.View[probeMark](run).Count(ctx, query.All()))(t)
	sure(run.Mutate(ctx, mutate.Delete("", "the one that is sent")))(t)
	for i := range probes {
		sure(run.Mutate(ctx, mutator.With(bulky{i, strings.Repeat("x", 100<<10)})))(t)
	}
	for len(ended) > 0 {
		<-ended
	}

	model := probeModel{}
	var changes []source.Change
	for range 40 {
		changes = append(changes, maker.change(source.Put))
		model.write(changes[len(changes)-1])
	}
	server.Commit(changes...)
	select {
	case <-ended:
	case <-ctx.Done():
		t.Fatal("the rebase never reached the last mutation")
	}

	mu.Lock()
	defer mu.Unlock()
	rows := 0
	for i, p := range probes {
		for _, c := range p.writes {
			model.write(c)
		}
		if got[i] == nil {
			t.Fatalf("mutation %d failed", i)
		}
		for j, q := range p.queries {
			want := model.find(q)
			if rows += len(want); !slices.Equal(got[i][j], want) {
				t.Errorf("mutation %d found %v, want %v, for %+v", i, got[i][j], want, q)
			}
		}
	}
	if rows < mutations {
		t.Errorf("the queries had only %d rows", rows)
	}
}
