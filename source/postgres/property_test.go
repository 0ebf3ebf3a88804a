package postgres_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/oracle/campaign"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

// samples has values of each common type. Column c0 is of the first type, and so on.
var samples = []struct {
	sqlType string
	values  []string
}{
	{"bool", []string{"t", "f"}},
	{"int2", []string{"-32768", "0"}},
	{"int4", []string{"2147483647", "-1"}},
	{"int8", []string{"9007199254740993", "-9223372036854775808"}},
	{"float4", []string{"0.1", "NaN", "3.4e38"}},
	{"float8", []string{"1e100", "-Infinity", "0.30000000000000004", "-0"}},
	{"numeric", []string{"12.50", "NaN", "123456789012345678901234567890.000001"}},
	{"numeric(6,2)", []string{"1", "-9999.99"}},
	{"money", []string{"1.5"}},
	{"text", []string{"", `a "b" \ é 😀`, "line\none\ttab", "NULL", "it's"}},
	{"varchar(5)", []string{"a ", "<&>"}},
	{"char(3)", []string{"a", "abc"}},
	{"bytea", []string{`\x00ff`, ""}},
	{"uuid", []string{"0A000000-0000-0000-0000-000000000000"}},
	{"date", []string{"2024-02-29", "0044-03-15 BC", "infinity"}},
	{"time", []string{"24:00", "07:44:15.000001"}},
	{"timetz", []string{"12:00+05:30"}},
	{"timestamp", []string{"2024-02-29 07:44:15.5", "-infinity"}},
	{"timestamptz", []string{"2024-02-29 07:44:15+02", "0044-03-15 BC"}},
	{"interval", []string{"1 year -2 days 03:00:00.5"}},
	{"json", []string{`{"a": [1.0, null]}`, `"s"`, "null"}},
	{"jsonb", []string{`{"b": 1e3, "a": "é"}`, "[]"}},
	{"inet", []string{"10.0.0.1", "2001:db8::/32"}},
	{"cidr", []string{"10.0.0.0/8"}},
	{"macaddr", []string{"08-00-2b-01-02-03"}},
	{"varbit", []string{"101"}},
	{"point", []string{"(1,2)"}},
	{"tsvector", []string{"b a"}},
	{"int4range", []string{"[1,3]", "empty"}},
	{"tstzrange", []string{"[2024-01-01 00:00+01,)"}},
	{"int4[]", []string{"{}", "{{1,2},{3,NULL}}", "[0:1]={7,8}"}},
	{"text[]", []string{`{"a b","NULL",NULL,"\"",""}`}},
	{"timestamptz[]", []string{`{"2024-02-29 07:44:15+02"}`}},
	{"jsonb[]", []string{`{"{\"a\": 1}"}`}},
	{"box[]", []string{"{(1,2),(3,4);(5,6),(7,8)}"}},
	{"mood", []string{"sad", "so so"}},
	{"mood[]", []string{`{sad,"so so"}`}},
	{"flag", []string{"t"}},
	{"flag[]", []string{"{t,f}"}},
	{"counts", []string{"{1,2}"}},
}

// A sqlHistory is a table, a way to copy it, and what happens to it.
type sqlHistory struct {
	OnDemand, Kept, Filtered              bool
	Partitioned, WholeIdentity, Generated bool
	Steps                                 []sqlStep
}

// A sqlStep is a transaction, and what the client does after it.
type sqlStep struct {
	Statements []string
	Then       string
	Group      int // that the client then reads
}

const (
	goOn    = "go on"
	compare = "compare"
	pause   = "stop until the next comparison"
)

func (h sqlHistory) tables() string {
	var columns strings.Builder
	for i, s := range samples {
		fmt.Fprintf(&columns, ", c%d %s", i, s.sqlType)
	}
	if h.Generated {
		columns.WriteString(", twice int GENERATED ALWAYS AS (2 * grp) STORED")
	}
	setup := `CREATE TYPE mood AS ENUM ('sad', 'so so'); CREATE DOMAIN flag AS bool; CREATE DOMAIN counts AS int4[];
		CREATE TABLE t (id int, tag text DEFAULT '', grp int, shown bool DEFAULT true, body text` + columns.String() + `, PRIMARY KEY (tag, id))`
	leaves := []string{"t"}
	if h.Partitioned {
		// The second partition has lost a column, so its own are numbered in another way.
		setup += ` PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (4);
			CREATE TABLE high (gone int, LIKE t INCLUDING GENERATED); ALTER TABLE high DROP gone; ALTER TABLE t ATTACH PARTITION high DEFAULT`
		leaves = []string{"low", "high"}
	}
	for _, leaf := range leaves {
		if h.WholeIdentity {
			setup += "; ALTER TABLE " + leaf + " REPLICA IDENTITY FULL"
		}
	}
	return setup
}

func literal(value string) string { return "'" + strings.ReplaceAll(value, "'", "''") + "'" }

func insertSQL(id, group int, body string, value func(column int) string) string {
	var names, values strings.Builder
	for i := range samples {
		fmt.Fprintf(&names, ", c%d", i)
		values.WriteString(", " + value(i))
	}
	return fmt.Sprintf("INSERT INTO t (id, grp, body%s) VALUES (%d, %d, %s%s) ON CONFLICT DO NOTHING", &names, id, group, body, &values)
}

func drawStatement(t *rapid.T) string {
	id, other, group := rapid.IntRange(0, 7).Draw(t, "id"), rapid.IntRange(0, 7).Draw(t, "other"), rapid.IntRange(0, 2).Draw(t, "group")
	body := fmt.Sprintf(large, other)
	value := func(column int) string {
		values := samples[column].values
		if i := rapid.IntRange(0, len(values)).Draw(t, "value"); i < len(values) {
			return literal(values[i])
		}
		return "NULL"
	}
	column := rapid.IntRange(0, len(samples)-1).Draw(t, "column")
	switch rapid.IntRange(0, 12).Draw(t, "kind") {
	case 0, 1, 2:
		return insertSQL(id, group, body, value)
	case 3:
		return fmt.Sprintf("UPDATE t SET c%d = %s WHERE id <= %d", column, value(column), id)
	case 4:
		return fmt.Sprintf("UPDATE t SET grp = %d WHERE id IN (%d, %d)", group, id, other)
	case 5:
		return fmt.Sprintf("UPDATE t SET shown = NOT shown WHERE id %% 2 = %d", id%2)
	case 6, 7:
		return fmt.Sprintf("DELETE FROM t WHERE id = %d; UPDATE t SET id = %[1]d WHERE id = %[2]d", id, other)
	case 8:
		return fmt.Sprintf("UPDATE t SET body = %s WHERE id = %d", body, id)
	case 9:
		return fmt.Sprintf("UPDATE t SET tag = tag || '\"' WHERE id = %d AND tag = '' AND NOT EXISTS (SELECT FROM t WHERE id = %[1]d AND tag <> '')", id)
	case 10:
		return fmt.Sprintf("DELETE FROM t WHERE id = %d", id)
	case 11:
		return "SAVEPOINT undone; UPDATE t SET grp = 9; DELETE FROM t; ROLLBACK TO undone"
	}
	return rapid.SampledFrom([]string{"TRUNCATE t", "ALTER TABLE t ALTER c2 TYPE int4 USING c2 / 2", "ANALYZE t", "SELECT 1"}).Draw(t, "rare")
}

// everySample inserts each sample, first for a snapshot and then for the stream, and moves the rows about.
func everySample() (steps []sqlStep) {
	for first := 0; first <= 5; first += 5 {
		var inserts []string
		for n := range 5 {
			inserts = append(inserts, insertSQL(first+n, n%3, fmt.Sprintf(large, n), func(column int) string {
				return literal(samples[column].values[n%len(samples[column].values)])
			}))
		}
		steps = append(steps, sqlStep{Statements: inserts, Then: compare, Group: 1})
	}
	return append(steps,
		sqlStep{Statements: []string{"UPDATE t SET shown = id > 2, grp = 2 - grp"}, Then: compare},
		sqlStep{Statements: []string{"UPDATE t SET shown = true, grp = 1", "UPDATE t SET id = id + 10 WHERE id < 5"}, Then: pause},
		sqlStep{Statements: []string{"UPDATE t SET id = 1 WHERE id = 5", "UPDATE t SET id = 5 WHERE id = 6"}, Then: compare, Group: 2},
		sqlStep{Statements: []string{"TRUNCATE t", "INSERT INTO t (id, grp) VALUES (1, 1)"}, Then: compare, Group: 1})
}

func TestRandomSQLLeavesTheCopyEqualToTheTable(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t, bounded, "timezone='Asia/Kolkata'", "datestyle='SQL, DMY'", "extra_float_digits=0", "bytea_output=escape")
	campaign.Run(t, campaign.Property[sqlHistory]{
		Name: "postgres.random-sql", Seed: 1, Runs: racetest.Size(25, 3),
		Fixed: []sqlHistory{
			{Kept: true, Steps: everySample()},
			{Kept: true, Filtered: true, Partitioned: true, Steps: everySample()},
			{Kept: true, OnDemand: true, Steps: everySample()},
			{OnDemand: true, Filtered: true, Generated: true, WholeIdentity: true, Steps: everySample()},
		},
		Reach: campaign.Reach{Fixed: 4, States: []campaign.State{{Name: compare, Min: 4}, {Name: pause, Min: 4}}},
		Generate: rapid.Custom(func(t *rapid.T) sqlHistory {
			flag := func(name string) bool { return rapid.Bool().Draw(t, name) }
			step := rapid.Custom(func(t *rapid.T) sqlStep {
				return sqlStep{
					Statements: rapid.SliceOfN(rapid.Custom(drawStatement), 1, 6).Draw(t, "statements"),
					Then:       rapid.SampledFrom([]string{goOn, compare, goOn, compare, pause}).Draw(t, "then"),
					Group:      rapid.IntRange(0, 2).Draw(t, "read"),
				}
			})
			return sqlHistory{
				OnDemand: flag("on demand"), Kept: flag("kept"), Filtered: flag("filtered"), Partitioned: flag("partitioned"),
				WholeIdentity: flag("whole identity"), Generated: flag("generated"), Steps: rapid.SliceOfN(step, 6, 16).Draw(t, "steps"),
			}
		}),
		Check: func(t *campaign.T, h sqlHistory) error {
			h.play(t, rigOn(t, newSchema(t, cluster)))
			return nil
		},
	}, campaign.OneSeed())
}

func (h sqlHistory) play(t *campaign.T, r *rig) {
	r.exec("SET extra_float_digits = 1; SET bytea_output = hex; SET datestyle = ISO; " + h.tables())
	table, selected := postgres.Table{Name: "t"}, "SELECT * FROM t WHERE true"
	if h.Filtered {
		table.Where, selected = query.Eq("shown", true), "SELECT * FROM t WHERE shown"
	}
	r.source.Tables, r.source.TemporarySlot = []postgres.Table{table}, !h.Kept
	if h.OnDemand {
		r.source.Mode = source.OnDemand
	}
	fresh := func() {
		if r.run == nil {
			r.start()
		}
		r.must(r.run.WaitFresh(r.ctx))
	}
	for _, step := range h.Steps {
		r.exec("BEGIN; " + strings.Join(step.Statements, "; ") + "; COMMIT")
		switch step.Then {
		case pause:
			t.Visit(pause)
			r.stop()
		case compare:
			t.Visit(compare)
			fresh()
			r.shows(query.Eq("grp", step.Group).From("t"), fmt.Sprintf("%s AND grp = %d", selected, step.Group))
			r.shows(query.All().From("t").OrderByDesc("id").OrderBy("tag").Limit(2), selected+" ORDER BY id DESC, tag LIMIT 2")
		}
	}
	fresh()
	r.shows(query.All().From("t"), selected)
}
