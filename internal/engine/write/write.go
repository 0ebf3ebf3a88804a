// Package write takes mutations up: it runs a mutator, stores the mutation in the outbox, sends
// it, runs it again while the rows under it change, and tells when it is confirmed.
package write

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
)

// Config is where a run's mutations go.
type Config struct {
	Source source.Source // nil in a run that only reads
	Info   source.Info
	Env    source.Env
	MaxAge time.Duration
	// Send hands one mutation to the app's own API, for a source that does not push.
	Send        func(context.Context, source.Mutation) (source.Receipt, error)
	Mutators    []mutate.Mutator
	OutboxLimit int
}

// A Host is the run that a [Writer] works in.
type Host interface {
	read.Origin
	// Claimed runs fn under a live claim, which it waits for if the run is recovering.
	Claimed(ctx context.Context, fn func(*session.Binding) error) error
	// Until tests done at each change. If the wait ends first, explain gets the reason, and the
	// context's error if that was it.
	Until(ctx context.Context, explain func(cause, ended error) error, done func(*session.Binding) (bool, error)) error
	// Barrier returns a test for Until, which passes once the source has confirmed the copy in a
	// step that began after the test was first made.
	Barrier(ctx context.Context) func(*session.Binding) (bool, error)
	// Synced reports whether the source has confirmed the copy to this run.
	Synced() bool
}

// A Writer is one run's way up.
type Writer struct {
	config   Config
	session  *session.Session
	host     Host
	mutators mutators
	matches  matches
	failure  atomic.Pointer[error] // the sender's last
}

// New returns a writer that sends and rebases nothing until it is started.
func New(s *session.Session, config Config, host Host) *Writer {
	r := &Writer{config: config, session: s, host: host}
	for _, m := range append(mutate.Builtins(), r.config.Mutators...) {
		r.mutators.byName.Store(m.Name(), m)
	}
	r.mutators.group = session.NewGroup()
	return r
}

// Start starts the writer's goroutines, which last until life ends.
func (w *Writer) Start(life context.Context, working *sync.WaitGroup) {
	if w.config.Sends() {
		working.Go(func() { w.send(life) })
		working.Go(func() { w.keepRebased(life) })
	}
}

func reasons(all map[int64]string, refusals []source.Refusal) map[int64]string {
	for _, r := range refusals {
		if all == nil {
			all = map[int64]string{}
		}
		all[r.Number] = retry.Reason(errors.New(r.Reason))
	}
	return all
}
