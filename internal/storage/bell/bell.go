// Package bell wakes the goroutines that wait for a collection to change, in every process.
// A ring is only a hint: the truth is the change log in the file.
package bell

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
)

const (
	// pollEvery bounds how late a change is seen when its ring is lost.
	pollEvery = time.Second

	topics    = 1024
	markBytes = 4
)

// A Topic is what a bell rings for: a collection in a scope, with all its generations and
// outboxes. Two may share a topic, which costs each a needless look when the other changes.
type Topic struct{ n uint16 }

// TopicOf returns the same topic in every process.
func TopicOf(collection, scope string) Topic {
	sum := sha256.Sum256([]byte(collection + "\x00" + scope))
	return Topic{binary.BigEndian.Uint16(sum[:]) % topics}
}

// A Signal is how far a generation has changed.
type Signal struct {
	Topic Topic
	Count int64 // rises with each change that peers should wake for
}

// marks is the side file: for each topic, the random bytes of its last ring.
type marks [topics * markBytes]byte

func (m *marks) of(t Topic) *[markBytes]byte { return (*[markBytes]byte)(m[int(t.n)*markBytes:]) }

// A Bell wakes the goroutines that wait on a topic, in every process. Between processes it
// is a side file that writers mark, with polling behind it. Hearing a ring takes no SQL, so
// it costs the same however many collections there are.
type Bell struct {
	path   string
	wanted chan struct{} // closed at the first Wait
	want   func()

	mu      sync.Mutex
	file    *os.File // open only for reading
	writer  *os.File // nil if each ring opens the file anew
	heard   marks    // those that waiters have been woken for
	waiting map[Topic]chan struct{}
}

// New returns the bell whose side file is in dir. If that file cannot be written,
// processes learn of each other's changes by polling.
func New(dir string, log *slog.Logger) *Bell {
	b := &Bell{path: filepath.Join(dir, "bell"), wanted: make(chan struct{}), waiting: map[Topic]chan struct{}{}}
	b.want = sync.OnceFunc(func() { close(b.wanted) })
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = b.write(os.O_CREATE, nil, 0)
	}
	if err == nil {
		b.file, err = os.Open(b.path)
	}
	// On Windows, fsnotify hears of a write through the file's time, which is sure to be updated only
	// once no writer has it open. Elsewhere a handle is kept, which saves a sixth of a small commit.
	if err == nil && runtime.GOOS != "windows" {
		b.writer, err = os.OpenFile(b.path, os.O_WRONLY, 0)
	}
	if err != nil {
		log.Warn("cannot wake other processes; they will poll", "error", err)
	}
	return b
}

// Wait returns a channel that is closed at the topic's next change. Take it
// before reading, and no change falls in the gap.
func (b *Bell) Wait(t Topic) <-chan struct{} {
	b.want()
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting[t] == nil {
		b.waiting[t] = make(chan struct{})
	}
	return b.waiting[t]
}

// Ring announces a committed change.
func (b *Bell) Ring(t Topic) { b.ring(t, 1) }

// RingAll announces a committed change to any number of topics.
func (b *Bell) RingAll() { b.ring(Topic{}, topics) }

// ring marks n topics. It may overwrite another process's mark that this one has not heard yet.
// No wake-up is lost by that: the other's commit came before its mark, and ring wakes the topic.
func (b *Bell) ring(first Topic, n int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for t := first; int(t.n-first.n) < n; t.n++ {
		binary.BigEndian.PutUint32(b.heard.of(t)[:], rand.Uint32())
	}
	if at := int(first.n) * markBytes; b.file != nil {
		_ = b.write(0, b.heard[at:at+n*markBytes], at) // polling covers a lost ring
		b.tellNeighbors()
	}
	for t := first; int(t.n-first.n) < n; t.n++ {
		b.wake(t)
	}
}

func (b *Bell) write(flag int, marks []byte, at int) error {
	if b.writer != nil {
		_, err := b.writer.WriteAt(marks, int64(at))
		return err
	}
	file, err := os.OpenFile(b.path, flag|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(marks, int64(at))
	return errors.Join(err, file.Close())
}

func (b *Bell) wake(t Topic) {
	if ch, ok := b.waiting[t]; ok {
		close(ch)
		delete(b.waiting, t)
	}
}

// Listen passes on other processes' changes until ctx ends. signals returns every
// generation's, by physical ID.
func (b *Bell) Listen(ctx context.Context, clock wall.Clock, log *slog.Logger, signals func() (map[string]Signal, error)) {
	select {
	case <-b.wanted: // a process that only writes does not pay for hearing itself
	case <-ctx.Done():
		return
	}
	rings, overflows, stop := b.watch(log)
	defer stop()

	var last map[string]Signal
	look := func() {
		if now, err := signals(); err == nil {
			b.compare(last, now)
			last = now
		} else if !errors.Is(err, context.Canceled) {
			log.Debug("cannot look for changes", "error", err)
		}
	}
	poll := clock.After(pollEvery)
	b.hear()
	for look(); ; b.hear() {
		select {
		case <-rings:
		case <-overflows:
		case <-poll:
			poll = clock.After(pollEvery)
			look()
		case <-ctx.Done():
			return
		}
	}
}

// hear wakes the topics that other processes have marked.
func (b *Bell) hear() {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.heard
	if b.file != nil {
		_, _ = b.file.ReadAt(now[:], 0) // the file ends at its last mark
	}
	if now == b.heard {
		return
	}
	for t := range b.waiting {
		if *now.of(t) != *b.heard.of(t) {
			b.wake(t)
		}
	}
	b.heard = now
}

// compare wakes the topics whose generations have changed, come or gone. The first time
// there is nothing to compare with, so it wakes them all.
func (b *Bell) compare(last, now map[string]Signal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last == nil {
		b.wakeAll()
	}
	for _, pair := range [][2]map[string]Signal{{last, now}, {now, last}} {
		for physicalID, signal := range pair[0] {
			if other, ok := pair[1][physicalID]; !ok || other != signal {
				b.wake(signal.Topic)
			}
		}
	}
}

func (b *Bell) wakeAll() {
	for t := range b.waiting {
		b.wake(t)
	}
}

// Close wakes every waiter in this process and closes the side file.
func (b *Bell) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wakeAll()
	var err error
	for _, file := range []*os.File{b.file, b.writer} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	b.file, b.writer = nil, nil
	return err
}
