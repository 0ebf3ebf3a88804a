package feed

import (
	"errors"
	"sync"
	"time"

	"github.com/claimcache/claimcache/source"
)

// A Tally is what a run has seen of its source, over all the times that it has led.
type Tally struct {
	// Received counts the changes that the source wrote, and Written the rows that they changed.
	Received, Written int64
	// Held counts the changes that a step of a paged source has taken so far, over all its attempts.
	Held int64
	// Synced says that the source has called the copy up to date at least once.
	Synced bool
	// Failure is why the source is failing, and LoadFailure why a subset last failed to load.
	// They keep the errors themselves, since the file has only their text, or had no room for it.
	Failure, LoadFailure *Failure
}

// A Failure is why a source is failing. It does not change once it is in a [Tally].
type Failure struct {
	Err   error
	Since time.Time
}

// Progress guards a run's [Tally]. The feeder adds to it, and any goroutine may read it.
type Progress struct {
	changed func()

	mu    sync.Mutex
	tally Tally
}

// NewProgress returns an empty tally. It calls changed, with no lock held, after the feeder has
// changed Synced or Failure.
func NewProgress(changed func()) *Progress { return &Progress{changed: changed} }

// Tally returns the tally as it stands.
func (p *Progress) Tally() Tally {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tally
}

// ClearPermanent forgets the source's failure if retrying cannot mend it, because the app has
// asked for another try. It reports whether there was such a failure.
func (p *Progress) ClearPermanent() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tally.Failure == nil || !errors.Is(p.tally.Failure.Err, source.ErrPermanent) {
		return false
	}
	p.tally.Failure = nil
	return true
}

func (p *Progress) count(received, written int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally.Received += int64(received)
	p.tally.Written += int64(written)
}

func (p *Progress) hold(changes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally.Held = changes
}

// sourceWorked clears the source's failure, and reports whether there was one.
func (p *Progress) sourceWorked(synced bool) (recovered bool) {
	p.mu.Lock()
	recovered = p.tally.Failure != nil
	news := recovered || synced && !p.tally.Synced
	p.tally.Failure = nil
	p.tally.Synced = p.tally.Synced || synced
	p.mu.Unlock()
	if news {
		p.changed()
	}
	return recovered
}

func (p *Progress) markSynced() {
	p.mu.Lock()
	p.tally.Synced = true
	p.mu.Unlock()
	p.changed()
}

// sourceFailed keeps the time of the first failure in a row. The caller calls changed once the
// file has the failure too.
func (p *Progress) sourceFailed(err error, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if before := p.tally.Failure; before != nil {
		now = before.Since
	}
	p.tally.Failure = &Failure{Err: err, Since: now}
}

func (p *Progress) loadFailed(err error, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tally.LoadFailure = &Failure{Err: err, Since: now}
}
