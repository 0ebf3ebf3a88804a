// Package write takes mutations up. One mutation goes through these files in turn:
//
//  1. mutate.go runs its mutator on a draft, and stores it in the outbox with its effects.
//  2. send.go is the sender's loop, which does what plan.go decides, and deliver.go makes the call.
//  3. rebase.go runs the mutator again whenever a commit has changed what it read, and load.go
//     gets it any rows that it then lacks.
//  4. The feeder's commit confirms it, by the proof that its delivery named. confirm.go waits for that.
//
// Mutate and the waits run on their callers' goroutines. The sender and the rebaser have one each.
package write

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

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
	// Send hands one mutation to the app's own API, for a source that does not push.
	Send        func(context.Context, source.Mutation) (source.Receipt, error)
	Mutators    []mutate.Mutator
	OutboxLimit int
}

// A route is how mutations reach the server.
type route int

const (
	noRoute     route = iota
	appCall           // the app's Send function gets them one at a time
	rowsCall          // a source.Sender gets their edits one at a time
	onePusher         // a source.Pusher gets batches of one client
	groupPusher       // a source.Pusher gets batches of any clients
)

func (c Config) route() route {
	_, sendsRows := c.Source.(source.Sender)
	switch {
	case c.Source == nil:
		return noRoute
	case c.Send != nil:
		return appCall
	case c.Info.PushBatch > 0 && c.Info.Groups:
		return groupPusher
	case c.Info.PushBatch > 0:
		return onePusher
	case sendsRows:
		return rowsCall
	}
	return noRoute
}

func (r route) pushes() bool { return r == onePusher || r == groupPusher }

// A Host is the run that a [Writer] works in.
type Host interface {
	// Reader returns a reader of the run's own collection.
	Reader() Reader
	// Claimed runs fn under a live claim, which it waits for if the run is recovering.
	Claimed(ctx context.Context, fn func(*session.Binding) error) error
	// Until tests done at each change. If the wait ends first, explain gets the reason, and the
	// context's error if that was it.
	Until(ctx context.Context, explain func(cause, ended error) error, done func(*session.Binding) (bool, error)) error
	// Barrier returns a test for Until, which passes once the source has confirmed the copy in a
	// step that began after the test was first made.
	Barrier(ctx context.Context) func(*session.Binding) (bool, error)
	// CanLoad reports whether a read that demands rows would reach a source now.
	CanLoad() bool
	// Err returns why the run has ended, or nil.
	Err() error
}

// A Reader keeps the subsets that its reads have had to load, until it is closed. It is for one goroutine.
type Reader interface {
	read.Origin
	Close()
}

// A Writer is one run's way up.
type Writer struct {
	config  Config
	route   route
	session *session.Session
	host    Host
	group   *session.Group // in which mutations are stored

	mutators mutators
	matches  matches
	failure  atomic.Pointer[error] // the sender's last; only the sender sets it
	behind   chan struct{}         // tells the rebaser that a read is waiting for it
}

// New returns a writer that sends and rebases nothing until it is started.
func New(s *session.Session, config Config, host Host) *Writer {
	w := &Writer{config: config, route: config.route(), session: s, host: host, group: session.NewGroup(), behind: make(chan struct{}, 1)}
	for _, m := range slices.Concat(config.Mutators, mutate.Builtins()) {
		w.mutators.add(m)
	}
	return w
}

// Start starts the writer's goroutines, which last until life ends.
func (w *Writer) Start(life context.Context, working *sync.WaitGroup) {
	working.Go(func() { (&rebaser{w: w, kept: map[int64]Reader{}}).run(life) })
	if w.route != noRoute {
		working.Go(func() { newSender(w).run(life) })
	}
}
