package main

import (
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

type issue struct {
	ID       int    `json:"id"`
	Project  int    `json:"project"`
	Priority int    `json:"priority"`
	Status   string `json:"status"`
	Title    string `json:"title"`
	Needs    []int  `json:"needs"`
}

// twins are the same issues and projects, with the same indexes, in a cache and in ordinary tables.
type twins struct {
	cache       *cache.DB
	ours, plain *sql.DB
}

const issuesOfAProject = 50

// issuesSQL makes up so many issues.
func issuesSQL(n int) string {
	return fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT %d)
		SELECT i AS id, i * 7 %% %d AS project, i %% 5 AS priority, 's' || (i %% 5) AS status,
			'The title of issue ' || i AS title, json_array(i / 2, i / 3) AS needs
		FROM n`, n, n/issuesOfAProject)
}

func openTwins(b *testing.B) (t twins) {
	var err error
	t.plain, err = sql.Open("sqlite", newPath(b))
	check(b, err)
	t.cache, err = cache.Open(b.Context(), newPath(b))
	check(b, err)
	t.ours, err = t.cache.OpenSQL(cache.Columns[issue]("issues"))
	check(b, err)
	b.Cleanup(func() { _, _, _ = t.ours.Close(), t.plain.Close(), t.cache.Close() })
	return t
}

const issueJSON = `json_object('id', id, 'project', project, 'priority', priority, 'status', status, 'title', title, 'needs', json(needs))`

// load fills a collection with the keys and values that a statement on the ordinary file selects.
func (t twins) load(b *testing.B, collection, statement string, options ...cache.Option) {
	ctx := b.Context()
	claim, err := t.cache.Claim(ctx, collection, "bench", append(options, cache.Lease(time.Hour))...)
	check(b, err)
	term, err := claim.Lead(ctx)
	check(b, err)
	reset, err := term.Reset(ctx)
	check(b, err)
	rows, err := t.plain.QueryContext(ctx, statement)
	check(b, err)
	defer rows.Close()
	var changes []source.Change
	for rows.Next() {
		var c source.Change
		check(b, rows.Scan(&c.Key, (*[]byte)(&c.Value)))
		changes = append(changes, c)
	}
	check(b, rows.Err())
	check(b, reset.Commit(ctx, cache.Commit{Changes: changes, Token: []byte("loaded")}))
}

// beside reports the CPU time of a call of each of two functions, which take turns, and their ratio.
func beside(b *testing.B, name string, calls int, base, ours func(i int)) {
	b.Run(name, func(b *testing.B) {
		base(0)
		ours(0)
		var took [2]time.Duration
		for round := 0; b.Loop(); round++ {
			for side, fn := range []func(int){base, ours} {
				began := cpuTime()
				for i := range calls {
					fn(round*calls + i)
				}
				took[side] += cpuTime() - began
			}
		}
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(milliseconds(took[0])/float64(b.N*calls), "base-cpu-ms")
		b.ReportMetric(milliseconds(took[1])/float64(b.N*calls), "sql-cpu-ms")
		b.ReportMetric(float64(took[1])/float64(took[0]), "ratio")
	})
}

// BenchmarkSQLLookups sets a lookup in SQL beside the same by Find, on a million rows.
func BenchmarkSQLLookups(b *testing.B) {
	const issues = 1_000_000
	t, ctx := openTwins(b), b.Context()
	t.load(b, "issues", `SELECT id, `+issueJSON+` FROM (`+issuesSQL(issues)+`)`, cache.Index("id"), cache.Index("project"))
	view, columns := cache.View[issue](t.cache.Peek("issues")), cache.Columns[issue]("issues")
	for _, c := range []struct {
		field string
		rows  int
	}{{"id", 1}, {"project", issuesOfAProject}} {
		statement := `SELECT * FROM issues WHERE ` + c.field + ` = ?`
		value := func(i int) int { return i * 7919 % (issues / c.rows) }
		found := func(rows []issue, err error) {
			if len(rows) != c.rows {
				b.Fatalf("got %d rows and %v, want %d", len(rows), err, c.rows)
			}
		}
		find := func(i int) { found(view.Find(ctx, query.Eq(c.field, value(i)))) }
		beside(b, c.field+"/declared", 200, find, func(i int) { found(cache.QuerySQL[issue](ctx, t.cache, statement, []any{value(i)}, columns)) })
		beside(b, c.field+"/undeclared", 200, find, func(i int) { found(cache.QuerySQL[issue](ctx, t.cache, statement, []any{value(i)})) })
	}
}

// BenchmarkSQLJoins sets joins and groupings of 100,000 rows beside the same on ordinary tables.
func BenchmarkSQLJoins(b *testing.B) {
	const issues = 100_000
	t := openTwins(b)
	_, err := t.plain.Exec(fmt.Sprintf(`PRAGMA journal_mode = wal;
		CREATE TABLE issues AS %s;
		CREATE TABLE projects AS SELECT id, 'Project ' || id AS name FROM issues LIMIT %d;
		CREATE INDEX a ON issues (id); CREATE INDEX b ON issues (project); CREATE INDEX c ON issues (priority);
		CREATE INDEX d ON projects (id)`, issuesSQL(issues), issues/issuesOfAProject))
	check(b, err)
	t.load(b, "issues", `SELECT id, `+issueJSON+` FROM issues`, cache.Index("id"), cache.Index("project"), cache.Index("priority"))
	t.load(b, "projects", `SELECT id, json_object('id', id, 'name', name) FROM projects`, cache.Index("id"))
	for _, c := range [][2]string{
		{"group", `SELECT status, count(*) FROM issues GROUP BY 1`},
		{"group-by-index", `SELECT project, max(title) FROM issues GROUP BY 1`},
		{"count-by-index", `SELECT project, count(*) FROM issues GROUP BY 1`},
		{"count-by-index-of-5", `SELECT priority, count(*) FROM issues GROUP BY 1`},
		{"join", `SELECT p.name, max(i.title) FROM issues i JOIN projects p ON p.id = i.project GROUP BY 1`},
		{"count-of-join", `SELECT p.name, count(*) FROM projects p JOIN issues i ON p.id = i.project GROUP BY 1`},
		{"json_each", `SELECT d.status, count(*) FROM issues i, json_each(i.needs) j JOIN issues d ON d.id = j.value GROUP BY 1`},
	} {
		on := func(db *sql.DB) func(int) {
			return func(int) { check(b, readAllRows(db.QueryContext(b.Context(), c[1]))) }
		}
		beside(b, c[0], 1, on(t.plain), on(t.ours))
	}
}

func readAllRows(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() { // stepping is the work
	}
	return rows.Err()
}
