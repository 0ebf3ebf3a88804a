package session

import (
	"context"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// Inventory names the copies in the file.
func (s *Store) Inventory(ctx context.Context) (source.Inventory, error) {
	inventory := source.Inventory{File: s.DB.Identity()}
	err := s.DB.Read(ctx, func(tx *sqlite.Tx) (err error) {
		inventory.Needed, err = store.Needed(tx, wall.Now(s.Clock))
		return err
	})
	return inventory, err
}

// Copy returns the binding's generation as its source sees it.
func (b *Binding) Copy() source.Copy { return boundCopy{b} }

type boundCopy struct{ binding *Binding }

func (c boundCopy) Generation() string { return c.binding.Generation.PhysicalID }

func (c boundCopy) Inventory(ctx context.Context) (source.Inventory, error) {
	return c.binding.Store.Inventory(ctx)
}

// Secure relies on SQLite's log being one file: syncing a commit syncs all those before it.
func (c boundCopy) Secure(ctx context.Context) (token []byte, err error) {
	b := c.binding
	err = b.Store.DB.WriteDurably(ctx, func(tx *sqlite.Tx) error {
		a, err := b.Claim.Admit(tx)
		if err != nil {
			return err
		}
		token, err = store.Touch(a)
		return err
	})
	if err != nil {
		return nil, b.explain(ctx, err)
	}
	return token, nil
}
