package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestEveryReadOfARichQueryAgreesWithTheModel(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	c := r.claim(cache.Index("b"), cache.Index(query.Tuple("b", "a")))
	view := cache.View[json.RawMessage](c)
	seeded.Check(t, func(t *rapid.T) {
		rows := querymodel.RichRows().Draw(t, "rows")
		var changes []source.Change
		for _, row := range rows {
			changes = append(changes, source.Change{Key: row.Key, Value: row.Value})
		}
		r.load(c, changes...)
		q := rapid.OneOf(querymodel.RichRelatedQuery(), querymodel.GroupedQuery()).Draw(t, "query")
		same := func(read string, q query.Query, got []json.RawMessage, err error) {
			var want []string
			for _, row := range querymodel.Find(rows, q) {
				want = append(want, string(row.Value))
			}
			if n, countErr := view.Count(r.Ctx, q); errors.Join(err, countErr) != nil || n != len(want) || fmt.Sprint(rawTexts(got)) != fmt.Sprint(want) {
				t.Fatalf("%s(%s) gave %s, %v, and counts %d, %v\nwant %s", read, queryTexts(q), got, err, n, countErr, want)
			}
		}
		got, err := view.Find(r.Ctx, q)
		same("Find", q, got, err)

		q.Skip, q.Take, got = 0, nil, nil
		for cursor, more := query.Cursor(""), true; more && err == nil; more = cursor != "" {
			var page []json.RawMessage
			page, cursor, err = view.Page(r.Ctx, q.After(cursor).Limit(4))
			got = append(got, page...)
		}
		same("Page", q, got, err)
	})
}

func TestAnInclusiveStartHasTheCursorsOwnRow(t *testing.T) {
	r := newRig(t)
	view, q := cache.View[keyedRow](r.load(r.claim(), keyed("a", "b", "c")...)), query.All().OrderByDesc("k").Limit(2)
	_, cursor, err := view.Page(r.Ctx, q)
	r.OK(err)
	r.Same("the rows", sure(view.Find(r.Ctx, q.At(cursor)))(t), "[{b} {a}]")
}

func TestQueriesThatWouldBeNonsenseAreRefused(t *testing.T) {
	on := query.On("a", "", "b")
	for want, q := range map[string]query.Query{
		"field of included rows":   query.Eq("r.a", 1).Include("r", on),
		"only a table and a":       query.Exists(on.Select(query.All().Limit(1))),
		"only by their own":        query.All().GroupBy("a").OrderBy("b"),
		"have one name":            query.All().GroupBy("a").Count("a"),
		"cannot have joins":        query.All().Join("r", on).Count("n"),
		"only begin an index":      query.Eq(query.Each("a"), 1),
		"needs a Search":           query.Or(query.Search("a")).Ranked(),
		"after an OrderBy":         query.All().NullsLast(),
		"past the limit of 1000":   query.Search(strings.Repeat("a", 1001)),
		"on both sides or on":      query.Exists(query.On(query.Fold("a"), "", "b")),
		"a Tuple of as many":       query.All().Join("r", on.Through(query.On("a", "", query.Tuple("a", "b")))),
		"nest the relation":        query.All().Join("r", on).Join("s", query.On("r.a", "", "b")),
		"of included rows; filter": query.Exists(query.On("r.a", "", "b")).Include("r", on),
		"Tuple only relates":       query.All().OrderBy(query.Tuple("a", "b")),
		"takes conditions only":    query.Not(query.All().Count("n")),
		"a junction takes only a":  query.All().Join("r", on.Through(on.Select(query.All().OrderBy("a")))),
	} {
		if err := q.Validate(); !errors.Is(err, query.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestAReadThatNamesNoTableListsThem(t *testing.T) {
	r := newRig(t)
	named := keyed("a")
	named[0].Table = "items"
	c := r.load(r.claim())
	run := sure(r.DB.Follow(r.Ctx, "todos"))(t)
	view := cache.View[keyedRow](run)
	r.Same("the rows of an empty collection", r.count(run, query.All()), 0)
	early := pullLoop(t, view.Watch(r.Ctx, query.All()))
	early.next()
	r.commit(c, named...)
	_, earlyErr, _ := early.pull()
	_, _, pageErr := view.Page(r.Ctx, query.All().Limit(1))
	_, watchErr, _ := pullLoop(t, view.Watch(r.Ctx, query.All())).pull()
	for _, err := range []error{
		errOnly(view.Find(r.Ctx, query.All())), errOnly(view.Get(r.Ctx, "a")), errOnly(view.Count(r.Ctx, query.All())), pageErr, watchErr, earlyErr,
		errOnly(view.Find(r.Ctx, query.All().Count("n"))),
		errOnly(view.From("items").Find(r.Ctx, query.All().Include("r", query.On("k", "", "k")))),
	} {
		r.Is(err, cache.ErrNoTable)
		r.Same("it lists the tables", strings.Contains(fmt.Sprint(err), `["items"]`), true)
	}
	r.Same("with a table", len(sure(view.From("items").Find(r.Ctx, query.Exists(query.OnTable("k", "items", "k"))))(t)), 1)
}

func TestOnDemandOnlyTheSourceKnowsThatTheDefaultTableIsEmpty(t *testing.T) {
	for _, mixed := range []bool{true, false} {
		r := newRig(t)
		rows := []source.Change{{Table: "items", Key: "a", Value: []byte(`{"k":"a"}`)}}
		if mixed {
			rows = append(rows, keyed("b")...)
		}
		view := cache.View[keyedRow](r.cards(rows...).sync("cards", streamedCards).Run)
		r.Same("the named table", sure(view.From("items").Find(r.Ctx, query.All()))(t), "[{a}]")
		_, err := view.Find(r.Ctx, query.Eq("k", "none"))
		r.Same(fmt.Sprint("no table: ", err), []bool{err == nil, errors.Is(err, cache.ErrNoTable)}, fmt.Sprint([]bool{mixed, !mixed}))
	}
}

func TestOnDemandTheDefaultTableIsNotEmptyForLosingItsFirstRow(t *testing.T) {
	r := newRig(t)
	run := r.cards(append(keyed("b", "c"), source.Change{Table: "items", Key: "a", Value: []byte(`{"k":"a"}`)})...).sync("cards", streamedCards)
	view := cache.View[keyedRow](run.Run)
	sure(view.From("items").Find(r.Ctx, query.All()))(t)
	sure(view.Find(r.Ctx, query.Eq("k", "none")))(t)
	run.commit(source.Change{Op: source.Delete, Key: "b"})
	r.OK(errOnly(view.Find(r.Ctx, query.Eq("k", "none"))))
}

func TestARowThatDoesNotDecodeIsNamedAndALiveQueryGoesOn(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("a")...)
	view := cache.View[keyedRow](sure(r.DB.Follow(r.Ctx, "todos"))(t))
	rows, diffs := pullLoop(t, view.Watch(r.Ctx, query.All())), pullLoop(t, view.Diffs(r.Ctx, query.All()))
	rows.next()
	diffs.next()
	r.commit(c, append(keyed("b"), enginetest.Put("bad", `{"k":1}`), source.Change{Op: source.Delete, Key: "a"})...)
	_, watchErr, _ := rows.pull()
	_, diffsErr, _ := diffs.pull()
	for _, err := range []error{watchErr, diffsErr, errOnly(view.Get(r.Ctx, "bad")), errOnly(view.Find(r.Ctx, query.All())), errOnly(view.Find(r.Ctx, query.All().Limit(9)))} {
		undecoded, ok := errors.AsType[*cache.DecodeError](err)
		r.Same(fmt.Sprint(err), ok && undecoded.Key == "bad", true)
	}
	r.commit(c, keyed("bad")...)
	r.Same("the rows", rows.next(), "[{b} {bad}]")
	r.Same("the differences", diffs.next(), "[{left a {a} {}} {entered b {} {b}} {entered bad {} {bad}}]")
}

func TestDifferencesThatWaitedForARowToDecodeComeInOrderAndWithTheirMoves(t *testing.T) {
	r := newRig(t)
	ranked := func(key string, k any, rank int) source.Change {
		return enginetest.Put(key, string(sure(json.Marshal(map[string]any{"k": k, "rank": rank}))(t)))
	}
	c := r.load(r.claim(), ranked("a", "a", 1), ranked("b", "b", 2), ranked("c", "c", 3), ranked("d", "d", 4))
	view := cache.View[keyedRow](sure(r.DB.Follow(r.Ctx, "todos"))(t))
	q := query.All().OrderBy("rank").Include("rank", query.On("none", "", "k")) // so a new rank leaves a result as it was
	diffs := pullLoop(t, view.Diffs(r.Ctx, q))
	diffs.next()
	r.commit(c, ranked("bad", 1, 9), ranked("a", "a", 7), enginetest.Delete("d"), ranked("b", "other", 2))
	_ = diffs.failure()
	r.commit(c, ranked("bad", "bad", 9), ranked("e", "e", 0), enginetest.Delete("c"), ranked("b", "b", 2))
	r.Same("the differences", diffs.next(), "[{left c {c} {}} {left d {d} {}} {entered e {} {e}} {updated a {a} {a}} {entered bad {} {bad}}]")
}

func TestAJoinIsCountedWithoutItsResultsAndEndsWithItsContext(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	view := cache.View[keyedRow](r.load(r.claim(), padded(1000, 1, "x")...))
	on := query.On("pad", "", "pad")
	cube := query.All().Join("r", on).Join("s", on)
	r.Same("the count", sure(view.Count(r.Ctx, cube))(t), 1000*1000*1000)

	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	scans := 0
	ctx = enginetest.WithHook(ctx, func(s sqltap.Statement, run func() error) error {
		if s.Selects("stored_rows") {
			scans++
		}
		if scans == 3 { // a billion results are next
			go cancel()
		}
		return run()
	})
	r.Is(errOnly(view.Find(ctx, cube)), context.Canceled)
}

func TestALiveTotalReadsOnlyTheRowsThatChange(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	c := r.load(r.claim(), padded(50, 1, "x")...)
	type total struct{ Rows, Sum, Min int }
	scans := 0
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		if s.ReadsColumn("stored_rows", "key") { // a read by key knows the key
			scans++
		}
		return run()
	})
	q := query.All().Count("Rows").Sum("Sum", "n").Min("Min", "n")
	totals := pullLoop(t, cache.View[total](sure(r.DB.Follow(r.Ctx, "todos"))(t)).Watch(ctx, q))
	r.Same("the first", totals.next(), "[{50 1225 0}]")
	r.commit(c, numbered("00049", 50)) // the file does not log old values yet
	r.Same("the second", totals.next(), "[{50 1226 0}]")
	scans = 0
	for i, sum := 0, 1226; i < 8; i++ {
		r.Same("scans", scans, 0)
		r.commit(c, source.Change{Op: source.Delete, Key: fmt.Sprintf("%05d", i)})
		sum -= i
		r.Same("after a deletion", totals.next(), fmt.Sprint([]total{{49 - i, sum, i + 1}}))
	}
	r.Same("scans once the least values have all left", scans, 1)
}

func TestAGroupHasOnlyValuesThatItsRowsHave(t *testing.T) {
	r := newRig(t)
	view := cache.View[json.RawMessage](r.load(r.claim(),
		enginetest.Put("a", `{"due":"2024-05-01","at":"9999-12-31T23:59:59-05:00","labels":["bug"]}`), enginetest.Put("b", `{"due":"2024-05-01T00:00:00Z"}`)))
	groups := sure(view.Find(r.Ctx, query.All().GroupBy("due").Count("n").Max("last", "at")))(t)
	r.Same("the groups", rawTexts(groups), `[{"due":"2024-05-01","n":2,"last":"9999-12-31T23:59:59-05:00"}]`)
	r.Is(errOnly(view.Find(r.Ctx, query.All().GroupBy("labels").Count("n"))), query.ErrInvalid)
}

func TestTheFirstResultsOfAJoinAreMadeWithoutTheRest(t *testing.T) {
	r := newRig(t)
	view := cache.View[keyedRow](r.load(r.claim(), padded(1000, 1, "x")...))
	on := query.On("pad", "", "pad")
	r.Same("results of a row that has a billion", len(sure(view.Find(r.Ctx, query.All().Join("r", on).Join("s", on).Join("t", on).Limit(3)))(t)), 3)
}
