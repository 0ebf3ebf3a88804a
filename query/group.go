package query

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
)

// A Group makes one result of all the rows that are alike in some fields. The query's filter
// selects those rows. Its order, cursor and limit apply to the results, and see only their fields.
type Group struct {
	By     []Path  `json:"by,omitempty"`
	Totals []Total `json:"totals,omitempty"`
}

// A Total is a field of a group's result.
type Total struct {
	Op    TotalOp `json:"op"`
	As    string  `json:"as"`
	Field Path    `json:"field,omitempty"` // of the rows; none for a count
}

// A TotalOp says what a [Total] computes.
type TotalOp string

// The totals, named for the methods of [Query] that make them.
const (
	TotalCount TotalOp = "count"
	TotalSum   TotalOp = "sum"
	TotalAvg   TotalOp = "avg"
	TotalMin   TotalOp = "min"
	TotalMax   TotalOp = "max"
)

// GroupBy yields one result for each combination of values in fields. It has those values, each
// under its field's last name, and any totals. Totals with no GroupBy yield one result for all rows.
//
//	query.Eq("open", true).GroupBy("status").Count("n").Sum("points", "estimate").OrderByDesc("n")
func (q Query) GroupBy(fields ...string) Query {
	q.Group = q.Group.clone()
	for _, field := range fields {
		q.Group.By = append(q.Group.By, ParsePath(field))
	}
	return q
}

// Count puts the number of a group's rows in the field as.
func (q Query) Count(as string) Query { return q.total(Total{Op: TotalCount, As: as}) }

// Sum puts the sum of the numbers in a field of a group's rows in the field as. It is exact for
// integers, and otherwise rounded once. With no numbers it is 0.
func (q Query) Sum(as, field string) Query { return q.total(Total{TotalSum, as, ParsePath(field)}) }

// Avg is [Query.Sum] for their mean. With no numbers it is null.
func (q Query) Avg(as, field string) Query { return q.total(Total{TotalAvg, as, ParsePath(field)}) }

// Min puts the first value of a field of a group's rows in the field as. It passes over nulls, arrays
// and objects, and is null if there is nothing else.
func (q Query) Min(as, field string) Query { return q.total(Total{TotalMin, as, ParsePath(field)}) }

// Max is [Query.Min] for the last value.
func (q Query) Max(as, field string) Query { return q.total(Total{TotalMax, as, ParsePath(field)}) }

func (q Query) total(t Total) Query {
	q.Group = q.Group.clone()
	q.Group.Totals = append(q.Group.Totals, t)
	return q
}

func (g *Group) clone() *Group {
	if g == nil {
		return &Group{}
	}
	return &Group{slices.Clip(g.By), slices.Clip(g.Totals)}
}

// Names returns those of a result's fields: one for each of By, and then one for each total.
func (g *Group) Names() (names []string) {
	for _, field := range g.By {
		names = append(names, field.lastName())
	}
	for _, t := range g.Totals {
		names = append(names, t.As)
	}
	return names
}

// unfolded returns the field that p folds, or p.
func (p Path) unfolded() Path {
	if derived.KindOf(p) == derived.Fold && len(p) == 2 {
		return ParsePath(p[1])
	}
	return p
}

func (p Path) lastName() string {
	if p = p.unfolded(); len(p) == 0 {
		return ""
	}
	return p[len(p)-1]
}

func (g *Group) validate(q Query) error {
	names := g.Names()
	switch {
	case len(q.Related) > 0:
		return invalid("a query with totals cannot have joins or includes; filter it with Exists")
	case len(names) == 0 || len(g.By) > maxTerms || len(g.Totals) > maxTerms:
		return invalid("a group needs a field or a total, and has at most %d of each", maxTerms)
	case len(slices.Compact(slices.Sorted(slices.Values(names)))) < len(names):
		return invalid("two fields of a group have one name, among %.40q", names)
	}
	for _, field := range g.By {
		if err := field.validate(derived.Fold); err != nil {
			return err
		}
	}
	for _, t := range g.Totals {
		if err := t.validate(); err != nil {
			return err
		}
	}
	for _, term := range q.Order {
		if field := term.Field.unfolded(); len(field) != 1 || !slices.Contains(names, field[0]) {
			return invalid("groups can be ordered only by their own fields, which are %.40q", names)
		}
	}
	return nil
}

func (t Total) validate() error {
	if err := (Path{t.As}).validate(); err != nil {
		return err
	}
	switch t.Op {
	case TotalCount:
		return nil
	case TotalSum, TotalAvg, TotalMin, TotalMax:
		return t.Field.validate(derived.Fold)
	default:
		return invalid("unknown total %.40q", t.Op)
	}
}
