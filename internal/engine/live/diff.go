package live

import (
	"bytes"
	"slices"
)

// diff reports whether the results differ from the last ones, and returns how they differ from those
// last told. If the query has no offset or limit, it need only look at the root rows that were touched.
func (sub *Subscription) diff() (changes []Change, differs bool) {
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
	owed := len(sub.told) > 0
	if !owed {
		sub.told = map[string][]*Result{}
	}
	for key, results := range now {
		known := len(changes)
		changes = compare(changes, sub.shown[key], results)
		if _, noted := sub.told[key]; !noted && len(changes) > known {
			sub.told[key] = sub.shown[key]
		}
		sub.shown[key] = results
		if len(results) == 0 {
			delete(sub.shown, key)
		}
	}
	differs = len(changes) > 0
	if owed {
		changes = nil
		for key, before := range sub.told {
			changes = compare(changes, before, sub.shown[key])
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
	return changes, differs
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
