package tableset

import (
	"bytes"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/source"
)

// tailFrom is the size from which a hidden set gets a tail. Below it, an index has few pages.
const tailFrom = 1024

// An Editor changes the rows of a set, each at most once. Nothing else may use the set until
// [Editor.Flush].
type Editor struct {
	// Unique refuses the put of a row that is there.
	Unique bool

	set    Set
	last   int64 // the highest number that is taken, or -1 until that is needed
	adding bool  // the last change added a row, so the next probably does too
	grown  int64 // rows added, less rows deleted

	added []any // the columns of the rows that are yet to be inserted
	gone  [][]byte
	made  []Entry
}

// Edit returns an editor for s.
func (s Set) Edit() *Editor { return &Editor{set: s, last: -1} }

// Expect says that so many more changes are to come. If they make a hidden set large, the rows
// that they add go to its tail.
func (e *Editor) Expect(changes int) error {
	switch {
	case e.set.Directory == nil:
		return nil
	case e.set.Tail != 0:
		return e.set.ForgetPages()
	}
	if err := e.findLast(); err != nil || e.last+int64(changes) < tailFrom {
		return err
	}
	e.set.Tail = e.last + 1
	return e.set.setTail(e.set.Tail)
}

func (s Set) setTail(number int64) error {
	_, err := s.Tx.Exec(`UPDATE table_sets SET tail = ? WHERE id = ?`, number, int64(s.ID))
	return err
}

func (e *Editor) findLast() error {
	if e.last >= 0 {
		return nil
	}
	var id int64
	_, err := e.set.Tx.Scan([]any{&id}, `SELECT id FROM `+byNumbers+` DESC LIMIT 1`, e.set.after(0)...)
	e.last = max(id&mostNumber, e.set.Tail-1)
	return err
}

// Apply makes one change, and reports whether a row or its metadata now differs.
func (e *Editor) Apply(c change.Checked) (differs bool, err error) {
	if e.adding && c.Op == source.Put && e.set.Directory == nil {
		if added, err := e.tryToAdd(c.Row()); added || err != nil {
			return added, err
		}
	}
	old, found, err := e.set.Lookup(c.Table, c.Key)
	e.adding = err == nil && !found && c.Op == source.Put
	switch {
	case err != nil:
		return false, err
	case c.Op == source.Delete && found:
		return true, e.remove(old)
	case c.Op == source.Delete:
		return false, nil
	case c.Op == source.Patch && !found:
		return false, change.Fault(c.Change, source.ErrAbsentRow)
	case !found:
		return true, e.add(c.Row(), e.set.allEntries())
	case e.Unique:
		return false, change.Fault(c.Change, source.ErrDuplicateKey)
	}
	if c, err = change.PutOf(old.Row).Then(c); err != nil {
		return false, err
	}
	differs = !bytes.Equal(old.Value, c.Value) || !bytes.Equal(old.Meta, c.Meta) || (old.Meta == nil) != (c.Meta == nil)
	if !differs && slices.Equal(old.Holders, c.Holders) {
		return false, nil
	}
	return differs, e.update(old, c.Row())
}

var errNoNumbers = errors.New("the collection has used up the numbers of its rows; resync it")

// tryToAdd adds a row unless its key is taken. Making the key's entry tells that, which spares a lookup.
func (e *Editor) tryToAdd(row source.Row) (added bool, err error) {
	n, err := e.set.Tx.Exec(insertEntries+`(?, ?)`, e.set.ID.keyEntry(row.Table, row.Key), e.last+1)
	if n == 0 || err != nil {
		return false, err
	}
	return true, e.add(row, choice{holders: true, indexes: e.set.Indexes})
}

func (e *Editor) add(row source.Row, entries choice) error {
	if err := e.findLast(); err != nil {
		return err
	}
	if e.last == mostNumber || e.set.Directory != nil && e.last >= mostHiddenNumber {
		return errNoNumbers
	}
	e.last++
	e.grown++
	if e.set.Directory != nil {
		e.set.Directory.add(row.Table, row.Key, e.last)
	}
	e.reindex(e.last, entries, nil, &row)
	e.added = append(e.added, e.set.ID.base()+e.last, row.Table, row.Key, []byte(row.Value), blob(row.Meta), holdersText(row.Holders))
	if len(e.added) < rowsAtOnce*rowColumns {
		return nil
	}
	return e.insertRows()
}

func (e *Editor) update(old Stored, row source.Row) error {
	e.reindex(old.Number, choice{holders: true, indexes: e.set.Indexes}, &old.Row, &row)
	_, err := e.set.Tx.Exec(`UPDATE OR FAIL stored_rows SET value = CAST(? AS TEXT), meta = ?, holders = ? WHERE id = ?`,
		[]byte(row.Value), blob(row.Meta), holdersText(row.Holders), e.set.ID.base()+old.Number)
	return err
}

func (e *Editor) remove(old Stored) error {
	e.grown--
	e.reindex(old.Number, e.set.allEntries(), &old.Row, nil)
	_, err := e.set.Tx.Exec(`DELETE FROM stored_rows WHERE id = ?`, e.set.ID.base()+old.Number)
	return err
}

// reindex notes how a row's entries change. A row of the tail gets none. But it loses those that
// it may have, from an indexing that was cut off.
func (e *Editor) reindex(number int64, c choice, before, after *source.Row) {
	inTail := e.set.Tail != 0 && number >= e.set.Tail
	old := e.set.entriesOf(c, before)
	if inTail && before == nil {
		return
	}
	entries := e.set.entriesOf(c, after)
	for _, entry := range old {
		if _, kept := slices.BinarySearchFunc(entries, entry, bytes.Compare); !kept {
			e.gone = append(e.gone, entry)
		}
	}
	for _, entry := range entries {
		if _, had := slices.BinarySearchFunc(old, entry, bytes.Compare); !had && !inTail {
			e.made = append(e.made, Entry{entry, number})
		}
	}
}

// Flush writes what is left to write. The editor can go on afterwards.
func (e *Editor) Flush() error {
	if err := e.insertRows(); err != nil {
		return err
	}
	// In order, neighbours land on pages that are already at hand.
	slices.SortFunc(e.gone, bytes.Compare)
	for _, entry := range e.gone {
		if _, err := e.set.Tx.Exec(`DELETE FROM index_entries WHERE entry = ?`, entry); err != nil {
			return err
		}
	}
	slices.SortFunc(e.made, func(a, b Entry) int { return bytes.Compare(a.blob, b.blob) })
	if err := e.set.Add(e.made); err != nil {
		return err
	}
	grown := e.grown
	e.gone, e.made, e.grown = e.gone[:0], e.made[:0], 0
	if grown == 0 {
		return nil
	}
	_, err := e.set.Tx.Exec(`UPDATE table_sets SET size = size + ? WHERE id = ?`, grown, int64(e.set.ID))
	return err
}

const (
	rowColumns = 6
	// rowsAtOnce is how many rows or entries one INSERT takes.
	rowsAtOnce = 32
)

// With OR FAIL, SQLite keeps no journal to undo one statement. The whole transaction ends anyway.
func (e *Editor) insertRows() error {
	err := e.set.insert(`INSERT OR FAIL INTO stored_rows VALUES `, `(?, ?, ?, CAST(? AS TEXT), ?, ?)`, rowColumns, e.added)
	clear(e.added)
	e.added = e.added[:0]
	return err
}

// insert runs an INSERT for args, which has so many columns for each row.
func (s Set) insert(start, row string, columns int, args []any) error {
	for _, rows := range []int{rowsAtOnce, 1} {
		if len(args) < rows*columns {
			continue
		}
		statement := start + strings.Repeat(row+", ", rows-1) + row
		for ; len(args) >= rows*columns; args = args[rows*columns:] {
			if _, err := s.Tx.Exec(statement, args[:rows*columns]...); err != nil {
				return err
			}
		}
	}
	return nil
}

// blob spares an allocation for the usual row, which has no metadata.
func blob(meta []byte) any {
	if meta == nil {
		return nil
	}
	return meta
}

// holdersText returns a JSON array, or nil for NULL.
func holdersText(holders []string) any {
	if len(holders) == 0 {
		return nil
	}
	text := append(make([]byte, 0, 64), '[')
	for _, holder := range holders {
		text, _ = jsontext.AppendQuote(text, holder) // it has been checked to be UTF-8
		text = append(text, ',')
	}
	text[len(text)-1] = ']'
	return string(text)
}
