package sqlite

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
)

// sniffBytes is how much of a file is searched for the engine's schema, which is made first.
const sniffBytes = 1 << 20

type unrecognized struct{}

func (unrecognized) Error() string {
	return "it does not look like a cache file, or is encrypted, and has been left alone; force the rebuild to replace it with an empty one"
}
func (unrecognized) Unwrap() error { return ErrForeign }

// recognize fails unless a damaged file shows that it was a cache file.
func (db *DB) recognize(ctx context.Context) error {
	params := db.readerParams()
	params["_pragma"] = []string{"writable_schema(1)"} // with which SQLite reads a file that is cut short
	var id int
	err := db.retry(ctx, func() error {
		c, err := db.connect(ctx, params)
		if err != nil {
			return err
		}
		_, err = c.get(ctx, &id, `PRAGMA application_id`)
		return errors.Join(err, c.close())
	})
	switch {
	case IsDamage(err):
		return sniff(db.path)
	case err == nil && id != applicationID:
		return unrecognized{}
	}
	return err
}

// sniff searches the bytes of a file for our header, or for a row of our schema. Closing the file
// drops this process's POSIX locks on it, so it is only for one that SQLite cannot read at all.
func sniff(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	start, err := io.ReadAll(io.LimitReader(file, sniffBytes))
	if err != nil {
		return err
	}
	const idOffset = 68
	if bytes.HasPrefix(start, []byte("SQLite format 3\x00")) && len(start) > idOffset && bytes.HasPrefix(start[idOffset:], []byte("clmc")) {
		return nil
	}
	// A row of sqlite_schema begins with a type, a name and a table, with nothing between them.
	for _, row := range []string{"indexheadsgenerations", "triggerdemands_endclaims", "triggertally_insertmutations"} {
		if bytes.Contains(start, []byte(row)) {
			return nil
		}
	}
	return unrecognized{}
}
