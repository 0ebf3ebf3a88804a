package bell

import (
	"log/slog"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
)

// watch returns channels that are ready when the side file may have been marked.
func (b *Bell) watch(log *slog.Logger) (rings <-chan fsnotify.Event, overflows <-chan error, stop func()) {
	if onVirtualTime() {
		return b.joinNeighbors(), nil, func() { neighbors.Delete(b) }
	}
	stop = func() {}
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		stop = func() { _ = watcher.Close() }
		rings, overflows, err = watcher.Events, watcher.Errors, watcher.Add(b.path)
	}
	if err != nil {
		log.Warn("cannot be woken by other processes; polling instead", "error", err)
	}
	return rings, overflows, stop
}

// onVirtualTime reports whether the caller is in a testing/synctest bubble, the only place where
// the time has no monotonic reading. A bubble cannot wait for the operating system: its clock stands
// still while one of its goroutines does, and the runtime lets no goroutine outside wake one inside.
func onVirtualTime() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the monotonic reading
}

// neighbors has the bells that listen on virtual time, each with its channel of rings. It stands in
// for the kernel's list of watchers, and so belongs to the process.
var neighbors sync.Map

func (b *Bell) joinNeighbors() <-chan fsnotify.Event {
	rings := make(chan fsnotify.Event, 1)
	neighbors.Store(b, rings)
	return rings
}

// tellNeighbors does for a ring on virtual time what the kernel does for any other.
func (b *Bell) tellNeighbors() {
	if !onVirtualTime() {
		return
	}
	for other, rings := range neighbors.Range {
		if other.(*Bell).path == b.path {
			select {
			case rings.(chan fsnotify.Event) <- fsnotify.Event{Name: b.path, Op: fsnotify.Write}:
			default: // it has yet to hear an earlier ring, and will find this one too
			}
		}
	}
}
