package postgres

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/jackc/pglogrepl"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A layout says where a relation's tuples have the columns of one table. Partitions may differ in that.
type layout struct {
	*table
	width  int
	places []int // for each column of the schema; -1 for a generated one that the server leaves out
}

// layouts has a layout for each table that has the rows of one relation.
type layouts struct {
	from *pglogrepl.RelationMessage
	all  []layout
}

// layoutsOf fails unless the server's description of a relation fits the tables.
func (s *stream) layoutsOf(m *pglogrepl.RelationMessage) ([]layout, error) {
	if m == nil {
		return nil, jsonstream.Malformed("the stream has a row of a table that it has not described")
	}
	if known := s.layouts[m.RelationID]; known.from == m {
		return known.all, nil
	}
	var all []layout
	for _, t := range s.catalog {
		if !t.hasRelation(m.RelationID) {
			continue
		}
		l := layout{table: t, width: len(m.Columns)}
		for _, c := range t.Columns {
			place := slices.IndexFunc(m.Columns, func(sent *pglogrepl.RelationMessageColumn) bool {
				return sent.Name == c.Name && sent.DataType == c.Type
			})
			const inIdentity = 1
			if place < 0 && !c.Generated || slices.Contains(t.key, c.Name) && m.Columns[place].Flags&inIdentity == 0 {
				return nil, errSchema()
			}
			l.places = append(l.places, place)
		}
		all = append(all, l)
	}
	s.layouts[m.RelationID] = layouts{m, all}
	return all, nil
}

// A change is what the stream says of one row.
type change struct {
	before  *pglogrepl.TupleData // nil unless the row is deleted, its key changes, or the table logs whole rows
	after   *pglogrepl.TupleData // nil if it is deleted
	inserts bool
}

// value returns the text of a column after the change, which is nil for null. The stream leaves out
// a large value that an update has not changed.
func (l layout) value(c change, column *pg.Column) (text []byte, known bool) {
	place := l.places[column.Index]
	if place < 0 {
		return nil, false
	}
	cell := c.after.Columns[place]
	if cell.DataType == pglogrepl.TupleDataTypeToast && c.before != nil && c.before.Columns[place].DataType == pglogrepl.TupleDataTypeText {
		cell = c.before.Columns[place]
	}
	return cell.Data, cell.DataType != pglogrepl.TupleDataTypeToast
}

// build returns a row with these columns as they are after a change. It takes those that the stream
// has left out from stored, and lists any that it still lacks. The row is valid until the next call.
func (l layout) build(c change, columns []*pg.Column, stored map[string]json.RawMessage) (key string, row []byte, lacks []string, err error) {
	l.rows.Reset()
	for _, column := range columns {
		switch text, known := l.value(c, column); {
		case known:
			err = l.rows.AddText(column, text)
		case stored[column.Name] != nil && l.places[column.Index] >= 0:
			err = l.rows.AddJSON(column, stored[column.Name])
		default:
			lacks = append(lacks, column.Name)
		}
		if err != nil {
			return "", nil, nil, err
		}
	}
	key, row, err = l.rows.Finish()
	return key, row, lacks, err
}

func (l layout) keyAfter(c change) (string, error) {
	key, _, _, err := l.build(c, l.schema.Key, nil)
	return key, err
}

// change applies a change to each table that has the relation's rows.
func (s *step) change(ctx context.Context, relation *pglogrepl.RelationMessage, c change) error {
	all, err := s.stream.layoutsOf(relation)
	if err != nil {
		return err
	}
	for _, l := range all {
		if c.before != nil && len(c.before.Columns) != l.width || c.after != nil && len(c.after.Columns) != l.width {
			return jsonstream.Malformed("a row of %s does not have the columns that the stream has described", l.name)
		}
		if err := s.changeRow(ctx, l, c); err != nil {
			return err
		}
	}
	return nil
}

func (s *step) changeRow(ctx context.Context, l layout, c change) error {
	if c.before == nil {
		return s.put(ctx, l, c, nil)
	}
	oldKey, err := l.keyAfter(change{after: c.before})
	if err != nil {
		return err
	}
	if c.after != nil {
		if err := s.put(ctx, l, c, &oldKey); err != nil {
			return err
		}
		if key, err := l.keyAfter(c); err != nil || key == oldKey {
			return err
		}
	}
	return s.write(ctx, source.Change{Op: source.Delete, Table: l.name, Key: oldKey})
}

// put stores the row that a change leaves, if the table's filter selects it. oldKey is nil if the
// stream does not give one.
func (s *step) put(ctx context.Context, l layout, c change, oldKey *string) error {
	key, row, lacks, err := l.build(c, l.schema.Columns, nil)
	if err != nil {
		// The row may be too large. That is an error only if it still is when it is read, and is wanted.
		return s.doubt(ctx, l, c)
	}
	wanted := s.mayWant(l.table, key, row, lacks)
	// After a load, the stored rows may be newer than this change.
	if wanted && len(lacks) > 0 && !c.inserts && s.at.View == "" {
		if oldKey == nil {
			oldKey = &key
		}
		stored, err := s.storedColumns(ctx, l.name, *oldKey)
		if err != nil {
			return err
		}
		if key, row, lacks, err = l.build(c, l.schema.Columns, stored); err != nil {
			return s.doubt(ctx, l, c)
		}
		wanted = s.mayWant(l.table, key, row, lacks)
	}
	switch {
	case wanted && len(lacks) > 0:
		return s.doubt(ctx, l, c)
	case wanted:
		if err := s.write(ctx, source.Change{Table: l.name, Key: key, Value: row}); !unstorable(err) {
			return err
		}
		return s.doubt(ctx, l, c)
	case c.inserts && s.at.View == "":
		return nil
	}
	return s.write(ctx, source.Change{Op: source.Delete, Table: l.name, Key: key})
}

// mayWant reports whether a row may belong in the copy, whatever the columns that it lacks hold.
func (s *step) mayWant(t *table, key string, row []byte, lacks []string) bool {
	if len(lacks) == 0 {
		return t.selects(key, row) // the engine knows its subsets best
	}
	wants := func(f query.Filter) bool { return maySelect(f, key, row, lacks) }
	const manySubsets = 64 // testing more for each row would cost more than reading it
	return wants(t.where) && (s.database.Mode != source.OnDemand || len(s.subsets) > manySubsets ||
		slices.ContainsFunc(s.subsets, func(q query.Query) bool { return q.Table == t.name && wants(q.Filter) }))
}

func (s *step) storedColumns(ctx context.Context, table, key string) (columns map[string]json.RawMessage, err error) {
	row, found, err := s.w.Lookup(ctx, table, key)
	if err == nil && found {
		err = json.Unmarshal(row.Value, &columns)
	}
	return columns, err
}

func (s *step) write(ctx context.Context, c source.Change) error {
	s.written++
	err := s.w.Write(ctx, c)
	if c.Op == source.Delete && unstorable(err) {
		return nil // no stored row has such a key
	}
	return err
}

// A doubt is a row of which the stream has not said enough. It is read from the view that ends the step.
type doubt struct {
	Table string
	Key   [][]byte // the text of each column
}

func (s *step) doubt(ctx context.Context, l layout, c change) error {
	key, err := l.keyAfter(c)
	if err != nil {
		return err
	}
	d := doubt{Table: l.name}
	for _, column := range l.schema.Key {
		text, _ := l.value(c, column)
		d.Key = append(d.Key, text)
	}
	if err := s.doubts.Add(&d); err != nil {
		return err
	}
	// Meanwhile no later change may take values from the row as it was.
	return s.write(ctx, source.Change{Op: source.Delete, Table: l.name, Key: key})
}
