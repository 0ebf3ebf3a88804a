package write

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// A look is what the sender sees in one transaction.
type look struct {
	now     time.Time
	claimID string
	lead    lead
	state   store.State
	box     outbox.Box // for its fields; its transaction has finished
	rival   outbox.Rival
	chaseAt time.Time // when a wait for a proof is overdue

	batch    []outbox.Mutation // the next to send
	awaiting bool              // an earlier one is accepted, and not confirmed
	rebasing bool              // the first is stale, and this run is about to run it again
}

// A lead is one leader's spell in one generation.
type lead struct {
	physicalID string
	term       int64
}

// A memory is what the sender keeps between looks.
type memory struct {
	backoff retry.Backoff
	pause   retry.Backoff // that the server has asked for, which nothing cuts short
	ticket  int64         // the last that had been asked at the last failure
	offline bool          // the pulls were failing at the last look
	most    int           // mutations in a batch since one was too large or too slow, or 0
	hangs   int           // calls in a row that were cancelled for taking too long

	looked  time.Time // when the last look was
	waiting wall.Time // since when a follower has seen mutations that nobody sends
	heldIn  lead      // under which it last took the lease
}

// An act is what the sender does next.
type act int

const (
	wait      act = iota
	rewind        // shorten a rival's lease, which it took before the clock stepped back
	chase         // ask again for proofs that are overdue
	introduce     // have pulls ask about the next mutation's client
	send
)

// A decision is an act, with the time at which a wait ends.
type decision struct {
	act   act
	until time.Time
}

// rules are the settings that the sender decides by.
type rules struct {
	route         route
	lease         time.Duration
	schemaVersion int
	mode          source.Mode
}

// decide says what the sender does next.
func (r rules) decide(m memory, s look) (decision, memory) {
	next, m := r.decideSending(m, s)
	m.looked = s.now
	switch {
	case next.act != rewind && !s.chaseAt.After(s.now):
		return decision{act: chase}, m
	case next.act == wait:
		next.until = wall.Earlier(next.until, s.chaseAt)
	}
	return next, m
}

func (r rules) decideSending(m memory, s look) (decision, memory) {
	if len(s.batch) == 0 || r.isTooNew(s.batch[0]) {
		return decision{wait, wall.Never()}, memory{pause: m.pause, heldIn: m.heldIn}
	}
	sourceIsBack := m.offline && s.state.Failure == ""
	if sourceIsBack || s.state.Asked > m.ticket { // a new ticket means that someone is waiting
		m.backoff = m.backoff.Cut()
	}
	m.offline = s.state.Failure != ""

	leads := s.state.Leader == s.claimID
	due := wall.Later(m.backoff.Due(s.now), m.pause.Due(s.now))
	switch {
	// Only a new leader takes a lease that has not lapsed, since its holder has probably died.
	case s.rival.PhysicalID != "" && (!leads || s.rival.PhysicalID != s.lead.physicalID || m.heldIn == s.lead):
		m.waiting = wall.Time{}
		// A lease's start is not stored, and its holder's may be longer than this run's. So
		// only a time that has gone by, and is now ahead, shows that the clock has stepped back.
		if s.now.Before(wall.Later(m.looked, s.rival.ClaimedAt.Time)) && s.box.Lease.After(s.now.Add(r.lease)) {
			return decision{act: rewind}, m
		}
		return decision{wait, s.box.Lease.Time}, m
	case !leads && s.box.Sender != s.claimID: // a follower steps in for a leader that cannot send
		if m.waiting.IsZero() || m.waiting.After(s.now) {
			m.waiting = wall.At(s.now)
		}
		due = m.waiting.Add(r.lease)
	}
	if due.After(s.now) {
		return decision{wait, due}, m
	}
	return decision{r.firstAct(s), wall.Never()}, m
}

// isTooNew reports whether a mutation is from a newer version of the app, and so waits for a
// sender that knows it.
func (r rules) isTooNew(m outbox.Mutation) bool { return !m.Void && m.SchemaVersion > r.schemaVersion }

// firstAct says whether the batch can go now, or what has to come before it.
func (r rules) firstAct(s look) act {
	first := s.batch[0]
	switch {
	case s.rebasing && !r.route.pushes(): // an attempt would fix its effects as they are
		return wait
	case r.route.pushes() && r.mode == source.Progressive && s.state.Evidence != generation.Complete:
		return wait // a subset that is served meanwhile would hold its change, with nothing to say so
	case r.route != onePusher && (r.route != groupPusher || !s.box.Inherited(first)):
		return send
	case s.box.Sending == first.Client && s.box.Unheard == 0:
		return send
	case s.box.Sending == first.Client, s.awaiting && r.route == onePusher:
		return wait
	}
	return introduce
}

// trim returns the part of a batch that one call may have.
func (r rules) trim(batch []outbox.Mutation) []outbox.Mutation {
	end := slices.IndexFunc(batch, func(m outbox.Mutation) bool {
		return r.isTooNew(m) || r.route == onePusher && m.Client != batch[0].Client
	})
	if end >= 0 {
		return batch[:end]
	}
	return batch
}

// A remedy is what the sender does about a delivery that has failed.
type remedy int

const (
	halve  remedy = iota // send fewer at once
	waive                // give up the one mutation that the server will not take
	forget               // start over under new names
	report               // say why, and try again after a pause
)

// failed says what to do about the failure of a batch.
func (r rules) failed(m memory, batch []outbox.Mutation, cause error, now time.Time) (remedy, memory) {
	turnedDown := r.route.pushes() && (retry.HasStatus(cause, http.StatusRequestEntityTooLarge) || errors.Is(cause, source.ErrBadMutation))
	if len(batch) > 1 && (turnedDown || timedOut(cause)) {
		m.most = len(batch) / 2
	}
	switch {
	case turnedDown && len(batch) > 1:
		return halve, m
	case turnedDown && !batch[0].SentVoid():
		return waive, m
	case errors.Is(cause, errHung):
		m.hangs++
	}
	m.backoff, m.pause = m.backoff.Failed(now), retry.Backoff{}.AtLeast(now, retry.After(cause))
	if r.route.pushes() && errors.Is(cause, source.ErrForgotten) {
		return forget, m
	}
	return report, m
}

func timedOut(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.As(err, &timeout) && timeout.Timeout() ||
		retry.HasStatus(err, http.StatusRequestTimeout) || retry.HasStatus(err, http.StatusGatewayTimeout)
}

// firstPatience is how long the app's Send function may take. That doubles each time that it is
// not enough, so a call that is only slow gets through in the end.
const firstPatience = 45 * time.Second

func (m memory) patience() time.Duration { return firstPatience << min(m.hangs, 10) }
