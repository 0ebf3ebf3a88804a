package cache_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// column returns the only column of a statement, with spaces between its values.
func column[T any](r *rig, statement string, args []any, options ...cache.Option) string {
	r.Helper()
	rows, err := cache.QuerySQL[T](r.Ctx, r.DB, statement, args, options...)
	if err != nil {
		return err.Error()
	}
	return strings.Trim(fmt.Sprint(rows), "[]")
}

func TestSQLComparesTimesByInstantWithNoDeclaration(t *testing.T) {
	var changes []source.Change
	for key, due := range map[string]string{
		"a": "2026-03-01T08:00:00+09:00", "b": "2026-03-01T00:00:00Z", "c": "2026-02-28T19:00:00-05:00", "d": "2026-03-01T00:00:00.5Z",
	} {
		changes = append(changes, enginetest.Put(key, fmt.Sprintf(`{"due":%q,"in":{"due":%[1]q},"month":"2026-03","never":"infinity"}`, due)))
	}
	for name, indexes := range map[string][]cache.Option{"scanned": nil, "indexed": {cache.Index("due")}} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.store("todos", changes, append(indexes, cache.Index("in.due"))...)
			const ordered = `SELECT _key FROM todos ORDER BY due, _key`
			for statement, want := range map[string]string{
				ordered: "a b c d",
				`SELECT _key FROM todos ORDER BY "in.due", _key`:                                          "a b c d",
				`SELECT _key FROM todos ORDER BY due COLLATE binary`:                                      "c d b a",
				`SELECT due FROM todos WHERE due < '2026-03-01T00:00:00Z'`:                                "2026-03-01T08:00:00+09:00",
				`SELECT _key FROM todos WHERE due = '2026-03-01' ORDER BY 1`:                              "b c",
				`SELECT _key FROM todos WHERE due LIKE '2026-02%'`:                                        "c",
				`SELECT _key FROM todos WHERE month > due`:                                                "a",
				`SELECT '' || count(*) FROM todos GROUP BY due ORDER BY due`:                              "1 2 1",
				`SELECT max(due) FROM todos`:                                                              "2026-03-01T00:00:00.5Z",
				`SELECT '' || count(*) FROM todos a JOIN todos b USING (due)`:                             "6",
				`SELECT never FROM todos WHERE 0 UNION ALL SELECT due FROM todos ORDER BY 1 DESC LIMIT 1`: "2026-03-01T00:00:00.5Z",
			} {
				r.Same(statement, column[string](r, statement, nil), want)
			}
			r.Same("declared as any", column[string](r, ordered, nil, cache.Columns[struct{ Due any }]("todos")), "a b c d")
			r.Same("declared as a string", column[string](r, ordered, nil, cache.Columns[struct{ Due string }]("todos")), "c d b a")
		})
	}
}

func TestSQLFindsTimesThatComeAfterItsScan(t *testing.T) {
	r := newRig(t)
	var server enginetest.Server
	server.Commit(enginetest.Put("a", `{"sent":"soon","made":"soon"}`))
	never := func(ctx context.Context, _ source.Mutation) (source.Receipt, error) {
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	}
	run := sure(r.DB.Sync(r.Ctx, "todos", enginetest.Source{Server: &server, Info: source.Info{Mode: source.Eager}}, cache.Send(never)))(t)
	r.OK(run.WaitFresh(r.Ctx))
	db := sure(r.DB.OpenSQL())(t)
	defer db.Close()
	prepared := sure(db.Prepare(`SELECT count(*) FROM todos WHERE sent < '2026-03-01'`))(t)
	defer prepared.Close()
	var n int
	r.OK(prepared.QueryRow().Scan(&n))
	next := watched[int](r.Ctx, r, `SELECT count(*) FROM todos WHERE made < '2026-03-01' UNION ALL SELECT count(made) FROM todos`)
	r.Same("at first", next(), "[0 1]")

	server.Commit(enginetest.Put("b", `{"sent":"2026-03-01T08:00:00+09:00"}`))
	r.OK(run.WaitFresh(r.Ctx))
	r.OK(prepared.QueryRow().Scan(&n))
	r.Same("a prepared statement, and a later row", n, 1)
	sure(run.Mutate(r.Ctx, mutate.Insert("", "c", json.RawMessage(`{"made":"2026-03-01T08:00:00+09:00"}`))))(t)
	r.Same("a live statement, and a pending row", next(), "[1 2]")
}

// longIDs are in order. From the second on, several of them have the same nearest float.
var longIDs = []string{
	"-18446744073709551615", "-9223372036854775809", "-9223372036854775808", "7", "9223372036854775807", "9223372036854775808",
	"9223372036854775809", "18446744073709551613", "18446744073709551614", "18446744073709551615",
}

// storeLongIDs gives each row the next one's ID as its parent. Keys go against the order of the IDs.
func (r *rig) storeLongIDs(options ...cache.Option) {
	var changes []source.Change
	for i, id := range longIDs {
		row := fmt.Sprintf(`{"n":%d,"id":%s,"parent":%s}`, i, id, longIDs[(i+1)%len(longIDs)])
		changes = append(changes, enginetest.Put(fmt.Sprint(len(longIDs)-1-i), row))
	}
	r.store("todos", changes, options...)
}

func TestSQLKeepsTheDigitsOfLongIntegers(t *testing.T) {
	declared := cache.Columns[struct {
		N, ID  uint64
		Parent *big.Int
	}]("todos")
	for name, with := range map[string]struct{ stored, read []cache.Option }{
		"scanned": {}, "indexed": {stored: []cache.Option{cache.Index("id")}}, "declared": {read: []cache.Option{declared}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.storeLongIDs(with.stored...)
			for statement, want := range map[string]string{
				`SELECT id FROM todos ORDER BY n`:                                                   strings.Join(longIDs, " "),
				`SELECT id FROM todos WHERE n + 1 = 2`:                                              longIDs[1],
				`SELECT n FROM todos ORDER BY id`:                                                   "0 1 2 3 4 5 6 7 8 9",
				`SELECT n FROM todos ORDER BY id DESC LIMIT 2`:                                      "9 8",
				`SELECT max(id) FROM todos WHERE n < 9`:                                             longIDs[8],
				`SELECT count(DISTINCT id) FROM todos`:                                              "10",
				`SELECT n FROM todos WHERE id = 18446744073709551612`:                               "",
				`SELECT n FROM todos WHERE id = -9223372036854775808`:                               "2",
				`SELECT n FROM todos WHERE id IN (18446744073709551613, 18446744073709551615)`:      "7 9",
				`SELECT n FROM todos WHERE id > 18446744073709551613 AND id < 1e20`:                 "8 9",
				`SELECT n FROM todos WHERE id = 1.8446744073709552e19`:                              "",
				`SELECT b.n FROM todos a JOIN todos b ON b.id = a.parent ORDER BY a.n`:              "1 2 3 4 5 6 7 8 9 0",
				`SELECT id + 1 FROM todos WHERE n = 8`:                                              "1.8446744073709552e+19",
				`SELECT id FROM todos WHERE n = 8 UNION SELECT parent FROM todos WHERE n IN (7, 8)`: strings.Join(longIDs[8:], " "),
				`SELECT 1e30`: "1e+30",
			} {
				for range 2 { // the second time it is prepared
					got := strings.Fields(column[json.Number](r, statement, nil, with.read...))
					if !strings.Contains(statement, "ORDER BY") {
						slices.Sort(got)
					}
					r.Same(statement, strings.Join(got, " "), want)
				}
			}
			for i, id := range longIDs {
				number, _ := new(big.Int).SetString(id, 10)
				args := []any{number, json.Number(id)}
				if number.IsUint64() {
					args = append(args, number.Uint64(), new(number.Uint64()))
				}
				for _, arg := range args {
					r.Same(fmt.Sprintf("%T %s", arg, id), column[int](r, `SELECT n FROM todos WHERE id = ?`, []any{arg}, with.read...), fmt.Sprint(i))
				}
			}
			const last = `SELECT id FROM todos WHERE n > 7 ORDER BY n`
			r.Same("as uint64", column[uint64](r, last, nil, with.read...), strings.Join(longIDs[8:], " "))
			r.Same("as big.Int", column[*big.Int](r, last, nil, with.read...), strings.Join(longIDs[8:], " "))
			r.Same("as a string, like any number", strings.Contains(column[string](r, last, nil, with.read...), "does not fit"), true)

			db := sure(r.DB.OpenSQL(with.read...))(t)
			defer db.Close()
			var id uint64
			var parent string
			r.OK(db.QueryRow(`SELECT id, parent FROM todos WHERE id = :id`, sql.Named("id", uint64(math.MaxUint64-1))).Scan(&id, &parent))
			r.Same("through database/sql", fmt.Sprint(id, " ", parent), strings.Join(longIDs[8:], " "))
		})
	}
}

func TestSQLGivesEachRowOnceIfLongIntegersComeLate(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	var want []string
	for i := range 6000 {
		id := uint64(i)
		if i >= 1100 {
			id += 1 << 63
		}
		changes, want = append(changes, enginetest.Put(fmt.Sprintf("%04d", i), fmt.Sprintf(`{"n":%d,"id":%d}`, i, id))), append(want, fmt.Sprint(id))
	}
	r.store("todos", changes, cache.Index("n"))
	r.Same("the rows", column[uint64](r, `SELECT id FROM todos WHERE n >= 0 ORDER BY n`, nil) == strings.Join(want, " "), true)
	r.Same("a join", column[int](r, `SELECT count(*) FROM todos a JOIN todos b USING (id)`, nil), "6000")
	r.refuses(`SELECT max(id) - min(id) FROM todos WHERE n > 2000`, "past 64 bits")
	r.Same("computing without them", column[int](r, `SELECT max(n) - min(n) FROM todos`, nil), "5999")
}

func TestSQLRefusesToComputeIfCloseLongIntegersComeLate(t *testing.T) {
	r := newRig(t)
	changes := []source.Change{enginetest.Put("first", `{"n":0,"wei":10000000000000000001}`), enginetest.Put("last", `{"n":2000,"wei":10000000000000000000}`)}
	for i := 1; i < 1100; i++ {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"n":%d,"wei":%d0000000000000000000}`, i, i+1)))
	}
	r.store("todos", changes, cache.Index("n"))
	r.refuses(`SELECT n FROM todos WHERE n >= 0 AND wei - 1e19 > 0 ORDER BY n`, "past 64 bits")
	r.Same("without them", column[int](r, `SELECT count(*) FROM todos WHERE n BETWEEN 1 AND 1999 AND wei - 1e19 > 0`, nil), "1099")
}

func TestSQLRefusesLongIntegersThatItCannotTellApart(t *testing.T) {
	r := newRig(t)
	r.storeLongIDs()
	r.refuses(`SELECT n FROM todos WHERE id IN (SELECT value FROM json_each('[18446744073709551614]'))`, "past 64 bits")
	r.refuses(`SELECT id FROM todos WHERE n = 3 UNION ALL SELECT id + 1 FROM todos WHERE n = 8`, "past 64 bits")
	r.store("nested", []source.Change{enginetest.Put("1", `{"ref":{"id":18446744073709551614}}`)})
	r.refuses(`SELECT _key FROM nested WHERE ref ->> 'id' = 18446744073709551615`, "past 64 bits")
	r.Same("one that is the same", sure(r.sql(`SELECT _key FROM nested WHERE ref ->> 'id' = ?`, uint64(math.MaxUint64-1)))(t), `{"_key":"1"}`)
	r.store("huge", []source.Change{enginetest.Put("1", `{"id":1`+strings.Repeat("0", 400)+`}`)})
	r.refuses(`SELECT id FROM huge`, "too large")
}

func TestExportKeepsTheDigitsOfLongIntegers(t *testing.T) {
	r := newRig(t)
	r.storeLongIDs()
	r.OK(r.DB.Export(r.Ctx, r.Path+".export"))
	var ids []string
	r.OK(sqlx.NewDb(r.Raw(r.Path+".export"), "sqlite").Select(&ids, `SELECT id FROM todos ORDER BY n`))
	r.Same("the IDs", strings.Join(ids, " "), strings.Join(longIDs, " "))
}
