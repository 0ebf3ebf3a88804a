package session

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/lock"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/bell"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/notice"
)

// Config is what a session copies, and how it claims that.
type Config struct {
	Fingerprint generation.Fingerprint
	// Server names the outbox. It is zero in a session that follows whichever head is newest.
	Server outbox.Server
	// Pushes says that the source numbers mutations, and Groups that it takes any number of clients.
	Pushes, Groups bool

	Lifetime time.Duration
	Lease    time.Duration
	Indexes  []store.Index
}

// Schedule returns when a claim with these settings, and its lead, need attention.
func (c Config) Schedule() claim.Schedule {
	return claim.Schedule{Lifetime: c.Lifetime, Lease: c.Lease}
}

// A Session is one run's hold on a collection. It is bound to one claim at a time.
type Session struct {
	Config
	Store  *Store
	Log    *slog.Logger
	Router notice.Router

	topic    bell.Topic
	moving   lock.Mutex // held from taking a claim until it is bound
	released bool
	retire   func() // ends its count among those who sync; nil if it has no source
	binding  atomic.Pointer[Binding]
}

// New returns a session that is not bound yet.
func New(file *Store, config Config) (*Session, error) {
	if file.Bell == nil {
		return nil, sqlite.ErrReadOnly
	}
	log, topic := file.Log.With("collection", config.Fingerprint.Collection), bell.TopicOf(config.Fingerprint.Collection, config.Fingerprint.Scope)
	return &Session{Config: config, Store: file, Log: log, topic: topic}, nil
}

// Binding returns the current binding, or nil before the first.
func (s *Session) Binding() *Binding { return s.binding.Load() }

// AfterMove returns the binding once any move that is under way has finished. It tells a
// claim that has expired from one that a rotation has just replaced.
func (s *Session) AfterMove() *Binding {
	s.moving.Lock()
	defer s.moving.Unlock()
	return s.Binding()
}

// Watch returns the current binding, and a channel that is closed when any generation of
// the collection changes or the session moves to another.
func (s *Session) Watch() (*Binding, <-chan struct{}) {
	changed := s.Store.Bell.Wait(s.topic)
	return s.Binding(), changed
}

// Open claims the head, in place of any claim that the session has.
func (s *Session) Open(ctx context.Context) error {
	if s.Binding() != nil {
		return s.open(ctx)
	}
	// This comes first, since the claim wakes the readers that go by it.
	s.retire = s.Store.users.begin(s.Fingerprint.Collection, s.Fingerprint.Scope, outbox.UserOf(s.Fingerprint.Identity))
	err := s.open(ctx)
	if err != nil {
		s.Retire()
	}
	return err
}

// Retire says that the session syncs no more, though it may not have been released yet.
func (s *Session) Retire() {
	if s.retire != nil {
		s.retire()
	}
}

func (s *Session) open(ctx context.Context) error {
	return s.move(ctx, func(tx *sqlite.Tx, from *Binding, settings store.ClaimSettings) (store.Grant, error) {
		if err := leave(tx, from); err != nil {
			return store.Grant{}, err
		}
		return store.Open(tx, s.Fingerprint, settings)
	})
}

// Rotate moves to a new, empty generation.
func (s *Session) Rotate(ctx context.Context) error {
	return s.move(ctx, func(tx *sqlite.Tx, from *Binding, settings store.ClaimSettings) (store.Grant, error) {
		return store.Rotate(tx, from.Grant, settings)
	})
}

// Recover replaces a dead claim.
func (s *Session) Recover(ctx context.Context) error {
	return s.move(ctx, func(tx *sqlite.Tx, from *Binding, settings store.ClaimSettings) (store.Grant, error) {
		return store.Recover(tx, from.Grant, settings)
	})
}

// ErrNoHead says that no source has ever synced a collection in a scope.
var ErrNoHead = errors.New("nothing has been synced under this name and scope")

// Follow claims the newest head of the session's scope, whatever its source.
func (s *Session) Follow(ctx context.Context) error {
	return s.move(ctx, func(tx *sqlite.Tx, from *Binding, settings store.ClaimSettings) (store.Grant, error) {
		head, found, err := s.newest(tx)
		if err == nil && !found {
			err = ErrNoHead
		}
		if err == nil {
			err = leave(tx, from)
		}
		if err != nil {
			return store.Grant{}, err
		}
		return store.Join(tx, head.Generation, settings)
	})
}

// Newest finds the head that [Session.Follow] would claim, without taking the write lock.
func (s *Session) Newest(ctx context.Context) (head store.Candidate, found bool, err error) {
	err = s.Store.DB.Read(ctx, func(tx *sqlite.Tx) error {
		head, found, err = s.newest(tx)
		return err
	})
	return head, found, err
}

func (s *Session) newest(tx *sqlite.Tx) (head store.Candidate, found bool, err error) {
	return s.Store.Newest(tx, s.Fingerprint.Collection, s.Fingerprint.Scope, wall.Now(s.Store.Clock))
}

// Approach takes a second claim, on the head. The caller adopts or releases it.
func (s *Session) Approach(ctx context.Context) (*Binding, error) {
	return s.acquire(ctx, func(tx *sqlite.Tx, _ *Binding, settings store.ClaimSettings) (store.Grant, error) {
		return store.Open(tx, s.Fingerprint, settings)
	})
}

// Adopt binds the claim that [Session.Approach] took, and releases the old one.
func (s *Session) Adopt(ctx context.Context, b *Binding) error {
	s.moving.Lock()
	defer s.moving.Unlock()
	from := s.Binding()
	s.bind(b)
	_ = from.Claim.Close(errMoved)
	return from.Release(ctx)
}

// errMoved is what work under a claim gets once its session has taken another.
var errMoved error = movedError{}

type movedError struct{}

func (movedError) Error() string {
	return "the run has moved to another claim since this work began; drop it and resume"
}

func (movedError) Is(target error) bool {
	return target == generation.ErrFenced || target == claim.ErrExpired
}

type step func(tx *sqlite.Tx, from *Binding, settings store.ClaimSettings) (store.Grant, error)

// move binds the claim that take returns. take deletes the old one.
func (s *Session) move(ctx context.Context, take step) error {
	s.moving.Lock()
	defer s.moving.Unlock()
	if s.released {
		return errReleased
	}
	from := s.Binding()
	b, err := s.acquire(ctx, take)
	if err != nil {
		return err
	}
	s.bind(b)
	if from != nil {
		from.noteExpiry()
		_ = from.Claim.Close(errMoved)
		from.end()
	}
	if b.Rotated || from != nil && b.Generation.PhysicalID != from.Generation.PhysicalID && b.Version == 0 {
		b.emit(EventRotation, 0)
	}
	return nil
}

func (s *Session) acquire(ctx context.Context, take step) (*Binding, error) {
	from, b := s.Binding(), &Binding{Store: s.Store, lease: s.Lease, topic: s.topic, staging: make(chan struct{}, 1)}
	settings := store.ClaimSettings{Clock: s.Store.Clock, Lifetime: s.Lifetime, Indexes: s.Indexes}
	err := s.Store.DB.Write(ctx, func(tx *sqlite.Tx) (err error) {
		if from != nil {
			if err := store.Revoked(tx, from.Generation); err != nil {
				return err
			}
		}
		if err := s.Server.Own(tx, s.Fingerprint.Collection, s.Fingerprint.Scope); err != nil {
			return err
		}
		b.Grant, err = take(tx, from, settings)
		if err != nil {
			return err
		}
		return s.attachOutbox(tx, b)
	})
	if err != nil {
		return nil, err
	}
	b.indexes = s.Indexes
	b.declared.Store(wall.Now(s.Store.Clock).UnixNano())
	switch {
	case !b.Unbuilt:
	case from != nil: // a session that is under way has its claim and its lead to tend
		s.Store.background.Go(func() { _ = b.buildIndexes(s.Store.life) })
	default:
		if err := claim.Keep(ctx, builder{b, s.Schedule()}, b.buildIndexes); err != nil {
			return nil, errors.Join(err, b.Release(context.WithoutCancel(ctx)))
		}
	}
	return b, nil
}

func (s *Session) bind(b *Binding) {
	s.Router.Bind(b.Generation.PhysicalID, b.Version, func() { s.binding.Store(b) })
	s.Store.Bell.Ring(s.topic)
	s.Log.Debug("claimed", "physical_id", b.Generation.PhysicalID, "generation", b.Generation.Number)
}

func leave(tx *sqlite.Tx, b *Binding) error {
	if b == nil {
		return nil
	}
	return store.Leave(tx, b.Grant)
}

// Release gives back the session's claim, for good.
func (s *Session) Release(ctx context.Context) error {
	s.moving.Lock()
	defer s.moving.Unlock()
	if s.released {
		return errReleased
	}
	s.released = true
	s.Retire()
	if b := s.Binding(); b != nil {
		return b.Release(ctx)
	}
	return nil
}

// Unrouted reads the notices of a's generation that the router has not applied. It
// finds none if the session has left that generation.
func (s *Session) Unrouted(a admit.Admission) (store.View, []notice.Notice, error) {
	view, err := store.ReadView(a)
	physicalID, version := s.Router.Position()
	if err != nil || physicalID != a.PhysicalID() {
		return view, nil, err
	}
	notices, err := view.Notices(version)
	return view, notices, err
}
