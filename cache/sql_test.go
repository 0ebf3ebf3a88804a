package cache_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func (r *rig) sql(statement string, args ...any) (string, error) {
	var rows []string
	for row, err := range r.DB.SQL(r.Ctx, statement, args) {
		if err != nil {
			return "", err
		}
		rows = append(rows, string(row))
	}
	return strings.Join(rows, " "), nil
}

func (r *rig) refuses(statement, reason string) {
	r.Helper()
	if rows, err := r.sql(statement); err == nil || !strings.Contains(err.Error(), reason) {
		r.Errorf("%s gave %.80q and %v, want an error with %q", statement, rows, err, reason)
	}
}

func TestSQLSelectsAcrossCollections(t *testing.T) {
	r := newRig(t)
	r.store("todos", chores)
	r.store("empty", nil)
	r.store(`my "ranks"`, []source.Change{
		enginetest.Put("2", `{"rank":2,"label":"low","ok":true,"it's":[1]}`),
		{Table: "t", Key: "1", Value: []byte(`{"x":1.5}`)},
	})
	for statement, want := range map[string]string{
		`SELECT id, label FROM Todos JOIN "my ""ranks""" USING (rank) ORDER BY id`: `{"id":1,"label":"low"} {"id":3,"label":"low"}`,
		`SELECT * FROM "my ""ranks"""`:                                             `{"rank":2,"label":"low","ok":1,"it's":"[1]"}`,
		`SELECT x, x FROM "my ""ranks"".t"`:                                        `{"x":1.5,"x:2":1.5}`,
		`SELECT count(*) AS n FROM empty;`:                                         `{"n":0}`,
		`SELECT id, rank FROM todos WHERE owner ->> 'name' = 'cy'`:                 `{"id":9007199254740993,"rank":null}`,
		`SELECT value FROM "my ""ranks""", json_each("it's")`:                      `{"value":1}`,
		"SELECT 1 AS n; -- a remark\n":                                             `{"n":1}`,
	} {
		r.Same(statement, sure(r.sql(statement))(t), want)
	}
	r.Same("with an argument", sure(r.sql(`SELECT id FROM todos WHERE rank = ?`, 1))(t), `{"id":2}`)
}

func TestSQLSaysHowToNameTheTablesOfACollection(t *testing.T) {
	r := newRig(t)
	r.store("app", []source.Change{{Table: "todos", Key: "1", Value: []byte(`{"x":1}`)}})
	for _, statement := range []string{`SELECT * FROM app`, `SELECT * FROM app.todos`} {
		if err := errOnly(r.sql(statement)); err == nil || !strings.Contains(err.Error(), `"app.todos"`) {
			t.Errorf("%s: %v", statement, err)
		}
	}
	r.Is(errOnly(r.sql(`SELECT count(*) FROM app`)), cache.ErrNoTable)
}

func TestSQLOnlySelects(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("a"))
	other := r.Path + ".copy"
	for _, statement := range []string{
		`DELETE FROM generations`, `DELETE FROM todos`, `DROP VIEW todos`, `CREATE TEMP TABLE t (x)`, `PRAGMA user_version = 7`,
		`WITH x AS (SELECT 1) DELETE FROM claims`, `ATTACH '` + other + `' AS other`, `VACUUM INTO '` + other + `'`, `COMMIT`,
	} {
		for _, form := range []string{"%s", "SELECT * FROM todos; %s", "SELECT 1; COMMIT; %s; SELECT 1"} {
			if text := fmt.Sprintf(form, statement); errOnly(r.sql(text)) == nil {
				t.Errorf("%s: no error", text)
			}
		}
	}
	r.Is(errOnly(r.sql(`SELECT 1; DELETE FROM generations`)), cache.ErrNotSelect)
	r.Is(errOnly(r.sql(`DELETE FROM todos`)), cache.ErrNotSelect)
	r.Is(errOnly(os.Stat(other)), os.ErrNotExist)
	r.shows(r.claim(), "a")
	for _, nothing := range []string{"", " ;", "-- a remark"} {
		rows, _ := r.sql(nothing)
		r.Same("the rows of no statement", rows, "")
	}
}

func TestSQLShowsNoOtherScopeWhateverACollectionIsCalled(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("bo's"), cache.Scope("bo"), cache.Index("bo's field"))
	r.Same("a collection of another scope is missing", errOnly(r.sql(`SELECT * FROM todos`)) != nil, true)
	for _, name := range []string{"stored_rows", "index_entries", "generations", "changes"} {
		r.refuses(`SELECT * FROM `+name, "no such table")
		r.store(name, keyed("mine"))
		r.Same(name, sure(r.sql(`SELECT k, (SELECT count(*) FROM `+name+`) AS n FROM `+name))(t), `{"k":"mine","n":1}`)
		r.Same("with its schema", sure(r.sql(`SELECT * FROM MAIN.`+name))(t), `{"k":"mine"}`)
	}
	r.store("mine", keyed("mine"))
	r.Same("in its own scope", sure(cache.QuerySQL[string](r.Ctx, r.DB, `SELECT k FROM todos`, nil, cache.Scope("bo")))(t)[0], "bo's")
	r.refuses(`SELECT k FROM todos`, "no such table")
	r.Is(errOnly(r.sql(`SELECT claimcache_run(1)`)), cache.ErrNotSelect)
	r.Is(errOnly(r.sql(`SELECT sql FROM sqlite_temp_schema, mine`)), cache.ErrNotSelect)
	r.Is(errOnly(r.sql(`SELECT * FROM pragma_database_list`)), cache.ErrNotSelect)
	r.Is(errOnly(r.sql(`SELECT sql FROM sqlite_schema`)), cache.ErrNotSelect)
}

func TestSQLDoesNotPassOffAnUnloadedCollection(t *testing.T) {
	r := newRig(t)
	r.storeWithoutEvidence(r.claim(), keyed("a")...)
	r.Is(errOnly(r.sql(`SELECT count(*) FROM todos`)), cache.ErrNotReady)
	r.store("todos_done", keyed("b"))
	r.Same("one whose name has the other's in it", sure(r.sql(`SELECT k FROM todos_done`))(t), `{"k":"b"}`)
}

func TestSQLIsNotHinderedByACollectionThatItDoesNotRead(t *testing.T) {
	r := newRig(t)
	var wide []source.Change
	for i := range 2001 {
		wide = append(wide, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"f%d":1}`, i)))
	}
	r.store("do", wide)
	r.store("todos", keyed("a"))
	r.Same("the rows", sure(r.sql(`SELECT k FROM todos`))(t), `{"k":"a"}`)
	r.Same("the limit is named", strings.Contains(fmt.Sprint(errOnly(r.sql(`SELECT * FROM "do"`))), "2000 columns"), true)
}

func TestSQLFindsATableByAnyNameThatIsNotAmbiguous(t *testing.T) {
	r := newRig(t)
	r.store("app", []source.Change{{Table: "todos", Key: "1", Value: []byte(`{"x":1}`)}}, cache.TableIndex("tags", "name"))
	r.Same("by its own name", sure(r.sql(`SELECT x FROM Todos`))(t), `{"x":1}`)
	r.Same("with an index and no rows", sure(r.sql(`SELECT name FROM "app.tags"`))(t), ``)
	r.store("old", []source.Change{{Table: "todos", Key: "1", Value: []byte(`{"x":2}`)}})
	r.refuses(`SELECT x, 1 FROM todos`, `"app.todos" "old.todos"`)
	r.store("todos", keyed("a"))
	r.Same("a collection comes first", sure(r.sql(`SELECT x FROM "old.todos", todos WHERE k = 'a'`))(t), `{"x":2}`)
	r.Same("for a statement that has run before too", errOnly(r.sql(`SELECT x FROM Todos`)) != nil, true)
	r.store("TODOS", keyed("b"))
	r.refuses(`SELECT k FROM TODOS`, "differ in more than case")
}

func TestSQLColumnsFollowTheRows(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(cache.Index("project"), cache.Index("owner.name")))
	r.Same("an indexed field", sure(r.sql(`SELECT project, count(*) FROM todos GROUP BY 1`))(t), ``)
	r.refuses(`SELECT "title" FROM todos`, "cache.Columns")
	r.commit(c, enginetest.Put("1", `{"title":"a","owner":{"name":"cy"}}`))
	r.Same("the first row", sure(r.sql(`SELECT * FROM todos`))(t), `{"title":"a","owner":"{\"name\":\"cy\"}","project":null}`)
	r.Same("a nested index", sure(r.sql(`SELECT _key FROM todos WHERE "owner.name" = 'cy'`))(t), `{"_key":"1"}`)
	r.commit(c, enginetest.Put("2", `{"Title":"b","_key":"own"}`))
	r.Same("new fields", sure(r.sql(`SELECT "Title:1", _key FROM todos WHERE __key = '2'`))(t), `{"Title:1":"b","_key":"own"}`)
	r.refuses(`SELECT * FROM todos WHERE title = "a"`, "no such column")
	r.load(c, keyed("a")...)
	r.Same("after a reset", sure(r.sql(`SELECT * FROM todos`))(t), `{"k":"a","project":null}`)
}

func TestSQLTakesNoDerivedIndexForAPlainOne(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(cache.Index(query.Fold("title")), cache.Index(query.Each(query.Fold("tags")), "n"), cache.Index(query.Words("body")),
		cache.Index(query.Tuple("a", "b")), cache.Index("state", query.Fold("title"), "n")))
	r.Same("their fields are columns", sure(r.sql(`SELECT title, tags, n, body, a, b, state FROM todos`))(t), ``)
	r.commit(c, enginetest.Put("1", `{"title":"b","tags":["x","y"],"n":1,"state":"s"}`), enginetest.Put("2", `{"title":"C","tags":[],"n":1,"state":"s"}`))
	for statement, want := range map[string]string{
		`SELECT group_concat(title, '') FROM (SELECT title FROM todos ORDER BY title)`:                   "Cb",
		`SELECT group_concat(title, '') FROM (SELECT title FROM todos WHERE state = 's' ORDER BY title)`: "Cb",
		`SELECT '' || count(*) FROM todos WHERE n = 1`:                                                   "2",
		`SELECT title FROM todos WHERE tags = '[]'`:                                                      "C",
	} {
		r.Same(statement, fmt.Sprint(sure(cache.QuerySQL[string](r.Ctx, r.DB, statement, nil))(t)), "["+want+"]")
	}
	r.Same("the plain fields that begin one", strings.Contains(sure(r.sql(`EXPLAIN QUERY PLAN SELECT * FROM todos WHERE state = 's'`))(t), "index (state)"), true)
	r.OK(r.DB.Export(r.Ctx, r.Path+".export"))
}

// reads returns how many statements on the file's rows a statement takes.
func (r *rig) reads(statement string) (n int) {
	r.Helper()
	var mu sync.Mutex
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		if touchesRows(s) {
			mu.Lock()
			n++
			mu.Unlock()
		}
		return run()
	})
	sure(cache.QuerySQL[json.RawMessage](ctx, r.DB, statement, nil))(r)
	return n
}

func TestSQLUsesKeysAndIndexes(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	r.store("todos", padded(600, 1, "x"), cache.Index("n"), cache.Index("pad", "k"))
	for statement, want := range map[string]string{
		`SELECT * FROM todos WHERE _key = '00007'`:                          "index (_key)",
		`SELECT * FROM todos WHERE n IN (7, 8) AND pad = 'x'`:               "index (n)",
		`SELECT * FROM todos WHERE n BETWEEN 7 AND 9`:                       "index (n)",
		`SELECT * FROM todos WHERE pad = 'x' ORDER BY k DESC, n LIMIT 3`:    "index (pad, k)",
		`SELECT * FROM todos WHERE k = 'x'`:                                 "all rows",
		`SELECT * FROM json_each('[1]') j JOIN todos t ON t.n = j.value`:    "index (n)",
		`SELECT * FROM todos WHERE n = 7 ORDER BY pad COLLATE NOCASE, _key`: "index (n)",
	} {
		if plan := sure(r.sql(`EXPLAIN QUERY PLAN ` + statement))(t); !strings.Contains(plan, want) || strings.Contains(statement, "LIMIT") && strings.Contains(plan, "B-TREE") {
			t.Errorf("%s: the plan is %s, want %s", statement, plan, want)
		}
	}
	r.Same("the reads of a lookup, whose columns are known by now", r.reads(`SELECT * FROM todos WHERE n = 7`), 1)
	for _, on := range []string{"b.n = a.n", "b.k = a.k", "b._key = a.k", "b.k = a.k COLLATE NOCASE", "b.k = a.k AND b.pad = 'x' COLLATE RTRIM"} {
		statement := `SELECT count(*) AS n FROM todos a JOIN todos b ON ` + on
		if n := r.reads(statement); n > 30 {
			t.Errorf("a join on %s read the file %d times", on, n)
		}
		r.Same(statement, sure(r.sql(statement))(t), `{"n":600}`)
	}
}

func TestSQLReadsManyRowsInFewStatements(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	var changes []source.Change
	for i := range 3000 {
		pad := strings.Repeat("x", i%1500/1499*5000) // two rows are too large for a batch
		changes = append(changes, enginetest.Put(fmt.Sprint("k\x00", i), fmt.Sprintf(`{"n":%d,"third":%d,"needs":[%d],"pad":"%s"}`, i, i%3, i/2, pad)))
	}
	c := r.load(r.claim(cache.Index("n"), cache.Index("third")), changes...)
	var gone []source.Change // they leave a gap that is wider than a batch
	for _, change := range changes[100:1300] {
		gone = append(gone, source.Change{Op: source.Delete, Key: change.Key})
	}
	r.commit(c, gone...)
	for statement, want := range map[string]string{
		`SELECT json_array(count(DISTINCT _key), sum(n), sum(length(pad))) FROM todos`:                       "[1800,3659100,10000]",
		`SELECT json_group_array(n) FROM (SELECT count(*) AS n FROM todos GROUP BY third)`:                   "[600,600,600]",
		`SELECT json_array(count(*), sum(n)) FROM (SELECT max(n) AS n FROM todos GROUP BY third)`:            "[3,8994]",
		`SELECT json_array(count(*)) FROM todos a WHERE EXISTS (SELECT 1 FROM todos WHERE third = a.n % 4)`:  "[1350]",
		`SELECT json_array(count(*)) FROM todos a, json_each(a.needs) j CROSS JOIN todos b ON b.n = j.value`: "[500]",
	} {
		r.Same(statement, sure(cache.QuerySQL[string](r.Ctx, r.DB, statement, nil))(t)[0], want)
		if n := r.reads(statement); n > 60 {
			t.Errorf("%s read the file %d times", statement, n)
		}
	}
}

func TestSQLTellsWholeNumbersApartThoughAnIndexDoesNot(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	for i := range 40 {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), `{"n":5}`))
	}
	c := r.load(r.claim(cache.Index("n")), changes...)
	halves := func(options ...cache.Option) float64 {
		return sure(cache.QuerySQL[float64](r.Ctx, r.DB, `SELECT total(n / 2) FROM todos WHERE n = 5`, nil, options...))(t)[0]
	}
	r.Same("integers", halves(), 80.0)
	r.commit(c, enginetest.Put("7", `{"n":5.0}`))
	r.Same("with one that is not", halves(), 80.5)
	r.Same("declared as integers", halves(cache.Columns[struct{ N int }]("todos")), 80.0)
}

func TestSQLOrdersAJoinThatIsHashed(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	for i := range 200 {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"pair":%d,"n":%d}`, i/2, i)))
	}
	r.store("todos", changes, cache.Index("pair", "n"))
	r.Same("the odd one of each pair", sure(r.sql(`SELECT sum((SELECT n FROM todos WHERE pair = a.pair ORDER BY n DESC) % 2) AS n FROM todos a`))(t), `{"n":200}`)
}

func TestSQLJoinsATableThatIsTooLargeToHashInMemory(t *testing.T) {
	r := newRig(t)
	r.store("todos", padded(36, 1<<20, "x"))
	r.Same("the rows", sure(r.sql(`SELECT count(*) AS n, sum(b.n) AS sum FROM todos a CROSS JOIN todos b ON b.k = a.k WHERE length(b.pad) = 1 << 20`))(t), `{"n":36,"sum":630}`)
}

func TestSQLOnDemandIsWholeOrNotReady(t *testing.T) {
	r := newRig(t)
	var server enginetest.Server
	server.Commit(enginetest.Put("1", `{"id":1,"project":"a"}`), enginetest.Put("2", `{"id":2,"project":"b"}`))
	run := sure(r.DB.Sync(r.Ctx, "todos", enginetest.Source{Server: &server, Info: source.Info{Mode: source.OnDemand}}))(t)
	r.Same("the subset", r.count(run, query.Eq("project", "a")), 1)
	r.Same("what it covers", sure(r.sql(`SELECT id FROM todos WHERE project = 'a' AND id > 0`))(t), `{"id":1}`)
	for _, statement := range []string{
		`SELECT count(*) FROM todos`, `SELECT id FROM todos WHERE project IN ('a', 'b')`, `SELECT title FROM todos`,
		`SELECT id FROM todos WHERE project = 'A' COLLATE NOCASE`, `SELECT * FROM "todos.other"`,
	} {
		r.Is(errOnly(r.sql(statement)), cache.ErrNotReady)
	}
	r.Is(r.DB.Export(r.Ctx, r.Path+".export"), cache.ErrNotReady)
	r.OK(errOnly(cache.QuerySQL[int](r.Ctx, r.DB, `SELECT count(*) FROM todos`, nil, cache.Partial())))
}

func TestSQLKeepsNoOtherCallWaiting(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	r.store("todos", keyed("a"))
	var held, ended sync.WaitGroup
	release := make(chan struct{})
	for range 6 { // more than the file has connections for reading
		held.Add(1)
		arrive := sync.OnceFunc(held.Done)
		ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
			if touchesRows(s) {
				arrive()
				<-release
			}
			return run()
		})
		ended.Go(func() { _, _ = cache.QuerySQL[string](ctx, r.DB, `SELECT k FROM todos`, nil) })
	}
	held.Wait()
	r.shows(r.DB.Peek("todos"), "a")
	r.OK(r.DB.Close())
	close(release)
	ended.Wait()
}

func TestSQLEndsWithItsContext(t *testing.T) {
	r := newRig(t)
	r.store("todos", padded(100, 1, "x"))
	const endless = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) `
	db := sure(r.DB.OpenSQL())(t)
	defer db.Close()
	tx := sure(db.BeginTx(r.Ctx, nil))(t)
	defer tx.Rollback() //nolint:errcheck // nothing was written

	runtime.LockOSThread() // as the main goroutine of many a GUI is
	defer runtime.UnlockOSThread()
	for _, statement := range []string{`SELECT count(*) FROM n`, `SELECT i FROM n WHERE i = 1`, `SELECT k FROM todos CROSS JOIN n WHERE i = 1`} {
		for _, read := range []func(context.Context) error{
			func(ctx context.Context) error {
				return errOnly(cache.QuerySQL[any](ctx, r.DB, endless+statement, nil))
			},
			func(ctx context.Context) error { return errOnly(tx.ExecContext(ctx, endless+statement)) },
		} {
			ctx, cancel := context.WithTimeout(r.Ctx, 20*time.Millisecond)
			r.Is(read(ctx), context.DeadlineExceeded)
			cancel()
		}
	}
	var n int
	r.OK(tx.QueryRow(`SELECT count(*) FROM todos`).Scan(&n))
	r.Same("the rows of the transaction afterwards", n, 100)
}
