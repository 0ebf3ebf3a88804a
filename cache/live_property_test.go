package cache_test

import (
	"context"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// liveLaw says that each live result equals the model's, and that its differences rebuild it.
const liveLaw = "LiveResult"

var liveCollections = []string{"cards", "others"}

type liveHistory struct {
	Rows    [2][]liveEdit // of each collection
	Queries []string      // as JSON
	Indexed bool
	Indexes [][]string // besides that
	Steps   []liveStep
}

// A liveEdit is a put, or a delete if Value is empty.
type liveEdit struct{ Table, Key, Value string }

// anchor is a row that no history changes. Without one in the default table, a read of it could be [cache.ErrNoTable].
var anchor = liveEdit{Key: "~anchor", Value: "{}"}

type liveStep struct {
	Kind       string // commit, reset or rotation
	Collection int
	Edits      []liveEdit
}

func liveHistories() *rapid.Generator[liveHistory] {
	edit := func(row querymodel.Row) liveEdit { return liveEdit{row.Table, row.Key, string(row.Value)} }
	// Rows of few values make windows turn over and joins find partners.
	edits := rapid.Custom(func(t *rapid.T) liveEdit {
		e := edit(querymodel.AnyRow().Draw(t, "row"))
		switch small := rapid.IntRange(0, 3); small.Draw(t, "kind") {
		case 0, 1:
			value, _ := json.Marshal(map[string]int{"a": small.Draw(t, "a"), "b": small.Draw(t, "b")})
			e.Value = string(value)
		case 2:
			e.Value = ""
		}
		return e
	})
	steps := rapid.Custom(func(t *rapid.T) liveStep {
		return liveStep{
			Kind:       rapid.SampledFrom([]string{"commit", "commit", "commit", "commit", "reset", "rotation"}).Draw(t, "kind"),
			Collection: rapid.SampledFrom([]int{0, 0, 1}).Draw(t, "collection"),
			Edits:      rapid.SliceOfN(edits, 1, 5).Draw(t, "edits"),
		}
	})
	queries := rapid.OneOf(plainShapes(), querymodel.RelatedQuery("others"), querymodel.Query())
	return rapid.Custom(func(t *rapid.T) (h liveHistory) {
		for i := range h.Rows {
			h.Rows[i] = rapid.SliceOfN(edits, 10, 25).Draw(t, "rows")
		}
		h.Queries, h.Indexed = queryTexts(rapid.SliceOfN(queries, 1, 4).Draw(t, "queries")...), rapid.Bool().Draw(t, "indexed")
		h.Steps = rapid.SliceOfN(steps, 4, 10).Draw(t, "steps")
		return h
	})
}

// richHistories have arrays, search, related rows in filters and orders, and totals.
func richHistories() *rapid.Generator[liveHistory] {
	edits := rapid.Custom(func(t *rapid.T) liveEdit {
		e := liveEdit{Key: strconv.Itoa(rapid.IntRange(0, 19).Draw(t, "key"))}
		if rapid.IntRange(0, 3).Draw(t, "kind") > 0 {
			e.Value = string(querymodel.RichObject().Draw(t, "value"))
		}
		return e
	})
	queries := rapid.OneOf(querymodel.GroupedQuery("others"), querymodel.RichRelatedQuery("others"), querymodel.RichQuery())
	return rapid.Custom(func(t *rapid.T) (h liveHistory) {
		for i := range h.Rows {
			h.Rows[i] = rapid.SliceOfN(edits, 15, 30).Draw(t, "rows")
		}
		h.Queries = queryTexts(rapid.SliceOfN(queries, 3, 5).Draw(t, "queries")...)
		h.Indexes = rapid.SliceOfN(querymodel.RichIndex(), 0, 2).Draw(t, "indexes")
		for range 8 {
			kind := rapid.SampledFrom([]string{"commit", "commit", "commit", "commit", "commit", "reset", "rotation"}).Draw(t, "kind")
			h.Steps = append(h.Steps, liveStep{kind, rapid.IntRange(0, 2).Draw(t, "collection") / 2, rapid.SliceOfN(edits, 1, 5).Draw(t, "edits")})
		}
		return h
	})
}

func fixedRichHistories() []liveHistory {
	h, on := fixedLiveHistories()[0], query.On("a", "others", "b")
	h.Queries = queryTexts(query.All().GroupBy("a").Sum("n", "b").OrderByDesc("n").Limit(2), query.Not(query.Exists(on)), query.Gt("r.a", 1).Join("r", on))
	return []liveHistory{h}
}

func TestRichLiveResultsEqualTheModel(t *testing.T) {
	for name, info := range map[string]source.Info{"live.rich-eager": eagerCards, "live.rich-on-demand": streamedCards} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			campaign.Run(t, campaign.Property[liveHistory]{
				Name: name, Seed: 5, Runs: racetest.Size(8, 2), Fixed: fixedRichHistories(), Generate: richHistories(),
				Reach: campaign.Reach{States: []campaign.State{
					{Name: "commit", Min: 1}, {Name: "reset", Min: 1}, {Name: "rotation", Min: 1}, {Name: "window", Min: 1}, {Name: "relation", Min: 1},
				}},
				Check: func(t *campaign.T, h liveHistory) error { return checkLiveHistory(t, info, h) },
			})
		})
	}
}

// plainShapes generates windows with a relation, over fields that most rows have.
func plainShapes() *rapid.Generator[query.Query] {
	window := rapid.Custom(func(t *rapid.T) query.Query {
		q := rapid.SampledFrom([]query.Query{query.All(), query.Gt("b", 0), query.Lt("a", 2)}).Draw(t, "filter")
		q = q.OrderByDesc(rapid.SampledFrom([]string{"b", "a"}).Draw(t, "order")).Offset(rapid.IntRange(0, 1).Draw(t, "offset"))
		if limit := rapid.IntRange(1, 5).Draw(t, "limit"); limit < 5 {
			q = q.Limit(limit)
		}
		return q
	})
	return rapid.Custom(func(t *rapid.T) query.Query {
		q := window.Draw(t, "window")
		on := query.On("a", rapid.SampledFrom([]string{"others", ""}).Draw(t, "collection"), "b").Select(window.Draw(t, "related"))
		return rapid.SampledFrom([]query.Query{q, q.Join("r", on), q.Include("r", on), q.LeftJoin("r", on)}).Draw(t, "shape")
	})
}

func queryTexts(queries ...query.Query) (texts []string) {
	for _, q := range queries {
		text, _ := json.Marshal(q) // every valid query marshals
		texts = append(texts, string(text))
	}
	return texts
}

func fixedLiveHistories() []liveHistory {
	row := func(key, value string) liveEdit { return liveEdit{Key: key, Value: value} }
	rows := []liveEdit{row("1", `{"a":1,"b":1}`), row("2", `{"a":2,"b":2}`), row("3", `{"a":1,"b":3}`), row("4", `{"a":3,"b":4}`)}
	on := query.On("a", "others", "b")
	return []liveHistory{{
		Rows:    [2][]liveEdit{rows, rows},
		Queries: queryTexts(query.Eq("a", 1), query.All().OrderBy("b").Limit(2), query.All().Limit(2).Join("r", on), query.All().Include("r", on)),
		Steps: []liveStep{
			{"commit", 0, []liveEdit{row("1", "")}},
			{"commit", 1, []liveEdit{row("2", ""), row("1", `{"a":9,"b":1}`)}},
			{"reset", 0, []liveEdit{row("5", `{"a":1,"b":0}`)}},
			{"rotation", 0, []liveEdit{row("3", "")}},
			{"rotation", 1, []liveEdit{row("1", "")}},
		},
	}, { // the relation hides the field that the rows are ordered by, so only their order changes
		Rows:    [2][]liveEdit{rows, nil},
		Queries: queryTexts(query.All().OrderBy("b").Include("b", on)),
		Steps:   []liveStep{{"commit", 0, []liveEdit{row("1", `{"a":1,"b":9}`)}}},
	}}
}

func TestLiveResultsEqualTheModel(t *testing.T) {
	// Each minimum is one more than the fixed histories give.
	runs, states := 8, []campaign.State{
		{Name: "commit", Min: 3}, {Name: "reset", Min: 2}, {Name: "rotation", Min: 2}, {Name: "window", Min: 2}, {Name: "relation", Min: 3},
	}
	if racetest.Short() {
		runs = 2
		for i := range states {
			states[i].Min = 1
		}
	}
	for name, info := range map[string]source.Info{
		"live.eager": eagerCards, "live.on-demand": streamedCards, "live.refetch": refetchedCards, "live.progressive": progressiveCards,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			campaign.Run(t, campaign.Property[liveHistory]{
				Name: name, Seed: 3, Runs: runs, Fixed: fixedLiveHistories(), Generate: liveHistories(),
				Reach: campaign.Reach{Fixed: 2, States: states},
				Check: func(t *campaign.T, h liveHistory) error { return checkLiveHistory(t, info, h) },
			})
		})
	}
}

// A liveWorld is two collections, with the model of what their servers hold.
type liveWorld struct {
	*rig
	info  source.Info
	runs  [2]*cardRun
	model querymodel.Collections
}

func checkLiveHistory(t *campaign.T, info source.Info, h liveHistory) error {
	w := &liveWorld{rig: newRig(t, enginetest.Tapped()), info: info, model: querymodel.Collections{}}
	wholeSets := w.turnstile(func(call enginetest.Call) bool { return isPull(call) && info.Mode == source.Progressive })
	var indexes []cache.Option
	if h.Indexed {
		indexes = append(indexes, cache.Index("b"))
	}
	for _, fields := range h.Indexes {
		indexes = append(indexes, cache.Index(fields...))
	}
	for i, name := range liveCollections {
		w.runs[i] = w.cards(w.edit(i, append(slices.Clip(h.Rows[i]), anchor))...).hook(nil, wholeSets.hold).sync(name, info, indexes...)
	}
	var judges []*liveJudge
	for _, text := range h.Queries {
		var q query.Query
		w.OK(json.Unmarshal([]byte(text), &q))
		judges = append(judges, w.judge(q))
	}
	for i, step := range append([]liveStep{{}}, h.Steps...) {
		if i == 1 {
			wholeSets.open() // a progressive run's first results have come from subsets
		}
		if i > 0 {
			w.take(step)
		}
		for _, j := range judges {
			changed, err := j.check(w.model)
			if err != nil {
				return err
			}
			if changed && i > 0 {
				j.visit(t, step)
			}
		}
	}
	return nil
}

// edit changes the model, and returns the changes for the server.
func (w *liveWorld) edit(collection int, edits []liveEdit) (changes []source.Change) {
	name := liveCollections[collection]
	for _, e := range edits {
		w.model[name] = slices.DeleteFunc(w.model[name], func(r querymodel.Row) bool { return r.Table == e.Table && r.Key == e.Key })
		change := source.Change{Op: source.Delete, Table: e.Table, Key: e.Key}
		if e.Value != "" {
			change.Op, change.Value = source.Put, []byte(e.Value)
			w.model[name] = append(w.model[name], querymodel.Row{Table: e.Table, Key: e.Key, Value: []byte(e.Value)})
		}
		changes = append(changes, change)
	}
	return changes
}

func (w *liveWorld) take(step liveStep) {
	run, changes := w.runs[step.Collection], w.edit(step.Collection, step.Edits)
	switch {
	case step.Kind == "commit":
		run.commit(changes...)
	case step.Kind == "reset":
		run.server.StartOver(changes...)
		w.OK(run.Resync(w.Ctx))
	case w.info.Refetch:
		w.recoverPrivately(step.Collection)
		run.commit(changes...)
	default:
		w.distrust(run, changes)
	}
}

// distrust has the source reject the stored token, as it takes the changes.
func (w *liveWorld) distrust(run *cardRun, changes []source.Change) {
	w.OK(run.WaitFresh(w.Ctx))
	w.Clock.Jump(2 * time.Minute) // a run rests between rotations that come sooner
	before := run.status().PhysicalID
	var startedOver atomic.Bool
	run.hook(nil, func(_ context.Context, call enginetest.Call) error {
		if isPull(call) && call.Pull.Token == nil {
			startedOver.Store(true)
		}
		if isPull(call) && !startedOver.Load() {
			return source.ErrIncompatible
		}
		return nil
	})
	run.commit(changes...)
	if run.status().PhysicalID == before {
		w.Fatal("the run has not rotated")
	}
}

// recoverPrivately lets the runs' claims expire beside a warm peer, and waits for the move back.
func (w *liveWorld) recoverPrivately(collection int) {
	peer, err := w.DB.Follow(w.Ctx, liveCollections[collection], cache.Lifetime(100*24*time.Hour))
	w.OK(err)
	defer peer.Close()
	run := w.runs[collection]
	head := run.status().PhysicalID
	w.Clock.Jump(25 * time.Hour)
	w.OK(run.WaitFresh(w.Ctx))
	w.Until("the run is back on the head", func() bool { return run.status().PhysicalID == head })
}

// A liveJudge follows one query as results and as differences.
type liveJudge struct {
	world   *liveWorld
	query   query.Query
	results liveLoop[[]json.RawMessage]
	diffs   liveLoop[[]cache.Diff[json.RawMessage]]

	shown   []string          // nil before the first result
	rebuilt map[string]string // from the differences, by key
}

func (w *liveWorld) judge(q query.Query) *liveJudge {
	rows := cache.View[json.RawMessage](w.runs[0].Run)
	j := &liveJudge{world: w, query: q, results: pullLoop(w.TB, rows.Watch(w.Ctx, q)), rebuilt: map[string]string{}}
	if w.info.Refetch { // whose subsets get fresh one at a time
		j.diffs = pullLoop(w.TB, rows.Diffs(w.Ctx, q))
	} else {
		j.diffs = eagerLoop(w.rig, func(ctx context.Context) iter.Seq2[[]cache.Diff[json.RawMessage], error] {
			return rows.Diffs(ctx, q)
		})
	}
	return j
}

func rawTexts(rows []json.RawMessage) []string {
	texts := []string{}
	for _, row := range rows {
		texts = append(texts, string(row))
	}
	return texts
}

func (j *liveJudge) check(model querymodel.Collections) (changed bool, err error) {
	want := []string{}
	for _, row := range model.Find("cards", j.query) {
		want = append(want, string(row.Value))
	}
	text, _ := json.Marshal(j.query)
	if changed = j.shown == nil || !slices.Equal(j.shown, want); changed {
		if rows, err, _ := j.results.pull(); err != nil || !slices.Equal(rawTexts(rows), want) {
			return false, campaign.Violated(liveLaw, "Watch(%s) gave %s, %v; want %s", text, rows, err, want)
		}
		if err := j.rebuild(text, slices.Sorted(slices.Values(want))); err != nil {
			return false, err
		}
	}
	j.shown = want
	rows, err := cache.View[json.RawMessage](j.world.runs[0].Run).Find(j.world.Ctx, j.query)
	if err != nil || !slices.Equal(rawTexts(rows), want) {
		return false, campaign.Violated(liveLaw, "Find(%s) gave %s, %v; want %s", text, rows, err, want)
	}
	return changed, nil
}

// rebuild applies differences until they lead to want. On the way they may only trade
// rows for equal ones under other keys.
func (j *liveJudge) rebuild(text []byte, want []string) error {
	before := slices.Sorted(maps.Values(j.rebuilt))
	for first := j.shown == nil; first || !slices.Equal(before, want); first = false {
		diffs, err, ok := j.diffs.pull()
		if err != nil || !ok || len(diffs) == 0 && !first {
			return campaign.Violated(liveLaw, "Diffs(%s) gave nothing, %v; want %s", text, err, want)
		}
		for _, d := range diffs {
			if old := j.rebuilt[d.Key]; old != string(d.Old) || (old == "") != (d.Kind == cache.Entered) || (d.New == nil) != (d.Kind == cache.Left) {
				return campaign.Violated(liveLaw, "Diffs(%s) gave %s for the row %q", text, d, old)
			}
			if j.rebuilt[d.Key] = string(d.New); d.Kind == cache.Left {
				delete(j.rebuilt, d.Key)
			}
		}
		switch got := slices.Sorted(maps.Values(j.rebuilt)); {
		case slices.Equal(got, want):
			return nil
		case first || !slices.Equal(got, before):
			return campaign.Violated(liveLaw, "Diffs(%s) led to %s, want %s", text, got, want)
		}
	}
	return nil
}

func (j *liveJudge) visit(t *campaign.T, step liveStep) {
	t.Visit(step.Kind)
	if j.query.Take != nil {
		t.Visit("window")
	}
	if len(j.query.Related) > 0 {
		t.Visit("relation")
	}
}
