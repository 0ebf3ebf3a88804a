package draft

import (
	"fmt"
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
)

// maxRankings bounds the orders that a ledger keeps its rows in.
const maxRankings = 8

// A ledger holds the rows of one table that earlier mutations have written, as those leave
// them. Without it each Find of a rebase would read them all again.
type ledger struct {
	rows     map[string]*match.Row // with no value if deleted
	stale    map[string]bool       // to be read before the next Find
	listed   int64                 // the stored mutations before this one have been looked at
	rankings map[string]*ranking
}

func newLedger() *ledger {
	return &ledger{rows: map[string]*match.Row{}, stale: map[string]bool{}, rankings: map[string]*ranking{}}
}

func (l *ledger) set(row *match.Row) {
	old := l.rows[row.Key]
	for _, r := range l.rankings {
		if old != nil && old.Value != nil {
			r.tree.Delete(r.place(old))
		}
		r.add(row)
	}
	l.rows[row.Key] = row
}

// candidates yields at least the rows that q selects, in its order.
func (l *ledger) candidates(q query.Query) iter.Seq[*match.Row] {
	order, values := equalities(q.Filter)
	r := l.ranking(append(order, q.Order...))
	return func(yield func(*match.Row) bool) {
		r.tree.Ascend(ranked{at: query.Position{Values: values}}, func(e ranked) bool {
			return slices.EqualFunc(e.at.Values[:len(values)], values, same) && yield(e.row)
		})
	}
}

func same(a, b query.Value) bool { return a.Compare(b) == 0 }

// equalities returns fields that f holds to one value each, and those values.
func equalities(f query.Filter) (fields []query.Sort, values []query.Value) {
	if f.Op == query.OpEq && derived.KindOf(f.Field) == derived.None {
		return []query.Sort{{Field: f.Field}}, f.Values
	}
	if f.Op == query.OpAnd {
		for _, operand := range f.Of {
			more, theirs := equalities(operand)
			fields, values = append(fields, more...), append(values, theirs...)
		}
	}
	return fields, values
}

func (l *ledger) ranking(order []query.Sort) *ranking {
	var name []byte
	for _, term := range order {
		name = fmt.Appendf(name, "%q%t%t", []string(term.Field), term.Desc, term.NullsHigh)
	}
	r := l.rankings[string(name)]
	if r != nil {
		return r
	}
	if len(l.rankings) == maxRankings {
		clear(l.rankings)
	}
	r = &ranking{order: order}
	r.tree = btree.NewBTreeGOptions(r.less, btree.Options{NoLocks: true})
	for _, row := range l.rows {
		r.add(row)
	}
	l.rankings[string(name)] = r
	return r
}

// A ranking is a ledger's rows in one order.
type ranking struct {
	order []query.Sort
	tree  *btree.BTreeG[ranked]
}

// A ranked row has its place. One with no row is ahead of all whose values begin with its own.
type ranked struct {
	at  query.Position
	row *match.Row
}

func (r *ranking) place(row *match.Row) ranked { return ranked{row.Position(r.order), row} }

func (r *ranking) add(row *match.Row) {
	if row.Value != nil {
		r.tree.Set(r.place(row))
	}
}

func (r *ranking) less(a, b ranked) bool {
	if a.row != nil && b.row != nil {
		return match.Compare(r.order, a.at, b.at) < 0
	}
	n := min(len(a.at.Values), len(b.at.Values))
	c := slices.CompareFunc(a.at.Values[:n], b.at.Values[:n], query.Value.Compare)
	return c < 0 || c == 0 && a.row == nil
}
