package zero_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/query"
)

// Each answer is the one that the client of Zero 1.11.3 gives.
func TestAPatternFitsByZerosRules(t *testing.T) {
	owners := []string{"Maße", "MASSE", "MAẞE", "ΟΔΟΣ", "οδοσ", "İl", "il", "\u212a", "k", "ᾀ", "ᾈ", "😀", "𐐀", "𐐨", "A_b", "2024-03-01T10:00:00Z"}
	tests := []struct{ op, pattern, want string }{
		{"ILIKE", "masse", "MASSE"},
		{"ILIKE", "maße", "Maße MAẞE"},
		{"ILIKE", "maß%", "Maße"},
		{"ILIKE", "%ss%", "MASSE"},
		{"ILIKE", "ma_e", "Maße MAẞE"},
		{"ILIKE", "ma__e", "MASSE"},
		{"ILIKE", "οδος", "ΟΔΟΣ"},
		{"ILIKE", "οδος%", "ΟΔΟΣ οδοσ"},
		{"ILIKE", "i\u0307l", "İl"},
		{"ILIKE", "i%", "il"},
		{"ILIKE", "K", "\u212a k"},
		{"ILIKE", "K%", "k"},
		{"ILIKE", "ᾀ%", "ᾀ"},
		{"ILIKE", "𐐀", "𐐀 𐐨"},
		{"ILIKE", "𐐀%", "𐐀"},
		{"ILIKE", "__", "İl il 😀 𐐀 𐐨"},
		{"ILIKE", `a\_B`, "A_b"},
		{"ILIKE", "2024-03-01t10:00:00z", "2024-03-01T10:00:00Z"},
		{"ILIKE", "2024-03-01t%", "2024-03-01T10:00:00Z"},
		{"LIKE", "_", "\u212a k ᾀ ᾈ"},
		{"LIKE", "__", "İl il 😀 𐐀 𐐨"},
		{"LIKE", `A\__`, "A_b"},
	}
	for _, indexes := range [][]string{nil, {"owner", query.Fold("owner")}} {
		r := start(t, sqlite(t), authority.Config{Indexes: map[string][]string{"notes": indexes}})
		r.write("notes/null", `{"id":"null"}`)
		for _, owner := range owners {
			text, _ := json.Marshal(map[string]string{"id": owner, "owner": owner})
			r.write("notes/"+owner, string(text))
		}
		ann, round := r.tab("ann", "g", "c").connect(), 0
		check := func(what string, filter query.Query, want []string) {
			round++
			ann.change(del(fmt.Sprint(round-1)), put(fmt.Sprint(round), notes().Where(filter))).until(func() bool { return ann.Got[fmt.Sprint(round)] })
			got := strings.Fields(strings.ReplaceAll(ann.keys(), "notes/", ""))
			if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Errorf("%s: got %q, want %q", what, got, want)
			}
		}
		for _, test := range tests {
			field := map[string]string{"LIKE": "owner", "ILIKE": query.Fold("owner")}[test.op]
			fit := strings.Fields(test.want)
			others := slices.DeleteFunc(slices.Clone(owners), func(owner string) bool { return slices.Contains(fit, owner) })
			check(test.op+" "+test.pattern, query.Like(field, test.pattern), fit)
			check("NOT "+test.op+" "+test.pattern, query.Not(query.Like(field, test.pattern)), others)
		}
	}
}

func TestAPermissionsPatternKeepsOurRules(t *testing.T) {
	t.Parallel()
	r := start(t, sqlite(t), authority.Config{Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
		return query.Not(query.Like(query.Fold("owner"), "%ss%")), nil
	}})
	r.note("a", "Maße")
	r.note("b", "Made")
	r.tab("ann", "g", "c").connect(put("n", notes().Where(query.Like(query.Fold("owner"), "MA_E")))).has("n", "notes/b")
}
