package main

import (
	"bytes"
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"iter"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	modernc "modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// bare is prepared statements on one connection, with no claims, log, staging, checks or order
// of results. Like the engine it calls the driver directly, and it has the same pragmas, JSON
// library and sorted batches. It passes no context that can end, which would cost a goroutine.
type bare struct {
	conn       driver.Conn
	statements map[string]prepared
	args       []driver.NamedValue
	text       bytes.Buffer
}

type prepared interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

const bareSchema = `PRAGMA journal_mode = WAL;
	CREATE TABLE IF NOT EXISTS tasks (key TEXT NOT NULL UNIQUE, value TEXT NOT NULL);
	CREATE INDEX IF NOT EXISTS by_project ON tasks (json_extract(value, '$.project_id'))`

func openBare(ctx context.Context, path string, writes bool) (store, error) {
	pragmas := sqlite.ReaderPragmas()
	if writes {
		pragmas = sqlite.WriterPragmas()
	}
	dsn := url.URL{Scheme: "file", Path: filepath.ToSlash(path), OmitHost: true, RawQuery: url.Values{"_pragma": pragmas}.Encode()}
	connector, err := modernc.NewConnector(dsn.String())
	if err != nil {
		return nil, err
	}
	b := &bare{statements: map[string]prepared{}}
	b.conn, err = connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if writes {
		if err := b.exec(bareSchema); err != nil {
			return nil, errors.Join(err, b.Close())
		}
	}
	return b, nil
}

func (b *bare) Close() (err error) {
	for _, stmt := range b.statements {
		err = errors.Join(err, stmt.Close())
	}
	return errors.Join(err, b.conn.Close())
}

func (b *bare) bind(query string, args []driver.Value) (prepared, error) {
	b.args = b.args[:0]
	for i, arg := range args {
		b.args = append(b.args, driver.NamedValue{Ordinal: i + 1, Value: arg})
	}
	if b.statements[query] == nil {
		stmt, err := b.conn.Prepare(query)
		if err != nil {
			return nil, err
		}
		b.statements[query] = stmt.(prepared)
	}
	return b.statements[query], nil
}

func (b *bare) exec(query string, args ...driver.Value) error {
	stmt, err := b.bind(query, args)
	if err == nil {
		_, err = stmt.ExecContext(context.Background(), b.args)
	}
	return err
}

func (b *bare) each(fn func(task), query string, args ...driver.Value) error {
	stmt, err := b.bind(query, args)
	if err != nil {
		return err
	}
	rows, err := stmt.QueryContext(context.Background(), b.args)
	if err != nil {
		return err
	}
	defer rows.Close()
	var row task
	for column := make([]driver.Value, 1); ; fn(row) {
		if err := rows.Next(column); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		b.text.Reset()
		b.text.WriteString(column[0].(string))
		if err := rowjson.Unmarshal(b.text.Bytes(), &row); err != nil {
			return err
		}
	}
}

func (b *bare) transact(fn func() error) error {
	if err := b.exec("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	if err := fn(); err != nil {
		return errors.Join(err, b.exec("ROLLBACK"))
	}
	return b.exec("COMMIT")
}

func (b *bare) put(rows []task) (err error) {
	slices.SortFunc(rows, func(a, b task) int { return strings.Compare(a.ID, b.ID) })
	for i := 0; i < len(rows) && err == nil; i++ {
		b.text.Reset()
		if err = json.MarshalWrite(&b.text, &rows[i]); err == nil {
			err = b.exec(`INSERT INTO tasks VALUES (?, CAST(? AS TEXT)) ON CONFLICT (key) DO UPDATE SET value = excluded.value`, rows[i].ID, b.text.Bytes())
		}
	}
	return err
}

func (b *bare) commit(_ context.Context, rows []task) error {
	if len(rows) == 1 {
		return b.put(rows)
	}
	return b.transact(func() error { return b.put(rows) })
}

func (b *bare) replace(_ context.Context, batches iter.Seq[[]task]) error {
	return b.transact(func() error {
		err := b.exec(`DELETE FROM tasks`)
		for rows := range batches {
			if err == nil {
				err = b.put(rows)
			}
		}
		return err
	})
}

func (b *bare) all(_ context.Context, fn func(task)) error {
	return b.each(fn, `SELECT value FROM tasks`)
}

func (b *bare) project(_ context.Context, id int) (rows []task, err error) {
	err = b.each(func(row task) { rows = append(rows, row) }, `SELECT value FROM tasks WHERE json_extract(value, '$.project_id') = ?`, int64(id))
	return rows, err
}

func (b *bare) get(_ context.Context, key string) (found task, err error) {
	err = b.each(func(row task) { found = row }, `SELECT value FROM tasks WHERE key = ?`, key)
	return found, err
}
