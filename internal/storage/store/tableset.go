package store

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"strconv"

	json "github.com/go-json-experiment/json/v1"

	"github.com/claimcache/claimcache/internal/storage/sqlgen"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// A tableSet holds one set of rows. Its number is never reused, so its tables are
// never renamed and its statements never go stale.
type tableSet int64

func (s tableSet) table() string { return "rows_" + strconv.FormatInt(int64(s), 10) }

func createSet(tx sqlite.Querier, indexes []sqlgen.Index) (set tableSet, err error) {
	if _, err := tx.Get(&set, `INSERT INTO table_sets DEFAULT VALUES RETURNING id`); err != nil {
		return 0, err
	}
	// The key's index has a name so that reclamation can drop it ahead of the rows.
	for _, statement := range []string{
		`CREATE TABLE %[1]s (id INTEGER PRIMARY KEY, tbl TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, meta BLOB)`,
		`CREATE UNIQUE INDEX %[1]s_key ON %[1]s (tbl, key)`,
	} {
		if _, err := tx.Exec(fmt.Sprintf(statement, set.table())); err != nil {
			return 0, err
		}
	}
	return set, set.index(tx, indexes)
}

func (s tableSet) index(tx sqlite.Querier, indexes []sqlgen.Index) error {
	for _, index := range indexes {
		if _, err := tx.Exec(sqlgen.CreateIndex(s.table(), index)); err != nil {
			return err
		}
	}
	return nil
}

var errEnough = errors.New("enough rows")

func unlessEnough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// step returns the IDs of the next rows above after, as many as one step handles.
func (s tableSet) step(tx sqlite.Querier, after int64) (ids []int64, err error) {
	bytes := 0
	err = tx.Each(`SELECT id, octet_length(value) FROM `+s.table()+` WHERE id > ? ORDER BY id LIMIT ?`,
		[]any{after, stepRows}, func(row sqlite.Row) error {
			var id int64
			var size int
			if err := row.Scan(&id, &size); err != nil {
				return err
			}
			ids = append(ids, id)
			bytes += size
			if bytes >= stepBytes {
				return errEnough
			}
			return nil
		})
	return ids, unlessEnough(err)
}

// declare adds indexes to the generation: to its table sets now, and to later ones
// before they have a row.
func (v View) declare(indexes []sqlgen.Index) error {
	all := v.Rows.indexes
	for _, index := range indexes {
		same := func(other sqlgen.Index) bool { return slices.EqualFunc(index.Fields, other.Fields, slices.Equal) }
		if !slices.ContainsFunc(all, same) {
			all = append(all, index)
		}
	}
	if len(all) == len(v.Rows.indexes) {
		return nil
	}
	var hidden struct{ Staging, Spill, Overlay tableSet }
	_, err := v.Rows.a.Get(&hidden, `UPDATE positions SET indexes = ? WHERE physical_id = ? RETURNING staging, spill, overlay`,
		all, v.Rows.a.PhysicalID())
	for _, set := range []tableSet{v.Rows.set, hidden.Staging, hidden.Spill, hidden.Overlay} {
		if err == nil && set != 0 {
			err = set.index(v.Rows.a, all)
		}
	}
	return err
}

type indexList []sqlgen.Index

func (l indexList) Value() (driver.Value, error) { return jsonText(l) }

func (l *indexList) Scan(src any) error { return scanJSON(src, l) }

func jsonText[T any](v T) (string, error) {
	text, err := json.Marshal(v)
	return string(text), err
}

func scanJSON[T any](src any, dest *T) error {
	text, _ := src.(string)
	if err := json.Unmarshal([]byte(text), dest); err != nil {
		return fmt.Errorf("%w (stored JSON: %w)", sqlite.ErrDamaged, err)
	}
	return nil
}
