package store

import (
	"database/sql/driver"
	"fmt"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
	"github.com/claimcache/claimcache/query"
)

// An Index is one that a run declares. Every table set of a generation has the same ones.
type Index = tableset.Index

type indexList []Index

func (l indexList) Value() (driver.Value, error) { return jsonText(l) }

// Scan runs in every read and commit, for which decoding by reflection would be too slow.
func (l *indexList) Scan(src any) error {
	text, _ := src.(string)
	if !gjson.Valid(text) {
		return fmt.Errorf("%w (stored JSON: the list of indexes is malformed)", sqlite.ErrDamaged)
	}
	*l = nil
	for _, item := range gjson.Parse(text).Array() {
		ix := parseIndex(item)
		if len(ix.Fields) == 0 {
			return fmt.Errorf("%w (stored JSON: an index has no field)", sqlite.ErrDamaged)
		}
		*l = append(*l, ix)
	}
	return nil
}

func parseIndex(item gjson.Result) (ix Index) {
	for name, value := range item.ForEach {
		switch name.Str {
		case "fields":
			for _, field := range value.ForEach {
				var path query.Path
				for _, step := range field.ForEach {
					path = append(path, step.Str)
				}
				ix.Fields = append(ix.Fields, path)
			}
		case "table":
			ix.Table = new(value.Str)
		case "number":
			ix.Number = value.Int()
		case "building":
			ix.Building = value.Bool()
		case "unicode":
			ix.Unicode = value.Str
		case "declared":
			ix.Declared = value.Int()
		}
	}
	return ix
}

// An index goes once no run has declared it for unusedAfter. Its time of declaration is kept only to
// within a day, so that most runs need not write it.
const (
	unusedAfter = 30 * 24 * time.Hour
	aDay        = int64(24 * time.Hour / time.Second)
)

// with returns the list with more indexes, under numbers that are above taken and its own.
func (l indexList) with(declared []Index, taken int64, building bool, now time.Time) indexList {
	l, taken = slices.Clone(l), max(taken, tableset.FirstIndex-1)
	for _, ix := range l {
		taken = max(taken, ix.Number)
	}
	for _, ix := range declared {
		switch i := slices.IndexFunc(l, ix.Same); {
		case i < 0:
			taken++
			ix.Number, ix.Building, ix.Declared = taken, building, now.Unix()
			l = append(l, ix.Stamped())
		case now.Unix()-l[i].Declared > aDay:
			l[i].Declared = now.Unix()
		}
	}
	return l
}

// Redeclare records that a run still asks for some indexes, so that they are not dropped.
func Redeclare(a admit.Admission, declared []Index) error {
	v, err := ReadView(a)
	if err == nil {
		_, err = v.declare(declared)
	}
	return err
}

// declare adds indexes to the generation, and reports whether any of them is left to [Build.Begin].
func (v View) declare(declared []Index) (building bool, err error) {
	if err := v.drop(Index.Outdated); err != nil {
		return false, err
	}
	a, before := v.admission, indexList(v.Rows.set.Indexes)
	var taken int64 // a dropped index keeps its number until its entries are gone
	if _, err := a.Scan([]any{&taken}, `SELECT coalesce(max(number), 0) FROM dropped_indexes`); err != nil {
		return false, err
	}
	all := before.with(declared, taken, true, a.Now())
	if !slices.EqualFunc(all, before, func(a, b Index) bool { return a.Declared == b.Declared }) {
		err = setIndexes(a, all)
	}
	unbuilt := func(ix Index) bool { return ix.Building && slices.ContainsFunc(declared, ix.Same) }
	if err != nil || !slices.ContainsFunc(all, unbuilt) {
		return false, err
	}
	built, err := buildIfSmall(a)
	return !built, err
}

func setIndexes(a access, all indexList) error {
	_, err := a.Exec(`UPDATE positions SET indexes = ? WHERE physical_id = ?`, all, a.PhysicalID())
	return err
}

// dropUnused drops the indexes that no run declares any more, unless another run has the generation
// open: it may have declared one long ago.
func (v *View) dropUnused(declared []Index) error {
	a := v.admission
	unused := func(ix Index) bool {
		return a.Now().Sub(time.Unix(ix.Declared, 0)) > unusedAfter && !slices.ContainsFunc(declared, ix.Same)
	}
	if !slices.ContainsFunc(v.Rows.set.Indexes, unused) {
		return nil
	}
	shared, err := a.Scan(nil, `SELECT 1 FROM claims WHERE physical_id = ? AND id != ? AND expiry > ?`, a.PhysicalID(), a.ClaimID(), a.Now().UnixNano())
	if shared || err != nil {
		return err
	}
	return v.drop(unused)
}

// drop makes the entries of some indexes garbage for [Drain].
func (v *View) drop(unused func(Index) bool) error {
	if !slices.ContainsFunc(v.Rows.set.Indexes, unused) {
		return nil
	}
	a := v.admission
	for _, ix := range v.Rows.set.Indexes {
		if !unused(ix) {
			continue
		}
		_, err := a.Exec(`INSERT INTO dropped_indexes SELECT id, ? FROM positions, table_sets
			WHERE physical_id = ? AND id IN (table_set, staging, spill, overlay)`, ix.Number, a.PhysicalID())
		if err != nil {
			return err
		}
	}
	v.Rows.set.Indexes = slices.DeleteFunc(v.Rows.set.Indexes, unused)
	return setIndexes(a, v.Rows.set.Indexes)
}

// setsOf returns the table sets that a generation has, the visible one first.
func setsOf(a access) ([]tableset.ID, error) {
	var visible, staging, spill, overlay int64
	found, err := a.Scan([]any{&visible, &staging, &spill, &overlay}, `SELECT table_set, staging, spill, overlay FROM positions WHERE physical_id = ?`, a.PhysicalID())
	sets := []tableset.ID{tableset.ID(visible), tableset.ID(staging), tableset.ID(spill), tableset.ID(overlay)}
	return slices.DeleteFunc(sets, func(id tableset.ID) bool { return id == 0 }), positionError(a, found, err)
}
