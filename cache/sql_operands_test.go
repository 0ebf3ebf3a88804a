package cache_test

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestSQLJoinsTimesToTextByInstant(t *testing.T) {
	r := newRig(t)
	var events []source.Change
	for i := range 200 {
		events = append(events, enginetest.Put(fmt.Sprint(i), `{"day":"2026-03-01T00:00:00Z"}`))
	}
	r.store("ev", events)
	r.store("days", []source.Change{enginetest.Put("2026-03-01", `{"name":"2026-03-01"}`)}, cache.Index("name"))
	for from, want := range map[string]string{
		`ev CROSS JOIN days ON ev.day = days._key`:                               "200",
		`ev CROSS JOIN days ON ev.day IS NOT DISTINCT FROM days._key`:            "200",
		`ev CROSS JOIN (SELECT _key AS day FROM days) USING (day)`:               "200",
		`ev WHERE EXISTS (SELECT 1 FROM days WHERE day = days._key)`:             "200",
		`ev CROSS JOIN days ON ev.day = days.name`:                               "200",
		`ev CROSS JOIN days ON ev.day <= days.name AND ev.day >= days.name`:      "200",
		`ev CROSS JOIN days ON days._key = ev.day`:                               "200",
		`ev CROSS JOIN days ON days.name = ev.day`:                               "200",
		`ev CROSS JOIN days ON day = days._key AND day = '2026-03-01T00:00:00Z'`: "200",
	} {
		r.Same(from, column[int](r, `SELECT count(*) FROM `+from, nil, cache.Columns[struct{ Name string }]("days")), want)
	}
}

func TestSQLHashesAJoinOnKeysThatAreDates(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	var days []source.Change
	for i := range 300 {
		day := time.Date(2026, 1, 1+i, 0, 0, 0, 0, time.UTC)
		days = append(days, enginetest.Put(day.Format(time.DateOnly), fmt.Sprintf(`{"day":%q}`, day.Format(time.RFC3339))))
	}
	r.store("days", days)
	var reads atomic.Int64
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		if touchesRows(s) {
			reads.Add(1)
		}
		return run()
	})
	got := sure(cache.QuerySQL[int](ctx, r.DB, `SELECT count(*) FROM days a CROSS JOIN days b ON a.day = b._key`, nil))(t)
	r.Same("the count", got[0], 300)
	r.Same(fmt.Sprint(reads.Load(), " reads are few"), reads.Load() < 20, true)
}

func TestSQLLooksUpAKeyThatIsADateOnDemand(t *testing.T) {
	r := newRig(t)
	var server enginetest.Server
	server.Commit(enginetest.Put("2026-03-01", `{"n":1}`), enginetest.Put("2026-03-02", `{"n":2}`))
	run := sure(r.DB.Sync(r.Ctx, "days", enginetest.Source{Server: &server, Info: source.Info{Mode: source.OnDemand}}))(t)
	r.Same("the subset", r.count(run, query.ByKey("2026-03-01")), 1)
	for _, where := range []string{`_key = ?1`, `?1 = _key`, `_key IN (?1, '2026-03-01') AND n = n`} {
		r.Same(where, column[string](r, `SELECT _key FROM days WHERE `+where, []any{"2026-03-01"}), "2026-03-01")
	}
}

func TestSQLRefusesToSpoilALongInteger(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{enginetest.Put("1", `{"n":1,"id":12345678901234567890}`)})
	for _, expression := range []string{
		`id % 16`, `id & 255`, `id >> 60`, `~id`, `CAST(id AS INTEGER)`, `CAST(id AS TEXT)`, `printf('%d', id)`, `id LIKE '1234%'`,
		`id NOT GLOB '1*'`, `id || ''`, `length(todos."ID")`, `json_group_array(id)`, `id * 1 % 16`, `1 | -id`, `id COLLATE binary % 2`,
		`CASE WHEN n THEN id ELSE 0 END % 2`, `max(id) FILTER (WHERE n) OVER () % 2`, `(SELECT max(id) FROM todos) % 2`,
		`12345678901234567890 % 16`,
	} {
		r.refuses(`SELECT `+expression+` FROM todos`, "past 64 bits")
	}
	for _, statement := range []string{
		`SELECT n % 2 FROM (SELECT id n FROM todos)`,
		`SELECT id AS x FROM todos WHERE x % 2`,
		`SELECT "max(id)" % 2 FROM (SELECT max(id) FROM todos)`,
		`SELECT n % 2 FROM (SELECT n FROM todos UNION SELECT id FROM todos)`,
		`WITH w(a, n) AS (SELECT * FROM todos) SELECT n % 2 FROM w`,
		`SELECT column1 % 2 FROM (VALUES (12345678901234567890))`,
	} {
		r.refuses(statement, "past 64 bits")
	}
	const long = uint64(math.MaxUint64)
	for statement, args := range map[string][]any{`SELECT ?, ? % 2`: {1, long}, `SELECT ?2 % 2, ?1`: {1, long}, `SELECT :a % 2`: {sql.Named("a", long)}} {
		_, err := r.sql(statement, args...)
		r.Same(statement, strings.Contains(fmt.Sprint(err), "past 64 bits"), true)
	}
	r.Same("as a float", column[float64](r, `SELECT round(total(id) / 1e18) + CAST(id AS REAL) * 0 FROM todos`, nil), "12")
	r.Same("a sum is no ID", column[json.Number](r, `SELECT x FROM (SELECT id + 1 AS x FROM todos)`, nil), "1.2345678901234567e+19")
}

func TestSQLRefusesArithmeticOnCloseLongIntegers(t *testing.T) {
	r := newRig(t)
	r.storeLongIDs()
	r.refuses(`SELECT parent - id FROM todos WHERE n IN (7, 8)`, "past 64 bits")
	r.refuses(`SELECT n FROM todos WHERE id + 1 = 18446744073709551615`, "past 64 bits")
	r.refuses(`SELECT total(id) FROM todos`, "past 64 bits")
}

func TestSQLKeepsColumnNamesWhenItRunsAgain(t *testing.T) {
	r := newRig(t)
	r.storeLongIDs()
	got := sure(r.sql(`SELECT id = 18446744073709551615 FROM todos WHERE n = 8`))(t)
	r.Same("the row", got, `{"id = 18446744073709551615":0}`)
}

func TestSQLComputesBesideLongIntegers(t *testing.T) {
	r := newRig(t)
	const a, b = "18446744073709551614", "18446744073709551615"
	r.store("todos", []source.Change{
		enginetest.Put(a, `{"n":1,"id":`+a+`,"title":"x","owner":{"name":"ann"}}`),
		enginetest.Put(b, `{"n":2,"id":`+b+`,"title":"y","owner":{"name":"bob"}}`),
	})
	for statement, want := range map[string]string{
		`SELECT CAST(n AS TEXT) AS n FROM todos ORDER BY id DESC LIMIT 1`:                                      `{"n":"2"}`,
		`SELECT _key, owner ->> 'name' AS name FROM todos WHERE id = ` + b:                                     `{"_key":"` + b + `","name":"bob"}`,
		`SELECT id FROM todos WHERE n = 2 UNION SELECT id FROM todos WHERE title = 'y' || ''`:                  `{"id":` + b + `}`,
		`SELECT max(id) AS m FROM todos WHERE id BETWEEN -1 AND 1e30`:                                          `{"m":` + b + `}`,
		`WITH w(a) AS (SELECT id FROM todos) SELECT max(a) AS m FROM w`:                                        `{"m":` + b + `}`,
		`SELECT group_concat(title ORDER BY id DESC) AS g, n & -9223372036854775808 AS n FROM todos`:           `{"g":"y,x","n":0}`,
		`SELECT max(id), sum(CASE WHEN id > 0 THEN n END) * 2 AS s FROM todos`:                                 `{"max(id)":` + b + `,"s":6}`,
		`WITH w AS (SELECT id, upper(title) AS title FROM todos) SELECT max(id) m FROM w WHERE title LIKE '_'`: `{"m":` + b + `}`,
	} {
		got, err := r.sql(statement)
		r.Same(statement, fmt.Sprint(got, " ", err), want+" <nil>")
	}
	r.Same("another argument", column[int](r, `SELECT n FROM todos WHERE title LIKE ? AND id = ?`, []any{"_", json.Number(b)}), "2")
}
