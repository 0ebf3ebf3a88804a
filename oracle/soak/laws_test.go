package soak

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/claimcache/claimcache/oracle/campaign"
)

// Check returns the violations in a run, sorted. The order of its arguments' elements does
// not matter, since only revisions order writes. Each replica must have read each key.
// docs/internals/soak.md states the laws.
func Check(outcomes []Outcome, reads []Read) []campaign.Violation {
	var v verdict
	v.checkRun(outcomes)
	keys, replicas := map[string]key{}, map[int]bool{}
	for _, o := range outcomes {
		k := keys[o.Key]
		k.writes = append(k.writes, o)
		keys[o.Key] = k
	}
	for _, r := range reads {
		k := keys[r.Key]
		k.reads, replicas[r.Replica] = append(k.reads, r), true
		keys[r.Key] = k
	}
	for name, k := range keys {
		k.name = name
		v.checkForks(k)
		v.checkAgreement(k, len(replicas))
		for _, r := range k.reads {
			v.checkAppends(k, r.Raw)
			v.checkLastWrite(k, r.Raw)
		}
	}
	slices.SortFunc(v, func(a, b campaign.Violation) int {
		return cmp.Or(cmp.Compare(a.Law, b.Law), cmp.Compare(a.Detail, b.Detail))
	})
	return slices.Compact(v)
}

// A key is all that is known of one.
type key struct {
	name   string
	writes []Outcome
	reads  []Read
}

func (o Outcome) unanswered() bool { return o.Result == Unknown || o.Result == Hung }

// made reports whether r is what o writes, revision aside.
func (o Outcome) made(r Record) bool {
	if o.Delete {
		return r.Deleted
	}
	return !r.Deleted && len(r.IDs) > 0 && r.IDs[len(r.IDs)-1] == o.ID
}

// wrote reports whether o is known to have been written. A put that got no answer is known by
// its ID in a final read. A tombstone does not say who wrote it.
func (k key) wrote(o Outcome) bool {
	return o.Result == Committed || o.unanswered() && !o.Delete &&
		slices.ContainsFunc(k.reads, func(r Read) bool { return slices.Contains(r.Raw.IDs, o.ID) })
}

func (r Record) equal(other Record) bool {
	return r.Revision == other.Revision && r.Deleted == other.Deleted && slices.Equal(r.IDs, other.IDs)
}

func (r Record) describe() string {
	switch {
	case r.Revision == 0:
		return "no record"
	case r.Deleted:
		return fmt.Sprint("a tombstone at revision ", r.Revision)
	}
	return fmt.Sprintf("%v at revision %d", r.IDs, r.Revision)
}

type verdict []campaign.Violation

func (v *verdict) add(law, format string, args ...any) {
	*v = append(*v, campaign.Violation{Law: law, Detail: fmt.Sprintf(format, args...)})
}

func (v *verdict) checkRun(outcomes []Outcome) {
	var committed, conflict, deleteLost bool
	for _, o := range outcomes {
		committed = committed || o.Result == Committed
		conflict = conflict || o.Result == Conflict
		deleteLost = deleteLost || o.Result == Conflict && o.Delete
		if o.Result == Hung {
			v.add("Progress", "operation %d on %s hung", o.ID, o.Key)
		}
	}
	if !committed {
		v.add("Progress", "nothing committed")
	}
	if !conflict {
		v.add("Contention", "no write met a conflict")
	} else if !deleteLost {
		v.add("Contention", "no delete lost a race")
	}
}

func (v *verdict) checkForks(k key) {
	builders := map[int64][]int64{}
	for _, o := range k.writes {
		if k.wrote(o) {
			builders[o.Base] = append(builders[o.Base], o.ID)
		}
	}
	for base, ids := range builders {
		if slices.Sort(ids); len(ids) > 1 {
			v.add("NoFork", "operations %v all built on revision %d of %s", ids, base, k.name)
		}
	}
}

func (v *verdict) checkAgreement(k key, replicas int) {
	written := slices.ContainsFunc(k.writes, k.wrote)
	readers := map[int]bool{}
	for _, r := range k.reads {
		readers[r.Replica] = true
		visible := r.Raw
		if visible.Deleted {
			visible = Record{}
		}
		if !r.Normal.equal(visible) {
			v.add("ReplicasAgree", "replica %d reads %s as %s, but raw as %s", r.Replica, k.name, r.Normal.describe(), r.Raw.describe())
		}
		if written && r.Raw.Revision == 0 {
			v.add("ReplicasAgree", "replica %d has no record of %s, which was written", r.Replica, k.name)
		}
		for _, other := range k.reads {
			if r.Replica < other.Replica && !r.Raw.equal(other.Raw) {
				v.add("ReplicasAgree", "%s is %s on replica %d, and %s on replica %d",
					k.name, r.Raw.describe(), r.Replica, other.Raw.describe(), other.Replica)
			}
		}
	}
	if len(readers) < max(replicas, 1) {
		v.add("ReplicasAgree", "%s was not read on every replica", k.name)
	}
}

func (v *verdict) checkAppends(k key, final Record) {
	times, possible := map[int64]int{}, map[int64]bool{}
	for _, id := range final.IDs {
		times[id]++
	}
	for _, o := range k.writes {
		possible[o.ID] = possible[o.ID] || o.Result != Conflict
		if o.Kind == Contended && o.Result == Committed && times[o.ID] == 0 {
			v.add("UpdateOnce", "%s lacks operation %d, which committed", k.name, o.ID)
		}
	}
	for id, n := range times {
		if n > 1 {
			v.add("UpdateOnce", "%s has operation %d %d times", k.name, id, n)
		}
		if !possible[id] {
			v.add("UpdateOnce", "%s has operation %d, which did not commit", k.name, id)
		}
	}
}

// checkLastWrite wants the last acknowledged write in place, unless a later one got no answer.
func (v *verdict) checkLastWrite(k key, final Record) {
	var last int64
	for _, o := range k.writes {
		if o.Result == Committed {
			last = max(last, o.Revision)
		}
	}
	if slices.ContainsFunc(k.writes, func(o Outcome) bool {
		return o.unanswered() && last <= o.Base && o.Base < final.Revision && o.made(final)
	}) {
		return
	}
	for _, o := range k.writes {
		switch {
		case o.Result != Committed || o.Revision != last || final.Revision == last && o.made(final):
		case o.Delete:
			v.add("NoResurrection", "operation %d deleted %s at revision %d, and it ends as %s", o.ID, k.name, last, final.describe())
		default:
			v.add("NoLostWrite", "operation %d wrote %s at revision %d, and it ends as %s", o.ID, k.name, last, final.describe())
		}
	}
}
