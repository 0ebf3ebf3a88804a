// Package change checks the changes that sources and mutators make, gathers them in batches,
// and lays them over rows.
package change

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/source"
)

// Fault says which row a change was refused for.
func Fault(c source.Change, err error) error {
	return &source.RowError{Table: c.Table, Key: c.Key, Err: err}
}

// CheckName checks a key, or the name of a collection, scope, table or holder.
func CheckName(name string) error {
	switch {
	case len(name) > limit.KeyBytes:
		return limit.Key()
	case !utf8.ValidString(name):
		return fmt.Errorf("%.40q is not UTF-8", name)
	}
	return nil
}

// A Checked change is within the limits, owns its memory and has its value in stored form.
type Checked struct{ source.Change }

// Check validates and copies c.
func Check(c source.Change) (Checked, error) {
	err := checkNames(c)
	switch {
	case err != nil:
		err = fmt.Errorf("%w: %w", source.ErrInvalidRow, err)
	case c.Op > source.Delete:
		err = fmt.Errorf("%w: unknown operation %d", source.ErrInvalidRow, c.Op)
	case c.Op == source.Delete:
		c.Value, c.Meta, c.Holders = nil, nil, nil
	case len(c.Value) > limit.RowBytes, len(c.Meta) > limit.RowBytes:
		err = limit.Row()
	case c.Op == source.Put || c.Value != nil:
		c.Value, err = rowjson.Append(make([]byte, 0, len(c.Value)), c.Value)
	}
	if err != nil {
		return Checked{}, Fault(c, err)
	}
	c.Meta, c.Holders = bytes.Clone(c.Meta), slices.Clone(c.Holders)
	if len(c.Holders) > 1 {
		slices.Sort(c.Holders)
		c.Holders = slices.Compact(c.Holders)
	}
	return Checked{c}, nil
}

func checkNames(c source.Change) error {
	err := cmp.Or(CheckName(c.Table), CheckName(c.Key))
	for i := 0; i < len(c.Holders) && err == nil; i++ {
		err = CheckName(c.Holders[i])
	}
	return err
}

// Then returns the one change that does c and then next to the same row.
func (c Checked) Then(next Checked) (Checked, error) {
	if next.Op != source.Patch {
		return next, nil
	}
	var err error
	switch {
	case c.Op == source.Delete:
		err = source.ErrAbsentRow
	case c.Value == nil:
		c.Value = next.Value
	case next.Value != nil:
		c.Value, err = rowjson.Merge(c.Value, next.Value)
	}
	if err != nil {
		return Checked{}, Fault(c.Change, err)
	}
	if next.Meta != nil {
		c.Meta = next.Meta
	}
	if next.Holders != nil {
		c.Holders = next.Holders
	}
	return c, nil
}

// PutOf returns the change that makes r what it is.
func PutOf(r source.Row) Checked {
	return Checked{source.Change{Op: source.Put, Table: r.Table, Key: r.Key, Value: r.Value, Meta: r.Meta, Holders: r.Holders}}
}

// Row returns the row that a put stores.
func (c Checked) Row() source.Row {
	return source.Row{Table: c.Table, Key: c.Key, Value: c.Value, Meta: c.Meta, Holders: c.Holders}
}

// Size estimates the memory that c takes in a batch.
func (c Checked) Size() int {
	size := 192 + len(c.Key) + len(c.Value) + len(c.Meta)
	for _, holder := range c.Holders {
		size += 16 + len(holder)
	}
	return size
}

// Deletion returns the change that deletes a row.
func Deletion(table, key string) Checked {
	return Checked{source.Change{Op: source.Delete, Table: table, Key: key}}
}

// Over returns a row's value after some changes. Nil stands for no row, before and after. A patch
// to a row that is gone, or that would grow it past the limit, changes nothing.
func Over(value []byte, changes ...Checked) []byte {
	row := PutOf(source.Row{Value: value})
	if value == nil {
		row.Op = source.Delete
	}
	for _, c := range changes {
		if after, err := row.Then(c); err == nil {
			row = after
		}
	}
	if row.Op == source.Delete {
		return nil
	}
	return row.Value
}
