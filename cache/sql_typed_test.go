package cache_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

type stamped struct {
	Due *time.Time `json:"due"`
}

type errand struct {
	stamped
	Title  string                // in a row, in any case
	Done   bool                  `json:"done"`
	Tags   []string              `json:"tags"`
	Owner  struct{ Name string } `json:"owner"`
	Secret string                `json:"-"`
}

const anErrand = `{"due":"2026-03-01T10:00:00+02:00","Title":"[1]","done":true,"tags":["a"],"owner":{"Name":"cy"}}`

func TestSQLRowsDecodeIntoStructs(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{enginetest.Put("1", anErrand)})
	decoded := func(statement string, args []any, options ...cache.Option) string {
		return string(sure(json.Marshal(sure(cache.QuerySQL[errand](r.Ctx, r.DB, statement, args, options...))(t)))(t))
	}
	r.Same("undeclared", decoded(`SELECT * FROM todos`, nil), `[`+anErrand+`]`)
	r.Same("declared", decoded(`SELECT * FROM todos WHERE title = :t`, []any{sql.Named("t", "[1]")}, cache.Columns[errand]("todos")), `[`+anErrand+`]`)
	r.Same("computed", decoded(`SELECT datetime(?) AS due, 2 > 1 AS done, json_group_array(title) AS tags FROM todos`, []any{time.Unix(60, 0)}),
		`[{"due":"1970-01-01T00:01:00Z","Title":"","done":true,"tags":["[1]"],"owner":{"Name":""}}]`)
	r.Same("no rows", decoded(`SELECT * FROM todos WHERE 0`, nil), `[]`)
	r.Same("one column", fmt.Sprint(sure(cache.QuerySQL[bool](r.Ctx, r.DB, `SELECT done FROM todos`, nil))(t)), "[true]")
	for row, err := range r.DB.SQL(r.Ctx, `SELECT done, tags FROM todos`, nil, cache.Columns[errand]("todos")) {
		r.Same("declared, as JSON", string(sure(row, err)(t)), `{"done":true,"tags":["a"]}`)
	}
	for statement, reason := range map[string]string{`SELECT count(*) FROM todos`: "with AS", `SELECT 2 AS done`: "does not fit"} {
		r.Same(statement, strings.Contains(fmt.Sprint(errOnly(cache.QuerySQL[errand](r.Ctx, r.DB, statement, nil))), reason), true)
	}
	r.Same("its type", errors.As(errOnly(cache.QuerySQL[bool](r.Ctx, r.DB, `SELECT 2`, nil)), new(*cache.DecodeError)), true)
	r.Same("two columns for one value", errOnly(cache.QuerySQL[int](r.Ctx, r.DB, `SELECT 1, 2`, nil)) != nil, true)
	r.Is(errOnly(r.DB.OpenSQL(cache.Columns[int]("todos"))), cache.ErrInvalidOption)
}

func TestSQLDeclaredColumnsNeedNoRows(t *testing.T) {
	r := newRig(t)
	query := func(statement string) error {
		return errOnly(cache.QuerySQL[errand](r.Ctx, r.DB, statement, nil, cache.Columns[errand]("app.todos")))
	}
	r.Is(query(`SELECT done FROM todos`), cache.ErrNotReady)
	r.store("app", nil)
	r.OK(query(`SELECT due, title, done, tags, owner FROM todos`))
	r.OK(query(`SELECT done FROM "app.todos"`))
	r.Same("a field that JSON leaves out", query(`SELECT secret FROM todos`) != nil, true)
}

func TestOpenSQLServesSqlx(t *testing.T) {
	type todo struct {
		Title string
		Done  bool            `json:"done"`
		Due   time.Time       `json:"due"`
		Tags  json.RawMessage `json:"tags"`
		Photo []byte          `json:"photo"`
		Rank  sql.NullFloat64 `json:"rank"`
	}
	r := newRig(t)
	db := sqlx.NewDb(sure(r.DB.OpenSQL(cache.Columns[todo]("todos")))(t), "sqlite")
	defer db.Close()
	counting := sure(db.Preparex(`SELECT count(*) FROM todos`))(t)
	c := r.load(r.claim(cache.Index("project")), enginetest.Put("1", `{"title":"a","done":true,"due":"2026-03-01 10:00:00+00","tags":["x"],"photo":"aGk=","rank":1.5,"project":7}`))

	var todos []todo
	r.OK(db.SelectContext(r.Ctx, &todos, `SELECT * FROM todos WHERE project = $1 AND done = $2`, 7, true))
	r.Same("the rows", fmt.Sprintf("%v %v %v %s %s %v", todos[0].Title, todos[0].Done, todos[0].Due, todos[0].Tags, todos[0].Photo, todos[0].Rank),
		`a true 2026-03-01 10:00:00 +0000 UTC ["x"] hi {1.5 true}`)
	r.Is(db.Get(new(todo), `SELECT * FROM todos WHERE _key = ?`, "2"), sql.ErrNoRows)
	r.Is(errOnly(db.Exec(`DELETE FROM todos`)), cache.ErrNotSelect)
	r.Is(errOnly(db.Exec(`WITH x AS (SELECT 1) DELETE FROM todos`)), cache.ErrNotSelect)

	var transactions []*sqlx.Tx
	for range 6 { // more than the file has connections for reading
		transactions = append(transactions, sure(db.Beginx())(t))
	}
	r.commit(c, padded(3000, 500, "x")...)
	var n int
	r.OK(counting.Get(&n))
	r.Same("outside a transaction", n, 3001)
	for _, tx := range transactions {
		r.OK(tx.Stmtx(counting).Get(&n))
		r.Same("inside one", n, 1)
		r.OK(tx.Commit())
	}
	var texts []string
	r.OK(db.Select(&texts, `SELECT printf('%500s', _key) FROM todos ORDER BY _key`))
	r.Same("a result that outgrows its buffer", fmt.Sprint(len(texts), strings.TrimSpace(texts[2999])), "300102999")

	r.OK(r.DB.Close())
	r.Is(db.Ping(), cache.ErrClosed)
	r.Is(errOnly(db.Begin()), cache.ErrClosed)
}

// A generated row is what sqlc or a user of sqlx would have.
type generated struct {
	ProjectID int64               `db:"project_id"`
	Note      sql.NullString      `json:"note"`
	Open      sql.NullBool        `json:"open"`
	Closed    sql.NullTime        `json:"closed"`
	Due       sql.Null[time.Time] `json:"due"`
}

func TestSQLTakesNullableTypesAndComparesDeclaredTimesByInstant(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{
		enginetest.Put("1", `{"project_id":1,"note":"a\u0000b","open":true,"closed":"2026-03-01T10:00:00.5Z","due":"2026-03-02"}`),
		enginetest.Put("2", `{"project_id":2,"closed":"2026-03-01T11:00:00+01:00"}`),
		enginetest.Put("3", `{"project_id":3,"closed":"2026-03-01T12:00:00+09:00"}`),
	}, cache.Index("closed"))
	const statement = `SELECT * FROM todos WHERE closed >= ? ORDER BY closed`
	columns, since := cache.Columns[generated]("todos"), time.Date(2026, 3, 1, 10, 0, 0, 0, time.UTC)
	db := sqlx.NewDb(sure(r.DB.OpenSQL(columns))(t), "sqlite")
	defer db.Close()
	var scanned []generated
	r.OK(db.Select(&scanned, statement, since))
	for _, rows := range [][]generated{scanned, sure(cache.QuerySQL[generated](r.Ctx, r.DB, statement, []any{since}, columns))(t)} {
		var got []string
		for _, g := range rows {
			got = append(got, fmt.Sprintf("%d %#v %v %v %v", g.ProjectID, g.Note.String, g.Open, g.Closed.Time.Sub(since), g.Due.Valid))
		}
		r.Same("the rows", strings.Join(got, "; "), `2 "" {false false} 0s false; 1 "a\x00b" {true true} 500ms true`)
	}
	r.Same("one column", fmt.Sprint(sure(cache.QuerySQL[sql.NullBool](r.Ctx, r.DB, `SELECT open FROM todos ORDER BY _key LIMIT 2`, nil))(t)), "[{true true} {false false}]")
}

func TestSQLReadsNoMarginAroundDeclaredTimes(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	for i := range 1000 {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"project_id":%d,"due":"2026-03-01T10:00:00.%03dZ"}`, i, i)))
	}
	r.store("todos", changes, cache.Index("due"))
	columns := cache.Columns[generated]("todos")
	sure(cache.QuerySQL[int](r.Ctx, r.DB, `SELECT count(*) FROM todos`, nil, columns))(t)
	// A read that comes to the row in the middle fails.
	sure(r.Raw(r.Path).Exec(`UPDATE index_entries SET number = 5000 WHERE number = (SELECT id & 0xffffff FROM stored_rows WHERE key = '500')`))(t)
	for statement, want := range map[string]string{
		`SELECT project_id FROM todos WHERE due > '2026-03-01T11:00:00.997+01:00' ORDER BY due`: "[998 999]",
		`SELECT project_id FROM todos WHERE due <= '2026-03-01T10:00:00.001Z'`:                  "[0 1]",
		`SELECT project_id FROM todos ORDER BY due DESC LIMIT 2`:                                "[999 998]",
	} {
		r.Same(statement, fmt.Sprint(sure(cache.QuerySQL[int](r.Ctx, r.DB, statement, nil, columns))(t)), want)
	}
	r.Is(errOnly(cache.QuerySQL[int](r.Ctx, r.DB, `SELECT project_id FROM todos WHERE due > '2026-03-01T10:00:00.4Z'`, nil, columns)), cache.ErrDamaged)
	sure(r.Raw(r.Path).Exec(`UPDATE index_entries SET number = (SELECT id & 0xffffff FROM stored_rows WHERE key = '500') WHERE number = 5000`))(t)
}

func TestWatchSQLWaitsForADeclaredCollectionWhoseNameHasADot(t *testing.T) {
	r := newRig(t)
	next := watched[int](r.Ctx, r, `SELECT count(*) FROM "acme.todos"`, cache.Columns[errand]("acme.todos"))
	r.Same("before it exists", strings.Contains(next(), "not ready"), true)
	r.store("acme.todos", keyed("a"))
	r.Same("loaded", next(), "[1]")
}

// watched returns a function that gives a live statement's next item, as text.
func watched[T any](ctx context.Context, r *rig, statement string, options ...cache.Option) func() string {
	next, stop := iter.Pull2(cache.WatchSQL[T](ctx, r.DB, statement, nil, options...))
	r.Cleanup(stop)
	return func() string {
		rows, err, more := next()
		switch {
		case !more:
			return "the end"
		case err != nil:
			return err.Error()
		}
		return fmt.Sprint(rows)
	}
}

func TestWatchSQLYieldsEachDifferentResult(t *testing.T) {
	r := newRig(t)
	ctx, cancel := context.WithCancel(r.Ctx)
	defer cancel()
	c := r.claim()
	next := watched[int](ctx, r, `SELECT n FROM todos ORDER BY n`)
	r.Same("before the first load", strings.Contains(next(), "not ready"), true)
	r.load(c, enginetest.Put("a", `{"n":1}`))
	r.Same("loaded", next(), "[1]")
	for n := range 5 {
		r.commit(c, enginetest.Put("b", fmt.Sprintf(`{"n":%d}`, n)))
	}
	r.Same("a burst", next(), "[1 4]")
	r.commit(c, enginetest.Put("b", `{"n":"text"}`))
	r.Same("a row that does not fit", strings.Contains(next(), "does not fit"), true)
	r.load(c)
	r.Same("a reset to no rows, and so no fields", next(), "[]")
	r.OK(c.Release(r.Ctx))
	r.OK(r.DB.Drop(r.Ctx, "todos"))
	r.Same("dropped", strings.Contains(next(), "not ready"), true)
	r.store("todos", []source.Change{enginetest.Put("a", `{"n":7}`)})
	r.Same("a new generation", next(), "[7]")
	cancel()
	r.Same("cancelled", next(), context.Canceled.Error())
	r.Same("after that", next(), "the end")
}

func TestWatchSQLRunsOnlyForTheTablesThatItReads(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	put := func(table string, n int) source.Change {
		return source.Change{Table: table, Key: "1", Value: fmt.Appendf(nil, `{"n":%d}`, n)}
	}
	c := r.load(r.claim(), put("a", 1), put("b", 1))
	// A statement that gives a new result each time shows every run. Each look at the change log that finds
	// nothing to run for is followed by the next commit.
	commits := []source.Change{put("b", 3), put("b", 4), put("a", 5)}
	var sawLog atomic.Bool
	ctx := r.Tap(func(s sqltap.Statement, run func() error) error {
		if s.Reads("changes") {
			sawLog.Store(true)
		}
		if s.Ends() && sawLog.Swap(false) && len(commits) > 0 {
			r.commit(c, commits[0])
			commits = commits[1:]
		}
		return run()
	})
	next := watched[string](ctx, r, `SELECT n || ' ' || random() FROM a`)
	r.Same("the first result", next()[:3], "[1 ")
	r.commit(c, put("b", 2))
	r.Same("the next", next()[:3], "[5 ")
}

func TestWatchSQLSeesPendingMutationsAndOtherProcesses(t *testing.T) {
	t.Parallel()
	r := newOutboxRig(t, bin{"a", 1})
	r.push.Shut()
	a, other := r.synced(r.pusher(5)), r.open()
	results := make(chan string)
	ctx, cancel := context.WithCancel(r.Ctx)
	go func() {
		defer close(results)
		for sums, err := range cache.WatchSQL[int](ctx, other.DB, `SELECT sum(n) FROM bins`, nil) {
			results <- fmt.Sprint(sums, err)
		}
	}()
	r.Same("at first", <-results, "[1] <nil>")
	a.mutate(mutate.Insert("", "b", bin{"b", 4}))
	r.Same("pending", <-results, "[5] <nil>")
	cancel()
	for range results { //nolint:revive // it waits for the end
	}
}

func TestWatchSQLFollowsARotationAndARefusedMutation(t *testing.T) {
	r := newRig(t)
	var server enginetest.Server
	server.Commit(enginetest.Put("a", `{"n":1}`))
	refuse := make(chan struct{})
	send := func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		select {
		case <-refuse:
		case <-ctx.Done():
			return source.Receipt{}, ctx.Err()
		}
		return source.Receipt{}, source.Permanent(errors.New("no"))
	}
	run := sure(r.DB.Sync(r.Ctx, "todos", enginetest.Source{Server: &server, Info: source.Info{Mode: source.Eager}}, cache.Send(send)))(t)
	r.OK(run.WaitFresh(r.Ctx))
	next := watched[string](r.Ctx, r, `SELECT json_array(sum(n), count(*)) FROM todos`)
	r.Same("confirmed", next(), "[[1,1]]")
	sure(run.Mutate(r.Ctx, mutate.Insert("", "b", map[string]any{"n": 2.5, "new": true})))(t)
	r.Same("pending", next(), "[[3.5,2]]")
	close(refuse)
	r.Same("refused", next(), "[[1,1]]")
	r.OK(run.Close())

	r.store("todos", []source.Change{enginetest.Put("c", `{"n":9}`)}, cache.SchemaVersion(2))
	r.Same("a new generation beside the old", next(), "[[9,1]]")
}

func TestExportWritesRealColumns(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{
		enginetest.Put("1", `{"id":1,"done":true,"code":"007","rank":1,"any":"1","owner":{"name":"cy"}}`),
		enginetest.Put("2", `{"id":2,"done":false,"code":null,"rank":1.5,"any":1}`),
	}, cache.Index("done", "owner.name"))
	r.store("app", []source.Change{{Table: `t"`, Key: "1", Value: []byte(`{}`)}})
	r.store("theirs", keyed("a"), cache.Scope("bo"))
	path := r.Path + " #%.export"
	r.OK(r.DB.Export(r.Ctx, path))
	r.Is(r.DB.Export(r.Ctx, path), fs.ErrExist)
	r.OK(os.Rename(path, r.Path+".plain"))

	plain := sqlx.NewDb(r.Raw(r.Path+".plain"), "sqlite")
	var schema, rows []string
	r.OK(plain.Select(&schema, `SELECT sql FROM sqlite_schema WHERE sql NOT NULL`))
	r.Same("the schema", strings.Join(schema, "\n"), `CREATE TABLE "app.t""" ("_key" TEXT PRIMARY KEY)
CREATE TABLE "todos" ("_key" TEXT PRIMARY KEY, "id" INTEGER, "done" BOOLEAN, "code" TEXT, "rank" NUMERIC, "any", "owner" TEXT, "owner.name" TEXT)
CREATE INDEX "todos index 1" ON "todos" ("done", "owner.name")`)
	r.OK(plain.Select(&rows, `SELECT json_array(_key, id, done, code, rank, "any", "owner.name") FROM todos`))
	r.Same("the rows", strings.Join(rows, ""), `["1",1,1,"007",1,"1","cy"]["2",2,0,null,1.5,1,null]`)
}
