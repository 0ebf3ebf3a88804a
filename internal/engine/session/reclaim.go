package session

import (
	"context"
	"errors"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

const (
	// tidyEvery is how often a store looks for what other processes left behind.
	tidyEvery = time.Minute
	// Giving back less than this would only make the next commits ask for it again.
	sparePages = 256
	spareWAL   = 1 << 20
)

// Untidy tells the store that there may be something to reclaim.
func (s *Store) Untidy() {
	select {
	case s.untidy <- struct{}{}:
	default:
	}
}

func (s *Store) keepTidy(ctx context.Context) {
	timer := s.Clock.After(tidyEvery)
	for periodic := false; ; {
		err := s.collect(ctx, sparePages)
		if err == nil && periodic && s.DB.WALSize() > spareWAL {
			err = s.DB.Checkpoint(ctx)
		}
		if err != nil && ctx.Err() == nil {
			s.Log.Warn("cannot reclaim now; trying again later", "error", err)
		}
		select {
		case <-s.untidy:
			periodic = false
		case <-timer:
			periodic, timer = true, s.Clock.After(tidyEvery)
		case <-ctx.Done():
			return
		}
	}
}

// Reclaim does now all that the background would do in time.
func (s *Store) Reclaim(ctx context.Context) error {
	if err := s.collect(ctx, 0); err != nil {
		return err
	}
	return s.DB.Checkpoint(ctx)
}

func (s *Store) collect(ctx context.Context, spare int) error {
	var due bool
	err := s.DB.Read(ctx, func(tx *sqlite.Tx) (err error) {
		due, err = store.Reclaimable(tx, wall.Now(s.Clock))
		return err
	})
	if err == nil && due {
		err = s.reclaimGenerations(ctx)
	}
	if err != nil {
		return err
	}
	if err := s.Drain(ctx); err != nil {
		return err
	}
	return errors.Join(s.DB.Shrink(ctx, spare), s.removeStrayLocks(ctx))
}

func (s *Store) reclaimGenerations(ctx context.Context) error {
	var n int
	err := s.DB.Write(ctx, func(tx *sqlite.Tx) (err error) {
		n, err = store.Reclaim(tx, wall.Now(s.Clock))
		return err
	})
	if err == nil && n > 0 {
		s.Log.Debug("reclaimed", "generations", n)
		s.events.emit(Event{Kind: EventReclaim, Count: int64(n)})
	}
	return err
}

// Drain deletes the table sets that nothing uses, in short steps.
func (s *Store) Drain(ctx context.Context) error {
	var more bool
	err := s.DB.Read(ctx, func(tx *sqlite.Tx) (err error) {
		more, err = store.HasGarbage(tx)
		return err
	})
	for more && err == nil {
		err = s.DB.Write(ctx, func(tx *sqlite.Tx) (err error) {
			more, err = store.Drain(tx)
			return err
		})
	}
	return err
}
