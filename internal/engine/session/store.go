// Package session joins claims, generations and notices into the single steps that
// every run takes, whether the engine or the app owns its loop.
package session

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/bell"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A Store is an open cache file with the work that goes on behind it.
type Store struct {
	DB    *sqlite.DB
	Clock wall.Clock
	Log   *slog.Logger
	Bell  *bell.Bell // nil if the file is open read-only

	Author  outbox.Author // numbers the mutations of all its sessions
	Tracer  Tracer
	events  hub
	digests digests
	users   users

	untidy     chan struct{}
	life       context.Context // of the background work
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Converting returns config with what a migration needs of the engine.
func Converting(config sqlite.Config, clock wall.Clock) sqlite.Config {
	config.Convert = func(tx *sqlite.Tx) error { return store.Convert(tx, wall.Now(clock)) }
	return config
}

// Open opens a cache file and, unless it is read-only, starts reclaiming in it.
func Open(ctx context.Context, path string, config sqlite.Config, clock wall.Clock, log *slog.Logger) (*Store, error) {
	db, err := sqlite.Open(ctx, path, Converting(config, clock))
	if err != nil {
		return nil, err
	}
	s := &Store{DB: db, Clock: clock, Log: log, untidy: make(chan struct{}, 1)}
	life, stop := context.WithCancel(context.Background())
	s.life, s.stop = life, stop
	if config.ReadOnly {
		return s, nil
	}
	s.Bell = bell.New(db.SideDir(), log)
	s.background.Go(func() {
		s.Bell.Listen(life, clock, log, func() (map[string]bell.Signal, error) { return s.signals(life) })
	})
	s.background.Go(func() { s.keepTidy(life) })
	return s, nil
}

func (s *Store) signals(ctx context.Context) (signals map[string]bell.Signal, err error) {
	s.Author.Pulse(wall.Now(s.Clock)) // the bell looks once a second
	err = s.DB.Read(ctx, func(tx *sqlite.Tx) error {
		signals, err = store.Signals(tx)
		return err
	})
	return signals, err
}

// Close stops the background work and closes the file.
func (s *Store) Close() error {
	s.stop()
	err := s.DB.Close()
	s.background.Wait()
	s.events.close()
	if s.Bell != nil {
		err = errors.Join(err, s.Bell.Close())
	}
	return err
}

// Drop deletes a collection of a scope and ends its runs.
func (s *Store) Drop(ctx context.Context, collection, scope string, force bool) error {
	return s.revoke(ctx, func(tx *sqlite.Tx) error {
		if err := outbox.Drop(tx, scope, &collection, force); err != nil {
			return err
		}
		s.users.drop(collection, scope)
		return store.Drop(tx, collection, scope)
	})
}

// Purge deletes a scope, ends its runs and leaves none of its bytes behind.
func (s *Store) Purge(ctx context.Context, scope string, force bool) error {
	err := s.revoke(ctx, func(tx *sqlite.Tx) error {
		if err := outbox.Drop(tx, scope, nil, force); err != nil {
			return err
		}
		s.users.purge(scope)
		return store.Purge(tx, scope)
	})
	if err != nil {
		return err
	}
	return s.DB.Scrub(ctx)
}

func (s *Store) revoke(ctx context.Context, revoke func(*sqlite.Tx) error) error {
	if err := s.DB.Write(ctx, revoke); err != nil {
		return err
	}
	s.Bell.RingAll()
	return s.Reclaim(ctx)
}
