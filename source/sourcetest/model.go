package sourcetest

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/query"
)

// A shape is one of the queries that histories are seen through.
type shape string

const (
	filter  shape = "filter"
	oneRow  shape = "one row"
	window  shape = "window"
	join    shape = "join"
	include shape = "include"

	everything shape = "whole set" // read, never watched
)

const (
	windowRows = 3
	// hot is the row that each shape shows at the start.
	hot = 1
)

func shapes() []shape { return []shape{filter, oneRow, window, join, include} }

// seed returns the first rows: three families of a group-0 row, its child and its grandchild.
func seed() (rows []Row) {
	for num := 1; num <= 9; num++ {
		rows = append(rows, Row{Num: num, Group: num % 3, Pos: num, Parent: [...]int{0, num + 2, num - 1}[num%3]})
	}
	return rows
}

func (s shape) query(table string) query.Query {
	all := query.All().From(table)
	byNum := all.OrderBy("num")
	switch s {
	case filter:
		return byNum.Where(query.Eq("grp", 1))
	case oneRow:
		return query.ByKey(query.Key(hot)).From(table)
	case window:
		return all.OrderBy("pos").OrderBy("num").Limit(windowRows)
	case join:
		return byNum.Where(query.Eq("grp", 2)).Join("owner", query.On("parent", "", "num").Select(all))
	case include:
		return byNum.Where(query.Eq("grp", 0)).Include("children", query.On("num", "", "parent").Select(byNum))
	}
	return byNum
}

// An item is one row of a result, with its related rows.
type item struct {
	Row
	Owner    Row   `json:"owner"`
	Children []Row `json:"children"`
}

func (i item) equal(j item) bool {
	return i.Row == j.Row && i.Owner == j.Owner && slices.Equal(i.Children, j.Children)
}

func (i item) String() string {
	switch {
	case i.Owner != Row{}:
		return fmt.Sprint(i.Row, "^", i.Owner)
	case len(i.Children) > 0:
		return fmt.Sprint(i.Row, i.Children)
	}
	return fmt.Sprint(i.Row)
}

type result []item

func (r result) equal(s result) bool { return slices.EqualFunc(r, s, item.equal) }

// A state is the server's rows by Num.
type state map[int]Row

// answer is what the shape's query means, in plain loops.
func (s shape) answer(rows state) (r result) {
	sorted := slices.SortedFunc(maps.Values(rows), func(a, b Row) int { return a.Num - b.Num })
	for _, row := range sorted {
		it, shown := item{Row: row}, true
		switch s {
		case filter:
			shown = row.Group == 1
		case oneRow:
			shown = row.Num == hot
		case join:
			it.Owner, shown = rows[row.Parent]
			shown = shown && row.Group == 2
		case include:
			it.Children = slices.DeleteFunc(slices.Clone(sorted), func(child Row) bool { return child.Parent != row.Num })
			shown = row.Group == 0
		}
		if shown {
			r = append(r, it)
		}
	}
	if s == window {
		slices.SortStableFunc(r, func(a, b item) int { return cmp.Compare(a.Pos, b.Pos) })
		r = r[:min(len(r), windowRows)]
	}
	return r
}

// A model is every state that the server has been in.
type model struct {
	versions []version
	// loose says that subsets are loaded apart, so a changed row may be between two of them.
	loose bool
}

type version struct {
	rows  state
	epoch int // rises when all rows are replaced at once
}

func (m *model) now() int       { return len(m.versions) - 1 }
func (m *model) current() state { return m.versions[m.now()].rows }

func (m *model) add(rows state, replaced bool) {
	epoch := m.versions[m.now()].epoch
	if replaced {
		epoch++
	}
	m.versions = append(m.versions, version{rows, epoch})
}

// answers yields what a shape may show to a reader that is owed version floor. Each row is
// as it was at some time since then, and no answer has rows of two epochs.
func (m *model) answers(s shape, floor int) iter.Seq[result] {
	return func(yield func(result) bool) {
		since := m.versions[floor:]
		for _, v := range slices.Backward(since) {
			if !yield(s.answer(v.rows)) {
				return
			}
		}
		for epoch := since[0].epoch; epoch <= since[len(since)-1].epoch; epoch++ {
			within := slices.DeleteFunc(slices.Clone(since), func(v version) bool { return v.epoch != epoch })
			for _, rows := range mixes(within, m.loose && (s == join || s == include)) {
				if !yield(s.answer(rows)) {
					return
				}
			}
		}
	}
}

func (m *model) allows(s shape, floor int, fits func(result) bool) bool {
	for answer := range m.answers(s, floor) {
		if fits(answer) {
			return true
		}
	}
	return false
}

// mixes returns each state whose rows all come from versions. The zero Row is an absent one.
func mixes(versions []version, loose bool) []state {
	all := []state{{}}
	for num := 1; num <= maxNum; num++ {
		choices := map[Row]bool{}
		for _, v := range versions {
			choices[v.rows[num]] = true
		}
		if loose && len(choices) > 1 {
			choices[Row{}] = true
		}
		var next []state
		for row := range choices {
			for _, rows := range all {
				if rows = maps.Clone(rows); row != (Row{}) {
					rows[num] = row
				}
				next = append(next, rows)
			}
		}
		all = next
	}
	return all
}
