package simulation

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
)

// A process is one instance of the app. It is started again whenever it ends.
type process struct {
	sim  *sim
	name string

	// The sim's mutex guards the rest.
	opens   *file
	release int                // the schema version of its next start
	until   map[Kind]time.Time // when each of its faults ends
	screens []*screen          // the live queries that it shows, across restarts
	current *life              // nil while it is starting or stopping

	frozen atomic.Int64 // goroutines that a freeze holds, which a later and shorter one does not free
}

// A life is one opening of a file, with its run.
type life struct {
	*process
	file    *file
	version int
	db      *cache.DB
	run     *cache.Run
	began   int // the server's state before the run began

	ctx        context.Context // ends when the process is to stop
	stop       context.CancelFunc
	calls      sync.WaitGroup
	killed     atomic.Bool
	lostClaims atomic.Int64

	// The sim's mutex guards these.
	floor     floor
	warm      bool       // it has had an answer that a cold copy does not give
	dashboard *dashboard // nil unless it shows one
	downtime  time.Duration
}

// live runs the process until the simulation ends.
func (p *process) live() {
	for starts := uint64(0); p.sim.running.Err() == nil; starts++ {
		p.sim.mu.Lock()
		l := &life{process: p, file: p.opens, version: p.release, downtime: 300 * time.Millisecond}
		l.file.version = max(l.file.version, l.version)
		p.sim.mu.Unlock()
		l.began = p.sim.replicated()
		l.ctx, l.stop = context.WithCancel(p.sim.running)

		if err := l.open(&disk{life: l, faults: dice{mix(p.sim.Seed, hashText(p.name), starts)}}); err != nil {
			l.excuse("starting", err)
			l.stop()
		}
		<-l.ctx.Done()
		p.pause(l.ctx, l.close())
	}
}

func (l *life) open(d *disk) (err error) {
	s := l.sim
	l.db, err = cache.Open(l.ctx, l.file.path, cache.Clock(clock{l}), cache.Connector(sqltap.Connector(d.hook)))
	if err != nil {
		return err
	}
	events := l.db.Events(context.Background())
	l.calls.Go(func() {
		for e := range events {
			s.note(l.name, "%s %d", e.Kind, e.Count)
			if e.Kind == cache.EventClaimLost {
				l.lostClaims.Add(1)
				s.reach(ExpiredClaim)
			}
		}
	})
	options := []cache.Option{
		cache.HTTPClient(&http.Client{Transport: link{l}}), cache.Mutators(s.mutator), cache.SchemaVersion(l.version),
		cache.Lifetime(millis(s.LifetimeMs)), cache.Lease(millis(s.LeaseMs)), cache.SubsetBytes(s.SubsetBytes),
		cache.CommitBytes(s.CommitBytes), cache.OutboxLimit(s.OutboxLimit),
	}
	if s.Indexed {
		options = append(options, cache.Index("g", "n"), cache.Index("n"), cache.Index(query.Each("tags")), cache.Index(query.Words("title")))
	}
	if s.MaxAgeMs > 0 {
		options = append(options, cache.MaxAge(millis(s.MaxAgeMs)))
	}
	if !s.World.pushes() {
		options = append(options, cache.Send(l.send))
	}
	l.run, err = l.db.Sync(l.ctx, collection, s.server.source(l), options...)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.note(l.name, "runs version %d on %s", l.version, l.file.name)
	l.current = l
	for _, shown := range l.screens {
		l.show(shown)
	}
	if s.Dashboard && l.process == s.processes[0] {
		l.showDashboard()
	}
	return nil
}

// close ends the life, and returns how long the process stays down. If it has been killed, nothing
// that closing does reaches the file or the server.
func (l *life) close() time.Duration {
	s := l.sim
	s.mu.Lock()
	l.current = nil
	downtime := l.downtime
	s.mu.Unlock()
	if l.db != nil {
		l.gate(l.ctx, "close")
		l.excuse("closing", l.db.Close())
	}
	l.calls.Wait()
	s.note(l.name, "has stopped")
	return downtime
}

// restart has the process stop, and start again after a while.
func (l *life) restart(downtime time.Duration) {
	l.sim.mu.Lock()
	l.downtime, l.current = downtime, nil
	l.sim.mu.Unlock()
	l.stop()
}

// excuse fails the simulation if nothing that has happened accounts for err.
func (l *life) excuse(doing string, err error) {
	if err == nil {
		return
	}
	s := l.sim
	s.note(l.name, "fails at %s", doing)
	s.mu.Lock()
	purged, troubled := s.did[Purge], s.troubled
	s.mu.Unlock()
	switch {
	case errors.Is(err, cache.ErrRevoked) && purged:
		l.stop()
	case errors.Is(err, cache.ErrDamaged):
		s.violated(SoundFile, "%s fails at %s: %v", l.name, doing, err)
	case troubled, l.killed.Load(), errors.Is(err, context.DeadlineExceeded):
	case l.ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, cache.ErrClosed)):
	default:
		s.violated(NoIdleFailure, "%s fails at %s, though nothing is wrong: %v", l.name, doing, err)
	}
}
