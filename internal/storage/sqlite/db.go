// Package sqlite opens a cache file, migrates it and runs transactions on it.
//
// Nothing here opens the file except through SQLite, because closing any other
// descriptor for it would drop this process's POSIX locks.
package sqlite

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strconv"
	"time"

	"github.com/gofrs/flock"
	modernc "modernc.org/sqlite"

	"github.com/claimcache/claimcache/internal/base/dbpath"
	"github.com/claimcache/claimcache/internal/base/lock"
)

const (
	readConnections    = 4
	defaultBusyTimeout = 10 * time.Second
)

// Config is how a file is opened. The zero value opens it for writing.
type Config struct {
	ReadOnly    bool
	BusyTimeout time.Duration
	Connector   func(dsn string) (driver.Connector, error)
	// Convert is the part of the migration from format 1 that SQL cannot do.
	Convert func(*Tx) error

	rebuilding bool       // the opener holds rebuildLock
	formats    migrations // the file is opened in the last of these
}

func (c Config) withDefaults() Config {
	if c.Connector == nil {
		c.Connector = modernc.NewConnector
	}
	if c.formats == nil {
		c.formats = formats()
	}
	c.BusyTimeout = cmp.Or(c.BusyTimeout, defaultBusyTimeout)
	return c
}

// A DB is an open cache file: one write connection and a small read pool.
type DB struct {
	path     string
	file     held
	identity string
	config   Config
	writer   *pool
	readers  *pool
	spares   spares
	detached bool // see readDetached
	closed   chan struct{}
	closing  lock.Once

	noRebuild *flock.Flock // a shared hold on rebuildLock
	pinnedWAL int64        // the WAL's size when a long read last kept it from starting over; guarded by the write connection
}

// Open opens the file at path. Unless config is read-only, it creates or migrates it.
func Open(ctx context.Context, path string, config Config) (*DB, error) {
	db := &DB{config: config.withDefaults(), closed: make(chan struct{})}
	db.writer, db.readers = newPool(1, db.pinning(db.openWriter)), newPool(readConnections, db.pinning(db.openReader))
	if err := db.open(ctx, path); err != nil {
		_ = db.Close() // the first error is the one to act on
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	db.file, db.identity = hold(db.path), dbpath.Identity(db.path)
	return db, nil
}

// WriterPragmas returns the settings of the write connection.
func WriterPragmas() []string {
	return []string{
		"foreign_keys(1)", "synchronous(NORMAL)", "cache_size(-16384)",
		fmt.Sprintf("wal_autocheckpoint(%d)", walPages), fmt.Sprintf("journal_size_limit(%d)", walBytes),
	}
}

// ReaderPragmas returns the settings of each read connection.
func ReaderPragmas() []string { return []string{"cache_size(-2048)"} }

func (db *DB) openWriter(ctx context.Context) (c *conn, err error) {
	err = db.retry(ctx, func() error {
		c, err = db.connect(ctx, url.Values{"mode": {"rw"}, "_pragma": WriterPragmas()})
		return err
	})
	return c, err
}

func (db *DB) openReader(ctx context.Context) (*conn, error) {
	return db.connect(ctx, db.readerParams("query_only(1)"))
}

func (db *DB) readerParams(pragmas ...string) url.Values {
	timeout := "busy_timeout(" + strconv.FormatInt(db.config.BusyTimeout.Milliseconds(), 10) + ")"
	params := url.Values{"_pragma": append(append(pragmas, timeout), ReaderPragmas()...)}
	switch {
	case db.detached:
		params.Set("mode", "ro")
		params.Set("immutable", "1")
	case db.WALSize() > 0:
		params.Set("mode", "ro") // so that closing does not checkpoint a file that is not ours
	default:
		params.Set("mode", "rw") // so that closing removes the -wal and -shm files again
	}
	return params
}

// Identity returns a name for the file, which a copy of it does not have.
func (db *DB) Identity() string { return db.identity }

// SideDir returns the directory beside the file that holds its lock files.
func (db *DB) SideDir() string { return db.path + "-locks" }

// Size returns the bytes in the file.
func (db *DB) Size() int64 { return size(db.path) }

// WALSize returns the bytes in its write-ahead log.
func (db *DB) WALSize() int64 { return size(db.path + "-wal") }

func size(path string) int64 {
	info, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return info.Size()
}

// Close waits for running transactions and closes every connection.
func (db *DB) Close() error {
	err := ErrClosed
	db.closing.Do(func() {
		close(db.closed)
		// The writer goes last, because the last connection checkpoints the WAL.
		err = errors.Join(db.spares.close(), db.readers.close(), db.writer.close())
		if db.noRebuild != nil {
			err = errors.Join(err, db.noRebuild.Close())
		}
	})
	return err
}
