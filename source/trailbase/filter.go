package trailbase

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/query"
)

const (
	// maxDepth is how deeply the server lets $and and $or nest.
	maxDepth = 3
	// filterBytes keeps a request's line within what proxies commonly take.
	filterBytes = 6 << 10

	and, or, is = "$and", "$or", "$is"
)

// A condition is a filter in the server's terms. The zero value selects every record.
type condition struct {
	op            string
	column, value string
	of            []condition // the operands of and and or
}

func (c condition) all() bool { return c.op == "" }

// combine joins conditions with and or or. An or of none selects nothing.
func combine(op string, operands ...condition) condition {
	joined := condition{op: op}
	for _, c := range operands {
		switch {
		case c.all() && op == or:
			return condition{}
		case c.all():
		case c.op == op:
			joined.of = append(joined.of, c.of...)
		case c.op == or && len(c.of) == 0:
			return c
		default:
			joined.of = append(joined.of, c)
		}
	}
	switch {
	case len(joined.of) == 1:
		return joined.of[0]
	case len(joined.of) == 0 && op == and:
		return condition{}
	}
	return joined
}

func each[T any](items []T, f func(T) condition) []condition {
	all := make([]condition, len(items))
	for i, item := range items {
		all[i] = f(item)
	}
	return all
}

func (a *api) byKeys(keys []string) condition {
	return combine(or, each(keys, func(key string) condition { return condition{op: "$eq", column: a.records.Key, value: key} })...)
}

// superset returns a condition that selects at least the rows that f does, whatever the
// types and collations of the columns. The server does not tell those to every reader.
func (a *api) superset(f query.Filter) condition {
	switch f.Op {
	case query.OpAnd:
		return combine(and, each(f.Of, a.superset)...)
	case query.OpOr:
		return combine(or, each(f.Of, a.superset)...)
	case query.OpKey:
		var keys []string
		for _, v := range f.Values {
			if isKey(v.String()) {
				keys = append(keys, v.String())
			}
		}
		return a.byKeys(keys)
	case query.OpNot:
		if c := a.superset(f.Of[0]); f.Of[0].Op == query.OpNull && !c.all() {
			c.value = "!NULL"
			return c
		}
		return condition{}
	}
	if len(f.Field) != 1 || !columnName.MatchString(f.Field[0]) || slices.Contains(a.records.JSONColumns, f.Field[0]) {
		return condition{}
	}
	switch column := f.Field[0]; f.Op {
	case query.OpNull:
		return condition{op: is, column: column, value: "NULL"}
	case query.OpEq, query.OpIn:
		return combine(or, each(f.Values, func(v query.Value) condition { return equal(column, v) })...)
	case query.OpLt, query.OpLte, query.OpGt, query.OpGte:
		return bound(column, f.Op, f.Values[0])
	}
	return condition{}
}

// isKey reports whether the server could list a record with this key.
func isKey(key string) bool {
	uuid, err := base64.URLEncoding.DecodeString(key)
	return isInteger(key) || err == nil && len(uuid) == 16 && base64.URLEncoding.EncodeToString(uuid) == key
}

// numeric matches every text that the server reads as a number. It would look for "007" as "7".
var numeric = regexp.MustCompile(`(?i)^[+-]?([0-9.]*(e[+-]?[0-9]+)?|inf|infinity|nan)$`)

func equal(column string, v query.Value) condition {
	c := condition{op: "$eq", column: column, value: v.String()}
	switch {
	case v.Kind() == query.Number:
		return c
	case v.IsTime():
		// Every spelling of it begins with one of these dates, and no collation of SQLite's reorders digits.
		dates, listed := predicate.Dates(v)
		if !listed {
			return condition{}
		}
		return combine(and, condition{op: "$gte", column: column, value: dates[0]}, condition{op: "$lt", column: column, value: dates[len(dates)-1] + "~"})
	case v.Kind() != query.String || numeric.MatchString(c.value):
		return condition{}
	}
	if _, err := base64.URLEncoding.DecodeString(c.value); err != nil {
		return c
	}
	// For a column of type ANY the server takes this for a blob. Text sorts before every blob.
	return combine(or, c, condition{op: "$lt", column: column, value: "AA=="})
}

// bound leaves strings out, whose order depends on the collation and on whether they are blobs.
func bound(column string, op query.Op, v query.Value) condition {
	if v.Kind() != query.Number {
		return condition{}
	}
	// The server would round a long decimal, perhaps past integers that it should select.
	if n, long := v.Any().(json.Number); long && strings.Contains(string(n), ".") {
		outward := math.Inf(1)
		if op == query.OpGt || op == query.OpGte {
			outward = math.Inf(-1)
		}
		nearest, _ := n.Float64()                              // out of range is an infinity
		v, _ = query.ValueOf(math.Nextafter(nearest, outward)) // it is not NaN
	}
	// For a REAL column the server rounds a long integer, perhaps onto a value that it should select.
	if isLong(v) && (op == query.OpLt || op == query.OpGt) {
		op += "e"
	}
	return condition{op: "$" + string(op), column: column, value: v.String()}
}

// isLong reports whether v is an integer that a float may not hold.
func isLong(v query.Value) bool {
	switch n := v.Any().(type) {
	case int64:
		return n > 1<<53 || n < -1<<53
	case json.Number:
		return true
	}
	return false
}

func (c condition) testsNull() bool {
	return c.op == is || slices.ContainsFunc(c.of, condition.testsNull)
}

// without widens c by the comparisons that drop selects.
func (c condition) without(drop func(comparison condition) bool) condition {
	switch {
	case c.column != "" && drop(c):
		return condition{}
	case len(c.of) == 0:
		return c
	}
	return combine(c.op, each(c.of, func(operand condition) condition { return operand.without(drop) })...)
}

// columns returns the columns that c compares, each once.
func (c condition) columns() (names []string) {
	if c.column != "" {
		return []string{c.column}
	}
	for _, operand := range c.of {
		names = append(names, operand.columns()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// within widens c until it has no more than depth levels and fits in a request.
func (c condition) within(depth int) condition {
	if len(c.of) > 0 {
		if depth == 0 {
			return condition{}
		}
		c = combine(c.op, each(c.of, func(operand condition) condition { return operand.within(depth - 1) })...)
	}
	if size(c.params("filter[$or][100][$and][100]")) > filterBytes {
		return condition{}
	}
	return c
}

// filters returns the parameters of the listings that together cover c.
func (c condition) filters() (all []url.Values) {
	alternatives := []condition{c}
	if c.op == or {
		alternatives = c.of
	}
	var room, index int
	added := map[string]bool{}
	for _, alternative := range alternatives {
		if alternative = alternative.within(maxDepth - 1); alternative.all() {
			return []url.Values{nil}
		}
		text := alternative.params("filter[$or][100]").Encode()
		if added[text] {
			continue
		}
		added[text] = true
		if len(text) >= room {
			all, room, index = append(all, url.Values{}), filterBytes, 0
		}
		// Even one goes under $or, which leaves filter[KEY] free for paging.
		maps.Copy(all[len(all)-1], alternative.params(fmt.Sprintf("filter[$or][%d]", index)))
		room, index = room-len(text)-1, index+1
	}
	return all
}

func (c condition) params(prefix string) url.Values {
	params := url.Values{}
	if c.column != "" {
		params.Set(prefix+"["+c.column+"]["+c.op+"]", c.value)
	}
	for i, operand := range c.of {
		maps.Copy(params, operand.params(fmt.Sprintf("%s[%s][%d]", prefix, c.op, i)))
	}
	return params
}

func size(params url.Values) int { return len(params.Encode()) }
