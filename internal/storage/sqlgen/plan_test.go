package sqlgen_test

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/storage/sqlgen"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
)

func after(q query.Query, row string) query.Query {
	return q.After(querymodel.Position(querymodel.Row{Key: "k", Value: []byte(row)}, q.Order).Cursor())
}

var search = regexp.MustCompile(`^SEARCH rows_7 USING (?:COVERING )?INDEX (\w+) \(tbl=\?(?: AND )?(.*)\)$`)

// explain shortens SQLite's plan to its seeks, as index(constraints), and its sorts.
func (s *store) explain(t *testing.T, text string, args []any) string {
	names := map[string]string{"rows_7_key": "key"}
	for _, ix := range s.indexes {
		names[strings.Split(sqlgen.CreateIndex(table, ix), `"`)[1]] = strings.Trim(fmt.Sprint(ix.Fields), "[]")
	}
	rows, err := s.Query("EXPLAIN QUERY PLAN "+text, args...)
	check(t, err)
	defer rows.Close()
	var steps []string
	for rows.Next() {
		var skip int
		var step string
		check(t, rows.Scan(&skip, &skip, &skip, &step))
		switch m := search.FindStringSubmatch(step); {
		case m != nil:
			steps = append(steps, names[m[1]]+"("+strings.NewReplacer("<expr>", "", "?", "", " AND ", " ").Replace(m[2])+")")
		case strings.HasSuffix(step, "(rowid=?)"):
			steps = append(steps, "rowid")
		case step == "USE TEMP B-TREE FOR ORDER BY":
			steps = append(steps, "sort")
		case strings.HasSuffix(step, "OF ORDER BY"):
			steps = append(steps, "sort ties")
		case strings.Contains(step, table):
			steps = append(steps, step)
		}
	}
	check(t, rows.Err())
	return strings.Join(steps, ", ")
}

func TestPlans(t *testing.T) {
	s := open(t)
	s.fill(t, nil, on("a"), on("b", "c"), on("o.x"), on("q'\"\x00"))
	noon, byA := time.Date(2024, 2, 29, 12, 0, 0, 5e8, time.UTC), query.All().OrderBy("a")
	many := strings.Fields("a b c d e f g h i j k")
	for name, c := range map[string]struct {
		q    query.Query
		want string
	}{
		"all":                     {query.All(), "key()"},
		"no index":                {query.Eq("z", 1), "SCAN rows_7, sort"},
		"no index, limited":       {query.Eq("z", 1).Limit(5), "key()"},
		"no index, named table":   {query.Eq("z", 1).From("t"), "key()"},
		"second field alone":      {query.Eq("c", 1).Limit(5), "key()"},
		"key":                     {query.ByKey("k").Where(query.Eq("a", 1)).OrderBy("b"), "key(key=)"},
		"keys":                    {query.ByKey("j", "k"), "key(key=)"},
		"many keys":               {query.ByKey(many...).Limit(5), "key(key=)"},
		"many keys, cursor":       {after(query.ByKey(many...), `{}`), "key(key=)"},
		"eq":                      {query.Eq("a", 1).Limit(5), "a(=)"},
		"eq in a table":           {query.Eq("a", true).From("t"), "a(=)"},
		"nested":                  {query.Eq("o.x", "s"), "o.x(=)"},
		"odd name":                {query.Eq("q'\"\x00", 1), "q'\"\x00(=)"},
		"null":                    {query.IsNull("a"), "a(=)"},
		"in":                      {query.In("a", 1, 2, 3), "a(=), sort"},
		"long in":                 {query.In("a", many...), "a(=), sort"},
		"in, ordered":             {query.In("a", 1, 2, 3).OrderBy("a"), "a(=)"},
		"or of eq":                {query.Or(query.Eq("a", 1), query.Eq("a", 2)), "a(=), sort"},
		"range":                   {query.Gt("a", 1).Limit(5), "a(> <), sort"},
		"range below":             {query.Lt("a", 1), "a(<), sort"},
		"range, ordered":          {query.Gte("a", "x").OrderBy("a"), "a(> <)"},
		"time":                    {query.Eq("a", noon), "a(=), sort"},
		"time range":              {query.Gt("a", noon).Where(query.Lte("a", noon.Add(time.Hour))).OrderBy("a"), "a(> <)"},
		"like":                    {query.Like("a", "x%y"), "a(> <), sort"},
		"like without a prefix":   {query.Like("a", "%y").Limit(5), "key()"},
		"not equal":               {query.Not(query.Eq("a", 1)).Limit(5), "key()"},
		"composite":               {query.Eq("c", 1).Where(query.Eq("b", 1)).Where(query.Eq("a", 1)), "b c(= =)"},
		"composite prefix":        {query.Eq("b", 1), "b c(=), sort"},
		"composite range":         {query.Eq("b", 1).Where(query.Lt("c", 5)).OrderBy("c"), "b c(= <)"},
		"composite order":         {query.Eq("b", 1).OrderBy("b").OrderBy("c"), "b c(=)"},
		"eq beats order":          {query.Eq("b", 1).OrderBy("a").Limit(5), "b c(=), sort"},
		"order":                   {byA.Limit(5), "a()"},
		"descending":              {query.All().OrderByDesc("a"), "a(), sort ties"},
		"descending, limited":     {query.All().OrderByDesc("a").Limit(5), "a(=), a(>), a(> <), a(>), sort ties, a(=)"},
		"order of two":            {query.All().OrderBy("b").OrderBy("c"), "b c()"},
		"cursor":                  {after(query.All(), `{}`).Limit(5), "key(key>)"},
		"cursor, eq":              {after(query.Eq("a", 1), `{}`).Limit(5), "a(= key>)"},
		"cursor, order":           {after(byA, `{"a":1}`).Limit(5), "a(= key>), a(>)"},
		"cursor at null":          {after(byA, `{}`).Limit(5), "a(= key>), a(>)"},
		"cursor, descending":      {after(query.All().OrderByDesc("a"), `{"a":1}`).Limit(5), "a(= key>), a(=), a(<), a(<), a(<), sort ties, a(=)"},
		"cursor, descending span": {after(query.Gt("a", 0).OrderByDesc("a"), `{"a":1}`).Limit(5), "a(= key>), a(=), a(> <), a(> <), a(> <), sort ties"},
		"cursor, composite":       {after(query.Eq("b", 1).OrderBy("c"), `{"c":1}`).Limit(5), "b c(= = key>), b c(= >)"},
		"cursor, order of two":    {after(query.All().OrderBy("b").OrderBy("c"), `{"b":1,"c":1}`).Limit(5), "b c(= = key>), b c(= >), b c(>)"},
		"or of two indexes":       {query.Or(query.Eq("a", 1), query.Gt("b", 1)), "rowid, a(=), b c(> <), sort"},
		"or with a scan":          {query.Or(query.Eq("a", 1), query.Eq("z", 1)).Limit(5), "key()"},
		"null or a value":         {query.Or(query.Eq("a", 1), query.IsNull("a")), "rowid, a(=), a(=), sort"},
	} {
		t.Run(name, func(t *testing.T) {
			text, args := sqlgen.Select(table, s.indexes, c.q)
			if got := s.explain(t, text, args); got != c.want {
				t.Errorf("the plan is %q, want %q\n%s", got, c.want, text)
			}
		})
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

func TestCountSeeksAndDoesNotSort(t *testing.T) {
	s := open(t)
	s.fill(t, nil, on("a"))
	text, args := sqlgen.Count(table, s.indexes, query.Gt("a", 1).OrderBy("b").Limit(5))
	if got := s.explain(t, text, args); got != "a(> <)" {
		t.Errorf("the plan is %q", got)
	}
}

func TestValuesAreNotInTheText(t *testing.T) {
	text := func(n int, word string) string {
		q := query.And(query.Eq("a", word), query.Gt("b", n), query.In("c", n, n+1, n+2), query.Like("d", word+"_"))
		q = after(q.From(word).OrderBy("b").Offset(n).Limit(n), fmt.Sprintf(`{"b":%d}`, n+1))
		sql, _ := sqlgen.Select(table, []sqlgen.Index{on("a", "b")}, q)
		return sql
	}
	if a, b := text(1, "x"), text(50, "'; DROP TABLE rows_7; --"); a != b {
		t.Errorf("one shape has two texts:\n%s\n%s", a, b)
	}
}

// An existing file's index serves only a query that repeats its expression.
func TestIndexTextIsStable(t *testing.T) {
	const want = `CREATE INDEX IF NOT EXISTS "rows_7_a10bc93cda7796aa" ON "rows_7"(tbl, CASE json_type(value, '$."a"."b"')` +
		` WHEN 'false' THEN x'00' WHEN 'true' THEN x'01' WHEN 'array' THEN x'02' WHEN 'object' THEN x'02'` +
		` ELSE json_extract(value, '$."a"."b"') END, key)`
	if got := sqlgen.CreateIndex(table, on("a.b")); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestTheLargestQueriesRun(t *testing.T) {
	racetest.Skip(t, "it has one goroutine")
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
