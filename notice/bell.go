package notice

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"

	"github.com/claimcache/claimcache/internal/wall"
)

// pollEvery bounds how late a change is seen when its ring is lost.
const pollEvery = time.Second

// Any stands for every generation in the file.
const Any = ""

// A Bell wakes the goroutines that wait on a generation, in every process. Between
// processes it is a side file that writers touch, with polling behind it.
type Bell struct {
	path   string
	wanted chan struct{} // closed at the first Wait
	want   func()

	mu      sync.Mutex
	file    *os.File
	waiting map[string]chan struct{}
}

// NewBell returns the bell whose side file is in dir. If that file cannot be written,
// other processes learn of changes by polling.
func NewBell(dir string, log *slog.Logger) *Bell {
	b := &Bell{path: filepath.Join(dir, "bell"), wanted: make(chan struct{}), waiting: map[string]chan struct{}{}}
	b.want = sync.OnceFunc(func() { close(b.wanted) })
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		b.file, err = os.OpenFile(b.path, os.O_CREATE|os.O_WRONLY, 0o600)
	}
	if err != nil {
		log.Warn("cannot wake other processes; they will poll", "error", err)
	}
	return b
}

// Wait returns a channel that is closed at the generation's next change. Take it
// before reading, and no change falls in the gap.
func (b *Bell) Wait(physicalID string) <-chan struct{} {
	b.want()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting[physicalID] == nil {
		b.waiting[physicalID] = make(chan struct{})
	}
	return b.waiting[physicalID]
}

// Ring announces a committed change to a generation.
func (b *Bell) Ring(physicalID string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wake(physicalID)
	b.wake(Any)
	if b.file != nil {
		_, _ = b.file.WriteAt([]byte{0}, 0) // polling covers a lost ring
	}
}

// RingAll announces a committed change to any number of generations.
func (b *Bell) RingAll() {
	b.mu.Lock()
	for physicalID := range b.waiting {
		b.wake(physicalID)
	}
	b.mu.Unlock()
	b.Ring(Any)
}

func (b *Bell) wake(physicalID string) {
	if ch, ok := b.waiting[physicalID]; ok {
		close(ch)
		delete(b.waiting, physicalID)
	}
}

// Listen passes on other processes' changes until ctx ends. signals returns, for
// each generation, a number that rises when it changes.
func (b *Bell) Listen(ctx context.Context, clock wall.Clock, log *slog.Logger, signals func() (map[string]int64, error)) {
	select {
	case <-b.wanted: // a process that only writes does not pay for hearing itself
	case <-ctx.Done():
		return
	}
	var rings <-chan fsnotify.Event
	var overflows <-chan error
	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer watcher.Close()
		rings, overflows, err = watcher.Events, watcher.Errors, watcher.Add(b.path)
	}
	if err != nil {
		log.Warn("cannot be woken by other processes; polling instead", "error", err)
	}

	var last map[string]int64
	for poll := clock.After(pollEvery); ; {
		if now, err := signals(); err == nil {
			b.compare(last, now)
			last = now
		} else if !errors.Is(err, context.Canceled) {
			log.Debug("cannot look for changes", "error", err)
		}
		select {
		case <-rings:
		case <-overflows:
		case <-poll:
			poll = clock.After(pollEvery)
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bell) compare(last, now map[string]int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !maps.Equal(last, now) {
		b.wake(Any)
	}
	for physicalID := range b.waiting {
		before, known := last[physicalID]
		after, exists := now[physicalID]
		if physicalID != Any && (!known || !exists || before != after) {
			b.wake(physicalID)
		}
	}
}

// Close wakes every waiter and closes the side file.
func (b *Bell) Close() error {
	b.RingAll()
	b.mu.Lock()
	defer b.mu.Unlock()
	file := b.file
	if b.file = nil; file == nil {
		return nil
	}
	return file.Close()
}
