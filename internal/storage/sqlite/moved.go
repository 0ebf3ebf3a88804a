package sqlite

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// A held file is the one that a path named when we opened it. The system lets anyone delete or
// replace it, and SQLite goes on writing to it without a word.
type held struct {
	path string
	info fs.FileInfo // nil if there was none
}

func hold(path string) held {
	info, _ := os.Stat(path)
	return held{path, info}
}

// inPlace fails with [ErrFileGone] unless the path still names that file.
func (h held) inPlace() error {
	if h.info == nil {
		return nil
	}
	switch now, err := os.Stat(h.path); {
	case errors.Is(err, fs.ErrNotExist), err == nil && !os.SameFile(h.info, now):
		return fmt.Errorf("%w (%s)", ErrFileGone, h.path)
	default:
		return err
	}
}

// holdJournals notes the WAL and its index, unless c has done so. SQLite removes those when
// its last connection closes, so they stay the same only for the life of one.
func (db *DB) holdJournals(c *conn) {
	if c.wal.info == nil {
		c.wal, c.shm = hold(db.path+"-wal"), hold(db.path+"-shm")
	}
}

// inPlace reports whether the next opener of the path would see what c commits.
func (db *DB) inPlace(c *conn) error {
	for _, file := range []held{db.file, c.wal, c.shm} {
		if err := file.inPlace(); err != nil {
			return err
		}
	}
	return nil
}

// commit ends tx. For a durable one it looks at the files twice: beforehand, so that a write which
// fails is undone, and afterwards, so that none is lost that was reported as made.
func (db *DB) commit(tx *Tx) error {
	if !tx.durable {
		return tx.run("COMMIT")
	}
	if err := db.inPlace(tx.conn); err != nil {
		return err
	}
	if err := tx.run("COMMIT"); err != nil {
		return err
	}
	tx.committed = true
	return db.inPlace(tx.conn)
}
