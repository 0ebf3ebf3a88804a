package electrictest

import (
	"fmt"
	"hash/crc32"
	"iter"
	"math"
	"slices"
	"strings"
)

// A database keeps every version of every row, so that a shape can be rebuilt as
// it was at any commit.
type database struct {
	tables  map[string]*table
	commits []commit // the first stands for the empty database
	nextID  uint64
	running []uint64
}

type commit struct {
	id       uint64
	changes  []change
	history  uint32 // a checksum of this commit and all before it
	snapshot snapshot
}

// A snapshot is what Postgres would report just after a commit.
type snapshot struct {
	max     uint64
	running []uint64
}

// A change is an insert if before is nil, and a delete if after is.
type change struct {
	table         *table
	before, after *version
}

// A version is a row from one commit until another.
type version struct {
	cells      cells
	born, died int
}

const never = math.MaxInt

const firstID = 1000

func newDatabase() database {
	return database{tables: map[string]*table{}, commits: []commit{{snapshot: snapshot{max: firstID}}}, nextID: firstID}
}

// now returns the last commit's position.
func (db *database) now() int { return len(db.commits) - 1 }

// lsn has part of the history in it, so that an offset from a server with another
// past is not taken for one of ours.
func (db *database) lsn(at int) uint64 { return uint64(at)<<24 | uint64(db.commits[at].history>>8) }

func commitOf(lsn uint64) int { return int(min(lsn>>24, math.MaxInt32)) }

func (db *database) begin() uint64 {
	db.running = append(db.running, db.nextID)
	db.nextID++
	return db.nextID - 1
}

func (db *database) end(id uint64) {
	db.running = slices.DeleteFunc(db.running, func(other uint64) bool { return other == id })
}

// commit records changes that are already applied. note tells apart commits that
// have none.
func (db *database) commit(id uint64, changes []change, note string) {
	db.end(id)
	last := db.commits[db.now()]
	c := commit{id: id, changes: changes, snapshot: snapshot{max: max(last.snapshot.max, id+1)}}
	for _, other := range db.running {
		if other < c.snapshot.max {
			c.snapshot.running = append(c.snapshot.running, other)
		}
	}
	text := []byte(note)
	c.history = crc32.Update(last.history, crc32.IEEETable, text)
	for _, ch := range changes {
		text = ch.after.appendTo(ch.before.appendTo(append(text[:0], ch.table.name...)))
		c.history = crc32.Update(c.history, crc32.IEEETable, text)
	}
	db.commits = append(db.commits, c)
}

func (v *version) appendTo(text []byte) []byte {
	if text = append(text, 1); v != nil {
		for _, cell := range v.cells {
			text = append(append(text, cell...), 0)
		}
	}
	return text
}

// table finds a table by its SQL name.
func (db *database) table(name string) (*table, error) {
	p := newParser(name)
	schema, bare := p.tableName()
	if t := db.tables[schema+null+bare]; t != nil && p.finish() == nil {
		return t, nil
	}
	return nil, fmt.Errorf("table %q.%q does not exist", schema, bare)
}

type table struct {
	schema, name string
	columns      []column
	key          []int // positions in columns

	versions []*version
	current  map[string]*version // by keyOf
	resetAt  int                 // shapes made before this commit are gone
}

func (t *table) column(name string) int {
	return slices.IndexFunc(t.columns, func(c column) bool { return c.Name == name })
}

func (t *table) keyOf(row cells) string {
	if len(t.key) == 1 {
		return row[t.key[0]]
	}
	parts := make([]string, len(t.key))
	for i, at := range t.key {
		parts[i] = row[at]
	}
	return strings.Join(parts, null+null)
}

// rows yields the rows as they were just after a commit.
func (t *table) rows(at int) iter.Seq[*version] {
	return func(yield func(*version) bool) {
		for _, v := range t.versions {
			if v.born > at || at < v.died && !yield(v) {
				return
			}
		}
	}
}

// replace swaps before for the row after, in the commit at. Either may be nil.
func (t *table) replace(before *version, after cells, at int) (change, error) {
	c := change{table: t, before: before}
	if after != nil {
		for i, col := range t.columns {
			if col.NotNull && after[i] == null {
				return c, fmt.Errorf("column %q cannot be null", col.Name)
			}
		}
		if other := t.current[t.keyOf(after)]; other != nil && other != before {
			return c, fmt.Errorf("table %q already has the key %q", t.name, t.keyOf(after))
		}
		c.after = &version{cells: after, born: at, died: never}
		t.versions = append(t.versions, c.after)
	}
	if before != nil {
		before.died = at
		delete(t.current, t.keyOf(before.cells))
	}
	if after != nil {
		t.current[t.keyOf(after)] = c.after
	}
	return c, nil
}

// undo takes back the last change that was applied.
func (c change) undo() {
	t := c.table
	if c.after != nil {
		t.versions = t.versions[:len(t.versions)-1]
		delete(t.current, t.keyOf(c.after.cells))
	}
	if c.before != nil {
		c.before.died = never
		t.current[t.keyOf(c.before.cells)] = c.before
	}
}
