package sqlite

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"

	"github.com/claimcache/claimcache/internal/base/dbpath"
)

const (
	applicationID = 0x636c6d63 // "clmc"
	smallestPage  = 512
)

func (db *DB) open(ctx context.Context, path string) (err error) {
	ctx, _ = db.Bound(ctx)
	db.path, err = dbpath.Resolve(path)
	if err != nil {
		return err
	}
	db.noRebuild = db.lock(rebuildLock, flock.SetFlag(os.O_RDONLY))
	examine := db.examineBetweenRebuilds
	if db.config.rebuilding {
		examine = db.examine
	}
	if ready, err := examine(ctx); ready || err != nil {
		return err
	}
	return classifyOS(db.initialize(ctx))
}

// examine connects to the file if it can be used as it is.
func (db *DB) examine(ctx context.Context) (ready bool, err error) {
	info, err := os.Stat(db.path)
	switch {
	case db.config.ReadOnly && err != nil:
		return false, errors.Unwrap(err)
	case err != nil || info.Size() == 0 && !db.config.ReadOnly:
		return false, nil //nolint:nilerr // initialize creates the file, or says why it cannot
	case !info.Mode().IsRegular():
		return false, errors.New("it is not a file")
	case info.Size() > 0 && info.Size() < smallestPage:
		return false, ErrDamaged // SQLite would take a file of one byte for an empty database.
	case info.Size()%smallestPage != 0 && db.WALSize() == 0:
		return false, ErrDamaged // SQLite would fill a cut-off last page with zeros.
	case !db.config.ReadOnly && info.Mode()&0o200 != 0:
		db.unprotectWAL()
	}

	h, err := db.probe(ctx)
	switch {
	case err != nil:
		return false, err
	case db.config.ReadOnly && h.Version == 0:
		return false, fmt.Errorf("nothing has been synced into it yet: %w", fs.ErrNotExist)
	case db.config.ReadOnly && h.Version < len(db.config.formats):
		return false, OlderError{Format: h.Version}
	case db.config.ReadOnly:
		return true, nil
	case h.Version < len(db.config.formats) || h.JournalMode != "wal":
		return false, nil
	}
	return true, db.alone(ctx, verify)
}

// unprotectWAL mends what a read of a read-only file leaves behind: -wal and -shm files
// with its mode of that time, which would refuse every later write.
func (db *DB) unprotectWAL() {
	for _, path := range []string{db.path + "-wal", db.path + "-shm"} {
		if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o200 == 0 {
			_ = os.Chmod(path, info.Mode()|0o200) // or the first write says so
		}
	}
}

type header struct {
	ApplicationID int    `db:"application_id"`
	Version       int    `db:"user_version"`
	JournalMode   string `db:"journal_mode"`
	Objects       int    `db:"objects"`
}

func (h *header) read(tx *Tx, formats migrations) error {
	_, err := tx.Get(h, `SELECT *, (SELECT count(*) FROM sqlite_schema) AS objects
		FROM pragma_application_id, pragma_user_version, pragma_journal_mode`)
	blank := h.ApplicationID == 0 && h.Version == 0 && h.Objects == 0
	switch {
	case err != nil || blank:
		return err
	case h.ApplicationID != applicationID:
		return ErrForeign
	case h.Version > len(formats):
		return fmt.Errorf("%w (format %d, and this program reads up to %d)", ErrNewer, h.Version, len(formats))
	case h.Version < 1:
		return ErrDamaged
	}
	return nil
}

// probe learns whose file this is, and changes nothing.
func (db *DB) probe(ctx context.Context) (h header, err error) {
	read := func() error { return db.Read(ctx, func(tx *Tx) error { return h.read(tx, db.config.formats) }) }
	err = db.retry(ctx, read)
	switch code(err) & 0xff {
	case codeCantOpen, codeReadOnly, codeIO, codeFull:
		if db.config.ReadOnly && db.WALSize() == 0 {
			db.detached = true
			err = read()
		}
		if code(err) == codeCantOpen {
			err = fmt.Errorf("check that the file can be read and its directory written: %w", err)
		}
	}
	return h, err
}

// initialize creates the file if it is missing, and migrates it. The lock keeps
// every other opener out of a new file until our descriptor for it is closed.
func (db *DB) initialize(ctx context.Context) error {
	db.disconnect() // or we would be in the way of a migration while we wait for it
	if err := db.createRebuildLock(); err != nil {
		return err
	}
	if err := db.awaitLock(ctx, db.noRebuild.TryRLock); err != nil {
		return err
	}
	lock := db.lock(openLock)
	defer lock.Close()
	if err := db.awaitLock(ctx, lock.TryLock); err != nil {
		return err
	}
	var h header
	file, err := os.OpenFile(db.path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	switch {
	case err == nil:
		err = file.Close()
	case errors.Is(err, fs.ErrExist) && db.Size() == 0:
		err = os.Chmod(db.path, 0o600)
	case errors.Is(err, fs.ErrExist):
		h, err = db.probe(ctx)
	}
	if err != nil {
		return err
	}
	if err := db.alone(ctx, configure); err != nil {
		return err
	}
	formats := db.config.formats
	if h.Version == 0 || h.Version == len(formats) {
		return db.Write(ctx, db.config.apply)
	}
	if err := db.migrate(ctx); err != nil {
		return fmt.Errorf("migrating from format %d to %d: %w", h.Version, len(formats), err)
	}
	return db.alone(ctx, verify)
}

func configure(ctx context.Context, c *conn) error {
	// auto_vacuum takes effect only before the switch to WAL writes the first page.
	if _, err := c.conn.ExecContext(ctx, "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL"); err != nil {
		return classify(err)
	}
	return verify(ctx, c)
}

// verify reads back what the engine depends on, since a connector may ignore the
// DSN and a file system may refuse WAL.
func verify(ctx context.Context, c *conn) error {
	var got string
	_, err := c.get(ctx, &got, `SELECT format('journal_mode=%s synchronous=%d foreign_keys=%d', journal_mode, synchronous, foreign_keys)
		FROM pragma_journal_mode, pragma_synchronous, pragma_foreign_keys`)
	if want := "journal_mode=wal synchronous=1 foreign_keys=1"; err == nil && got != want {
		return fmt.Errorf("SQLite runs with %s, not %s; use a local file system and a connector that obeys its DSN", got, want)
	}
	return err
}

// readDetached reads a file beside which SQLite cannot create its -shm file, on a
// full disk or in a read-only directory. That takes no locks, so the read counts
// only if no writer came by meanwhile.
func (db *DB) readDetached(ctx context.Context, fn func(*Tx) error) error {
	stamp := func() (time.Time, bool) {
		info, err := os.Stat(db.path)
		if err != nil {
			return time.Time{}, false
		}
		return info.ModTime(), db.WALSize() == 0
	}
	before, quiet := stamp()
	err := db.scratch(ctx, fn)
	if after, still := stamp(); !quiet || !still || !after.Equal(before) {
		return fmt.Errorf("%w (it began to write while the file was read without locks; open the file again)", ErrBusy)
	}
	return err
}

// scratch reads on a connection of its own, which is then closed.
func (db *DB) scratch(ctx context.Context, fn func(*Tx) error) error {
	p := newPool(1, db.pinning(func(ctx context.Context) (*conn, error) { return db.connect(ctx, db.readerParams()) }))
	return errors.Join(db.transact(ctx, p, &Tx{scans: ctx}, fn), p.close())
}
