package authority

import (
	"context"
	"fmt"
)

// Backup writes one snapshot of a [SQLite] store, the app's own tables included, to a new
// file at path, with mode 0600. Pushes and pulls go on meanwhile. To restore it, open it.
//
// If path exists, Backup fails with [io/fs.ErrExist], and on another store with
// [errors.ErrUnsupported]. A Backup that fails leaves no file.
func (s *Server) Backup(ctx context.Context, path string) error {
	if err := s.db.Backup(ctx, path); err != nil {
		return fmt.Errorf("backing up the authority to %q: %w", path, err)
	}
	return nil
}
