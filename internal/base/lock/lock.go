// Package lock has the mutex for what is held across a wait: a transaction, a timer or a user's callback.
package lock

import "sync"

// A Mutex is a [sync.Mutex] whose waiters block on a channel. They go on in the order in which they
// came, and virtual time passes meanwhile: testing/synctest stops its clock for a goroutine that
// waits on a sync.Mutex, so a holder that needs a timer would never get it.
type Mutex struct {
	made sync.Once
	held chan struct{}
}

// Lock waits until m is free, and takes it.
func (m *Mutex) Lock() {
	m.made.Do(func() { m.held = make(chan struct{}, 1) })
	m.held <- struct{}{}
}

// Unlock frees m.
func (m *Mutex) Unlock() { <-m.held }

// A Once is a [sync.Once] whose later callers wait as they do on a [Mutex].
type Once struct {
	mu   Mutex
	done bool
}

// Do calls fn the first time. Every call returns only after fn has.
func (o *Once) Do(fn func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.done {
		o.done = true
		fn()
	}
}
