package querymodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/query"
)

// group returns a result for each group of rows. Its key is its place in the order of their values,
// which is not the key that the cache gives it.
func group(rows []subject, g *query.Group) (results []subject) {
	byValues := func(a, b subject) int {
		return slices.CompareFunc(g.By, g.By, func(field, _ query.Path) int { return compare(a.field(field), b.field(field)) })
	}
	slices.SortFunc(rows, byValues)
	for len(rows) > 0 || len(g.By) == 0 && results == nil {
		n := 0
		for n < len(rows) && byValues(rows[0], rows[n]) == 0 {
			n++
		}
		row := Row{Key: fmt.Sprintf("%09d", len(results)), Value: []byte("{}")}
		for _, field := range g.By {
			name := field
			if kindOf(field) == "fold" {
				name = query.ParsePath(field[1])
			}
			row = with(row, name[len(name)-1], total(rows[:n], query.Total{Op: query.TotalMin, Field: field}))
		}
		for _, t := range g.Totals {
			row = with(row, t.As, total(rows[:n], t))
		}
		results, rows = append(results, subject{Row: row, result: row}), rows[n:]
	}
	return results
}

func total(rows []subject, t query.Total) []byte {
	if t.Op == query.TotalCount {
		return []byte(strconv.Itoa(len(rows)))
	}
	var values []value
	for _, row := range rows {
		if v := row.field(t.Field); links(v) {
			values = append(values, v)
		}
	}
	slices.SortFunc(values, func(a, b value) int { return cmp.Or(compare(a, b), strings.Compare(fmt.Sprint(a), fmt.Sprint(b))) })
	switch {
	case t.Op == query.TotalSum || t.Op == query.TotalAvg:
		return sum(values, t.Op == query.TotalAvg)
	case values == nil:
		return encode(nil)
	case t.Op == query.TotalMin:
		return encode(values[0])
	default:
		return encode(values[len(values)-1])
	}
}

func sum(values []value, mean bool) []byte {
	exact, numbers, integers, infinite := new(big.Rat), int64(0), true, 0.0
	for _, v := range values {
		if d, ok := v.(decimal); ok {
			v = float(first(rational(string(d)).Float64()))
		}
		n, ok := v.(*big.Float)
		if !ok {
			continue
		}
		numbers++
		if n.IsInf() {
			infinite += math.Inf(n.Sign())
			continue
		}
		integers = integers && n.IsInt()
		exact.Add(exact, first(n.Rat(nil)))
	}
	switch {
	case math.IsNaN(infinite), mean && numbers == 0:
		return encode(nil)
	case infinite != 0:
		return encode(big.NewFloat(infinite))
	case mean:
		exact.Quo(exact, big.NewRat(numbers, 1))
	case integers:
		return []byte(exact.Num().String())
	}
	return encode(float(first(exact.Float64())))
}

func first[T, U any](v T, _ U) T { return v }

func encode(v value) []byte {
	if d, ok := v.(decimal); ok {
		return []byte(d)
	}
	if v, ok := v.(*big.Float); ok {
		if v.IsInt() {
			return []byte(first(v.Int(nil)).String())
		}
		return []byte(strings.NewReplacer("+Inf", "1e999", "-Inf", "-1e999").Replace(strconv.FormatFloat(first(v.Float64()), 'g', -1, 64)))
	}
	return must(json.Marshal(v))
}
