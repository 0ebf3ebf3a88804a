package electrictest_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/claimcache/claimcache/source/electric/electrictest"
)

func TestGoValuesBecomePostgresValues(t *testing.T) {
	s := &scene{T: t, Server: start(t, electrictest.Options{})}
	s.ok(0, s.CreateTable("t", `id bigint primary key, f float8, at timestamptz, bin bytea, doc jsonb, "Tags" text[], grid int[][]`))
	s.ok(s.Insert("t", Row{
		"id": uint64(math.MaxInt64), "f": math.Inf(-1), "at": time.Date(2024, 2, 29, 13, 0, 0, 5e8, time.FixedZone("", 3600)),
		"bin": []byte{0, 255}, "doc": map[string]int{"a": 1}, "Tags": []any{`a "b"`, nil, "NULL", ""}, "grid": [][]int{{1}, {2}},
	}))
	rows, err := s.Rows("t")
	const want = `[{"id":9223372036854775807,"f":"-Infinity","at":"2024-02-29T12:00:00.5+00:00","bin":"\\x00ff","doc":{"a":1},` +
		`"Tags":["a \"b\"",null,"NULL",""],"grid":[[1],[2]]}]`
	if got := fmt.Sprintf("%s", rows); err != nil || got != want {
		t.Errorf("got %s, %v\nwant %s", got, err, want)
	}
}

func TestAFailedTransactionLeavesNothing(t *testing.T) {
	s := &scene{T: t, Server: start(t, electrictest.Options{})}
	s.table("t", "id int primary key, n int2 not null", "id n", []any{1, 1}, []any{2, 2})
	for name, mistake := range map[string]func(*Tx){
		"a duplicate key":   func(tx *Tx) { tx.Insert("t", Row{"id": 3, "n": 0}) },
		"a missing row":     func(tx *Tx) { tx.Delete("t", 2) },
		"a null":            func(tx *Tx) { tx.Insert("t", Row{"id": 4}) },
		"a number too long": func(tx *Tx) { tx.Update("t", Row{"n": 1 << 20}, 1) },
		"an unknown column": func(tx *Tx) { tx.Update("t", Row{"x": 1}, 1) },
		"an unknown table":  func(tx *Tx) { tx.Delete("u", 1) },
		"a key too long":    func(tx *Tx) { tx.Delete("t", 1, 1) },
	} {
		_, err := s.Transact(func(tx *Tx) {
			tx.Update("t", Row{"n": 9}, 1)
			tx.Update("t", Row{"id": 3}, 2)
			mistake(tx)
		})
		rows, _ := s.Rows("t")
		if got := fmt.Sprintf("%s", rows); err == nil || got != `[{"id":1,"n":1} {"id":2,"n":2}]` {
			t.Errorf("%s gives %v and leaves %s", name, err, got)
		}
	}
}

func TestBadTablesAreRefused(t *testing.T) {
	srv := start(t, electrictest.Options{})
	for _, columns := range []string{"", "id", "id int,", "id int, id text", "primary key (id)", "n numeric(x)", `"id int`} {
		if srv.CreateTable("t", columns) == nil {
			t.Errorf("%q made a table", columns)
		}
	}
}
