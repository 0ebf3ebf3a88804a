package sqlite

import "time"

const (
	// pollEvery is how often a writer tries for a lock that another process holds.
	pollEvery = time.Millisecond
	// A gap is long enough for such a writer to find the lock free.
	gap = 3 * pollEvery / 2
	// The lock is left free for one part in freeShare of the time that it was held.
	freeShare = 25
)

// A turn spaces a connection's write transactions. SQLite keeps no queue, so steps that follow
// one another at once would starve every other process, however short each is.
type turn struct {
	changed time.Time     // when the lock was last taken or let go
	owed    time.Duration // how long other writers are still due to find the lock free
}

// pause returns how long to leave the lock alone, from now, before the next transaction.
func (t *turn) pause(now time.Time) time.Duration {
	idle := now.Sub(t.changed)
	t.owed = max(0, t.owed-idle)
	if t.owed+idle < gap || idle >= gap {
		return 0
	}
	t.owed = 0
	return gap - idle
}

func (t *turn) took(now time.Time) { t.changed = now }

func (t *turn) left(now time.Time) {
	t.owed, t.changed = min(gap, t.owed+now.Sub(t.changed)/freeShare), now
}
