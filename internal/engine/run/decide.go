package run

import (
	"time"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/outbox"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

// This file has the coordinator's decisions, in the order of a turn. Each is a function of a state
// and a time: none reads a clock or the file, or changes anything.

const (
	// A turn that comes this much later than it was due means that the machine slept.
	jump = 5 * time.Second
	// restFor is how long a run stays out of the lead after a failure that retrying cannot
	// mend. Someone may mend it meanwhile.
	restFor = time.Minute
	// maxCatchUp bounds how long reads wait in silence for a head to catch up.
	maxCatchUp = 30 * time.Second
)

// A claimState is how a run's claim stands, as far as the run has found out.
type claimState string

const (
	unclaimed claimState = "unclaimed" // only a run with no source, before there is a head
	claimLive claimState = "live"
	claimDead claimState = "dead"
)

type claimAction string

const (
	leaveClaim   claimAction = "leave"
	renewClaim   claimAction = "renew"
	followHead   claimAction = "follow"  // claim the newest head, whatever its source
	recoverClaim claimAction = "recover" // claim what [generation.Recovery] says
)

// A tenure is what decides the next step for a claim.
type tenure struct {
	state     claimState
	interval  claim.Interval
	hasSource bool
}

func (t tenure) next(s claim.Schedule, now time.Time) claimAction {
	switch {
	case t.state == claimLive && s.RenewDue(t.interval, now):
		return renewClaim
	case t.state == claimLive:
		return leaveClaim
	case t.hasSource:
		return recoverClaim
	default:
		return followHead
	}
}

// heldUp returns why reads are to stop waiting for a catch-up that began at a time, or nil.
func heldUp(h health, since wall.Time) error {
	if since.Within(maxCatchUp, h.now) {
		return h.setback()
	}
	return h.obstacle()
}

// worthFollowing reports whether a run with no source leaves a generation at a version for a newer
// head. It does not trade rows for a head that cannot be read yet, unless they are another user's.
func worthFollowing(head store.Candidate, from generation.Generation, version int64) bool {
	return head.Readable || version == 0 || outbox.UserOf(head.Identity) != outbox.UserOf(from.Identity)
}

type placeAction string

const (
	stayPut    placeAction = "stay"
	rotateAway placeAction = "rotate"
	moveToHead placeAction = "move"
)

// nextPlace says whether a run with a source stays on a generation in this state.
func nextPlace(s store.State, mode source.Mode) placeAction {
	switch {
	case resume.Snapshot{Evidence: s.Evidence}.Decide(mode) == resume.Rotate:
		return rotateAway
	case s.Role != generation.Head:
		return moveToHead
	default:
		return stayPut
	}
}

// A movePhase is the last step that a [move] has taken.
type movePhase uint8

const (
	notMoving   movePhase = iota
	approaching           // it has claimed the head
	asked                 // it has asked the head to get fresh
)

type moveAction string

const (
	abandonMove moveAction = "abandon"
	waitBehind  moveAction = "wait behind" // go on leading the old generation
	askHead     moveAction = "ask"
	waitAtHead  moveAction = "wait at the head" // lead the head, if nobody else does
	adoptHead   moveAction = "adopt"
)

// A passage is what decides the next step of a move that has begun.
type passage struct {
	phase       movePhase
	ticket      int64
	here, there store.State
	answers     bool // the head answers every demand that the old generation does
	vacant      bool // nobody leads the head
}

func (p passage) next() moveAction {
	// Offline, a generation that has loaded nothing is worse than the head as it stands.
	stranded := p.here.Version == 0 && p.there.Failure != ""
	switch {
	case p.there.Role != generation.Head || p.there.Evidence == generation.Incompatible:
		return abandonMove // the head has moved on, and the next turn goes after it
	case p.phase == approaching && (p.answers || p.vacant):
		return askHead
	case p.phase == approaching:
		return waitBehind
	case p.answers && (p.there.Served >= p.ticket || stranded):
		return adoptHead
	default:
		return waitAtHead
	}
}

// A leadState is how a run stands towards the lead of the generation that it ought to feed.
type leadState string

const (
	following leadState = "following"
	leading   leadState = "leading"
	// The observer has seen another leader. What it saw may be older than this run's lead.
	doubted leadState = "doubted"
	// The run has the lead, but its feeder has ended or feeds another generation.
	spent leadState = "spent"
)

type leadAction string

const (
	carryOn   leadAction = "carry on"
	heartbeat leadAction = "heartbeat"
	resign    leadAction = "resign"
	campaign  leadAction = "campaign" // take the lead if it is vacant
)

// A candidacy is what decides the next step for the lead.
type candidacy struct {
	state     leadState
	heartbeat time.Time     // the last
	resigned  wall.Time     // when it last gave up for a failure that retrying cannot mend
	pollEvery time.Duration // the source's own interval, or 0
}

func (c candidacy) next(s claim.Schedule, now time.Time) leadAction {
	rest := restFor
	if c.pollEvery > 0 {
		rest = min(rest, c.pollEvery)
	}
	switch {
	case c.state == spent:
		return resign
	case c.state == doubted, c.state == leading && s.HeartbeatDue(c.heartbeat, now):
		return heartbeat // which is refused if another run leads
	case c.state == following && !c.resigned.Within(rest, now):
		return campaign
	default:
		return carryOn
	}
}

// A pace is what decides how long the coordinator sleeps.
type pace struct {
	leading  bool
	moving   bool // or catching up
	troubled bool // the last turn failed
}

// every returns the time from the start of one turn to the next. Only a leader with nothing to
// wait for sleeps for long.
func (p pace) every(s claim.Schedule) time.Duration {
	if p.leading && !p.moving && !p.troubled {
		return s.Every()
	}
	return max(time.Millisecond, min(session.ProbeEvery, s.Lifetime/3))
}

// jumped reports whether the clock has jumped, given the gap between two turns that were due
// at most every apart.
func jumped(gap, every time.Duration) bool { return gap > every+jump || gap < -jump }
