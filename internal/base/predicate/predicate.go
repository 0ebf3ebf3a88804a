// Package predicate puts a filter in the one form that indexes, matching and reasoning
// all work from, so that they cannot read the comparison rules differently.
//
// In that form nothing is unknown, every value is canonical, and all that the
// comparisons at one level say of one field is a single set of values.
package predicate

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/words"
	"github.com/claimcache/claimcache/query"
)

// An Op is the test that a [Node] makes.
type Op uint8

// The tests. From Like on, each is followed by its negation.
const (
	And      Op = iota // all of Of hold
	Or                 // one of Of holds
	In                 // Field is in Set
	Like               // Field is a string that fits Pattern
	Unlike             // Like does not hold
	Has                // one of the many values of Field is in Set
	Lacks              // Has does not hold
	Phrase             // one of the strings of Field, which is of words, has Phrase
	NoPhrase           // Phrase does not hold
)

// A Node is a condition that is true or false of every row. The zero value is true.
type Node struct {
	Op      Op
	Field   query.Path // nil for the row's key
	Set     Set
	Pattern Pattern
	Phrase  *words.Phrase
	Of      []Node
}

// Of returns the condition that holds for the rows that a valid filter selects. One row alone
// cannot tell whether it has a related one, so that test gives way to whatever selects more rows.
func Of(f query.Filter) Node { return when(f, true) }

// when returns the condition under which f has this outcome. Where f is unknown it
// has neither.
func when(f query.Filter, outcome bool) Node {
	switch f.Op {
	case query.OpExists:
		return Node{}
	case query.OpNot:
		return when(f.Of[0], !outcome)
	case query.OpAll, query.OpAnd, query.OpOr:
		operands := make([]Node, len(f.Of))
		for i, operand := range f.Of {
			operands[i] = when(operand, outcome)
		}
		if (f.Op == query.OpOr) == outcome {
			return join(Or, operands)
		}
		return join(And, operands)
	}
	holds, known := test(f)
	if outcome {
		return holds
	}
	return join(And, []Node{holds.Not(), known})
}

// test returns the conditions under which a test is true, and not unknown.
func test(f query.Filter) (holds, known Node) {
	if derived.KindOf(f.Field) == derived.Fold {
		f.Values = foldAll(f.Values)
	}
	switch {
	case f.Op == query.OpContains:
		return contains(f.Field, equal(f.Values)), Node{}
	case f.Op == query.OpSearch:
		return search(f.Field, f.Values[0].String()), Node{}
	case f.Op == query.OpKey:
		return member(nil, keys(f.Values)), Node{}
	case f.Op == query.OpNull:
		return member(f.Field, Set{Point(null)}), Node{}
	case len(f.Values) == 0:
		return Node{Op: Or}, Node{}
	case slices.Contains(f.Values, null):
		known = Node{Op: Or}
	default:
		known = member(f.Field, Set{{After(null), End()}})
	}
	switch f.Op {
	case query.OpEq, query.OpIn:
		return member(f.Field, equal(f.Values)), known
	case query.OpLike:
		return like(f.Field, f.Values[0].String()), known
	default:
		return member(f.Field, ordered(f.Op, f.Values[0])), known
	}
}

func equal(values []query.Value) Set {
	spans := make([]Span, 0, len(values))
	for _, v := range values {
		if v != null {
			spans = append(spans, Point(v))
		}
	}
	return union(spans)
}

func ordered(op query.Op, v query.Value) Set {
	if v == null {
		return nil
	}
	// Each comparison cuts the values of v's kind in two. For Lte and Gt the cut is just after v, and for
	// Lt and Gte just before it.
	cut := Before(v)
	cut.After = op == query.OpLte || op == query.OpGt
	kind := OfKind(cut.Value.Kind())
	below := Between(kind.Lo, cut)
	if op == query.OpLt || op == query.OpLte {
		return below
	}
	return Set{kind}.Intersect(below.complement())
}

func member(field query.Path, set Set) Node {
	switch {
	case len(set) == 0:
		return Node{Op: Or}
	case set.IsAll():
		return Node{}
	default:
		return Node{Op: In, Field: field, Set: set}
	}
}

// Not returns the condition that holds wherever n does not.
func (n Node) Not() Node {
	switch n.Op {
	case In:
		n.Set = n.Set.complement()
	case Like, Has, Phrase:
		n.Op++
	case Unlike, Lacks, NoPhrase:
		n.Op--
	default:
		operands := make([]Node, len(n.Of))
		for i, operand := range n.Of {
			operands[i] = operand.Not()
		}
		n.Op, n.Of = opposite(n.Op), operands
	}
	return n
}

func opposite(op Op) Op {
	if op == And {
		return Or
	}
	return And
}

// Operands returns the conditions that, joined by op, make n.
func (n Node) Operands(op Op) []Node {
	if n.Op == op {
		return n.Of
	}
	return []Node{n}
}

// join returns the And or the Or of operands, flat and with one set for each field.
func join(op Op, operands []Node) Node {
	var merged []Node
	for _, operand := range operands {
		for _, n := range operand.Operands(op) {
			i := slices.IndexFunc(merged, func(m Node) bool { return n.Op == In && m.Op == In && slices.Equal(m.Field, n.Field) })
			switch {
			case i < 0:
				merged = append(merged, n)
			case op == And:
				merged[i] = member(n.Field, merged[i].Set.Intersect(n.Set))
			default:
				merged[i] = member(n.Field, merged[i].Set.complement().Intersect(n.Set.complement()).complement())
			}
		}
	}
	if slices.ContainsFunc(merged, func(n Node) bool { return n.Op == opposite(op) && len(n.Of) == 0 }) {
		return Node{Op: opposite(op)}
	}
	if len(merged) == 1 {
		return merged[0]
	}
	return Node{Op: op, Of: merged}
}

// Values returns a set that holds field's value in every row for which n holds.
func (n Node) Values(field query.Path) Set {
	if n.Op == In && slices.Equal(n.Field, field) {
		return n.Set
	}
	if n.Op == Like && slices.Equal(n.Field, field) {
		return n.Pattern.Values()
	}
	if n.Op == Or {
		var spans []Span
		for _, operand := range n.Of {
			spans = append(spans, operand.Values(field)...)
		}
		return union(spans)
	}
	set := Set{{Start(), End()}}
	for _, operand := range n.Of {
		set = set.Intersect(operand.Values(field))
	}
	return set
}
