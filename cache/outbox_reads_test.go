package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestOutboxEffectsShowAtOnceInEveryReadAndProcess(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2}, bin{"c", 3})
	r.push.Shut()
	a, other := r.synced(r.pusher(5)), r.open()
	followed, err := other.DB.Follow(r.Ctx, "bins")
	r.OK(err)
	byN := query.Gt("n", 0).OrderBy("n")
	own, far := a.watch(a.view, byN.Limit(2)), other.watch(cache.View[bin](followed), byN.Limit(2))
	settled := a.watch(a.view.Confirmed(), byN)

	a.mutate(setBin("a", 9))
	a.mutate(mutate.Delete("", "b"))
	a.mutate(insertBin("d", 4))
	for _, from := range []cache.Readable{a.run, followed, a.DB.Peek("bins"), other.DB.Peek("bins")} {
		view := cache.View[bin](from)
		r.Same("Find", a.find(view, byN), "c=3 d=4 a=9")
		r.Same("Find, confirmed", a.find(view.Confirmed(), byN), "a=1 b=2 c=3")
		n, err := view.Count(r.Ctx, query.Gt("n", 2))
		r.OK(err)
		r.Same("Count", n, 3)
		r.Same("the pages", a.pages(view, byN.Limit(2)), "c=3 d=4 a=9")
		got, err := view.Get(r.Ctx, "a")
		r.OK(err)
		r.Same("Get", got, bin{"a", 9})
		_, err = view.Get(r.Ctx, "b")
		r.Is(err, cache.ErrNotFound)
		_, err = view.Confirmed().Get(r.Ctx, "d")
		r.Is(err, cache.ErrNotFound)
	}
	var rows []string
	for row, err := range other.DB.SQL(r.Ctx, "SELECT id, n FROM bins ORDER BY n", nil) {
		r.OK(err)
		rows = append(rows, string(row))
	}
	r.Same("SQL", strings.Join(rows, ""), `{"id":"c","n":3}{"id":"d","n":4}{"id":"a","n":9}`)
	own.reaches("c=3 d=4")
	far.reaches("c=3 d=4")

	r.push.Open(nil)
	a.awaitStates("")
	settled.reaches("c=3 d=4 a=9")
	r.Same("the confirmed watcher's first result", settled.all()[0], "a=1 b=2 c=3")
}

func (a *outboxApp) pages(view cache.Collection[bin], q query.Query) string {
	a.Helper()
	var all []bin
	for page := q; ; {
		bins, next, err := view.Page(a.Ctx, page)
		a.OK(err)
		if all = append(all, bins...); next == "" {
			return binsText(all)
		}
		page = q.After(next)
	}
}

func TestOutboxShowsInSubsetsAndWindows(t *testing.T) {
	t.Parallel()
	for _, mode := range []source.Mode{source.OnDemand, source.Progressive} {
		t.Run(string(mode), func(t *testing.T) {
			r := newOutboxRig(t, bin{"a", 1}, bin{"b", 2}, bin{"c", 3}, bin{"d", 4}, bin{"e", 5}, bin{"f", 6})
			var whole enginetest.Gate
			if mode == source.Progressive {
				whole.Shut()
			}
			r.push.Shut()
			a := r.start(enginetest.Source{Server: &r.stream, Info: source.Info{Mode: mode}, Before: func(ctx context.Context, call enginetest.Call) error {
				if call.Subset != nil {
					return nil
				}
				return whole.Pass(ctx)
			}}, r.api(txidReceipt))

			// Nothing is stored yet, and these need nothing.
			a.mutate(insertBin("z", 0))
			a.mutate(setBin("f", 60))
			got, err := a.view.Get(r.Ctx, "z")
			r.OK(err)
			r.Same("Get", got, bin{"z", 0})

			firstTwo := query.All().OrderBy("n").Limit(2)
			w := a.watch(a.view, firstTwo)
			w.reaches("z=0 a=1")
			a.mutate(mutate.Delete("", "z"))
			a.mutate(mutate.Delete("", "a"))
			r.Until("the deletes", func() bool { return strings.HasPrefix(w.all()[len(w.all())-1], "b=2") })
			r.Same("the pages", a.pages(a.view, firstTwo), "b=2 c=3 d=4 e=5 f=60")
			a.mutate(setBin("b", 20))
			r.Same("the pages", a.pages(a.view, firstTwo), "c=3 d=4 e=5 b=20 f=60")
			last := a.mutate(addToBin.With(bin{"e", 1})) // loads what it reads
			r.Same("a subset", a.find(a.view, query.Gt("n", 5)), "b=20 e=6 f=60")

			r.push.Open(nil)
			whole.Open(nil)
			a.confirmed(last)
			w.reaches("c=3 d=4")
			a.hasConfirmed("b=20 c=3 d=4 e=6 f=60")
		})
	}
}

// An overlayEdit is a put, a patch or a delete.
type overlayEdit struct {
	Op         string
	Table, Key string
	Value      json.RawMessage
}

func overlayEditsOf(rows *rapid.Generator[querymodel.Row]) *rapid.Generator[overlayEdit] {
	return rapid.Custom(func(t *rapid.T) overlayEdit {
		row := rows.Draw(t, "row")
		return overlayEdit{rapid.SampledFrom([]string{"put", "patch", "delete"}).Draw(t, "op"), row.Table, row.Key, overlayPlain(row.Value)}
	})
}

// overlayPlain sorts a row's fields and keeps one of each name, so that a model can patch it.
func overlayPlain(values ...json.RawMessage) json.RawMessage {
	fields := map[string]json.RawMessage{}
	for _, value := range values {
		if err := json.Unmarshal(value, &fields); err != nil {
			panic(err)
		}
	}
	text, _ := json.Marshal(fields) // they were JSON a moment ago
	return text
}

type overlayModel map[[2]string]json.RawMessage

func (m overlayModel) after(edits []overlayEdit) overlayModel {
	m = maps.Clone(m)
	for _, e := range edits {
		switch id := [2]string{e.Table, e.Key}; {
		case e.Op == "put":
			m[id] = e.Value
		case e.Op == "delete":
			delete(m, id)
		case m[id] != nil:
			m[id] = overlayPlain(m[id], e.Value)
		}
	}
	return m
}

// changes returns those that leave the rows which some edits name as m has them.
func (m overlayModel) changes(edits []overlayEdit) (changes []source.Change) {
	for _, e := range edits {
		c := source.Change{Table: e.Table, Key: e.Key, Value: m[[2]string{e.Table, e.Key}]}
		if c.Value == nil {
			c.Op = source.Delete
		}
		changes = append(changes, c)
	}
	return changes
}

func (m overlayModel) find(q query.Query) (values []json.RawMessage) {
	var rows []querymodel.Row
	for id, value := range m {
		rows = append(rows, querymodel.Row{Table: id[0], Key: id[1], Value: value})
	}
	for _, row := range querymodel.Find(rows, q) {
		values = append(values, row.Value)
	}
	return values
}

func overlayText(values []json.RawMessage) string {
	var text strings.Builder
	for _, value := range values {
		fmt.Fprintf(&text, "%s\n", overlayPlain(value))
	}
	return text.String()
}

func applyOverlayEdits(ctx context.Context, tx mutate.Tx, edits []overlayEdit) (err error) {
	for _, e := range edits {
		switch e.Op {
		case "put":
			err = tx.Put(ctx, e.Table, e.Key, e.Value)
		case "delete":
			err = tx.Delete(ctx, e.Table, e.Key)
		default:
			err = tx.Patch(ctx, e.Table, e.Key, e.Value)
		}
		if err != nil && !errors.Is(err, mutate.ErrNotFound) {
			return err
		}
	}
	return nil
}

func TestOutboxOverlayEqualsTheModel(t *testing.T) {
	t.Parallel()
	checkOverlay(t, querymodel.Rows(), overlayEditsOf(querymodel.AnyRow()), querymodel.Query(), cache.Index("a"), cache.Index("b", "c"))
}

func TestRichQueriesSeePendingMutationsAsTheModelDoes(t *testing.T) {
	t.Parallel()
	row := rapid.Custom(func(t *rapid.T) querymodel.Row {
		return querymodel.Row{Key: fmt.Sprint(rapid.IntRange(0, 9).Draw(t, "key")), Value: querymodel.RichObject().Draw(t, "value")}
	})
	queries := rapid.OneOf(querymodel.GroupedQuery(), querymodel.RichRelatedQuery(), querymodel.RichQuery())
	checkOverlay(t, rapid.SliceOfN(row, 5, 15), overlayEditsOf(row), queries, cache.Index(query.Each("l")), cache.Index(query.Words()), cache.Index(query.Fold("s")))
}

func checkOverlay(t *testing.T, rows *rapid.Generator[[]querymodel.Row], overlayEdits *rapid.Generator[overlayEdit], anyQuery *rapid.Generator[query.Query], indexes ...cache.Option) {
	r := newOutboxRig(t)
	r.push.Shut()
	db := r.open().DB
	edit := mutate.Define("edit", applyOverlayEdits)
	seeded.Check(t, func(t *rapid.T) {
		ok := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		r.NextRound()
		server, base := &enginetest.Server{}, overlayModel{}
		commit := func(edits []overlayEdit) {
			base = base.after(edits)
			server.Commit(base.changes(edits)...)
		}
		commit([]overlayEdit{{"put", "", anchor.Key, []byte(anchor.Value)}})
		for _, row := range rows.Draw(t, "rows") {
			commit([]overlayEdit{{"put", row.Table, row.Key, overlayPlain(row.Value)}})
		}
		options := []cache.Option{r.api(noReceipt)}
		if rapid.Bool().Draw(t, "indexed") {
			options = append(options, indexes...)
		}
		run, err := db.Sync(r.Ctx, "rows", enginetest.Source{Server: server}, options...)
		ok(err)
		defer func() { ok(errors.Join(run.Close(), db.Drop(r.Ctx, "rows", cache.Force()))) }()
		ok(run.WaitReady(r.Ctx))

		view, live := cache.View[json.RawMessage](run), anyQuery.Draw(t, "live")
		next, stop := iter.Pull2(view.Watch(r.Ctx, live))
		defer stop()
		watched := "nothing yet"
		var pending []overlayEdit
		for i, edits := range rapid.SliceOfN(rapid.SliceOfN(overlayEdits, 1, 6), 1, 4).Draw(t, "steps") {
			// The first mutation may be on its way, and then is not run again: it must not depend on rows.
			if i == 0 {
				edits = slices.DeleteFunc(edits, func(e overlayEdit) bool { return e.Op == "patch" })
			}
			if i > 0 && rapid.IntRange(0, 2).Draw(t, "from the server") == 0 {
				commit(edits)
				ok(run.WaitFresh(r.Ctx))
			} else {
				pending = append(pending, edits...)
				_, err := run.Mutate(r.Ctx, edit.With(edits))
				ok(err)
			}
			shown := base.after(pending)
			r.Until("a rebase", func() bool { return overlayDiffers(r.Ctx, view, shown, query.All(), query.All().From("u")) == nil })
			queries := rapid.SliceOfN(anyQuery, 2, 2).Draw(t, "queries")
			ok(overlayDiffers(r.Ctx, view, shown, queries...))
			ok(overlayDiffers(r.Ctx, view.Confirmed(), base, queries[0]))
			if q := queries[1]; q.Group == nil && match.Relations(q) == nil { // a mutator can read no others
				ok(overlayDiffersInAMutator(r.Ctx, run, shown, overlayEdits.Draw(t, "own edit"), q))
			}
			for want := overlayText(shown.find(live)); watched != want; {
				values, err, _ := next()
				ok(err)
				watched = overlayText(values)
			}
		}
	})
}

func overlayDiffers(ctx context.Context, view cache.Collection[json.RawMessage], model overlayModel, queries ...query.Query) error {
	for _, q := range queries {
		want := model.find(q)
		found, findErr := view.Find(ctx, q)
		n, countErr := view.Count(ctx, q)
		if err := errors.Join(findErr, countErr); err != nil {
			return err
		}
		if overlayText(found) != overlayText(want) || n != len(want) {
			return fmt.Errorf("counted %d and found\n%swant\n%s", n, overlayText(found), overlayText(want))
		}
	}
	return nil
}

// overlayDiffersInAMutator reads after a write of the mutator's own, and then gives up.
func overlayDiffersInAMutator(ctx context.Context, run *cache.Run, model overlayModel, own overlayEdit, q query.Query) error {
	var found []json.RawMessage
	_, err := run.Mutate(ctx, mutate.Define("look", func(ctx context.Context, tx mutate.Tx, edits []overlayEdit) error {
		if err := errors.Join(applyOverlayEdits(ctx, tx, edits), tx.Find(ctx, q, &found)); err != nil {
			return err
		}
		return errDepotDown
	}).With([]overlayEdit{own}))
	if !errors.Is(err, errDepotDown) {
		return fmt.Errorf("the mutator ended with %w", err)
	}
	if want := model.after([]overlayEdit{own}).find(q); overlayText(found) != overlayText(want) {
		return fmt.Errorf("the mutator found\n%swant\n%s", overlayText(found), overlayText(want))
	}
	return nil
}
