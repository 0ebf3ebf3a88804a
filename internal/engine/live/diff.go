package live

import (
	"bytes"
	"cmp"
	"slices"
)

// diff compares the results with those last shown. If the query has no offset or limit, it
// need only look at the root rows that were touched.
func (sub *Subscription) diff() (changes []Change) {
	t, root := sub.answer.tree, sub.answer.tree.root.level
	now := map[string][]*Result{}
	if sub.shownFrom == t && root.query.Take == nil && root.query.Skip == 0 {
		for key := range t.dirty {
			now[key] = nil
			if e := root.entries[key]; e != nil {
				now[key] = e.compose()
			}
		}
	} else {
		for key := range sub.shown {
			now[key] = nil
		}
		for _, r := range t.root.compose() {
			now[r.Position.Key] = append(now[r.Position.Key], r)
		}
	}
	sub.shownFrom, t.dirty = t, map[string]bool{}
	for key, results := range now {
		changes = compare(changes, sub.shown[key], results)
		sub.shown[key] = results
		if len(results) == 0 {
			delete(sub.shown, key)
		}
	}
	slices.SortStableFunc(changes, func(a, b Change) int {
		switch {
		case a.New == nil && b.New == nil:
			return root.compareResults(a.Old.Position, b.Old.Position)
		case a.New == nil:
			return -1
		case b.New == nil:
			return 1
		}
		return root.compareResults(a.New.Position, b.New.Position)
	})
	return changes
}

// compare appends the differences between two lists of one root row's results.
func compare(changes []Change, before, after []*Result) []Change {
	old, known := make(map[string]*Result, len(before)), len(changes)
	for _, r := range before {
		old[r.Key] = r
	}
	for _, r := range after {
		if was := old[r.Key]; was == nil || !bytes.Equal(was.Value, r.Value) {
			changes = append(changes, Change{Old: was, New: r})
		} else if r.Decoded == nil {
			r.Decoded = was.Decoded
		}
		delete(old, r.Key)
	}
	for _, r := range before {
		if old[r.Key] != nil {
			changes = append(changes, Change{Old: r})
		}
	}
	if len(changes) > known {
		return changes
	}
	// Equal results can still have moved, if a relation hides a field that orders them.
	for i, r := range after {
		if r.Key != before[i].Key || !slices.Equal(r.Position.Values, before[i].Position.Values) {
			changes = append(changes, Change{Old: r, New: r})
		}
	}
	return changes
}

// Merge returns the net effect of some changes and of later ones. Those that leave come first.
func Merge(earlier, later []Change) []Change {
	if len(earlier) == 0 {
		return later
	}
	var net []Change
	places := map[string]int{}
	for _, c := range slices.Concat(earlier, later) {
		key := cmp.Or(c.New, c.Old).Key
		if i, found := places[key]; found {
			net[i].New = c.New
		} else {
			places[key], net = len(net), append(net, c)
		}
	}
	left := slices.DeleteFunc(slices.Clone(net), func(c Change) bool { return c.New != nil || c.Old == nil })
	return append(left, slices.DeleteFunc(net, func(c Change) bool {
		return c.New == nil || c.Old != nil && bytes.Equal(c.Old.Value, c.New.Value)
	})...)
}
