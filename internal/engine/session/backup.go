package session

import (
	"context"

	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// Backup copies the file to path, without what belongs to the processes that have it open.
func (s *Store) Backup(ctx context.Context, path string) error {
	return s.DB.Backup(ctx, path, func(tx *sqlite.Tx) error {
		if err := store.Disown(tx); err != nil {
			return err
		}
		return outbox.Disown(tx)
	})
}
