package store

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/jmoiron/sqlx"
	"modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/claimcache/claimcache/internal/base/dbpath"
)

// SQLite prepares the file at path, and creates it if it is missing.
func SQLite(ctx context.Context, path string) (b Backend, err error) {
	if err := dbpath.Check(path); err != nil {
		return b, err
	}
	if dir, _ := filepath.Split(path); dir != "" {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return b, err
		}
	}
	if path, err = dbpath.Resolve(path); err != nil {
		return b, err
	}
	b = Backend{
		Placeholders: sqlx.QUESTION, Bytes: "BLOB", Keyed: "WITHOUT ROWID", Classify: classifySQLite, Witness: new(Witness),
		Tables: `SELECT name FROM sqlite_schema WHERE type IN ('table', 'view')`,
	}
	// A client drops a mutation once it is confirmed, so every commit must survive a power cut.
	b.Writer, err = sqlite.NewConnector(dsn(path, "immediate", "synchronous(FULL)", "foreign_keys(1)", "journal_size_limit(67108864)"))
	if err != nil {
		return b, err
	}
	b.Reader, err = sqlite.NewConnector(dsn(path, "deferred", "query_only(1)"))
	if err != nil {
		return b, err
	}
	b.Writer, b.Reader = preparing{b.Writer, b.Witness}, preparing{Connector: b.Reader}
	return b, createFile(ctx, path, b)
}

func dsn(path, begin string, pragmas ...string) string {
	// On macOS a plain fsync leaves the data in the drive's own cache. A reader needs fullfsync too,
	// since the last connection to close moves the WAL's commits into the file.
	params := url.Values{"_txlock": {begin}, "_pragma": append(pragmas, "busy_timeout(10000)", "fullfsync(1)")}
	path = "/" + strings.TrimPrefix(filepath.ToSlash(path), "/") // before a drive letter too
	return (&url.URL{Scheme: "file", Path: path, RawQuery: params.Encode()}).String()
}

// createFile takes a lock because racing switches to WAL fail whatever the busy timeout, and
// because closing a descriptor for the file would drop the locks of another opener.
func createFile(ctx context.Context, path string, b Backend) error {
	lock := flock.New(path + "-open")
	defer lock.Close()
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err == nil {
		err = file.Close()
	}
	if err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	db := sql.OpenDB(b.Writer)
	defer db.Close()
	var mode string
	if err := db.QueryRowContext(ctx, "PRAGMA journal_mode = WAL").Scan(&mode); err != nil || mode == "wal" {
		return err
	}
	return errors.New("SQLite cannot use a write-ahead log there; choose a local file system")
}

func classifySQLite(err error) Fault {
	failure, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return None
	}
	switch failure.Code() & 0xff {
	case codes.SQLITE_CONSTRAINT:
		return Constraint
	case codes.SQLITE_ERROR, codes.SQLITE_TOOBIG, codes.SQLITE_MISMATCH, codes.SQLITE_RANGE:
		return Statement
	default:
		return Passing
	}
}
