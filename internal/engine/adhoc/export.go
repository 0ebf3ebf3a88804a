package adhoc

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	modernc "modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/base/backup"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/query"
)

// Export writes one snapshot of the scope's tables to a new SQLite file, which appears whole or not at all.
func (s Scope) Export(ctx context.Context, path string) error {
	if err := backup.Vacant(path); err != nil {
		return err
	}
	return backup.Draft(path, func(draft string) error {
		// The draft needs no journal, since it is thrown away if anything fails.
		uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(draft), "/"), RawQuery: "_pragma=journal_mode(off)"}
		connector, err := modernc.NewConnector(uri.String())
		if err != nil {
			return err
		}
		db := sql.OpenDB(connector)
		err = s.look(ctx, func(at *snapshot) error { return at.export(ctx, db) })
		if err := errors.Join(err, db.Close()); err != nil {
			return err
		}
		return backup.Publish(draft, path)
	})
}

func (at *snapshot) export(ctx context.Context, db *sql.DB) error {
	tables, err := at.allTables()
	if err != nil {
		return err
	}
	tx, err := db.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it does nothing after a commit
	for _, t := range tables {
		p := &plan{projection: t.project(func(int) bool { return true })}
		if err := (scan{ctx: ctx, table: t, plan: p, rows: at.copies[t.collection]}).export(tx); err != nil {
			return fmt.Errorf("table %q: %w", t.name, err)
		}
	}
	return tx.Commit()
}

// allTables returns every table of the scope, if each has all its rows.
func (at *snapshot) allTables() (all []*table, err error) {
	collections, err := at.list()
	if err == nil && len(collections) == 0 {
		err = fmt.Errorf("%w: nothing has been synced in the scope %q", read.ErrNotReady, at.Peek.Scope)
	}
	for _, collection := range collections {
		names, err := at.tables(collection)
		if err != nil {
			return nil, err
		}
		if rows := at.copies[collection]; !rows.Whole() {
			return nil, rows.NotReady(collection)
		}
		if len(names) == 0 {
			names = []string{""}
		}
		for _, name := range names {
			o := origin{collection, name}
			t, err := at.table(o.String(), o)
			if err != nil {
				return nil, err
			}
			all = append(all, t)
		}
	}
	return all, err
}

func (s scan) export(tx *sql.Tx) error {
	name, all := identifier(s.table.name), query.All().From(s.table.table)
	columns, err := s.typedColumns(all)
	if err != nil {
		return err
	}
	if _, err := tx.Exec(`CREATE TABLE ` + name + ` (` + strings.Join(columns, ", ") + `)`); err != nil {
		return err
	}
	insert, err := tx.Prepare(`INSERT INTO ` + name + ` VALUES (?` + strings.Repeat(", ?", len(columns)-1) + `)`)
	if err != nil {
		return err
	}
	defer insert.Close()
	values := make([]any, len(columns))
	err = s.each(all, func(r record) error {
		for i := range values {
			values[i] = r.exact(i) // package database/sql passes a json.Number as text
		}
		_, err := insert.Exec(values...)
		return err
	})
	for i := 0; i < len(s.table.ways) && err == nil; i++ {
		var indexed []string
		for _, c := range s.table.ways[i].columns {
			indexed = append(indexed, identifier(s.table.columns[c].title))
		}
		index := identifier(fmt.Sprintf("%s index %d", s.table.name, i+1))
		_, err = tx.ExecContext(s.ctx, `CREATE INDEX `+index+` ON `+name+` (`+strings.Join(indexed, ", ")+`)`)
	}
	return err
}

// typedColumns defines each column with the type that all its values have. One with mixed values gets
// none, since SQLite would convert them.
func (s scan) typedColumns(all query.Query) ([]string, error) {
	const mixed = " "
	types := make([]string, len(s.table.columns))
	err := s.each(all, func(r record) error {
		for i := range types {
			switch now := typeOf(r, i); {
			case now == "" || now == types[i]:
			case types[i] == "":
				types[i] = now
			case isNumeric(now) && isNumeric(types[i]):
				types[i] = "NUMERIC"
			default:
				types[i] = mixed
			}
		}
		return nil
	})
	types[keyColumn] = "TEXT PRIMARY KEY"
	for i, c := range s.table.columns {
		types[i] = strings.TrimSpace(identifier(c.title) + " " + types[i])
	}
	return types, err
}

func isNumeric(name string) bool { return name == "INTEGER" || name == "REAL" || name == "NUMERIC" }

func typeOf(r record, slot int) string {
	switch r.exact(slot).(type) {
	case int64:
		if r[slot][0] == 't' || r[slot][0] == 'f' {
			return "BOOLEAN"
		}
		return "INTEGER"
	case float64:
		return "REAL"
	case string, json.Number:
		return "TEXT"
	}
	return ""
}
