package session

import (
	"context"

	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// Backup copies the file to path, without what belongs to the processes that have it open.
func (s *Store) Backup(ctx context.Context, path string) error {
	return s.DB.Backup(ctx, path, func(tx *sqlite.Tx) error {
		for _, statement := range []string{
			`DELETE FROM claims`,
			// With no confirmation, the first run on the copy asks its source whatever its
			// MaxAge, and so learns which of the outbox's numbers the original has used since.
			`UPDATE positions SET leader = '', lease = NULL, spill = 0, confirmed_at = NULL`,
			`UPDATE outboxes SET sender = '', lease = NULL`,
		} {
			if _, err := tx.Exec(statement); err != nil {
				return err
			}
		}
		return nil
	})
}
