package tableset

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/claimcache/claimcache/internal/base/spool"
)

// An Entry stands for one row in one index.
type Entry struct {
	blob   []byte
	number int64 // of the row
}

// Entries are those of many rows, sorted in bounded memory. They outlive the transaction that
// read the rows, and must be closed.
type Entries struct {
	set    ID
	choice choice
	sorter spool.Sorter
}

// TailEntries returns all the entries that the rows of the tail lack.
func (s Set) TailEntries() (*Entries, error) { return s.collect(s.allEntries(), s.Tail-1) }

// IndexEntries returns the entries of every row in some indexes.
func (s Set) IndexEntries(indexes []Index) (*Entries, error) {
	return s.collect(choice{indexes: indexes}, 0)
}

func (s Set) collect(c choice, after int64) (*Entries, error) {
	all := &Entries{set: s.ID, choice: c, sorter: spool.Sorter{Spare: s.Tx.SideDir()}}
	var buf, number []byte
	err := s.each(byNumbers, s.after(after), func(row Stored) (err error) {
		number = binary.AppendUvarint(number[:0], uint64(row.Number))
		c.each(&buf, &row.Row, func(entry []byte) { err = errors.Join(err, all.sorter.Add(entry, number)) })
		return err
	})
	if err != nil {
		all.Close()
		return nil, err
	}
	return all, nil
}

// Close frees the entries. It may be called on nil.
func (all *Entries) Close() {
	if all != nil {
		all.sorter.Close()
	}
}

// Set returns the set that the entries are for.
func (all *Entries) Set() ID { return all.set }

// Batches calls fn with the entries in order, a step's worth at a time.
func (all *Entries) Batches(fn func([]Entry) error) error {
	var batch []Entry
	var blobs []byte
	err := all.sorter.Each(func(entry, number []byte) error {
		start := len(blobs)
		blobs = append(all.set.appendTo(blobs), entry...)
		n, _ := binary.Uvarint(number)
		batch = append(batch, Entry{blobs[start:], int64(n)})
		if len(batch) < 2*pageRows && len(blobs) < pageBytes {
			return nil
		}
		err := fn(batch)
		batch, blobs = batch[:0], blobs[:0]
		return err
	})
	if err != nil || len(batch) == 0 {
		return err
	}
	return fn(batch)
}

const insertEntries = `INSERT OR IGNORE INTO index_entries VALUES `

// Add stores entries, unless they are there.
func (s Set) Add(entries []Entry) error {
	args := make([]any, 0, 2*len(entries))
	for _, entry := range entries {
		args = append(args, entry.blob, entry.number)
	}
	return s.insert(insertEntries, `(?, ?)`, 2, args)
}

// Current returns those of some entries that their rows still have. A row that has changed since
// it was read got its new entries then.
func (s Set) Current(entries []Entry) (current []Entry, err error) {
	for _, entry := range entries {
		row, found, err := s.numbered(entry.number)
		if err != nil {
			return nil, err
		}
		same := func(blob []byte) bool { return bytes.Equal(blob, entry.blob) }
		if found && slices.ContainsFunc(s.entriesOf(s.allEntries(), &row.Row), same) {
			current = append(current, entry)
		}
	}
	return current, nil
}

// Fit reports whether entries were made for the indexes that the set has now.
func (s Set) Fit(all *Entries) bool {
	same := func(a, b Index) bool { return a.Number == b.Number && a.Same(b) }
	return s.ID == all.set && slices.EqualFunc(s.Indexes, all.choice.indexes, same)
}

// EndTail records that every entry of the tail has been added.
func (s Set) EndTail() error { return s.setTail(0) }
