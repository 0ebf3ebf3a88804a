package cache_test

import (
	"context"
	"encoding/json"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

type chore struct {
	ID    int64
	Rank  *int
	Owner struct{ Name string }
}

var chores = []source.Change{
	enginetest.Put("1", `{"id":1,"rank":2,"owner":{"name":"al"}}`),
	enginetest.Put("2", `{"id":2,"rank":1,"owner":{"name":"bo"}}`),
	enginetest.Put("3", `{"id":3,"rank":2,"owner":{"name":"al"}}`),
	enginetest.Put("4", `{"id":9007199254740993,"owner":{"name":"cy"}}`),
}

func choreIDs(rows []chore) (ids []int64) {
	for _, row := range rows {
		ids = append(ids, row.ID)
	}
	return ids
}

func TestTypedReadsAgreeFromAClaimARunAndAPeek(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), chores...)
	for _, from := range []cache.Readable{c, sure(r.DB.Follow(r.Ctx, "todos"))(t), r.DB.Peek("todos")} {
		view := cache.View[chore](from)
		r.Same("Get", sure(view.Get(r.Ctx, query.Key(4)))(t), "{9007199254740993 <nil> {cy}}")
		r.Is(errOnly(view.Get(r.Ctx, "5")), cache.ErrNotFound)
		r.Same("Find", choreIDs(sure(view.Find(r.Ctx, query.Eq("owner.name", "al")))(t)), "[1 3]")
		r.Same("Find of nothing is not nil", sure(view.Find(r.Ctx, query.Eq("id", "1")))(t) != nil, true)
		r.Same("First", sure(view.First(r.Ctx, query.Gt("rank", 0).OrderBy("rank")))(t).ID, 2)
		r.Is(errOnly(view.First(r.Ctx, query.All().Limit(0))), cache.ErrNotFound)
		r.Same("Count", []int{r.count(from, query.Not(query.Eq("rank", 1))), r.count(from, query.All().Offset(3).Limit(2))}, "[2 1]")
		r.Is(errOnly(view.Find(r.Ctx, query.All().Limit(-1))), query.ErrInvalid)

		err := errOnly(cache.View[struct{ ID string }](from).Find(r.Ctx, query.All()))
		r.Same("a row that does not fit is named", strings.Contains(fmt.Sprint(err), `\"id\":1`), true)
		r.Same("and so is what the field holds", strings.Contains(fmt.Sprint(err), "cannot unmarshal number"), true)
	}
}

func TestPagesNeitherSkipNorRepeatWhenRowsChangeBetweenThem(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), chores...)
	view, q := cache.View[chore](c), query.All().OrderBy("rank").Limit(3)
	rows, next, err := view.Page(r.Ctx, q)
	r.OK(err)
	r.Same("the first page", choreIDs(rows), "[9007199254740993 2 1]")
	r.commit(c, enginetest.Delete("1"), enginetest.Delete("2"), enginetest.Put("5", `{"id":5,"rank":7}`))
	rows, next, err = view.Page(r.Ctx, q.After(next))
	r.OK(err)
	r.Same("the last page", []any{choreIDs(rows), next == ""}, "[[3 5] true]")

	for _, invalid := range []query.Query{query.All(), q.After("nonsense")} {
		_, _, err = view.Page(r.Ctx, invalid)
		r.Is(err, query.ErrInvalid)
	}
}

func TestAllStreamsOneSnapshotInBoundedMemoryAcrossAReset(t *testing.T) {
	n := racetest.Size(120, 20)
	r := newRig(t)
	c := r.load(r.claim(), padded(n, 100_000, "x")...)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, i := heap(), 0
	for row, err := range cache.View[keyedRow](c).All(r.Ctx, query.All()) {
		r.OK(err)
		r.Same("the key", row.K, fmt.Sprintf("%05d", i))
		if i++; i == 1 {
			if grown := heap() - before; grown > 4<<20 {
				t.Errorf("the heap grew by %d bytes", grown)
			}
			r.load(c, keyed("new")...)
			r.OK(r.DB.Reclaim(r.Ctx))
		}
	}
	r.Same("rows", i, n)
	r.shows(c, "new")
}

func TestAllEndsWithItsContext(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	var got []error
	for _, err := range cache.View[json.RawMessage](r.load(r.claim(), chores...)).All(ctx, query.All()) {
		got = append(got, err)
		cancel()
	}
	r.Same("the items", got, []error{nil, context.Canceled})
}
