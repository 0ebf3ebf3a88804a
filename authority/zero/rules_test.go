package zero_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
)

type task struct {
	ID  int     `json:"id"`
	Due *string `json:"due"`
}

// byZero orders tasks as Zero does: null first, text by its bytes, and ties by the number in the key.
func byZero(desc bool) func(a, b task) int {
	text := func(t task) string {
		if t.Due == nil {
			return ""
		}
		return "x" + *t.Due
	}
	return func(a, b task) int {
		order := strings.Compare(text(a), text(b))
		if desc {
			order = -order
		}
		return cmp.Or(order, cmp.Compare(a.ID, b.ID))
	}
}

func dues() *rapid.Generator[string] {
	return rapid.OneOf(
		rapid.SampledFrom([]string{"", "2", "2024-03", "2024-03-01", "2024-03-01x", "3000", "later"}),
		rapid.Custom(func(t *rapid.T) string {
			return rapid.SampledFrom([]string{"2024-02-29", "2024-03-01", "2024-03-02", "2024-03-09", "2999-12-31"}).Draw(t, "date") +
				rapid.SampledFrom([]string{"T00:00:00", "T00:00:00.5", " 12:00:00", "T23:00:00"}).Draw(t, "time") +
				rapid.SampledFrom([]string{"", "Z", "+23:00", "-23:00"}).Draw(t, "zone")
		}))
}

func farDues() *rapid.Generator[string] {
	return rapid.SampledFrom([]string{"2024-03-01 BC", "20240-03-01T00:00", "+010000-01-01T00:00:00.000Z", "-000043-03-15T00:00:00.000Z"})
}

// The lanes in oracle/zero judge every kind of query by Zero's own engine. This needs no Node.
func TestAWindowIsRightByZerosRules(t *testing.T) {
	t.Parallel()
	t.Run("times", func(t *testing.T) { checkWindows(t, dues()) })
	t.Run("years BC and after 9999", func(t *testing.T) { checkWindows(t, rapid.OneOf(dues(), farDues())) })
	t.Run("no row has a time", func(t *testing.T) {
		checkWindows(t, rapid.SampledFrom([]string{"", "2", "2024-03", "2024-03-01x", "2024-03-01T00", "2024-03-01T9", "2024-02-30", "later"}))
	})
}

func checkWindows(t *testing.T, stored *rapid.Generator[string]) {
	rigs := []*rig{start(t, sqlite(t), authority.Config{}), start(t, sqlite(t), authority.Config{Indexes: map[string][]string{"tasks": {"due"}}})}
	tabs := []tab{rigs[0].tab("ann", "g", "c").connect(), rigs[1].tab("ann", "g", "c").connect()}
	round := 0
	seeded.Check(t, func(t *rapid.T) {
		var all []task
		var rows []string
		for _, id := range []int{-3, -20, 1, 2, 9, 10, 11, 100} {
			all = append(all, task{id, rapid.Ptr(stored, true).Draw(t, "due")})
			text, _ := json.Marshal(all[len(all)-1])
			rows = append(rows, fmt.Sprint("tasks/", id), string(text))
		}
		desc, limit := rapid.Bool().Draw(t, "desc"), rapid.IntRange(1, 4).Draw(t, "limit")
		q, want := tasks().OrderBy("due").Limit(limit), slices.SortedFunc(slices.Values(all), byZero(desc))
		q.Order[0].Desc = desc
		if at := rapid.IntRange(-3, 5).Draw(t, "cursor"); at >= 0 {
			due, _ := query.ValueOf(want[at].Due)
			q, want = q.After(query.Position{Values: []query.Value{due}, Key: query.Key(want[at].ID)}.Cursor()), want[at+1:]
		}
		if rapid.Bool().Draw(t, "filtered") {
			least := rapid.OneOf(dues(), dues(), farDues()).Draw(t, "least")
			q = q.Where(query.Gte("due", least))
			want = slices.DeleteFunc(want, func(t task) bool { return t.Due == nil || *t.Due < least })
		}
		var keys []string
		for _, task := range want[:min(limit, len(want))] {
			keys = append(keys, fmt.Sprint("tasks/", task.ID))
		}
		slices.Sort(keys)
		round++
		for _, tab := range tabs {
			tab.r.write(rows...)
			tab.change(del(fmt.Sprint(round-1)), put(fmt.Sprint(round), q)).until(func() bool { return tab.Got[fmt.Sprint(round)] })
			if got := strings.Fields(tab.keys()); !slices.Equal(slices.Sorted(slices.Values(got)), keys) {
				t.Fatal(campaign.Violated("WholeWindow", "got %v, want %v", got, keys))
			}
		}
	})
}
