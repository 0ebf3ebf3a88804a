package main

import (
	"sync"
	"time"
)

// lookEvery is the pause between two looks at the write lock, and so about the error of a hold.
const lookEvery = 2 * time.Millisecond

// A lockState is what one look at a file's write lock shows.
type lockState struct {
	held    bool
	commits uint32 // tells one hold from the next, when the look misses the gap between them
}

// holds finds the longest time for which looks saw one and the same hold.
type holds struct {
	last    lockState
	since   time.Time
	longest time.Duration
}

func (h *holds) saw(state lockState, now time.Time) {
	if state != h.last {
		h.last, h.since = state, now
	} else if state.held {
		h.longest = max(h.longest, now.Sub(h.since))
	}
}

// watchingLock adds to a measurement the longest hold of the write lock of the file at path. The
// file must be open only in another process, which is then measured with no hook or setting of ours.
func watchingLock(path string, measure func() (measurement, error)) (measurement, error) {
	var h holds
	var watching sync.WaitGroup
	done := make(chan struct{})
	watching.Go(func() {
		for tick := time.Tick(lookEvery); ; {
			select {
			case <-done:
				return
			case <-tick:
				now := time.Now()
				h.saw(lookAtLock(path), now)
			}
		}
	})
	m, err := measure()
	close(done)
	watching.Wait()
	m.LockMS = milliseconds(h.longest)
	return m, err
}
