package cache_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

type spelt struct {
	Due   time.Time
	Never *time.Time
	Title string
	Meta  struct{ At time.Time }
	Seen  []time.Time
}

// storeSpellings stores times whose order is a, b = c, d. As text it is c, d, b, a.
func (r *rig) storeSpellings(options ...cache.Option) {
	var changes []source.Change
	for key, due := range map[string]string{
		"a": "2026-03-01T08:00:00+09:00", "b": "2026-03-01T00:00:00Z", "c": "2026-02-28T19:00:00-05:00", "d": "2026-03-01T00:00:00.5Z",
	} {
		changes = append(changes, enginetest.Put(key, fmt.Sprintf(`{"due":%q,"never":null,"title":"T%s","meta":{"at":%[1]q},"seen":[%[1]q]}`, due, key)))
	}
	r.store("todos", changes, options...)
}

func TestSQLComparesComputedTimesByInstant(t *testing.T) {
	const midnight, keys = `'2026-03-01T00:00:00Z'`, `SELECT _key FROM todos `
	statements := map[string]string{
		keys + `GROUP BY 1 ORDER BY max(due), 1`:                                                                       "a b c d",
		keys + `ORDER BY coalesce(never, due) DESC NULLS LAST, 1`:                                                      "d b c a",
		keys + `ORDER BY CASE WHEN title > '' THEN due END, 1`:                                                         "a b c d",
		keys + `ORDER BY meta ->> 'at', 1`:                                                                             "a b c d",
		keys + `ORDER BY json_extract(meta, '$.at'), 1`:                                                                "a b c d",
		keys + `t ORDER BY (SELECT due FROM todos WHERE _key = t._key), 1`:                                             "a b c d",
		keys + `, json_each(seen) ORDER BY value, 1`:                                                                   "a b c d",
		keys + `ORDER BY rank() OVER (ORDER BY ifnull(due, 0)), 1`:                                                     "a b c d",
		keys + `WINDOW w AS (ORDER BY ifnull(due, 0)) ORDER BY rank() OVER w, 1`:                                       "a b c d",
		keys + `WHERE coalesce(never, due) < ` + midnight:                                                              "a",
		keys + `WHERE NOT ` + midnight + `<=ifnull(never, due)AND 1`:                                                   "a",
		keys + `WHERE meta ->> 'at' BETWEEN '2026-03-01' AND ` + midnight + ` ORDER BY 1`:                              "b c",
		keys + `WHERE meta ->> 'at' NOT IN ('2026-03-01', x'00') ORDER BY 1`:                                           "a d",
		keys + `WHERE ` + midnight + ` IN (never, due) ORDER BY 1`:                                                     "b c",
		keys + `WHERE (ifnull(due, 0), _key) > (` + midnight + `, 'b') ORDER BY 1`:                                     "c d",
		keys + `WHERE CASE meta ->> 'at' WHEN '2026-03-01' THEN 1 END ORDER BY 1`:                                      "b c",
		keys + `WHERE datetime(due) >= ` + midnight + ` ORDER BY 1`:                                                    "b c d",
		keys + `, json_each('["2026-03-01"]') WHERE value = due ORDER BY 1`:                                            "b c",
		keys + `, (VALUES (` + midnight + `)) WHERE column1 > due`:                                                     "a",
		`WITH d(due) AS (VALUES ('2026-03-01')) SELECT _key FROM d JOIN todos USING (due)` + ` ORDER BY 1`:             "b c",
		`WITH w(k, m) AS (SELECT _key, max(due) FROM todos GROUP BY 1) SELECT k FROM w ORDER BY m, k`:                  "a b c d",
		`SELECT k FROM (SELECT _key k, max(due) FROM todos GROUP BY 1) ORDER BY "max(due)", k`:                         "a b c d",
		`SELECT max(meta ->> 'at') FROM todos`:                                                                         "2026-03-01T00:00:00.5Z",
		`SELECT '' || count(DISTINCT meta ->> 'at') FROM todos`:                                                        "3",
		`SELECT '' || count(*) FROM (SELECT DISTINCT ifnull(due, 0) FROM todos)`:                                       "3",
		`SELECT '' || count(*) FROM (SELECT title FROM todos UNION SELECT due FROM todos)`:                             "7",
		`SELECT group_concat(_key, '' ORDER BY ifnull(due, 0), _key) FROM todos`:                                       "abcd",
		`SELECT max(due) FROM todos UNION SELECT min(due) FROM todos ORDER BY max(due) LIMIT 1`:                        "2026-03-01T08:00:00+09:00",
		keys + `WHERE title NOT IN ('x') * 1 AND never ISNULL + 1 AND meta ->> 'at' < ` + midnight:                     "a",
		keys + `by WHERE ifnull(due, 0) < ` + midnight:                                                                 "a",
		keys + `WHERE (1, ` + midnight + `) > (SELECT 1, due)`:                                                         "a",
		keys + `, (SELECT '2026-03-01' AS day) WHERE(day)=due OR day IS never ORDER BY 1`:                              "b c",
		keys + `GROUP BY 1 HAVING max(due) < ` + midnight + ` OR iif(count(*) = 1, 0, due) > '2026'`:                   "a",
		keys + `WHERE meta ->> 'at' = ` + midnight + ` OR title > '' AND ifnull(due, 0) < ` + midnight + ` ORDER BY 1`: "a b c",
		`SELECT json_array(k) ->> 0 FROM (SELECT _key k, value v FROM todos, json_each(seen)) ORDER BY v, k`:           "a b c d",
		`SELECT json_array(k) ->> 0 FROM (SELECT _key k, value FROM todos, json_each(seen) ORDER BY 2, 1 LIMIT 1)`:     "a",
		`WITH w AS (SELECT due FROM todos) SELECT day FROM (SELECT '2026-03-01' AS day) WHERE day IN w`:                "2026-03-01",

		// What asks for text, or for another collation, still gets it.
		keys + `ORDER BY ifnull(due, 0) COLLATE binary`:                                                  "c d b a",
		keys + `ORDER BY due || ''`:                                                                      "c d b a",
		keys + `WHERE ifnull(due, 0) = ` + midnight + ` COLLATE binary`:                                  "b",
		keys + `WHERE datetime(due) < '2026-03-01 01' ORDER BY 1`:                                        "a b c d",
		keys + `WHERE CASE WHEN ifnull(due, 0) < ` + midnight + ` THEN title END = 'ta' COLLATE nocase`:  "a",
		keys + `, (SELECT 'ta' COLLATE nocase AS x) WHERE x = iif(ifnull(due, 0) > '2026', title, NULL)`: "a",
	}
	for name, with := range map[string]struct{ stored, read []cache.Option }{
		"scanned": {}, "indexed": {stored: []cache.Option{cache.Index("due")}}, "declared": {read: []cache.Option{cache.Columns[spelt]("todos")}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.storeSpellings(with.stored...)
			for statement, want := range statements {
				if got := column[string](r, statement, nil, with.read...); got != want {
					t.Errorf("%s\n got %s\nwant %s", statement, got, want)
				}
			}
		})
	}
}

func TestSQLKeepsTheMeaningOfWhatSurroundsATime(t *testing.T) {
	r := newRig(t)
	r.storeSpellings()
	for expression, want := range map[string]string{
		`ifnull(due, 0) IN ('2026-03-01') + 1`:                "2",
		`(ifnull(due, 0) > '2026') ISNULL || 'x'`:             "0x",
		`ifnull(due, 0) IN ('2026-03-01') COLLATE nocase < 2`: "1",
		`TRUE IS due`: "0",
		`(SELECT json_array(v) LIKE '[{%' FROM (SELECT value AS v FROM json_each(json_array(json(meta)))))`: "1",
		`2 = NOT ifnull(due, 0) = 0`:                                                                       "0",
		`1 BETWEEN ifnull(due, 0) = due AND 2`:                                                             "1",
		`datetime(due) < date(due) || ' 24:00:00'`:                                                         "1",
		`datetime(due) < strftime('%Y-%m-%d %H', due, '+1 hour')`:                                          "1",
		`(SELECT "(SELECT 1 WHERE ifnull(due, 0) > 0)" FROM (SELECT (SELECT 1 WHERE ifnull(due, 0) > 0)))`: "1",
		`(SELECT title COLLATE nocase) > '' AND title = ifnull('tb', due)`:                                 "0",
		`(SELECT count(*) FROM (SELECT title UNION SELECT ifnull('tb', due) COLLATE nocase))`:              "2",
	} {
		if got := column[string](r, `WITH w(x) AS (SELECT `+expression+` FROM todos WHERE _key = 'b') SELECT '' || x FROM w`, nil); got != want {
			t.Errorf("%s\n got %s\nwant %s", expression, got, want)
		}
	}
}

func TestSQLRefusesASubquerysRowOfTimesOnTheLeft(t *testing.T) {
	r := newRig(t)
	r.storeSpellings()
	for _, condition := range []string{
		`(SELECT 1, due) < (1, '2026-03-01')`, `(SELECT 1, ifnull(due, 0)) = (SELECT 1, '2026-03-01')`,
		`(SELECT * FROM (SELECT '2026-03-01', 1)) = (due, 1)`, `(SELECT *, 1 FROM (SELECT due)) IN (VALUES ('2026-03-01', 1))`,
	} {
		r.refuses(`SELECT _key FROM todos WHERE `+condition, "one at a time")
	}
	r.Same("without times", column[string](r, `SELECT _key FROM todos WHERE (SELECT 1, title) < (1, 'Tb')`, nil), "a")
	r.Same("with * and no table of times", column[int](r, `SELECT (SELECT * FROM (SELECT 1, 2)) = (1, 2)`, nil), "1")
}

func TestSQLKeepsItsIndexesBesideATime(t *testing.T) {
	r := newRig(t)
	r.storeSpellings(cache.Index("due"), cache.Index("title"))
	for _, condition := range []string{
		`b._key = a.meta ->> 'id' OR a.meta ->> 'name' = b.title`,
		`b._key = a.due OR (b.title = a.title AND (ifnull(b.due, 0) > '2026' OR b.never))`,
		`b._key = a.title OR b.title IN (a.meta ->> 'name', 'x')`,
		`b._key = a.title OR ifnull(a.due, 0) < b.due`,
	} {
		plan := sure(r.sql(`EXPLAIN QUERY PLAN SELECT 1 FROM todos a CROSS JOIN todos b ON ` + condition))(t)
		if strings.Count(plan, "all rows") > 1 {
			t.Errorf("%s reads all of b for each row of a: %s", condition, plan)
		}
	}
}

func TestSQLKeepsTheNamesAndTypesOfComputedTimes(t *testing.T) {
	r := newRig(t)
	r.storeSpellings()
	got := sure(r.sql(`SELECT _key, max( due ) FROM todos GROUP BY 1 ORDER BY 2 LIMIT 1`))(t)
	r.Same("the row", got, `{"_key":"a","max( due )":"2026-03-01T08:00:00+09:00"}`)

	db := sure(r.DB.OpenSQL(cache.Columns[spelt]("todos")))(t)
	defer db.Close()
	var due time.Time
	r.OK(db.QueryRow(`SELECT (SELECT due FROM todos WHERE _key = 'b')`).Scan(&due))
	r.Same("the time", due.Format(time.DateOnly), "2026-03-01")
}
