package cache_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

// amounts are in order, and most share their nearest float with a neighbour.
var amounts = []string{
	"-1.000000000000000002", "-1.000000000000000001", "-1", "0.1", "0.100000000000000001", "0.1234567890123456789012", "0.999999999999999998",
	"0.999999999999999999", "1", "1.000000000000000001", "1.000000000000000002", "2.5", "6.99999999999999999999", "9007199254740993",
	"9007199254740993.00000000001", "18446744073709551615", "18446744073709551615.5",
}

// storeAmounts gives each row its amount's place as n. Keys go against that order.
func (r *rig) storeAmounts(options ...cache.Option) {
	var changes []source.Change
	for i, amount := range amounts {
		changes = append(changes, enginetest.Put(fmt.Sprint(99-i), fmt.Sprintf(`{"n":%d,"amount":%s}`, i, amount)))
	}
	r.store("todos", changes, options...)
}

func TestSQLKeepsTheDigitsOfLongDecimals(t *testing.T) {
	declared := cache.Columns[struct {
		N      int
		Amount json.Number
	}]("todos")
	for name, with := range map[string]struct{ stored, read []cache.Option }{
		"scanned": {}, "indexed": {stored: []cache.Option{cache.Index("amount"), cache.Index("n")}}, "declared": {read: []cache.Option{declared}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.storeAmounts(with.stored...)
			for statement, want := range map[string]string{
				`SELECT amount FROM todos ORDER BY n`:                                           strings.Join(amounts, " "),
				`SELECT amount FROM todos ORDER BY amount, _key`:                                strings.Join(amounts, " "),
				`SELECT n FROM todos WHERE n < 11 ORDER BY amount DESC, _key LIMIT 3`:           "10 9 8",
				`SELECT amount FROM todos WHERE n = 9`:                                          amounts[9],
				`SELECT max(amount) FROM todos WHERE n < 10`:                                    amounts[9],
				`SELECT count(DISTINCT amount) FROM todos`:                                      fmt.Sprint(len(amounts)),
				`SELECT count(*) FROM todos a JOIN todos b USING (amount)`:                      fmt.Sprint(len(amounts)),
				`SELECT n FROM todos WHERE amount = 1.0000000000000000010`:                      "9",
				`SELECT n FROM todos WHERE amount = 7.`:                                         "",
				`SELECT n FROM todos WHERE amount = .100000000000000002`:                        "",
				`SELECT amount FROM todos WHERE n > 9.000000000000000001 AND n < 0xb`:           amounts[10],
				`SELECT amount FROM todos WHERE n > 9.99999999999999999999 AND n < 11`:          amounts[10],
				`SELECT round(sum(amount), 9) FROM todos WHERE n BETWEEN 6 AND 10`:              "5",
				`SELECT round(amount) FROM todos WHERE n = 9`:                                   "1",
				`SELECT cume_dist() OVER (ORDER BY amount) FROM todos WHERE n = 9`:              "1",
				`SELECT amount FROM todos WHERE n = 9 UNION ALL SELECT 0.5 * 2`:                 "1 1",
				`SELECT amount FROM todos WHERE n = 9 UNION ALL SELECT 2 * 1`:                   "1 2",
				`SELECT DISTINCT CAST(amount AS REAL) FROM todos WHERE n = 9 AND amount > 1`:    "1",
				`WITH w(a) AS (SELECT 1) SELECT total(a) FROM w WHERE a = 1.000000000000000001`: "0",
				`SELECT n FROM todos WHERE amount > 1 AND amount < 2.5 ORDER BY n`:              "9 10",
				`SELECT n FROM todos WHERE n * 3.14159265358979323846 BETWEEN 3 AND 4.0`:        "1",
			} {
				r.Same(statement, column[json.Number](r, statement, nil, with.read...), want)
			}
			for i, amount := range amounts {
				for op, want := range map[string]int{"=": 1, "<": i, "<=": i + 1, ">": len(amounts) - i - 1, ">=": len(amounts) - i} {
					where := `SELECT count(*) FROM todos WHERE amount ` + op
					r.Same(op+amount, column[int](r, where+amount, nil, with.read...), fmt.Sprint(want))
					r.Same(op+"? "+amount, column[int](r, where+"?", []any{json.Number(amount)}, with.read...), fmt.Sprint(want))
				}
			}
			const one = `SELECT amount FROM todos WHERE n = 9`
			r.Same("as a float", column[float64](r, one, nil, with.read...), "1")
			db := sure(r.DB.OpenSQL(with.read...))(t)
			defer db.Close()
			var digits string
			r.OK(db.QueryRow(one).Scan(&digits))
			r.Same("through database/sql", digits, amounts[9])
		})
	}
}

func TestSQLGivesEachRowOnceIfLongDecimalsComeLate(t *testing.T) {
	r := newRig(t)
	want := slices.Concat(slices.Repeat([]string{"0.1"}, 1100), slices.Repeat(amounts[5:6], 1100), amounts[4:5])
	var changes []source.Change
	for i, amount := range want {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"n":%d,"amount":%s}`, i, amount)))
	}
	r.store("todos", changes, cache.Index("n"))
	r.Same("the rows", column[json.Number](r, `SELECT amount FROM todos WHERE n >= 0 ORDER BY n`, nil) == strings.Join(want, " "), true)
}

func TestSQLRefusesLongDecimalsThatItCannotTellApart(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	for i, amount := range []string{"1", "1.000000000000000001", "1.0000000000000002", "7", "7.000000000000000001", "1234567890123456789.00"} {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"amount":%s,"in":{"amount":%[1]s}}`, amount)))
	}
	r.store("todos", changes)
	r.refuses(`SELECT _key FROM todos ORDER BY amount`, "long decimals")
	r.refuses(`SELECT _key FROM todos WHERE amount > 6 AND amount = "in" ->> 'amount'`, "long decimals")
	r.Same("a whole one", column[string](r, `SELECT _key FROM todos WHERE amount = 1234567890123456789.00`, nil), "5")
	const others = `SELECT amount FROM todos WHERE amount > 6 ORDER BY 1`
	r.Same("the others", column[json.Number](r, others, nil), "7 7.000000000000000001 1234567890123456789")
}

func TestSQLTellsLongDecimalsFromFloatsThatItDoesNotRank(t *testing.T) {
	r := newRig(t)
	const third = "33.3333333333333333"
	r.store("todos", []source.Change{ // no float lies between these two, and the decimal does
		enginetest.Put("1", `{"n":1,"share":`+third+`,"f":33.33333333333333}`),
		enginetest.Put("2", `{"n":2,"share":`+third+`,"f":33.333333333333336}`),
	})
	type row struct{ Share, F json.Number }
	for _, rest := range []string{"ORDER BY n", "WHERE share > 33 AND f <> share ORDER BY share, n LIMIT 5", "WHERE n BETWEEN 1 AND 2 ORDER BY _key"} {
		r.Same(rest, column[row](r, "SELECT * FROM todos "+rest, nil), "{"+third+" 33.33333333333333} {"+third+" 33.333333333333336}")
	}
	for _, statement := range []string{
		`SELECT n FROM todos WHERE share < f`,
		`SELECT n FROM todos WHERE 1 = f > share`,
		`SELECT n FROM todos WHERE f NOT BETWEEN 0 AND share`,
		`SELECT n FROM todos WHERE share BETWEEN 0 AND f`,
		`SELECT n FROM (SELECT n, f AS g, share FROM todos) WHERE (g, n) > (share, 0)`,
		`SELECT max(share, f) FROM todos`,
		`SELECT share FROM todos UNION ALL SELECT f FROM todos ORDER BY share`,
		`SELECT iif(a.n = 1, b.share, b.f) FROM todos a, todos b ORDER BY 1`,
		`SELECT rank() OVER (ORDER BY iif(a.n = 1, b.share, b.f)) FROM todos a, todos b`,
	} {
		r.refuses(statement, "long decimals")
	}
}

func TestSQLMovesNoLongDecimalPastAWholeNumber(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{enginetest.Put("1", `{"n":6.99999999999999999998}`), enginetest.Put("2", `{"n":6.99999999999999999999}`)})
	r.Same("rounded up", column[int](r, `SELECT ceil(n) FROM todos`, nil), "7 7")
}

// A scan would find the second row's float, which leaves the decimal no room.
func TestSQLLooksUpCloseDecimalsWithoutAScan(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{enginetest.Put("1", `{"a":1,"b":1.000000000000000001}`), enginetest.Put("2", `{"a":1.0000000000000002}`)})
	r.Same("the row", column[json.Number](r, `SELECT b FROM todos WHERE _key = '1' AND a < b`, nil), "1.000000000000000001")
}

func TestSQLRanksManyCloseDecimals(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	for i := range 5000 {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"n":%d,"amount":7.0000000000000000000%04d1}`, i, i)))
	}
	r.store("todos", changes, cache.Index("n"))
	for _, n := range []int{2, 40, 300, 3000, 5000} { // from within one sample to past any
		const inPlace = `SELECT sum(n = place - 1) FROM (SELECT n, rank() OVER (ORDER BY amount) AS place FROM todos WHERE n < ?)`
		r.Same("the rows in place", column[int](r, inPlace, []any{n}), fmt.Sprint(n))
	}
}

// The first row passes the condition until the last one has its decimal moved.
func TestSQLLosesNoRowIfItHasComputedWithADecimalThatMovesLate(t *testing.T) {
	r := newRig(t)
	var changes []source.Change
	for i, amount := range slices.Concat([]string{"4999.99999999999999999999"}, slices.Repeat([]string{"6000"}, 1100), []string{"5000"}) {
		changes = append(changes, enginetest.Put(fmt.Sprint(i), fmt.Sprintf(`{"n":%d,"amount":%s}`, i, amount)))
	}
	r.store("todos", changes, cache.Index("n"))
	for _, padding := range []int{0, 16 << 10} { // the second result is too large to hold back
		const statement = `SELECT n, zeroblob(?) AS padding FROM todos WHERE n >= 0 AND amount * 2 >= 10000 ORDER BY n`
		rows := sure(cache.QuerySQL[struct{ N int }](r.Ctx, r.DB, statement, []any{padding}))(t)
		r.Same("the rows", fmt.Sprint(len(rows), rows[0], rows[len(rows)-1]), "1101 {1} {1101}")
	}
}
