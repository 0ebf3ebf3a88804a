package tableset

import (
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/predicate"
)

const (
	shortcutRows  = 1000 // the most that a search can want, and still try the shortcut
	shortcutSeeks = 32   // and the most seeks whose entries are worth counting
)

var errNoShortcut = errors.New("the index that has the order is not the quicker one")

// shortcut serves a limited search whose best index narrows the filter down but lacks the order,
// so that all it finds would have to be sorted. If that is many rows, as for a search of one letter,
// the first ones that pass are soon met in an index that has the order. Nothing tells how soon, so it
// tries, and gives up before it has read half as many rows as the usual seeks would.
func (s *Search) shortcut(usual []*seek) (rows rowList, err error) {
	if len(s.order) == 0 || s.want > shortcutRows || len(usual) == 0 || len(usual) > shortcutSeeks || usual[0].ordered > 0 || usual[0].keys != nil {
		return rows, errNoShortcut
	}
	k := s.orderedSeek()
	if k == nil {
		return rows, errNoShortcut
	}
	read, allowed := 0, 0
	k.beforeRow = func() error {
		if read++; read <= allowed {
			return nil
		}
		allowed = 4 * max(allowed, s.want)
		return haveEntries(usual, 2*allowed)
	}
	err = first(s.want, func(row *match.Row) error {
		if rows.add(nil, row); rows.bytes > pageBytes {
			return errNoShortcut
		}
		return nil
	}, k.inOrder)
	return rows, err
}

// orderedSeek returns the one seek of the best index that begins with the order, or nil.
func (s *Search) orderedSeek() *seek {
	ordered := slices.DeleteFunc(slices.Clone(s.set.Indexes), func(ix Index) bool {
		return choose([]Index{ix}, s.table, s.filter, s.order).ordered == 0
	})
	p := choose(ordered, s.table, s.filter, s.order)
	if p.ordered == 0 {
		return nil
	}
	if seeks := s.seeksOf(p, slices.DeleteFunc(slices.Clone(s.filter.Operands(predicate.And)), p.enforces)); len(seeks) == 1 {
		return seeks[0]
	}
	return nil
}

// haveEntries returns errNoShortcut unless some seeks read at least n entries.
func haveEntries(seeks []*seek, n int) error {
	for _, k := range seeks {
		some, err := k.countEntries(n)
		if n -= some; err != nil || n == 0 {
			return err
		}
	}
	return errNoShortcut
}
