package feed

import (
	"math/bits"
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/resume"
	"github.com/claimcache/claimcache/source"
)

// A role is which of a leader's workers one is.
type role uint8

const (
	mainWorker role = iota // pulls, and loads the subsets of an on-demand source
	sideWorker             // only loads subsets, while a progressive source is buffering
)

// A standing is what the last steps have shown of the stream.
type standing uint8

const (
	unsure       standing = iota // there has been no step, or the last one did not finish
	current                      // the last step ended up to date
	behind                       // the last step ended early
	behindUnsure                 // a step ended early, and none has finished since
	broken                       // the stored token is of no use, so the next step starts over
)

// A planner makes one worker's decisions. It has the settings, and what the file does not
// remember of earlier steps. It does no I/O, and knows the time only from its arguments.
type planner struct {
	info        source.Info
	maxAge      time.Duration
	subsetBytes int64
	role        role
	began       time.Time // when the run took the lead

	stream    standing
	synced    bool          // the source has called the copy up to date since began
	backoff   retry.Backoff // of the stream; a new ticket cuts it short
	hold      retry.Backoff // of every step; nothing cuts it short
	idleSteps int           // pulls in a row that came back at once, with nothing, when they need not have
	unproven  int           // pulls in a row that were to prove a mutation, and ended before they had

	tried   int64  // the last ticket that a step has begun for
	fetched int64  // see witness.fetched
	round   *round // nil between rounds, and for a source with a stream

	queue       loadQueue
	loadBackoff map[int64]retry.Backoff // by subset ID
	size        size
	crowding    crowding
	refused     []demand.Key // stored subsets that the server no longer serves
	releasing   bool         // the source has yet to delete the rows of evicted subsets
}

func (p *planner) servesSubsets() bool { return p.role == sideWorker || p.info.Mode == source.OnDemand }

// An action is the next thing for a worker to do. It is one of the types below.
type action interface{ isAction() }

type (
	// sleep waits until a time, or until the file changes.
	sleep struct{ until time.Time }
	// sitOut waits until the wait that the server has asked for is over, or the file changes.
	sitOut struct{}
	// movePause gives that wait another end, because the clock has stepped back. The zero time
	// removes a wait that is over, so that no later step of the clock lands in it.
	movePause struct{ to time.Time }
	// beginRound and endRound are the first and the last step of a [round].
	beginRound struct{}
	endRound   struct{}
	// measure finds how many bytes the stored rows take.
	measure struct{}
	// evict forgets subsets, unless somebody has come to demand them. Only the settled ones have rows.
	evict struct{ settled, unsettled []int64 }
	// drop takes away subsets that the source cannot follow, whoever demands them.
	drop struct{ ids []int64 }
	// A plan is a step of the source.
	plan struct {
		subset *demand.Subset // to load, or nil
		start  start
		pace   pace
		// lagging says that the pull after the load need not ask the server.
		lagging bool
		// patience is how long an insistent step may take.
		patience time.Duration
	}
)

func (sleep) isAction()      {}
func (sitOut) isAction()     {}
func (movePause) isAction()  {}
func (beginRound) isAction() {}
func (endRound) isAction()   {}
func (measure) isAction()    {}
func (evict) isAction()      {}
func (drop) isAction()       {}
func (plan) isAction()       {}

// A start is where a step begins.
type start uint8

const (
	fromToken   start = iota // it changes the stored rows
	fromNothing              // it replaces them all
	fromStaging              // it goes on with a replacement that an earlier step began
)

// A pace is how soon a step's pulls must return.
type pace uint8

const (
	prompt    pace = iota // as soon as they are up to date, or earlier
	waiting               // whenever they like: they may wait for a change
	strict                // only when up to date, unless they may prove a mutation, which can take long
	insistent             // only when up to date, with no exception; the worker cancels a step that outlasts its patience
)

// observe brings the planner up to a look. It comes before each decision on that look.
func (p *planner) observe(at look) {
	if !at.now.Before(p.hold.Due(at.now)) {
		p.hold = retry.Backoff{} // or a clock that steps back would land in it again
	}
	if p.round != nil {
		p.updateRound(at)
	}
	if p.servesSubsets() {
		p.updateQueue(at)
	}
}

// next returns what to do now. It changes nothing.
func (p *planner) next(at look) action {
	if chore := p.nextChore(at); chore != nil {
		return chore
	}
	retryAt := at.RetryAt(at.now)
	if !retryAt.Equal(at.NotBefore.Time) {
		return movePause{retryAt}
	}
	due := p.nextDue(at)
	if _, local := due.(endRound); !local && !retryAt.IsZero() {
		return sitOut{}
	}
	return due
}

// nextDue returns what the source's schedule calls for, whatever its server has asked.
func (p *planner) nextDue(at look) action {
	if until := p.hold.Due(at.now); at.now.Before(until) {
		return sleep{until}
	}
	if p.info.Refetch && at.Resync == 0 {
		return p.nextRefetch(at)
	}
	subset, loadDue := p.nextLoad(at)
	if subset != nil {
		return p.planStep(at, subset)
	}
	if pullDue := p.nextPull(at); at.now.Before(pullDue) {
		return sleep{wall.Earlier(loadDue, pullDue)}
	}
	return p.planStep(at, nil)
}

// nextPull returns when the stream is next due. The zero time means at once.
func (p *planner) nextPull(at look) time.Time {
	unanswered := at.Asked > at.Served || at.Resync != 0
	incomplete := p.info.Mode != source.OnDemand && at.Evidence != generation.Complete
	switch {
	case p.role == sideWorker:
		return wall.Never()
	case at.now.Before(at.heldUntil()):
		return at.heldUntil()
	case unanswered && at.Asked > p.tried:
		return time.Time{} // somebody has just begun to wait, and should not sit out a backoff
	case unanswered || incomplete || p.stream == broken || p.unproven > 0:
		return p.backoff.Due(at.now)
	}
	pause := p.maxAge
	if p.synced {
		pause = max(pause, p.info.Every)
	}
	if !at.ConfirmedAt.Within(pause, at.now) {
		return p.backoff.Due(at.now)
	}
	return wall.Later(at.ConfirmedAt.Add(pause), p.backoff.Due(at.now))
}

func (p *planner) planStep(at look, subset *demand.Subset) plan {
	step := plan{subset: subset, start: p.startOf(at)}
	unhurried := at.Asked == at.Served
	streams := p.info.Every == 0 && p.maxAge == 0
	lastFinished := p.stream == current || p.stream == behind
	switch {
	case step.start != fromToken:
		step.pace = strict
	case subset != nil:
		step.lagging = p.synced && !subset.Settled && unhurried && p.unproven == 0
	case p.unproven > 0:
		step.pace, step.patience = provingPace(p.unproven)
	case streams && lastFinished && unhurried && !p.releasing:
		step.pace = waiting
	case p.stream == behind || p.stream == behindUnsure:
		step.pace = strict // a stream of urgent rows must not keep a ticket waiting for ever
	}
	return step
}

// maxPatience bounds how long an insistent step keeps changes out of sight.
const maxPatience = 5 * time.Minute

// provingPace returns the pace of the next pull after so many have ended short of a mutation's proof.
//
// Most such pulls may end early, so that changes still show while the proof cannot be had. But a
// source with urgent rows might always end early. So the pulls after 2, 4, 8 and so on must reach
// the proof, and each gets twice as long for that as the one before.
func provingPace(unproven int) (pace, time.Duration) {
	if unproven < 2 || bits.OnesCount(uint(unproven)) != 1 {
		return prompt, 0
	}
	return insistent, min(time.Duration(unproven)*time.Second, maxPatience)
}

func (p *planner) startOf(at look) start {
	if p.role == sideWorker {
		return fromToken
	}
	stored := resume.Snapshot{Evidence: at.Evidence}
	reload := stored.Decide(p.info.Mode) == resume.Reload || at.Resync != 0
	// Staged rows are of use only if a checkpoint says where they end, and no resync was asked after they began.
	usable := at.Staging && at.StagingTicket >= at.Resync && (at.tokens.Checkpoint != nil || at.Staged == 0 && reload)
	switch {
	case p.stream == broken:
		return fromNothing
	case usable && p.info.Mode != source.OnDemand:
		return fromStaging
	case reload:
		return fromNothing
	}
	return fromToken
}

// obsolete reports whether a step that began at one look should be cancelled at a later one:
// nobody wants its load any more, or its pull may wait for long and is in the way of other work.
func (p *planner) obsolete(step plan, began, at look, written bool) bool {
	if s := step.subset; s != nil {
		now, _ := at.catalog.Find(s.Key)
		return !s.Settled && s.Demands > 0 && now.Demands == 0
	}
	subset, _ := p.nextLoad(at)
	if step.pace == insistent {
		return subset != nil
	}
	return step.pace == waiting && !written && (subset != nil || at.Asked > began.Asked)
}
