package run

import (
	"sync"

	"github.com/claimcache/claimcache/internal/engine/feed"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// A board is where the observer and the coordinator post what the run's other goroutines need.
type board struct {
	mu    sync.Mutex
	facts facts
}

// Each of these facts has one writer.
type facts struct {
	// The observer posts this.
	seen observation

	// The coordinator posts these.
	leading    bool           // it has started a feeder
	catchingUp bool           // reads are to wait; see catchUp
	barred     error          // why reads are to fail, whatever is stored
	overdue    demand.Overdue // see noteOverdue
	trouble    *feed.Failure  // why it cannot use the file
	recoveries int64
}

// An observation is a generation's state when the observer last looked.
type observation struct {
	binding    *session.Binding // nil before the first look
	state      store.State
	subsetsRev int64
}

func (b *board) read() facts {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.facts
}

func (b *board) post(edit func(*facts)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	edit(&b.facts)
}

// A signal stays raised until its one receiver takes it, however often it is raised meanwhile.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// take lowers the signal, and reports whether it was raised.
func (s signal) take() bool {
	select {
	case <-s:
		return true
	default:
		return false
	}
}
