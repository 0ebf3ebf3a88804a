package adhoc

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"modernc.org/sqlite/vtab"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// A definition is all that a table's columns and plans are made from.
type definition struct {
	origin
	declared bool
	fields   []Field
	indexes  [][]query.Path
	scale    int // its collection has fewer rows than 2 to this power
}

func (at *snapshot) define(o origin) (d definition, err error) {
	if err := at.exists(o); err != nil {
		return d, err
	}
	rows := at.copies[o.collection]
	size, err := rows.Rows.Len()
	if err != nil {
		return d, err
	}
	d = definition{origin: o, indexes: rows.Rows.Indexes(o.table), scale: max(8, bits.Len64(uint64(size)))}
	for _, declaration := range at.Declared {
		if at.declares(declaration, o) {
			d.declared, d.fields = true, declaration.fields
		}
	}
	if !d.declared {
		d.fields, err = at.Engine.found.fields(rows, o.table)
		if len(d.fields) == 0 && err == nil {
			d.fields, err = describedFields(rows, o.table)
		}
		d.fields = union(at.known[o], d.fields)
	}
	if err != nil {
		return d, fmt.Errorf("cannot show %q as a table: %w", o, err)
	}
	at.used[o] = d.fields
	return d, nil
}

// describedFields returns the columns that the source has named for a table with no rows.
func describedFields(rows *read.Copy, table string) (fields []Field, err error) {
	described, err := rows.Rows.Described()
	for _, name := range described[table] {
		fields = append(fields, Field{name: rowjson.StoredName(name), integral: true})
	}
	return fields, err
}

// declares reports whether a declaration names a table, as a statement could.
func (at *snapshot) declares(d Declaration, o origin) bool {
	name := fold(d.table)
	if name != fold(o.table) {
		return name == fold(o.String())
	}
	found, _ := at.locate(name) // a name that is ambiguous declares nothing
	return found == o
}

func union(fields, more []Field) []Field {
	if len(fields) == 0 || slices.Equal(fields, more) {
		return more
	}
	fields = slices.Clone(fields)
	for _, f := range more {
		if i := slices.IndexFunc(fields, func(other Field) bool { return other.name == f.name }); i >= 0 {
			fields[i] = f
		} else {
			fields = append(fields, f)
		}
	}
	return fields
}

// A table is a virtual table of one connection.
type table struct {
	definition
	name    string
	columns []column // the first is the key
	ways    []way
	plans   []*plan

	conn   *conn
	handle int64
}

const keyColumn = 0

// A column shows a field. It is named otherwise only if SQL could not tell it from another.
type column struct {
	Field
	title  string
	source string     // the title, as a [flow] has it
	path   query.Path // nil if a query cannot name the field
	hidden bool       // from SELECT *
}

// A way is an index, by its columns.
type way struct {
	columns []int
	matches []float64 // about how many rows share a value of the first column, of the first two, and so on
}

func (at *snapshot) table(name string, o origin) (*table, error) {
	d, err := at.define(o)
	if err != nil {
		return nil, err
	}
	t := &table{definition: d, name: name, columns: []column{{Field: Field{texts: plainTexts}, title: "_key", hidden: true}}}
	for _, f := range d.fields {
		c := column{Field: f, title: f.name}
		if path := (query.Path{f.name}); !f.anyCase && rowjson.StoredName(f.name) == f.name && query.IsNull(path.String()).Validate() == nil {
			c.path = path
		}
		t.columns = append(t.columns, c)
	}
	for _, fields := range d.indexes {
		t.addIndex(fields)
	}
	if len(t.columns) > maxColumns {
		return nil, fmt.Errorf("cannot show %q as a table: %w", o, errTooWide)
	}
	t.entitle()
	return t, t.sample(at.copies[o.collection])
}

// addIndex gives each field of an index a column. The index is a way to the rows only as far as its first
// derived field, since the entries then hold something else than a column's values.
func (t *table) addIndex(fields []query.Path) {
	var w way
	for i, path := range fields {
		if derived.KindOf(path) != derived.None {
			t.addSources(path)
		} else if c := t.columnFor(path); i == len(w.columns) {
			w.columns = append(w.columns, c)
		}
	}
	same := func(other way) bool { return slices.Equal(other.columns, w.columns) }
	if w.columns != nil && !slices.ContainsFunc(t.ways, same) {
		t.ways = append(t.ways, w)
	}
}

// addSources gives a column to each field that a path is computed from.
func (t *table) addSources(path query.Path) {
	if derived.KindOf(path) == derived.None {
		t.columnFor(path)
		return
	}
	for _, source := range derived.Sources(path) {
		t.addSources(query.ParsePath(source))
	}
}

// columnFor returns the column of an indexed field, and adds it if there is none. SELECT * leaves out such
// a column if the field is nested, or if it is not among those declared.
func (t *table) columnFor(path query.Path) int {
	name := rowjson.StoredName(path[0])
	for i := range t.columns[1:] {
		c := &t.columns[i+1]
		switch {
		case slices.Equal(c.path, path):
		case c.path == nil && len(path) == 1 && (c.name == name || c.anyCase && strings.EqualFold(c.name, name)):
			c.name, c.path, c.anyCase = name, path, false // the index says how rows spell it
		default:
			continue
		}
		return i + 1
	}
	title := rowjson.StoredName(strings.Join(path, "."))
	t.columns = append(t.columns, column{Field: Field{name: name}, title: title, path: path, hidden: t.declared || len(path) > 1})
	return len(t.columns) - 1
}

// entitle makes the columns' names differ in more than case. A field keeps its name rather than the key.
func (t *table) entitle() {
	taken := map[string]bool{}
	for i := range t.columns[1:] {
		c := &t.columns[i+1]
		for n, title := 1, c.title; taken[fold(c.title)]; n++ {
			c.title = fmt.Sprintf("%s:%d", title, n)
		}
		taken[fold(c.title)] = true
	}
	key := &t.columns[keyColumn]
	for taken[key.title] {
		key.title = "_" + key.title
	}
	key.hidden = slices.ContainsFunc(t.columns[1:], func(c column) bool { return !c.hidden }) // SELECT * needs a column
	for i, c := range t.columns {
		t.columns[i].source = fold(c.title)
	}
}

// size returns about how many rows the table has at most.
func (t *table) size() float64 { return float64(int64(1) << t.scale) }

// sample estimates how far each index narrows the table down, by how many rows share the values of its first.
func (t *table) sample(rows *read.Copy) error {
	const enough = 200
	var first []byte
	err := rows.Rows.Select(query.All().From(t.table).Limit(1), func(_ string, value []byte) error {
		first = slices.Clone(value)
		return nil
	})
	for i := 0; i < len(t.ways) && err == nil; i++ {
		w, alike := &t.ways[i], query.All().From(t.table).Limit(enough)
		for _, c := range w.columns {
			n, path := 10, t.columns[c].path // SQLite's own guess
			alike = alike.Where(query.Eq(path.String(), rowjson.Field(first, path)))
			if rowjson.Field(first, path).Kind() != query.Null && alike.Validate() == nil && err == nil {
				n, err = rows.Rows.Count(alike)
			}
			matches := float64(max(n, 1))
			if n == enough {
				matches = max(enough, t.size()/16)
			}
			w.matches = append(w.matches, matches)
		}
	}
	return err
}

// check fails unless the table is still as the snapshot would define it.
func (t *table) check(at *snapshot) error {
	if t.table != "" {
		// Another table may have come to have the name.
		if from, err := at.locate(t.name); err != nil || from != t.origin {
			return cmp.Or(err, errOutdated)
		}
	}
	d, err := at.define(t.origin)
	if err != nil {
		return err
	}
	sameIndexes := slices.EqualFunc(d.indexes, t.indexes, func(a, b []query.Path) bool { return slices.EqualFunc(a, b, slices.Equal) })
	if !sameIndexes || d.declared != t.declared || !slices.Equal(d.fields, t.fields) || max(d.scale-t.scale, t.scale-d.scale) > 1 {
		return errOutdated
	}
	return nil
}

func (t *table) schema() string {
	var text strings.Builder
	for _, c := range t.columns {
		text.WriteString(identifier(c.title))
		if c.hidden {
			text.WriteString(" HIDDEN")
		}
		text.WriteString(" " + c.declaredType() + ", ")
	}
	return `CREATE TABLE t (` + text.String() + `PRIMARY KEY (` + identifier(t.columns[keyColumn].title) + `)) WITHOUT ROWID`
}

// Open implements [vtab.Table].
func (t *table) Open() (vtab.Cursor, error) { return &cursor{table: t, run: t.conn.run}, nil }

// Disconnect implements [vtab.Table].
func (*table) Disconnect() error { return nil }

// Destroy implements [vtab.Table].
func (*table) Destroy() error { return nil }
