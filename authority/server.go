// Package authority is the server half of the push/pull protocol: an [net/http.Handler]
// that applies each mutation exactly once, and tells each client what changed in its queries.
//
//	server, err := authority.Open(ctx, authority.SQLite("server.db"), authority.Config{
//		Authenticate: authority.Anonymous,
//		Mutators:     []mutate.Mutator{rename},
//		Default:      authority.Tables("todos"),
//	})
//	http.Handle("/sync/", server)
//
// Writes take turns, across all replicas, so a mutator should be quick. A function that the
// server calls must use the [Tx] or [Reader] that it is given, and not the [Server].
package authority

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/watch"
	"github.com/claimcache/claimcache/mutate"
)

var (
	// ErrClosed is returned by calls after [Server.Close].
	ErrClosed = store.ErrClosed

	// ErrTemporary has the client try again later, if the error of a mutator or an authenticator
	// wraps it. The mutation is not refused, and the client's later ones wait behind it.
	ErrTemporary = errors.New("try again later")
)

const (
	pruneEvery    = 10 * time.Minute
	relistenAfter = time.Second
)

// A Server is an authority. It is safe for concurrent use.
type Server struct {
	door
	config     Config
	db         *store.DB
	mutators   map[string]mutate.Mutator
	queries    map[string]Query
	permission atomic.Pointer[Permission]
	sqlTables  map[string]bool // in lower case, without those of Config.AlsoInSQL
	cookies    cookieJar
	pushes     pushQueue
	lists      knownLists
	hub        *watch.Hub
	listeners  listeners

	stop       context.CancelFunc
	stopped    <-chan struct{}
	background sync.WaitGroup
}

// Open connects to a store, and creates the authority's tables there if they are missing.
func Open(ctx context.Context, in Store, config Config) (*Server, error) {
	s := &Server{config: config}
	s.door = duplex.NewDoor(duplexServer{s})
	s.lists.byID, s.pushes.lead = map[string]*list.Element{}, make(chan struct{}, 1)
	if err := s.open(ctx, in); err != nil {
		return nil, fmt.Errorf("opening the authority: %w", err)
	}
	s.cookies.secret = s.db.Secret
	s.permission.Store(&config.Permission)
	s.hub = watch.NewHub(s.db, s.config.Clock, s.config.Logger)
	s.listeners.here, s.listeners.elsewhere = map[string]*listener{}, map[string]edition{}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.stopped = ctx.Done()
	s.background.Go(func() { s.keepPruning(ctx) })
	s.background.Go(func() { s.hub.Run(ctx) })
	if s.db.Listen != nil {
		s.background.Go(func() { s.keepFollowing(ctx) })
	}
	return s, nil
}

func (s *Server) open(ctx context.Context, in Store) (err error) {
	if in == nil {
		return errors.New("it needs a store, such as authority.SQLite(path)")
	}
	if err := s.config.complete(); err != nil {
		return err
	}
	s.mutators, err = s.config.mutatorsByName()
	if err != nil {
		return err
	}
	s.queries, err = s.config.queriesByName()
	if err != nil {
		return err
	}
	indexes, err := s.config.indexList()
	if err != nil {
		return err
	}
	backend, err := store.Prepare(ctx, in)
	if err != nil {
		return err
	}
	if wrap := s.config.WrapConnector; wrap != nil {
		backend.Writer, backend.Reader = wrap(backend.Writer), wrap(backend.Reader)
	}
	s.db, err = store.Open(ctx, backend, indexes)
	if err != nil {
		return err
	}
	if err := s.db.Read(ctx, s.findSQLTables); err != nil {
		return errors.Join(err, s.db.Close())
	}
	return nil
}

// Close ends the poke streams and sockets, lets running transactions finish, and closes the store.
// Later requests get 503. It may be called more than once. An [net/http.Server] waits for
// open streams when it shuts down, so call Close first, or from RegisterOnShutdown.
func (s *Server) Close() error {
	s.stop()
	s.background.Wait()
	return s.db.Close()
}

// Prune forgets the changes that are at least age old, and the clients that have outlived
// Config.ClientLifetime. The server does so by itself, with Config.History as the age.
func (s *Server) Prune(ctx context.Context, age time.Duration) error {
	clients := s.age()
	// A cookie may be given out when its parts and its schema are half of History old.
	unused := clients.Now.Add(-age).Add(-age / 2)
	for _, step := range []func(*store.Tx) (more bool, err error){
		func(tx *store.Tx) (bool, error) { return tx.Prune(clients.Now.Add(-age)) },
		func(tx *store.Tx) (bool, error) { return tx.PruneParts(unused) },
		func(tx *store.Tx) (bool, error) { return tx.PruneSchemas(unused) },
		func(tx *store.Tx) (bool, error) { return tx.ForgetClients(clients) },
	} {
		for more := true; more; {
			if err := s.db.Write(ctx, func(tx *store.Tx) (err error) { more, err = step(tx); return err }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Server) age() store.Age {
	return store.Age{Now: s.config.Clock.Now(), Lifetime: s.config.ClientLifetime}
}

func (s *Server) keepPruning(ctx context.Context) {
	for s.pause(pruneEvery) {
		if err := s.Prune(ctx, s.config.History); err != nil && ctx.Err() == nil {
			s.config.Logger.WarnContext(ctx, "the authority could not prune its history", "error", err)
		}
	}
}

func (s *Server) keepFollowing(ctx context.Context) {
	hearer := store.Hearer{
		Gap:     func() { s.missNotes(); s.hub.Doubt() },
		Commit:  func(note []byte) { s.hub.Committed(note) },
		Message: s.hear,
	}
	for again := true; again; again = s.pause(relistenAfter) {
		if err := s.db.Follow(ctx, hearer); ctx.Err() == nil {
			s.config.Logger.WarnContext(ctx, "the authority does not hear other replicas, and will listen again", "error", err)
		}
	}
}

// pause waits, and reports whether the server is still open.
func (s *Server) pause(d time.Duration) bool {
	select {
	case <-s.config.Clock.After(d):
		return true
	case <-s.stopped:
		return false
	}
}
