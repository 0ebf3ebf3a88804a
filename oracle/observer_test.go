package oracle

// How a driver holds a managed run's observer, and learns which notices it has applied.

import (
	"context"
	"log/slog"
	"sync"

	"github.com/claimcache/claimcache/internal/storage/bell"
)

// A heldObserver stops a run's observer at the end of each of its transactions. At each look, the
// observer reads notices in one transaction, confirms its claim in a second, and then routes them.
type heldObserver struct {
	*rig
	bell    *bell.Bell
	looked  bool      // the transaction under way has read the generation
	stopped chan bool // carries looked
	goOn    chan struct{}
	free    chan struct{}
	release func() // lets it go for good
}

func holdObserver(r *rig) *heldObserver {
	o := &heldObserver{rig: r, stopped: make(chan bool, 1), goOn: make(chan struct{}), free: make(chan struct{})}
	o.release = sync.OnceFunc(func() { close(o.free) })
	return o
}

func (o *heldObserver) hook(s statement, run func() error) error {
	err := run()
	if !calledFrom("run.observer.look") {
		return err
	}
	o.looked = o.looked && !s.Begins() || s.generationSpecific()
	if s.Commits() {
		select {
		case o.stopped <- o.looked:
		case <-o.free:
		}
		select {
		case <-o.goOn:
		case <-o.free:
		}
	}
	return err
}

// attach waits for the observer's first stop.
func (o *heldObserver) attach(b *bell.Bell) {
	o.bell = b
	receive(o.rig, "the observer to begin", o.stopped)
}

func (o *heldObserver) advance() (looked bool) {
	o.bell.RingAll() // so that there is a next look
	o.goOn <- struct{}{}
	return receive(o.rig, "the observer's next transaction", o.stopped)
}

// look gives every notice that the observer has read its turn, and lets it read the next ones.
func (o *heldObserver) look() {
	for looked := false; !looked; {
		looked = o.advance()
	}
}

// catchUp gives every notice in the file its turn.
func (o *heldObserver) catchUp() {
	o.look()
	o.look()
}

// queue leaves the observer with the file's new notices in hand, and only routing left to do.
func (o *heldObserver) queue() {
	o.look()
	if o.advance() {
		panic("the observer no longer confirms its claim ahead of routing; hold it somewhere else")
	}
}

// A noticeLog keeps the notices that a run logs as it applies them, under the apply mutex.
type noticeLog struct {
	mu      sync.Mutex
	applied []mark // by physical ID
}

func (l *noticeLog) take() (applied []mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	applied, l.applied = l.applied, nil
	return applied
}

func (l *noticeLog) Handle(_ context.Context, record slog.Record) error {
	if record.Message != "notice" {
		return nil
	}
	attrs := map[string]slog.Value{}
	for attr := range record.Attrs {
		attrs[attr.Key] = attr.Value
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.applied = append(l.applied, mark{attrs["physical_id"].String(), int(attrs["version"].Int64())})
	return nil
}

func (l *noticeLog) Enabled(context.Context, slog.Level) bool { return true }
func (l *noticeLog) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l *noticeLog) WithGroup(string) slog.Handler            { return l }
