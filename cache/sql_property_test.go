package cache_test

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"modernc.org/sqlite"
	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// sqlValues are JSON, and are chosen where SQL's comparisons and those of an index part ways.
var sqlValues = [][]string{
	{
		`null`, `0`, `1`, `1.0`, `2`, `-1.5`, `7`, `9007199254740993`, `9007199254740992.0`, `1e999`, `0.1234567890123456789012`,
		`18446744073709551615`, `1.8446744073709556e19`, `-9223372036854775808`, `-19223372036854775809`, // no two round alike
		`0.96875`, `1.03125`, `1.0625`, `2.03125`, `9007199254740994.0`,
	},
	{`null`, `""`, `"a"`, `"A"`, `"a "`, `"ab"`, `"1"`, `" 1.0"`, `"2"`, `"3f"`, `"[1]"`, `"é\n"`, `"~"`},
	{
		`"2026-03-01"`, `"2026-03-01T00:00:00Z"`, `"2026-03-01T00:00:00.5Z"`, `"2026-02-28T23:00:00-05:00"`, `"2026-03-01T01:00:00+09:00"`,
		`"2026-03-01 12:00:00"`, `"2026-03"`, `"2026-03-04"`, `"2026-03-09T23:00:00-23:00"`, `"2026-03-11T01:00:00+23:00"`, `"3999-12-31T23:00:00-05:00"`,
		`"2026-03-04 BC"`, `"-002025-03-04T00:00:00.000Z"`, `"0001-12-01 BC"`, `"0001-02-01"`, `"10000-01-01 00:00"`, `"+010000-01-01T00:00:00.000Z"`,
	},
	{`true`, `false`, `[1]`, `{"x":1}`},
}

// sqlDecimals has long decimals that round to other values, each under the value that sorts where it does.
var sqlDecimals = map[string]string{
	"0.96875": "0.99999999999999999999", "1.03125": "1.000000000000000001", "1.0625": "1.000000000000000002",
	"2.03125": "2.000000000000000001", "9007199254740994.0": "9007199254740993.00000000001",
}

// sqlInstants has the times among those values in UTC, or as text that sorts where they do.
var sqlInstants = map[string]string{
	"2026-03-01": "2026-03-01T00:00:00", "2026-03-01T00:00:00Z": "2026-03-01T00:00:00", "2026-03-01T00:00:00.5Z": "2026-03-01T00:00:00.5",
	"2026-02-28T23:00:00-05:00": "2026-03-01T04:00:00", "2026-03-01T01:00:00+09:00": "2026-02-28T16:00:00", "2026-03-01 12:00:00": "2026-03-01T12:00:00",
	"2026-03-04": "2026-03-04T00:00:00", "2026-03-09T23:00:00-23:00": "2026-03-10T22:00:00", "2026-03-11T01:00:00+23:00": "2026-03-10T02:00:00",
	"3999-12-31T23:00:00-05:00": "4000-01-01T04:00:00", "0001-12-01 BC": "0000-12-01T00:00:00", "0001-02-01": "0001-02-01T00:00:00",
	"2026-03-04 BC": "0000-01-00", "-002025-03-04T00:00:00.000Z": "0000-01-00", "10000-01-01 00:00": "9999-12-32", "+010000-01-01T00:00:00.000Z": "9999-12-32",
}

// plainSQLite opens a database in memory that can compare those times by instant.
type plainSQLite struct{}

func (p plainSQLite) Connect(context.Context) (driver.Conn, error) {
	return p.Driver().Open(":memory:")
}

func (plainSQLite) Driver() driver.Driver {
	d := &sqlite.Driver{}
	d.MustRegisterCollationUtf8("instant", func(a, b string) int { return strings.Compare(cmp.Or(sqlInstants[a], a), cmp.Or(sqlInstants[b], b)) })
	return d
}

// A declaredRow is one of the table y. The table x is not declared.
type declaredRow struct {
	N any       `json:"n"`
	S any       `json:"s"`
	T string    `json:"t"`
	B bool      `json:"b"`
	M time.Time `json:"m"`
	I *int      `json:"i"`
}

// A sqlMirror has the same rows in a collection, perhaps with some pending, and in plain tables with no index.
type sqlMirror struct {
	*rig
	ours, plain *sql.DB
	decimals    map[string]string // what the collection has in place of some values
}

var extractedNumber = regexp.MustCompile(`\('([-\d][^']*)' ->> '\$'\)`)

// lengthen puts the decimals in a row or a statement. It makes each number a literal, since one that the
// statement computes is compared with a decimal's REAL.
func (m sqlMirror) lengthen(text string) string {
	for short, long := range m.decimals {
		text = strings.ReplaceAll(extractedNumber.ReplaceAllString(text, "$1"), short, long)
	}
	return text
}

func newSQLMirror(t *testing.T, rows, pending int, decimals map[string]string) sqlMirror {
	m := sqlMirror{rig: newRig(t), plain: sql.OpenDB(plainSQLite{}), decimals: decimals}
	m.plain.SetMaxOpenConns(1)
	m.ours = sure(m.DB.OpenSQL(cache.Columns[declaredRow]("app.y")))(t)
	t.Cleanup(func() { _, _ = m.ours.Close(), m.plain.Close() })
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...[]string) string { all := slices.Concat(from...); return all[random.IntN(len(all))] }
	var common []string // with no pending rows, enough share their values to be counted in an index
	if pending > 0 {
		common = slices.Concat(sqlValues...)
	}
	row := func(table, key string) string {
		text := fmt.Sprintf(`{"n":%s,"s":%s,"t":%s,"b":%s,"m":%s,"i":%s}`, pick(sqlValues[0]), pick(sqlValues[1]), pick(sqlValues[2]),
			pick(sqlValues[3][:2]), pick(sqlValues[0][:4], sqlValues[2][:2], sqlValues[3], common), pick([]string{"0", "1", "2", "7", "null"}))
		sure(m.plain.Exec(`REPLACE INTO `+table+` SELECT ?1, ?2 ->> 'n', ?2 ->> 's', ?2 ->> 't', ?2 ->> 'b', ?2 ->> 'm', ?2 ->> 'i'`, key, text))(t)
		return m.lengthen(text)
	}
	var server enginetest.Server
	sure(m.plain.Exec(`CREATE TABLE x (_key UNIQUE, n, s, t COLLATE instant, b, m COLLATE instant, i);
		CREATE TABLE y (_key UNIQUE, n, s COLLATE instant, t, b, m COLLATE instant, i)`))(t)
	for _, table := range []string{"x", "y"} {
		for i := range rows {
			server.Commit(source.Change{Table: table, Key: fmt.Sprint(i), Value: []byte(row(table, fmt.Sprint(i)))})
		}
	}
	never := func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	}
	run := sure(m.DB.Sync(m.Ctx, "app", enginetest.Source{Server: &server, Info: source.Info{Mode: source.Eager}}, cache.Send(never), cache.TableIndex("x", "n"),
		cache.TableIndex("x", "s"), cache.Index("t"), cache.Index("m"), cache.Index("i", "b"), cache.Index("b", "t", "n")))(t)
	m.OK(run.WaitFresh(m.Ctx))
	for i := range pending {
		sure(run.Mutate(m.Ctx, mutate.Update("x", fmt.Sprint(i), json.RawMessage(row("x", fmt.Sprint(i))))))(t)
		sure(run.Mutate(m.Ctx, mutate.Insert("x", fmt.Sprint("new", i), json.RawMessage(row("x", fmt.Sprint("new", i))))))(t)
		sure(run.Mutate(m.Ctx, mutate.Delete("x", fmt.Sprint(10+i))))(t)
		sure(m.plain.Exec(`DELETE FROM x WHERE _key = ?`, fmt.Sprint(10+i)))(t)
	}
	return m
}

// spoilsLong matches a statement that takes as text or casts a column that may have an integer past 64 bits.
var spoilsLong = regexp.MustCompile(`(?:length|CAST)\([ab]\.[nm]\b|\.[nm] (?:LIKE|GLOB)`)

func (m sqlMirror) answer(t *rapid.T, db *sql.DB, statement string) (answer []string) {
	if db == m.plain {
		statement = strings.ReplaceAll(statement, byInstant, " COLLATE instant")
	} else {
		statement = m.lengthen(statement)
	}
	rows, err := db.QueryContext(m.Ctx, statement)
	if err != nil && strings.Contains(err.Error(), "past 64 bits") && spoilsLong.MatchString(statement) {
		return m.answer(t, m.plain, statement) // it is rightly refused, so there is nothing to compare
	}
	if err != nil {
		t.Fatalf("%s: %v", statement, err)
	}
	defer rows.Close()
	for rows.Next() {
		var key, value any
		m.OK(rows.Scan(&key, &value))
		if digits, _ := value.(string); slices.Contains([]string{"18446744073709551615", "-19223372036854775809", "0.1234567890123456789012"}, digits) {
			value, _ = json.Number(digits).Float64() // a plain table has no more of it
		}
		for short, long := range m.decimals {
			if value == long {
				value, _ = json.Number(short).Float64()
			}
		}
		answer = append(answer, fmt.Sprintf("%v %T %[2]v", key, value))
	}
	m.OK(rows.Err())
	if !strings.Contains(statement, "ORDER BY") {
		slices.Sort(answer)
	}
	return answer
}

// A sqlWriter draws the parts of a statement.
type sqlWriter struct {
	*rapid.T
	tables map[string]string // by alias
}

// byInstant stands where plain tables need a COLLATE, since they heed only the left of two columns.
const byInstant = "/*by instant*/"

// mayBeTime reports whether an operand is a column that has times, or is declared so that it may.
func (w sqlWriter) mayBeTime(operand string) bool {
	alias, name, _ := strings.Cut(operand, ".")
	return slices.Contains([]string{"x.t", "x.m", "y.n", "y.s", "y.m"}, w.tables[alias]+"."+name)
}

func (w sqlWriter) one(of ...string) string { return rapid.SampledFrom(of).Draw(w.T, "part") }

func (w sqlWriter) column(table string) string {
	return table + "." + w.one("n", "s", "t", "t", "m", "b", "i", "_key")
}

// measure returns a number that tells a column's values apart.
func measure(column string) string {
	if strings.HasSuffix(column, ".n") {
		return "(" + column + " > 1)" // a long integer has no length
	}
	return "length(" + column + ")"
}

func (w sqlWriter) value() string {
	if w.one("time", "any") == "time" {
		return strings.ReplaceAll(w.one(sqlValues[2]...), `"`, `'`)
	}
	return `('` + w.one(slices.Concat(sqlValues...)...) + `' ->> '$')`
}

func (w sqlWriter) comparison(column, with string) string {
	times := w.mayBeTime(column) || w.mayBeTime(with)
	with = fmt.Sprintf(w.one("%s", "%s", "%s", "%s", "%s", "%s COLLATE NOCASE", "%s COLLATE RTRIM", "%s COLLATE instant", "CAST(%s AS NUMERIC)", "CAST(%s AS TEXT)"), with)
	if w.one("left", "left", "right") == "right" {
		column, with = with, column
	}
	if times && !strings.Contains(column+with, "COLLATE") {
		column += byInstant
	}
	return column + " " + w.one("=", "=", "IS", "<", "<=", ">", ">=") + " " + with
}

func (w sqlWriter) condition(table string) string {
	switch column := w.column(table); w.one("compare", "compare", "compare", "and", "or", "other") {
	case "and":
		return w.comparison(column, w.value()) + " AND " + w.condition(table)
	case "or":
		return "(" + w.comparison(column, w.value()) + " OR " + w.condition(table) + ")"
	case "other":
		return column + " " + w.one("IS NULL", "NOT NULL", "LIKE 'a%'", "GLOB '2026-03-0*'", "LIKE '2026-03-01%'", "> x'00'", "IN ("+w.value()+", "+w.value()+")", "BETWEEN "+w.value()+" AND "+w.value())
	default:
		return w.comparison(column, w.value())
	}
}

func (w sqlWriter) statement() string {
	a, b := w.one("x", "y"), w.one("x", "y")
	w.tables = map[string]string{"a": a, "b": b}
	where := w.one("1", w.condition("a"), w.condition("a"))
	switch w.one("rows", "order", "join", "group", "subquery", "count", "count", "count of a join") {
	case "count":
		c := w.column("a")
		return fmt.Sprintf("SELECT count(*), total(%s) || total(typeof(%s) = 'real') FROM %s a WHERE %s %s", measure(c), c, a,
			w.one("1", "1", "a.i = 2", "a.b", w.comparison(c, w.value()), where), w.one("", "GROUP BY "+c, "GROUP BY "+c, "GROUP BY a.i, a.b"))
	case "count of a join":
		c := w.column("b")
		return fmt.Sprintf("SELECT count(*), total(%s) FROM %s a %s JOIN %s b ON %s", measure(c), a, w.one("", "CROSS", "LEFT", "RIGHT"), b, w.comparison(c, w.column("a")))
	case "order":
		return fmt.Sprintf("SELECT _key, +%s FROM %s a WHERE %s ORDER BY %s %s, %s %s, _key %s", w.column("a"), a, where,
			w.column("a"), w.one("", "DESC"), w.column("a"), w.one("", "DESC"), w.one("", "LIMIT 5", "LIMIT 50 OFFSET 3"))
	case "join":
		return fmt.Sprintf("SELECT a._key, count(*) || ' ' || total(length(b._key)) FROM %s a %s JOIN %s b ON %s AND %s WHERE %s GROUP BY 1", a, w.one("", "LEFT", "FULL"), b,
			w.comparison(w.column("b"), w.column("a")), w.one("1", w.condition("b")), where)
	case "group":
		return fmt.Sprintf("SELECT min(_key), count(*) FROM %s a WHERE %s GROUP BY %s", a, where, w.column("a"))
	case "subquery":
		return fmt.Sprintf("SELECT _key, (SELECT _key FROM %s b WHERE %s ORDER BY %s %s, _key LIMIT 1) FROM %s a WHERE %s ORDER BY 1", b,
			w.comparison(w.column("b"), w.column("a")), w.column("b"), w.one("", "DESC"), a, where)
	}
	return fmt.Sprintf("SELECT _key, +%s FROM %s a WHERE %s", w.column("a"), a, where)
}

func TestSQLAnswersAsPlainTablesDo(t *testing.T) {
	t.Parallel()
	for name, with := range map[string]struct {
		rows, pending int
		decimals      map[string]string
	}{"pending": {90, 4, nil}, "confirmed": {150, 0, nil}, "decimals": {150, 0, sqlDecimals}} {
		t.Run(name, func(t *testing.T) {
			m := newSQLMirror(t, with.rows, with.pending, with.decimals)
			sure(m.plain.Exec(`PRAGMA automatic_index = off`))(t)
			seeded.Check(t, func(t *rapid.T) {
				for range 3 {
					statement := sqlWriter{T: t}.statement()
					if m.decimals != nil && strings.Contains(statement, "CAST(") {
						continue // a cast has only the decimal's REAL
					}
					if got, want := m.answer(t, m.ours, statement), m.answer(t, m.plain, statement); !slices.Equal(got, want) {
						t.Fatalf("ExactAnswer: %s\n got %q\nwant %q", statement, got, want)
					}
				}
			})
		})
	}
}
