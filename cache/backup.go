package cache

import (
	"context"
	"fmt"
)

// Backup writes one snapshot of the file to a new file at path, with mode 0600. Writers go
// on meanwhile. The copy has every collection and outbox, and no claim, leader or sender.
// Nothing in it counts as confirmed, so its first run asks the source despite [MaxAge].
//
// If path exists, Backup fails with [io/fs.ErrExist]. A Backup that fails leaves no file.
func (db *DB) Backup(ctx context.Context, path string) error {
	if err := db.store.Backup(ctx, path); err != nil {
		return fmt.Errorf("back up to %q: %w", path, err)
	}
	return nil
}
