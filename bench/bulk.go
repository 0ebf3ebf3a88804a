package main

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"runtime/pprof"

	"github.com/tidwall/gjson"
)

// measureBulk times the floor of a first sync, and checks its rows.
func measureBulk(ctx context.Context, j job) (m measurement, err error) {
	watch := startStopwatch()
	if err := bulkLoad(j.Path, filepath.Join(filepath.Dir(j.Path), linesFile)); err != nil {
		return m, err
	}
	m = watch.stop()
	pprof.StopCPUProfile() // so that a profile leaves out the check
	m.FileBytes, err = fileSize(j.Path)
	if err != nil {
		return m, err
	}
	s, err := openBare(ctx, j.Path, false)
	if err != nil {
		return m, err
	}
	return m, errors.Join(checkLoaded(ctx, s, j.Rows, 0), s.Close())
}

// bulkLoad puts JSON Lines into a new file in one transaction, and builds the indexes afterwards.
// It passes no context, since one that can end costs a goroutine for each statement.
func bulkLoad(path, input string) (err error) {
	file, err := os.Open(input)
	if err != nil {
		return err
	}
	defer file.Close()
	pragmas := url.Values{"_pragma": {"journal_mode(wal)", "synchronous(1)", "cache_size(-32000)"}}
	dsn := url.URL{Scheme: "file", Path: filepath.ToSlash(path), OmitHost: true, RawQuery: pragmas.Encode()}
	db, err := sql.Open("sqlite", dsn.String())
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	if err := bulkInsert(tx, bufio.NewScanner(file)); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

func bulkInsert(tx *sql.Tx, lines *bufio.Scanner) error {
	if _, err := tx.Exec(`CREATE TABLE tasks (key TEXT NOT NULL, value TEXT NOT NULL)`); err != nil {
		return err
	}
	insert, err := tx.Prepare(`INSERT INTO tasks VALUES (?, ?)`)
	if err != nil {
		return err
	}
	for lines.Scan() {
		row := lines.Text()
		if !gjson.Valid(row) {
			return errors.New("a line is not JSON")
		}
		if _, err := insert.Exec(gjson.Get(row, "id").Str, row); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	_, err = tx.Exec(`CREATE UNIQUE INDEX by_key ON tasks (key);
		CREATE INDEX by_project ON tasks (json_extract(value, '$.project_id'), key)`)
	return err
}
