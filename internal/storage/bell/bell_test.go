package bell

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
)

// A listener is a bell whose looks at the signals are answered by the test, one by one.
type listener struct {
	*Bell
	clock   *clock.Mock
	answers chan map[string]Signal
}

// listen returns once the bell has had its first look.
func listen(t *testing.T, dir string, first map[string]Signal) listener {
	l := listener{newBell(t, dir), clock.NewMock(), make(chan map[string]Signal)}
	var listening sync.WaitGroup
	t.Cleanup(listening.Wait)
	listening.Go(func() {
		l.Listen(t.Context(), l.clock, slog.New(slog.DiscardHandler), func() (map[string]Signal, error) {
			select {
			case signals := <-l.answers:
				return signals, nil
			case <-t.Context().Done():
				return nil, context.Canceled
			}
		})
	})
	began := l.Wait(TopicOf("none", ""))
	l.answers <- first
	await(t, began)
	return l
}

func newBell(t *testing.T, dir string) *Bell {
	b := New(dir, slog.New(slog.DiscardHandler))
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func await(t *testing.T, woken <-chan struct{}) {
	t.Helper()
	select {
	case <-woken:
	case <-time.After(time.Minute):
		t.Fatal("a waiter was not woken")
	}
}

// stillWaits takes the bell's mutex, so a round of waking that has begun is over.
func stillWaits(t *testing.T, b *Bell, topic Topic, waiter <-chan struct{}) {
	t.Helper()
	if b.Wait(topic) != waiter {
		t.Fatal("a waiter was woken for nothing")
	}
}

func TestARingWakesOnlyItsTopicAndNeedsNoSignals(t *testing.T) {
	dir, todos, theirs := t.TempDir(), TopicOf("todos", "ann"), TopicOf("todos", "bo")
	l := listen(t, dir, map[string]Signal{}) // a second look would block it for good
	other, bystander := newBell(t, dir), l.Wait(theirs)
	for _, ringer := range []*Bell{other, l.Bell, other, other} {
		woken := l.Wait(todos)
		ringer.Ring(todos)
		await(t, woken)
	}
	stillWaits(t, l.Bell, theirs, bystander)
	other.RingAll()
	await(t, bystander)
}

func TestABellDoesNotHearItself(t *testing.T) {
	dir, own, theirs := t.TempDir(), TopicOf("own", ""), TopicOf("theirs", "")
	l := listen(t, dir, map[string]Signal{})
	l.Ring(own)
	again, woken := l.Wait(own), l.Wait(theirs)
	newBell(t, dir).Ring(theirs)
	await(t, woken)
	stillWaits(t, l.Bell, own, again)
}

func TestPollingCoversLostRings(t *testing.T) {
	same, changed, gone, made := TopicOf("same", ""), TopicOf("changed", ""), TopicOf("gone", ""), TopicOf("made", "")
	l := listen(t, t.TempDir(), map[string]Signal{"A": {same, 1}, "B": {changed, 1}, "C": {gone, 0}})
	bystander, woken := l.Wait(same), []<-chan struct{}{l.Wait(changed), l.Wait(gone), l.Wait(made)}
	l.clock.Add(pollEvery)
	l.answers <- map[string]Signal{"A": {same, 1}, "B": {changed, 2}, "D": {made, 0}}
	for _, waiter := range woken {
		await(t, waiter)
	}
	stillWaits(t, l.Bell, same, bystander)
}

// Windows may not report a write until its handle has been closed.
func TestWithoutAKeptHandleEachRingOpensTheFileAndClosesIt(t *testing.T) {
	const rings = 200
	b, topic := newBell(t, t.TempDir()), TopicOf("todos", "")
	if b.writer != nil {
		defer b.writer.Close()
		b.writer = nil // as on Windows
	}
	b.path += "-other" // a handle that had stayed open would go on writing to the first file
	nextHandle := func() uintptr {
		file, err := os.OpenFile(b.path, os.O_CREATE|os.O_RDONLY, 0o600)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		return file.Fd()
	}
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // or the collector would close what was left open
	before := nextHandle()
	for range rings {
		b.Ring(topic)
	}
	if after := nextHandle(); after >= before+rings/2 { // systems use the numbers of closed handles again
		t.Errorf("%d rings took the next handle from %d to %d", rings, before, after)
	}
	if written, err := os.ReadFile(b.path); err != nil || !bytes.HasSuffix(written, b.heard.of(topic)[:]) {
		t.Errorf("the file that was named at the ring lacks its mark: %v", err)
	}
}
