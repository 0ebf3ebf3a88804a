package cache_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

type timedRow struct {
	K    string     `json:"k"`
	With []keyedRow `json:"with"`
}

func putTimed(key, at string) source.Change {
	return enginetest.Put(key, fmt.Sprintf(`{"k":%q,"at":%q}`, key, at))
}

func timedRows() []source.Change {
	return []source.Change{
		putTimed("a", "2024-03-01T00:00:00.52Z"), putTimed("b", "2024-03-01T00:00:00.5Z"), putTimed("c", "2024-03-01T00:00:00Z"),
		putTimed("d", "2024-02-29T19:00:00-05:00"), putTimed("e", "2024-03-01T01:00:00+02:00"),
	}
}

func TestTimesCompareAndPageByInstant(t *testing.T) {
	t.Parallel()
	for _, options := range [][]cache.Option{nil, {cache.Index("at")}} {
		r := newRig(t)
		rows := cache.View[keyedRow](r.load(r.claim(options...), timedRows()...))
		for want, q := range map[string]query.Query{
			"[{c} {d}]":             query.Eq("at", time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)),
			"[{e}]":                 query.Lt("at", "2024-03"),
			"[{a} {b} {c} {e}]":     query.Like("at", "2024-03%"),
			"[{d}]":                 query.Like("at", "2024-02-29T19:00:00-05:00"),
			"[{a} {b} {c} {d} {e}]": query.All().OrderByDesc("at"),
		} {
			r.Same(want, fmt.Sprint(sure(rows.Find(r.Ctx, q))(t)), want)
		}
		var pages []any
		for cursor := query.Cursor(""); len(pages) == 0 || cursor != ""; {
			page, next, err := rows.Page(r.Ctx, query.All().OrderBy("at").Limit(2).After(cursor))
			r.OK(err)
			pages, cursor = append(pages, page), next
		}
		r.Same("the pages", fmt.Sprint(pages), "[[{e} {c}] [{d} {b}] [{a}]]")
	}
}

func TestALiveRelationGoesByInstantAndAKeyByItsText(t *testing.T) {
	t.Parallel()
	const midnight, elsewhere = "2024-03-01T00:00:00Z", "2024-02-29T19:00:00-05:00"
	r, server := newRig(t), &enginetest.Server{}
	server.Commit(putTimed("a", "2024-03-01"), putTimed("b", elsewhere), putTimed(midnight, ""))
	c := sure(r.DB.Sync(r.Ctx, "rows", enginetest.Source{Server: server}, cache.Index("k")))(t)
	r.Same("rows under another spelling of a key", r.count(c, query.ByKey(elsewhere)), 0)

	loop := pullLoop(t, cache.View[timedRow](c).Watch(r.Ctx, query.ByKey("a", "b").Include("with", query.On("at", "", "k"))))
	r.Same("at first", fmt.Sprint(loop.next()), fmt.Sprintf("[{a [{%[1]s}]} {b [{%[1]s}]}]", midnight))
	server.Commit(putTimed(elsewhere, ""))
	r.Same("with a second key", fmt.Sprint(loop.next()), fmt.Sprintf("[{a [{%[1]s} {%[2]s}]} {b [{%[1]s} {%[2]s}]}]", elsewhere, midnight))
	server.Commit(putTimed("a", "2024-03-02"), source.Change{Op: source.Delete, Key: midnight})
	r.Same("once one row has left", fmt.Sprint(loop.next()), fmt.Sprintf("[{a []} {b [{%s}]}]", elsewhere))
}

func TestAMutatorThatFoundATimeRunsAgainForAnotherSpellingOfIt(t *testing.T) {
	t.Parallel()
	r, server := newOutboxRig(t), &enginetest.Server{}
	r.push.Shut()
	server.Commit(putTimed("a", "2024-03-01"))
	tally := mutate.Define("tally", func(ctx context.Context, tx mutate.Tx, at string) error {
		var found []keyedRow
		if err := tx.Find(ctx, query.Eq("at", at), &found); err != nil {
			return err
		}
		return tx.Put(ctx, "", "tally", keyedRow{fmt.Sprint(found)})
	})
	run := sure(r.open().DB.Sync(r.Ctx, "rows", enginetest.Source{Server: server}, r.api(noReceipt)))(t)
	r.OK(run.WaitReady(r.Ctx))
	// The first mutation may be on its way, and then is not run again.
	sure(run.Mutate(r.Ctx, mutate.Insert("", "b", map[string]string{"k": "b", "at": "2024-03-01T02:00:00+02:00"})))(t)
	sure(run.Mutate(r.Ctx, tally.With("2024-03-01T00:00:00Z")))(t)
	shown := func() string { return sure(cache.View[keyedRow](run).Get(r.Ctx, "tally"))(t).K }
	r.Same("the tally", shown(), "[{a} {b}]")
	server.Commit(putTimed("c", "2024-02-29T19:00:00-05:00"))
	r.Until("a rebase", func() bool { return shown() == "[{a} {b} {c}]" })
}

func TestYearsBCAndAfter9999CompareByInstant(t *testing.T) {
	t.Parallel()
	for _, options := range [][]cache.Option{nil, {cache.Index("at")}} {
		r := newRig(t)
		rows := cache.View[keyedRow](r.load(r.claim(options...),
			putTimed("a", "infinity"), putTimed("b", "10000-01-01T00:00:00+00:00"), putTimed("c", "+010000-01-01T00:00:00.000Z"), putTimed("d", "1000-01-01"),
			putTimed("e", "0044-03-15 BC"), putTimed("f", "1000-01-01 00:00:00+00 BC"), putTimed("g", "-infinity")))
		for want, q := range map[string]query.Query{
			"[{d} {e} {f} {g}]":             query.Lt("at", "2026-03-01"),
			"[{b} {c}]":                     query.Eq("at", time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)),
			"[{f} {g}]":                     query.Lt("at", time.Date(-43, 1, 1, 0, 0, 0, 0, time.UTC)),
			"[{b} {d} {f}]":                 query.Like("at", "1000%"),
			"[{c}]":                         query.Like("at", "+01%"),
			"[{g} {f} {e} {d} {b} {c} {a}]": query.All().OrderBy("at"),
		} {
			r.Same(want, fmt.Sprint(sure(rows.Find(r.Ctx, q))(t)), want)
		}
	}
}
