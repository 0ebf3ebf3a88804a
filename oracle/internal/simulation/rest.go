package simulation

import (
	"context"
	"time"

	"github.com/claimcache/claimcache/cache"
)

// rest has the app and the server do nothing for a while, with faults going on. A live query must
// by then have caught up with its own file. The next commit would hide a wake-up that was lost.
func (s *sim) rest(l *life, number int) {
	s.sleep(400 * time.Millisecond)
	shown, version, _ := l.laggard(number)
	if shown == nil {
		return
	}
	s.sleep(10 * time.Second)
	if again, still, want := l.laggard(number); again == shown && still == version {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.violated(LiveResult, "the live query %v in %s shows %s, and for 10 s a read has given %s", shown.question, l.name, shown.last, want)
	}
}

// A position is a version of one generation.
type position struct {
	physicalID string
	version    int64
}

// laggard returns a live query that has no excuse for showing something other than a read gives.
func (l *life) laggard(number int) (shown *screen, at position, want string) {
	s := l.sim
	s.mu.Lock()
	screens := append([]*screen(nil), l.screens...)
	// On demand, a live query keeps its last result while its run recovers.
	excused := l.current != l || s.World.partial() && l.lostClaims.Load() > 0 || l.until[BadDisk].After(time.Now().Add(-2*time.Second))
	s.mu.Unlock()
	if excused || l.suffers(Freeze) || l.frozen.Load() > 0 {
		return nil, at, ""
	}
	ctx, cancel := context.WithTimeout(asCall(l.ctx, number), s.reserve(time.Second))
	defer cancel()
	for _, shown := range screens {
		s.mu.Lock()
		q := shown.question
		s.mu.Unlock()
		if q.unclaimed {
			continue
		}
		got, err := l.read(ctx, q)
		s.mu.Lock()
		last, moved := shown.last, shown.moved
		s.mu.Unlock()
		if err != nil || last == "" || moved || last == q.spell(got) {
			continue
		}
		if status, err := l.run.Status(ctx); err == nil && status.State != cache.Recovering {
			return shown, position{status.PhysicalID, status.Version}, q.spell(got)
		}
	}
	return nil, at, ""
}
