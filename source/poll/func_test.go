package poll_test

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"math"
	"reflect"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

type item struct {
	ID int     `json:"id"`
	N  float64 `json:"n"`
}

func returning[T any](err error, rows ...T) poll.Func[T] {
	return poll.Func[T]{Name: "items", Key: id(), Rows: func(context.Context) ([]T, error) { return rows, err }}
}

func TestFunc(t *testing.T) {
	r, broken := newRig(t), errors.New("broken")
	r.passes(returning(nil, item{1, 0}, item{2, 0}), 2, `{"id":1,"n":0}{"id":2,"n":0}`)
	r.passes(returning(nil, item{1, 0}, item{2, 5}), 1, `{"id":1,"n":0}{"id":2,"n":5}`)

	_ = r.fails(returning(broken, item{1, 0}), broken, "items: broken")
	_ = r.fails(returning(nil, item{1, 0}, item{2, math.NaN()}), source.ErrMalformed, "row 2")
	_ = r.fails(returning(nil, &item{1, 0}, nil), source.ErrMalformed, "row 2: malformed data: a row must be an object, not null")
	_ = r.fails(returning(nil, item{1, 0}, item{1, 1}), source.ErrDuplicateKey, "row 2")
	_ = r.fails(poll.Func[item]{Name: "items", Key: id(), Stream: func(context.Context) iter.Seq2[item, error] {
		return func(yield func(item, error) bool) { _ = yield(item{9, 0}, nil) && yield(item{}, broken) }
	}}, broken, "broken")

	r.passes(returning[item](nil), 2, "")
}

func TestSubsetsAreLoadedOnceThenRefetched(t *testing.T) {
	r := newRig(t)
	var calls atomic.Int64
	run := r.start(poll.Subsets[item]{Name: "items", Key: id(), Every: time.Minute,
		Rows: func(context.Context, query.Query) ([]item, error) {
			n := float64(calls.Add(1))
			return []item{{1, n}, {2, n}, {3, n}}, nil // more than was asked for
		}})
	items, q := cache.View[item](run), query.Gte("id", 2)
	next, stop := iter.Pull2(items.Watch(t.Context(), q))
	defer stop()
	expect := func(n float64) {
		t.Helper()
		if got, err, _ := next(); err != nil || !reflect.DeepEqual(got, []item{{2, n}, {3, n}}) {
			t.Fatalf("got %v, %v; want the rows of call %v", got, err, n)
		}
	}

	expect(1)
	if n, err := items.Count(t.Context(), query.Gte("id", 3)); n != 1 || calls.Load() != 1 {
		t.Fatalf("a covered query gave %d rows after %d calls: %v", n, calls.Load(), err)
	}
	r.must(run.Invalidate(t.Context(), q))
	expect(2)
	for calls.Load() == 2 {
		r.clock.Add(time.Second)
	}
	if age := r.clock.Since(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)); age < time.Minute {
		t.Errorf("loaded again after %v", age)
	}
	expect(3)
}

func TestFailedSubsetIsReportedAndNeverEmpty(t *testing.T) {
	r, broken := newRig(t), errors.New("broken")
	run := r.start(poll.Subsets[item]{Name: "items", Key: id(),
		Rows: func(context.Context, query.Query) ([]item, error) { return nil, source.Permanent(broken) }})
	if rows, err := cache.View[item](run).Find(t.Context(), query.Eq("n", 1)); !errors.Is(err, broken) {
		t.Fatalf("got %v, %v", rows, err)
	}
}

// asked returns the filter that a function of rows of type T gets for q.
func asked[T any](t *testing.T, key []string, q query.Query) query.Filter {
	r, filters := newRig(t), make(chan query.Filter, 1)
	run := r.start(poll.Subsets[T]{Name: "items", Key: key, Rows: func(_ context.Context, subset query.Query) ([]T, error) {
		filters <- subset.Filter
		return nil, nil
	}})
	_, err := cache.View[T](run).Find(t.Context(), q)
	r.must(err)
	return <-filters
}

func TestKeysArriveAsFiltersOnTheKeyFields(t *testing.T) {
	type named struct{ Name string }
	pair := []string{"id", "n"}
	for i, c := range []struct {
		got  query.Filter
		want query.Query
	}{
		{asked[item](t, id(), query.ByKey("7")), query.Eq("id", 7)},
		{asked[named](t, []string{"Name"}, query.ByKey("7")), query.Eq("Name", "7")},
		{asked[json.RawMessage](t, id(), query.ByKey("7", "x")), query.In[any]("id", "7", 7, "x")},
		{asked[named](t, []string{"Name"}, query.ByKey("2024-02-29")), query.Eq("Name", "2024-02-29")},
		// The key "2024-02-29T00:00:00Z" is another key, though its field is equal.
		{asked[named](t, []string{"Name"}, query.Not(query.ByKey("2024-02-29"))), query.Not(query.Or())},
		{asked[item](t, pair, query.ByKey(query.Key(7, nil))), query.Or(query.And(query.Eq("id", 7), query.IsNull("n")))},
		{
			asked[item](t, pair, query.Not(query.ByKey(query.Key(nil, 1)))),
			query.Not(query.Or(query.And(query.IsNull("id"), query.Eq("n", 1), query.Not(query.IsNull("n"))))),
		},
	} {
		if !reflect.DeepEqual(c.got, c.want.Filter) {
			t.Errorf("case %d: got %+v, want %+v", i, c.got, c.want.Filter)
		}
	}
}
