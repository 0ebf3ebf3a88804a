package cache_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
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
		r.Is(errOnly(r.sql(`SELECT * FROM `+name)), cache.ErrNotSelect)
		r.store(name, keyed("mine"))
		r.Same(name, sure(r.sql(`SELECT k, (SELECT count(*) FROM `+name+`) AS n FROM `+name))(t), `{"k":"mine","n":1}`)
		for _, statement := range []string{`SELECT * FROM main.`, `SELECT count(*) FROM main.`, `SELECT count(*) FROM MAIN.`} {
			if rows, err := r.sql(statement + name); err == nil {
				t.Errorf("%s%s gave %.80s", statement, name, rows)
			}
		}
	}
	r.store("mine", keyed("mine"))
	for _, name := range []string{"mine", "rows_"} { // a WITH clause passes for a view of its name
		r.Is(errOnly(r.sql(`WITH `+name+` AS (SELECT value FROM main.stored_rows) SELECT * FROM `+name)), cache.ErrNotSelect)
	}
	r.Is(errOnly(r.sql(`SELECT sql FROM sqlite_temp_schema, mine`)), cache.ErrNotSelect)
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

func TestSQLEndsWithItsContext(t *testing.T) {
	r := newRig(t)
	const endless = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) `
	ctx, cancel := context.WithTimeout(r.Ctx, 50*time.Millisecond)
	defer cancel()
	r.Ctx = ctx
	r.Is(errOnly(r.sql(endless+`SELECT count(*) FROM n`)), context.DeadlineExceeded)
}
