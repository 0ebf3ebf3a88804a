// Package feed is what a leader does: it asks a source for one step after another,
// and commits each.
package feed

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// Config is a source with the settings of its run.
type Config struct {
	Source      source.Source
	Info        source.Info
	Env         source.Env
	MaxAge      time.Duration
	SubsetBytes int64
	// Match returns a function that gives the last mutation which a change is the proof of, or 0.
	// It returns nil if no mutation awaits its change.
	Match    func() func(source.Change) int64
	Progress *Progress
	// Jumped is sent to when the wall clock has jumped, as after a sleep.
	Jumped <-chan struct{}
}

type feeder struct {
	Config
	binding *session.Binding
	life    context.Context
	began   time.Time
	conn    source.Conn

	cancelLoads context.CancelFunc // of the lane that serves subsets while buffering
	loads       sync.WaitGroup
}

// Run feeds the generation that b leads. It returns when ctx ends, the lead or the
// claim is lost, or the source fails in a way that retrying cannot mend.
func Run(ctx context.Context, b *session.Binding, config Config) error {
	f := &feeder{Config: config, binding: b, life: ctx, began: wall.Now(config.Env.Clock)}
	err := f.newLane(true).run(ctx)
	f.stopLoads()
	if f.conn != nil {
		if err := f.conn.Close(); err != nil {
			f.Env.Logger.Warn("cannot close the source", "error", err)
		}
	}
	return err
}

func (f *feeder) connect() (err error) {
	if f.conn == nil {
		var conn source.Conn
		if conn, err = f.Source.Open(f.life, f.Env); err == nil {
			f.conn = conn
		}
	}
	return err
}

// buffers reports whether subsets are to be served beside the first whole set.
func (f *feeder) buffers(at look) bool {
	return f.Info.Mode == source.Progressive && f.Info.Subsets&source.Buffering != 0 && at.Evidence != generation.Complete
}

func (f *feeder) startLoads() {
	if f.cancelLoads == nil {
		var ctx context.Context
		ctx, f.cancelLoads = context.WithCancel(f.life)
		f.loads.Go(func() { _ = f.newLane(false).run(ctx) }) // the other lane meets whatever ends it
	}
}

func (f *feeder) stopLoads() {
	if f.cancelLoads != nil {
		f.cancelLoads()
		f.loads.Wait()
		f.cancelLoads = nil
	}
}

// A look is what the leader decides by.
type look struct {
	store.State
	store.Tokens
	now     time.Time
	outbox  outbox.Box // for its counts and client; its transaction has finished
	catalog *demand.Catalog
	awaited map[demand.Key]bool // see findAwaited
}

// demands reports whether anything needs a subset.
func (at *look) demands(s demand.Subset) bool { return s.Demands > 0 || at.awaited[s.Key] }

var errDeposed = errors.New("another run leads")

func (f *feeder) look(ctx context.Context) (at look, err error) {
	err = f.binding.Read(ctx, func(a admit.Admission) error {
		at.now, at.catalog = a.Now(), &demand.Catalog{}
		if at.State, err = store.ReadState(a); err != nil {
			return err
		}
		if at.Leader != a.ClaimID() {
			return errDeposed
		}
		if at.outbox, _, err = outbox.Of(a, a.PhysicalID(), a.Now()); err != nil {
			return err
		}
		if at.Tokens, err = store.ReadTokens(a); err != nil || at.Evidence == generation.Complete {
			return err
		}
		view, err := store.ReadView(a)
		if err != nil {
			return err
		}
		if at.catalog, err = f.binding.Subsets.Read(view); err != nil || !f.Info.Refetch || !view.Overlaid() {
			return err
		}
		return at.findAwaited(view)
	})
	if err == nil && at.Evidence == generation.Incompatible {
		err = errDistrusted
	}
	return at, err
}
