package match_test

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

// The property that compares Matches and Compare with the model and with SQL is in
// package tableset.

var (
	noon  = time.Date(2024, 2, 29, 12, 0, 0, 0, time.UTC)
	a1    = query.Eq("a", 1)
	b2    = query.Eq("b", 2)
	c3    = query.Eq("c", 3)
	never = query.In[int]("a")
)

func show(f query.Filter) string {
	text, _ := json.Marshal(f)
	return string(text)
}

func proves(narrow, wide query.Filter) bool {
	return match.Compile(narrow).Implies(match.Compile(wide))
}

func TestImpliesSeesNarrowerFilters(t *testing.T) {
	for name, c := range map[string][2]query.Query{
		"anything":          {a1, query.All()},
		"nothing":           {never, b2},
		"range":             {query.Gt("a", 5), query.Gte("a", 5)},
		"both ends":         {query.Gte("a", 2).Where(query.Lt("a", 3)), query.Gt("a", 1).Where(query.Lte("a", 3))},
		"fewer values":      {query.In("a", 2, 1), query.In("a", 1, 2, 3)},
		"fewer keys":        {query.ByKey("k"), query.ByKey("j", "k")},
		"eq in a list":      {a1, query.In("a", 1.0, 2)},
		"list in a range":   {query.In("a", 1, 2), query.Lte("a", 2)},
		"added condition":   {query.And(b2, c3, a1), query.And(a1, b2)},
		"branch":            {a1, query.Or(b2, a1)},
		"fewer branches":    {query.Or(query.And(a1, c3), b2), query.Or(c3, b2, a1)},
		"ranges that touch": {query.Gt("a", 0).Where(query.Lt("a", 9)), query.Or(query.Lt("a", 5), query.Gte("a", 5))},
		"not null":          {a1, query.Not(query.IsNull("a"))},
		"not equal":         {query.Not(query.In("a", 1, 2)), query.Not(a1)},
		"longer prefix":     {query.Like("a", "ab%c"), query.Like("a", "a%")},
		"eq in a pattern":   {query.Eq("a", "xyz"), query.Like("a", "%y_")},
		"same pattern":      {query.Like("a", "%y").Where(b2), query.Like("a", "%y")},
		"later time":        {query.Gte("a", noon.Add(time.Millisecond)), query.Gt("a", noon)},
		"earlier time":      {query.Lte("a", noon), query.Lt("a", noon.Add(1))},
		"a set shared out":  {query.In("a", 1, 2), query.Or(a1, query.And(query.Or(query.Eq("a", 2), b2), query.Or(query.Eq("a", 2), c3)))},
		"longer number":     {query.Like("a", "12%3"), query.Like("a", "1%")},
		"number, then text": {query.Like("a", "12-a%"), query.Like("a", "12%")},
		"month in a range":  {query.Like("a", "2024-03%"), query.Or(query.Gt("a", "2024-02"), query.Lt("a", "0001"))}, // it may be BC
		"one spelling":      {query.Like("a", "2024-02-29T13:00:00+01:00"), query.Eq("a", noon)},
		"time in a range":   {query.Eq("a", noon), query.Lte("a", noon)},
	} {
		narrow, wide := c[0].Filter, c[1].Filter
		if !proves(narrow, wide) || proves(wide, narrow) {
			t.Errorf("%s: Implies gives %v, and backwards %v", name, proves(narrow, wide), proves(wide, narrow))
		}
	}
}

func TestAPatternIsNotJudgedByTheEndOfARange(t *testing.T) {
	from, pattern := query.Gte("a", "xy").Filter, query.Like("a", "%y").Filter
	if proves(from, pattern) || match.Disjoint(query.Gte("a", "x").Filter, pattern) {
		t.Error("a range holds strings that fit and strings that do not")
	}
}

func TestAPatternIsNotJudgedByOneSpellingOfATime(t *testing.T) {
	at := query.Eq("a", "2024-02-29T12:00:00").Filter
	for _, pattern := range []string{"2024-02-29T12%", "%:00", "2024-03-01%", "%Z"} {
		if like := query.Like("a", pattern).Filter; proves(at, like) || match.Disjoint(at, like) {
			t.Errorf("the time has spellings that fit %s and spellings that do not", pattern)
		}
	}
}

// Subsets are stored under their canonical filters.
func TestCanonicalKeepsEachSpellingInTheOrderOfItsText(t *testing.T) {
	got := match.Canonical(query.In[any]("a", noon, true, "2024-02-29T13:00:00+01:00", "2024-02-29T12:30:00Z", "2024-02-29T12:00:00Z").Filter)
	want := query.In[any]("a", "2024-02-29T12:00:00Z", "2024-02-29T12:30:00Z", "2024-02-29T13:00:00+01:00", true, noon).Filter
	if show(got) != show(want) {
		t.Errorf("got  %s\nwant %s", show(got), show(want))
	}
}

// An index seeks a field's values, so they must include those of every row that is selected.
func TestMatchesAsTheModelDoesAndWithinTheValuesOfEachField(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		rows, field := querymodel.Rows().Draw(t, "rows"), query.Path{"c"}
		for _, f := range rapid.SliceOfN(querymodel.FilterOn([]query.Path{field}), 12, 12).Draw(t, "filters") {
			matcher, values := match.Compile(f), predicate.Of(f).Values(field)
			for _, row := range rows {
				r, want := &match.Row{Key: row.Key, Value: row.Value}, querymodel.Selects(f, row)
				if got := matcher.Matches(r); got != want || want && !values.Contains(r.Field(field)) {
					t.Fatalf("%s on %s: the model gives %v and Matches %v, among the values %v", show(f), row, want, got, values)
				}
			}
		}
	})
}

func TestImpliesEndsOnLargeEqualFilters(t *testing.T) {
	var branches []query.Query
	for i := range 660 {
		branches = append(branches, query.And(query.Eq("a", i), query.Eq("b", i)))
	}
	forwards := query.Or(branches...)
	slices.Reverse(branches)
	backwards := query.Or(branches...)
	// The proof may run out of steps, and the two are then known by their canonical form.
	if !proves(forwards.Filter, backwards.Filter) && !reflect.DeepEqual(match.Canonical(forwards.Filter), match.Canonical(backwards.Filter)) {
		t.Error("a filter is not known to be its equal")
	}
}

func TestDisjoint(t *testing.T) {
	for name, c := range map[string][2]query.Query{
		"values":   {a1.Where(b2), query.In("a", 2, 3).Where(c3)},
		"types":    {query.Gt("a", 1), query.Lt("a", "z")},
		"ranges":   {query.Lt("a", 1), query.Gte("a", 1)},
		"null":     {query.IsNull("a"), query.Not(a1)},
		"keys":     {query.ByKey("j"), query.ByKey("k")},
		"branches": {query.Or(a1, b2), query.And(query.Eq("a", 0), query.Eq("b", 0))},
		"times":    {query.Lte("a", noon), query.Gt("a", noon)},
		"nothing":  {never, query.All()},
		"months":   {query.Like("a", "2024-02%"), query.Like("a", "2024-03%")},
		"prefixes": {query.Like("a", "12%"), query.Like("a", "a%")},
		"spelt":    {query.ByKey("2024-02-29"), query.ByKey("2024-02-29T00:00:00")},
	} {
		if !match.Disjoint(c[0].Filter, c[1].Filter) || !match.Disjoint(c[1].Filter, c[0].Filter) {
			t.Errorf("%s: not seen to be disjoint", name)
		}
	}
}

func TestImpliesAndDisjointAreSound(t *testing.T) {
	var implied, disjoint int // verdicts that some row could have refuted
	seeded.Check(t, func(t *rapid.T) {
		rows := querymodel.Rows().Draw(t, "rows")
		filters := rapid.SliceOfN(querymodel.FilterOn(querymodel.Fields().Draw(t, "fields")), 12, 12).Draw(t, "filters")
		selects := make([]uint64, len(filters)) // a bit for each row
		for i, f := range filters {
			for bit, row := range rows {
				if querymodel.Selects(f, row) {
					selects[i] |= 1 << bit
				}
			}
		}
		for n := range len(filters) * len(filters) {
			i, j := n/len(filters), n%len(filters)
			implies, apart := proves(filters[i], filters[j]), match.Disjoint(filters[i], filters[j])
			if implies && selects[i]&^selects[j] != 0 || apart && selects[i]&selects[j] != 0 {
				t.Fatalf("%s and %s: implies %v, disjoint %v", show(filters[i]), show(filters[j]), implies, apart)
			}
			if i != j && selects[i] != 0 && selects[j] != 0 {
				implied, disjoint = implied+count(implies), disjoint+count(apart)
			}
		}
	})
	if implied == 0 || disjoint == 0 {
		t.Errorf("the property judged %d implications and %d disjoint pairs", implied, disjoint)
	}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}

func TestCanonicalKeepsMeaningAndIgnoresSpelling(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		f := querymodel.Filter().Draw(t, "filter")
		before, canonical := show(f), match.Canonical(f)
		if err := (query.Query{Filter: canonical}).Validate(); err != nil || show(f) != before {
			t.Fatalf("Canonical changed its argument or gave an invalid filter: %v", err)
		}
		for _, row := range querymodel.Rows().Draw(t, "rows") {
			if querymodel.Selects(f, row) != querymodel.Selects(canonical, row) {
				t.Fatalf("%s and %s differ on %s", before, show(canonical), row)
			}
		}
		other := respell(t, f)
		if show(match.Canonical(other)) != show(canonical) || show(match.Canonical(canonical)) != show(canonical) {
			t.Fatalf("%s and %s have two canonical forms", before, show(other))
		}
		if !match.Compile(f).Implies(match.Compile(other)) {
			t.Fatalf("%s does not imply %s", before, show(other))
		}
	})
}

// respell shuffles, repeats and nests the parts of f.
func respell(t *rapid.T, f query.Filter) query.Filter {
	operands := rapid.Permutation(f.Of).Draw(t, "operands")
	f.Of = nil
	for _, operand := range operands {
		f.Of = append(f.Of, respell(t, operand))
	}
	switch f.Op {
	case query.OpIn, query.OpKey:
		f.Values = rapid.Permutation(slices.Concat(f.Values, f.Values)).Draw(t, "values")
	case query.OpAnd, query.OpOr:
		half := len(f.Of) / 2
		f.Of = append(slices.Clone(f.Of[half:]), query.Filter{Op: f.Op, Of: f.Of})
	}
	return f
}

func TestRowReadsMoreFieldsThanItRemembers(t *testing.T) {
	fields := map[string]int{}
	for i := range 50 {
		fields[fmt.Sprint(i)] = i
	}
	value, _ := json.Marshal(fields)
	row := &match.Row{Value: value}
	for i := range 100 {
		if got := row.Field(query.Path{fmt.Sprint(i % 50)}); got.Any() != int64(i%50) {
			t.Fatalf("field %d is %s", i%50, got)
		}
	}
}

func BenchmarkThousandMatchers(b *testing.B) {
	matchers := make([]match.Matcher, 1000)
	for i := range matchers {
		matchers[i] = match.Compile(query.And(query.Eq("done", false), query.Eq("project", i)).Filter)
	}
	value := []byte(`{"id":"8f14e45f","title":"Task 52731","done":false,"project":731}`)
	b.ReportAllocs()
	for b.Loop() {
		row, matches := &match.Row{Key: "k", Value: value}, 0
		for _, m := range matchers {
			matches += count(m.Matches(row))
		}
		if matches != 1 {
			b.Fatalf("%d matches", matches)
		}
	}
}

func TestLongPatternsFitAsTheModelSays(t *testing.T) {
	piece := rapid.StringOfN(rapid.RuneFrom([]rune("aaaaaaaé__")), 15, 70, -1)
	fitted := 0
	seeded.Check(t, func(t *rapid.T) {
		pattern := piece.Draw(t, "piece")
		text := strings.ReplaceAll(pattern, "_", "é") + "a"
		if rapid.Bool().Draw(t, "spoilt") {
			text = strings.Replace(text, "a", "b", 1)
		}
		value, _ := json.Marshal(map[string]string{"s": strings.Repeat("a", rapid.IntRange(0, 80).Draw(t, "lead")) + text})
		f := query.Like("s", "%"+pattern+"%a").Filter
		want := querymodel.Selects(f, querymodel.Row{Value: value})
		if match.Compile(f).Matches(&match.Row{Value: value}) != want {
			t.Fatalf("%s on %s is not %v", pattern, value, want)
		}
		fitted += count(want)
	})
	if fitted == 0 {
		t.Error("no pattern fitted")
	}
}

func TestALongPatternGivesUpOnceItsReadHasEnded(t *testing.T) {
	ended := make(chan struct{})
	close(ended)
	value := []byte(`{"t":"` + strings.Repeat("é", 10_000) + `b"}`)
	for _, wildcards := range []int{2, 200} {
		m := match.Compile(query.Like("t", "%"+strings.Repeat("é_", wildcards)+"b%").Filter)
		if !m.Matches(&match.Row{Value: value}) || m.Matches(&match.Row{Value: value, Done: ended}) {
			t.Errorf("with %d wildcards it must reach the row's end, and only while the read goes on", wildcards)
		}
	}
}
