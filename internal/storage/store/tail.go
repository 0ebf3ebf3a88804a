package store

import (
	"sync/atomic"

	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// ErrTail refuses what needs a hidden area to be indexed, while some of its rows are not.
var ErrTail = tableset.ErrTail

// A Directory finds the rows of a hidden area in memory. It lasts for one term, since only the
// leader of that term writes there.
type Directory struct {
	keys *tableset.Directory
	set  tableset.ID
	term int64
}

func (d *Directory) isFor(w Writer, area Area) bool {
	return d != nil && d.set == w.setOf(area) && d.term == w.term
}

// Lacks reports whether the area surely has no row under (table, key).
func (d *Directory) Lacks(table, key string) bool { return d.keys.Lacks(table, key) }

// Crowded reports whether the area's tail should be indexed, and the directory then thinned.
func (d *Directory) Crowded() bool { return d.keys.Crowded() }

// Thin frees room in the directory of an area that has no tail.
func (d *Directory) Thin() { d.keys.Thin() }

// Directories are those that a claim's hidden areas last had. They are safe for concurrent use.
type Directories [Spill + 1]atomic.Pointer[Directory]

// HandOn makes the directories of one term those of the next, which has the same leader.
func (known *Directories) HandOn(from, to int64) {
	for area := range known {
		if d := known[area].Load(); d != nil && d.term == from {
			known[area].CompareAndSwap(d, &Directory{d.keys, d.set, to})
		}
	}
}

// Clear frees them.
func (known *Directories) Clear() {
	for area := range known {
		known[area].Store(nil)
	}
}

// Knowing returns the writer with some directories, which may be outdated.
func (w Writer) Knowing(known *Directories) Writer {
	for area := range known {
		w.directories[area] = known[area].Load()
	}
	return w
}

// Directory returns that of a hidden area. Unless the writer knows it, that reads the whole area.
func (w Writer) Directory(area Area) (*Directory, error) {
	if w.directories[area].isFor(w, area) {
		return w.directories[area], nil
	}
	rows, err := w.In(area)
	if err != nil {
		return nil, err
	}
	keys, err := rows.set.ReadDirectory()
	return &Directory{keys, rows.set.ID, w.term}, err
}

// TailEntries returns the entries that the rows of a hidden area lack, or nil if it has no tail.
// It needs no write lock.
func (w Writer) TailEntries(area Area) (*Entries, error) {
	rows, err := w.In(area)
	if err != nil || rows.set.Tail == 0 {
		return nil, err
	}
	return rows.set.TailEntries()
}

// tailOf fails with [ErrTail] if an index has been declared since the entries were made.
func (w Writer) tailOf(area Area, entries *Entries) (tableset.Set, error) {
	rows, err := w.In(area)
	if err == nil && !rows.set.Fit(entries) {
		err = ErrTail
	}
	return rows.set, err
}

// AddEntries stores as many of a batch of the tail's entries as make a short step, and returns the rest.
func (w Writer) AddEntries(area Area, of *Entries, batch []Entry) (rest []Entry, err error) {
	set, err := w.tailOf(area, of)
	if err == nil {
		err = set.ForgetPages()
	}
	if err != nil {
		return nil, err
	}
	return inStep(batch, leastRows, set.Add)
}

// EndTail records that all the tail's entries have been added.
func (w Writer) EndTail(area Area, entries *Entries) error {
	set, err := w.tailOf(area, entries)
	if err != nil {
		return err
	}
	return set.EndTail()
}
