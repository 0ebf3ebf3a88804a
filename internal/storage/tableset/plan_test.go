package tableset_test

import (
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/query"
)

func after(q query.Query, row string) query.Query {
	return q.After(querymodel.Position(querymodel.Row{Key: "k", Value: []byte(row)}, q.Order).Cursor())
}

// grid returns 4,000 rows. Each has its own n, 40 share an a, 1,000 share a b and 10 share a b and a c.
func grid(table string) (rows []querymodel.Row) {
	for i := range 4000 {
		value := fmt.Appendf(nil, `{"n":%d,"a":%d,"b":%d,"c":%d,"s":"w%d","o":{"x":%d},"z":%d,"l":[%d,%d]}`, i, i%100, i%4, i/40, i, i, i%2, i%100, i%200)
		rows = append(rows, querymodel.Row{Table: table, Key: fmt.Sprint("k", i*2003%4000), Value: value})
	}
	return rows
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func TestASearchReadsFewRowsBesideThoseThatItGives(t *testing.T) {
	s := open(t)
	rows := append(grid(""), grid("t")...)
	only := on("z")
	only.Table = new("t")
	s.fill(t, rows, on("a"), on("n"), on("b", "c"), on("s"), on("o.x"), only, on(query.Each("l"), "n"), on(query.Words("s", "t")), on(query.Fold("s")))
	byA, byBC := query.All().OrderBy("a"), query.All().OrderBy("b").OrderBy("c")
	for name, c := range map[string]struct {
		q    query.Query
		most int
	}{
		"all, limited":          {query.All().Limit(5), 5},
		"offset":                {query.All().OrderBy("n").Offset(3000).Limit(5), 5},
		"offset over a gap":     {query.Or(query.Lt("n", 10), query.Gt("n", 20)).OrderBy("n").Offset(3000).Limit(5), 6},
		"no index, limited":     {query.Eq("z", 1).Limit(5), 20},
		"index of one table":    {query.Eq("z", 7).From("t"), 0},
		"keys":                  {query.ByKey("k1", "k2", "none").Where(query.Eq("z", 1)).OrderBy("b"), 2},
		"eq":                    {query.Eq("a", 1), 40},
		"eq, limited":           {query.Eq("a", 1).Limit(5), 5},
		"eq in a table":         {query.Eq("a", 1).From("t"), 40},
		"nested":                {query.Eq("o.x", 7), 1},
		"null":                  {query.IsNull("a"), 0},
		"in":                    {query.In("a", 1, 2, 3), 120},
		"in, limited":           {query.In("a", 1, 2, 3).Limit(5), 15},
		"in, ordered":           {query.In("a", 1, 2, 3).OrderBy("a").Limit(5), 5},
		"in, by the next field": {query.In("b", 1, 2).OrderBy("c").Limit(5), 10},
		"two long lists":        {query.In("b", upTo(70)...).Where(query.In("c", append(upTo(170)[99:], 0)...)), 4000},
		"contains":              {query.Contains("l", 7), 40},
		"contains any":          {query.Contains("l", 7, 107), 120}, // an entry and a row for each
		"contains, ordered":     {query.Contains("l", 7).OrderByDesc("n").Limit(5), 6},
		"search":                {query.Search("W777 ", "s").Ranked().Limit(20), 1},
		"search as you type":    {query.Search("w399", "s"), 22},
		"common, ordered":       {query.Search("w", "s").OrderByDesc("n").Offset(2).Limit(5), 10},
		"common, with ties":     {after(query.Search("w", "s").OrderBy("a").OrderByDesc("z"), `{"a":7,"z":1}`).Limit(30), 130},
		"common, but last":      {query.Gt("n", 2999).OrderBy("o.x").Limit(5), 1500},
		"rare, ordered":         {query.Eq("a", 99).OrderByDesc("s").Limit(6), 42},
		"folded":                {query.Eq(query.Fold("s"), "W7"), 1},
		"folded order":          {query.All().OrderBy(query.Fold("s")).Limit(5), 5},
		"nulls last":            {query.All().OrderBy("n").NullsLast().Limit(5), 6},
		"range":                 {query.Gt("n", 3989), 10},
		"range, ordered":        {query.Gte("a", 50).OrderBy("a").Limit(5), 5},
		"like":                  {query.Like("s", "w39_9"), 111},
		"composite":             {query.Eq("c", 1).Where(query.Eq("b", 1)).Where(query.Eq("a", 41)), 10},
		"composite range":       {query.Eq("b", 1).Where(query.Lt("c", 5)), 50},
		"composite order":       {query.Eq("b", 1).OrderBy("b").OrderBy("c").Limit(5), 5},
		"order":                 {byA.Limit(5), 5},
		"order, then no index":  {byA.OrderBy("z").Limit(5), 80},
		"descending":            {query.All().OrderByDesc("n").Limit(5), 6},
		"descending, many ties": {query.All().OrderByDesc("b").OrderBy("c").Limit(5), 40},
		"both descending":       {query.All().OrderByDesc("b").OrderByDesc("c").Limit(5), 50},
		"cursor":                {after(query.All(), `{}`).Limit(5), 5},
		"cursor, order":         {after(byA, `{"a":50}`).Limit(5), 5},
		"cursor, descending":    {after(query.All().OrderByDesc("a"), `{"a":50}`).Limit(5), 5},
		"cursor, order of two":  {after(byBC, `{"b":1,"c":50}`).Limit(15), 15},
		"or of two indexes":     {query.Or(query.Eq("a", 1), query.Lt("n", 10)), 50},
		"null or a value":       {query.Or(query.Eq("a", 1), query.IsNull("a")), 40},
	} {
		s.read.rows, s.read.statements = 0, 0
		got := keys(s.find(t, c.q))
		if want := keys(querymodel.Find(rows, c.q)); got != want || s.read.rows > c.most || s.read.statements > 300 {
			t.Errorf("%s: read %d rows, of at most %d, for\n%.200s\nwant\n%.200s", name, s.read.rows, c.most, got, want)
		}
	}
	s.read.rows = 0
	if n := s.count(t, query.Gt("a", 49).OrderBy("z")); n != 2000 || s.read.rows != 1 {
		t.Errorf("a count by index gave %d from %d rows", n, s.read.rows)
	}
}

func TestARowIsNotReadAgainForEachOfItsWords(t *testing.T) {
	s := open(t)
	text := "w" + strings.ReplaceAll(strings.Trim(fmt.Sprint(upTo(500)), "[]"), " ", " w")
	s.fill(t, []querymodel.Row{{Key: "log", Value: fmt.Appendf(nil, `{"t":%q}`, text)}}, on(query.Words("t")))
	s.read.statements = 0
	if got := s.find(t, query.Search("w", "t")); len(got) != 1 || s.read.statements > 5 {
		t.Errorf("found %d rows with %d statements", len(got), s.read.statements)
	}
}

func TestAnIndexThatIsBeingBuiltIsNotRead(t *testing.T) {
	s := open(t)
	s.fill(t, grid(""))
	s.declare([]tableset.Index{{Fields: on("a").Fields, Building: true}})
	if n := s.count(t, query.Eq("a", 1)); n != 40 {
		t.Errorf("got %d rows", n)
	}
}

func TestASortThatOutgrowsMemory(t *testing.T) {
	s := open(t)
	var rows []querymodel.Row
	for i := range 300 {
		rows = append(rows, querymodel.Row{Key: fmt.Sprint(i), Value: fmt.Appendf(nil, `{"a":%d,"pad":"%050000d"}`, i*7%150, 0)})
	}
	s.fill(t, rows)
	for _, q := range []query.Query{query.All().OrderByDesc("a"), query.All().OrderBy("a").Offset(5).Limit(120)} {
		if got, want := keys(s.find(t, q)), keys(querymodel.Find(rows, q)); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
	}
}

func TestNotKeyKeepsKeysThatSortBeforeNumbers(t *testing.T) {
	s := open(t)
	s.fill(t, []querymodel.Row{{Key: "!", Value: []byte("{}")}, {Key: "k", Value: []byte("{}")}})
	if got := keys(s.find(t, query.Not(query.ByKey("k")))); got != "!" {
		t.Errorf("got %q", got)
	}
}

func TestASeekDoesNotStandForTheWholeFilter(t *testing.T) {
	s := open(t)
	var rows []querymodel.Row
	for _, n := range []string{"1", "2", "3"} {
		rows = append(rows, querymodel.Row{Key: n, Value: []byte(`{"a":` + n + "}")})
	}
	s.fill(t, rows, on("a"))
	if got := keys(s.find(t, query.Or(query.Lt("a", 2), query.Gt("a", 2)))); got != "1 3" {
		t.Errorf("a range with a gap finds %q", got)
	}
	outside := query.Gt("a", 2).OrderBy("a")
	outside.Start = new(querymodel.Position(querymodel.Row{Value: rows[0].Value}, outside.Order))
	if got := keys(s.find(t, outside)); got != "3" {
		t.Errorf("a cursor from outside the range finds %q", got)
	}
}

func TestTheLargestQueriesRun(t *testing.T) {
	s := open(t)
	s.fill(t, []querymodel.Row{{Key: "1", Value: []byte(`{"a":7,"f7":7,"s":"x"}`)}, {Key: "k2", Value: []byte(`{"a":-1}`)}}, on("a"))
	numbers, texts := make([]int, 100_000), make([]string, 100_000)
	for i := range numbers {
		numbers[i], texts[i] = i, fmt.Sprint(i)
	}
	wide := make([]query.Query, 1999)
	for i := range wide {
		wide[i] = query.In(fmt.Sprint("f", i), numbers[:8]...)
	}
	deep, ordered := query.Eq("a", 7), query.All()
	for i := range 31 {
		deep = query.Or(query.Eq("z", i), query.And(query.IsNull("y"), deep))
		ordered = ordered.OrderByDesc(fmt.Sprint("f", i))
	}
	for name, c := range map[string]struct {
		q    query.Query
		want string
	}{
		"in":      {query.In("a", numbers...), "1"},
		"not in":  {query.Not(query.In("a", numbers...)), "k2"},
		"keys":    {query.ByKey(texts...), "1"},
		"wide":    {query.Or(wide...), "1"},
		"deep":    {deep, "1"},
		"order":   {after(ordered.OrderBy("a"), `{"f0":1}`), "1 k2"},
		"pattern": {query.Not(query.Like("s", "_"+strings.Repeat("\x00", 4095))), "1"},
		"window":  {after(query.All().OrderBy("a"), `{}`).Offset(1).Limit(math.MaxInt), "1"},
	} {
		t.Run(name, func(t *testing.T) {
			if got := keys(s.find(t, c.q)); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
