package cache_test

import (
	"fmt"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestAGroupThatLosesItsLeastValuesIsCountedAgainFromItsOwnRows(t *testing.T) {
	t.Parallel()
	const each = 40 // more than a group remembers of its least values
	groups := []string{
		`"list":null,"tag":"x"`, `"list":"a","tag":"x"`, `"list":"a","tag":"y"`, `"list":"b","tag":"x"`, `"list":"b","tag":"y"`,
	}
	key := func(group, n int) string { return fmt.Sprint(group, "/", n) }
	var rows []source.Change
	for group, fields := range groups {
		for n := range each + 1 { // the query's filter leaves out the 0
			rows = append(rows, enginetest.Put(key(group, n), fmt.Sprintf(`{%s,"n":%d}`, fields, n)))
		}
	}
	r := newRig(t)
	c := r.load(r.claim(), rows...)
	type totals struct{ Rows, Least, Sum int }
	q := query.Gt("n", 0).GroupBy("list", "tag").Count("rows").Min("least", "n").Sum("sum", "n")
	loop := pullLoop(t, cache.View[totals](sure(r.DB.Follow(r.Ctx, "todos"))(t)).Watch(r.Ctx, q))
	want := make([]totals, len(groups))
	for group := range want {
		want[group] = totals{each, 1, each * (each + 1) / 2}
	}
	r.Same("the first totals", loop.next(), want)

	for _, step := range []struct {
		groups []int
		least  int
	}{
		{[]int{1}, 2}, // the log has no old values yet, so this one has every row read again
		{[]int{1}, 30},
		{[]int{2, 3}, 30},
		{[]int{0, 4}, 30},
		{[]int{1}, each},
	} {
		var gone []source.Change
		for _, group := range step.groups {
			for g := &want[group]; g.Least < step.least; {
				gone = append(gone, enginetest.Delete(key(group, g.Least)))
				*g = totals{g.Rows - 1, g.Least + 1, g.Sum - g.Least}
			}
		}
		r.commit(c, gone...)
		r.Same(fmt.Sprint("the totals after step ", step), loop.next(), want)
	}
}
