package store

import (
	"slices"

	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// A Build gives a generation's older rows their entries in its new indexes. Any claim may do that,
// beside a leader that goes on committing:
//
//  1. [Build.Begin] reads the rows of one snapshot. Every write since the declaration keeps the indexes.
//  2. [Build.Add] stores their entries in short steps, but for those of rows that have changed.
//  3. [Build.End] lets reads use the indexes.
type Build struct {
	// Entries are those of each table set.
	Entries []*Entries

	indexes []Index
	visible tableset.ID
	version int64
}

// Entries are sorted index entries that wait to be added.
type Entries = tableset.Entries

// An Entry is one of them.
type Entry = tableset.Entry

// Begin needs no write lock. The build must be closed, even after an error.
func (b *Build) Begin(a admit.Admission) error {
	v, err := ReadView(a)
	if err != nil {
		return err
	}
	set := v.Rows.set
	b.indexes = slices.DeleteFunc(set.Indexes, func(ix Index) bool { return !ix.Building })
	b.visible, b.version = set.ID, v.Version
	if len(b.indexes) == 0 {
		return nil
	}
	sets, err := setsOf(a)
	for i := 0; i < len(sets) && err == nil; i++ {
		var entries *Entries
		set.ID = sets[i]
		entries, err = set.IndexEntries(b.indexes)
		b.Entries = append(b.Entries, entries)
	}
	return err
}

// Close frees the entries.
func (b *Build) Close() {
	for _, entries := range b.Entries {
		entries.Close()
	}
}

// Add stores as many of a batch of entries as make a short step, and returns the rest.
func (b *Build) Add(a admit.Admission, of *Entries, batch []Entry) (rest []Entry, err error) {
	v, err := ReadView(a)
	if err != nil {
		return nil, err
	}
	if sets, err := setsOf(a); err != nil || !slices.Contains(sets, of.Set()) {
		return nil, err // the set has become garbage
	}
	set := v.Rows.set
	set.ID = of.Set()
	if err := set.ForgetPages(); err != nil {
		return nil, err
	}
	unchanged := set.ID == b.visible && v.Version == b.version
	atOnce := leastRows
	if !unchanged {
		atOnce = 1 // since its row must be read, which may be large
	}
	return inStep(batch, atOnce, func(entries []Entry) (err error) {
		if !unchanged {
			entries, err = set.Current(entries)
		}
		if err != nil {
			return err
		}
		return set.Add(entries)
	})
}

// End records that the indexes are built.
func (b *Build) End(a admit.Admission) error {
	v, err := ReadView(a)
	if err != nil {
		return err
	}
	all := v.Rows.set.Indexes
	for i := range all {
		all[i].Building = all[i].Building && !slices.ContainsFunc(b.indexes, all[i].Same)
	}
	return setIndexes(a, all)
}

// buildIfSmall does a whole build in this transaction, if the generation has few enough rows.
func buildIfSmall(a admit.Admission) (built bool, err error) {
	sets, err := setsOf(a)
	if err != nil {
		return false, err
	}
	for _, id := range sets {
		if small, err := isSmall(tableset.Set{Tx: a, ID: id}); !small || err != nil {
			return false, err
		}
	}
	var b Build
	defer b.Close()
	if err := b.Begin(a); err != nil {
		return false, err
	}
	for _, entries := range b.Entries {
		if err := entries.Batches(tableset.Set{Tx: a}.Add); err != nil {
			return false, err
		}
	}
	return true, b.End(a)
}

func isSmall(set tableset.Set) (bool, error) {
	if rows, err := set.Len(); rows > leastRows || err != nil {
		return false, err
	}
	bytes, err := set.Bytes()
	return bytes <= stepBytes, err
}
