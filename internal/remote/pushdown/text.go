package pushdown

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
)

// builtIn lists Postgres's own types without a scale. Any other may be an enum.
const builtIn = ` bit box bpchar bytea char cidr circle citext daterange hstore inet int4range int8range interval json
	jsonb line lseg macaddr macaddr8 money name numrange oid path point polygon timetz tsquery tsrange tstzrange tsvector
	uuid varbit xml `

// textOperand returns SQL for c as text, or "" if Electric has none. It casts only
// enums, and the schema does not say which types those are.
func (t *translator) textOperand(c *pg.Column) string {
	switch {
	case c.Dims > 0:
		return ""
	case hasCollation(c):
		return pg.Quote(c.Name)
	case t.guess && scaleOf(c) == nil && !slices.Contains(strings.Fields(builtIn), c.Type):
		t.guessed = true
		return pg.Quote(c.Name) + "::text"
	}
	return ""
}

// storable reports whether a Postgres string can be s.
func storable(s string) bool { return utf8.ValidString(s) && !strings.Contains(s, "\x00") }

// hasCollation reports whether c may have a collation under which different strings are equal,
// such as one that ignores case. The schema does not say. Equality then selects too many rows,
// which [Plan.Saw] notices, but its negation would select too few. An enum cast to text has the
// database's own collation, which is never of that kind.
func hasCollation(c *pg.Column) bool { return c.Type == "text" || c.Type == "varchar" }

// pattern selects the rows that fit. Under a collation that ignores case, Postgres before 18
// fails on LIKE, so sending it is a guess.
func (t *translator) pattern(c *pg.Column, operand string, pattern predicate.Pattern) cond {
	if hasCollation(c) && !t.guess {
		return notNull(c).widened()
	}
	t.usesLike = t.usesLike || hasCollation(c)
	return like(operand, pattern)
}

// textMember uses only equality and LIKE. Ranges follow the collation, and Electric takes no COLLATE.
func (t *translator) textMember(c *pg.Column, operand string, set predicate.Set) cond {
	if listed, ok := t.listText(c, operand, ofKind(set, query.String)); ok {
		return listed
	}
	others := ofKind(predicate.Node{Op: predicate.In, Set: set}.Not().Set, query.String)
	if len(others) > 0 && hasCollation(c) {
		return notNull(c).widened()
	}
	switch listed, ok := t.listText(c, operand, others); {
	case !ok || listed.wide:
		return notNull(c).widened()
	case listed.text == sqlFalse:
		return notNull(c)
	default:
		return not(listed)
	}
}

// listText succeeds if set is made of single strings and of prefixes. Text may spell a time in many
// ways, so for a time it selects all that begins with one of its dates.
func (t *translator) listText(c *pg.Column, operand string, set predicate.Set) (listed cond, ok bool) {
	var points, dates []string
	var prefixes []cond
	for _, span := range set {
		lo, hi := span.Lo.Value.String(), span.Hi.Value.String()
		switch {
		case !span.IsPoint() && (span.Lo.After || hi != lo+"\xff"):
			return cond{}, false
		case span.IsPoint() && span.Lo.Value.IsTime():
			own, listed := predicate.Dates(span.Lo.Value)
			if !listed {
				return cond{}, false
			}
			dates = append(dates, own...)
		case !storable(lo):
		case span.IsPoint():
			points = append(points, lo)
		default:
			prefixes = append(prefixes, t.pattern(c, operand, append(predicate.Pattern(lo), predicate.AnyText)))
		}
	}
	slices.Sort(dates)
	for _, date := range slices.Compact(dates) {
		prefixes = append(prefixes, t.pattern(c, operand, append(predicate.Pattern(date), predicate.AnyText)).widened())
	}
	return or(append(prefixes, oneOf(operand, points))...), true
}

func like(operand string, pattern predicate.Pattern) cond {
	var out strings.Builder
	for _, r := range pattern {
		switch r {
		case predicate.AnyText:
			out.WriteByte('%')
		case predicate.AnyChar:
			out.WriteByte('_')
		case '%', '_', '\\':
			out.WriteString(`\` + string(r))
		default:
			out.WriteRune(r)
		}
	}
	return compare(operand, "LIKE", out.String())
}

var uuidText = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

func isUUID(c *pg.Column) bool { return c.Type == "uuid" && c.Dims == 0 }

// uuidMember uses that UUIDs sort as their text does.
func uuidMember(c *pg.Column, set predicate.Set) cond {
	name, all := pg.Quote(c.Name), predicate.OfKind(query.String)
	bound := func(cut, end predicate.Cut, before, after string) cond {
		switch {
		case cut == end:
			return notNull(c)
		case !uuidText.MatchString(cut.Value.String()):
			return notNull(c).widened()
		case cut.After:
			return compare(name, after, cut.Value.String())
		}
		return compare(name, before, cut.Value.String())
	}
	var points []string
	var ranges []cond
	for _, span := range ofKind(set, query.String) {
		if !span.IsPoint() {
			ranges = append(ranges, and(bound(span.Lo, all.Lo, ">=", ">"), bound(span.Hi, all.Hi, "<", "<=")))
		} else if value := span.Lo.Value.String(); uuidText.MatchString(value) {
			points = append(points, value)
		}
	}
	return or(append(ranges, oneOf(name, points))...)
}
