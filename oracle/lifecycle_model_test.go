package oracle

// The lifecycle's model: generations, claims and terms as plain values.

import (
	"maps"
	"slices"
)

// An outcome is how a call ends.
type outcome string

const (
	ok       outcome = "ok"
	expired  outcome = "expired"
	closed   outcome = "closed"
	revoked  outcome = "revoked"
	fenced   outcome = "fenced"
	follower outcome = "follower"
	unloaded outcome = "not loaded"
	failed   outcome = "failed" // with no typed error; the model never expects it
)

// A verdict is what the model expects of a step, and the law that says so.
type verdict struct {
	outcome outcome
	law     string
	read    contents
}

// States that the model reports reaching.
const (
	atExactExpiry     = "refused at the exact expiry"
	deadAfterStepBack = "dead after the clock stepped back"
	lateRead          = "claim ended during a read"
	headMoved         = "head moved"
	rotatedPrivately  = "rotated privately"
	rotatedBesidePeer = "rotated beside a warm peer"
	tookOver          = "took over from a leader"
	deposedWrite      = "write by a former leader"
	lateFetch         = "write after a reset or rotation"
	swapped           = "swapped"
	distrustedHead    = "claimed a distrusted head"
	reclaimed         = "reclaimed"
	spared            = "spared by a live claim"
	lateWork          = "work on a reclaimed generation"
	lateIndex         = "index declared after a reclaim"
	revokedWork       = "work after a drop"
)

type world struct {
	now         int
	generations []*copyModel // every one that there has been, oldest first
	head        *copyModel
	runs        [actors]runModel
	visit       func(state string)
}

type copyModel struct {
	number   int
	role     string
	contents contents
	staged   stamps // nil unless a reset has begun
	indexed  bool

	claims   []*claimModel // those whose rows are in the file
	term     int
	leader   *claimModel
	leaseEnd int

	gone, dropped bool
}

type claimModel struct {
	interval
	run      actor
	on       *copyModel
	indexed  bool
	ended    outcome // what its handle has reported, and must go on reporting
	released bool
	killed   bool
}

type termModel struct {
	claim  *claimModel
	number int
	midway bool // it was given while a reset was staged, and so follows the token from before that
}

// A runModel is the last handle of each kind that a run was given.
type runModel struct {
	claim       *claimModel
	term, reset *termModel
}

// can reports whether the run has the handle that s needs.
func (w *world) can(s step) bool {
	switch r := w.runs[s.Run]; s.Do {
	case renew, release, read, rotate, lead:
		return r.claim != nil
	case commit, resign, distrust, reset:
		return r.term != nil
	case stage, swap, abort:
		return r.reset != nil
	}
	return true
}

// begin starts a step, and returns the rest of it. Others may take steps in between.
func (w *world) begin(s step, write write) (finish func() verdict) {
	r := &w.runs[s.Run]
	switch s.Do {
	case read:
		return w.beginRead(r.claim)
	case reclaim:
		due := slices.ContainsFunc(w.generations, w.untidy)
		return func() verdict { return w.reclaim(due) }
	}
	return func() verdict {
		switch s.Do {
		case acquire, acquireIndexed:
			return w.acquire(s.Run, s.Do == acquireIndexed)
		case renew:
			return w.renew(r.claim)
		case release:
			return w.release(r.claim)
		case rotate:
			return w.rotate(r.claim)
		case lead:
			return w.lead(r.claim)
		case commit, resign, distrust, reset:
			return w.write(r.term, s.Do, write)
		case stage, swap, abort:
			return w.write(r.reset, s.Do, write)
		case drop:
			w.drop()
		case reopen:
			w.kill(s.Run)
		case clockBy:
			w.now += s.Millis
		}
		return verdict{outcome: ok, law: "SafeReclaim"}
	}
}

// Claims

func (c *claimModel) inFile() bool { return slices.Contains(c.on.claims, c) }

func (c *claimModel) leave(how outcome) {
	c.on.claims = slices.DeleteFunc(c.on.claims, func(other *claimModel) bool { return other == c })
	if c.ended == "" {
		c.ended = how
	}
}

func (w *world) admit(c *claimModel) verdict {
	if c.ended == "" && (!c.inFile() || !c.live(w.now)) {
		c.ended = expired
	}
	switch {
	case c.ended == "":
		return verdict{outcome: ok, law: "HalfOpen"}
	case c.ended == closed:
		return verdict{outcome: closed, law: "HalfOpen"}
	case c.on.dropped:
		w.visit(revokedWork)
		return verdict{outcome: revoked, law: "SafeReclaim"}
	case c.on.gone:
		w.visit(lateWork)
	}
	switch {
	case c.ended == fenced:
		w.visit(lateFetch)
		return verdict{outcome: fenced, law: "NoLateFetch"}
	case w.now == c.Expiry:
		w.visit(atExactExpiry)
	case c.live(w.now):
		w.visit(deadAfterStepBack)
	}
	return verdict{outcome: expired, law: "HalfOpen"}
}

func (w *world) grant(run actor, on *copyModel, indexed bool) {
	c := &claimModel{interval: interval{w.now, w.now + lifetime}, run: run, on: on, indexed: indexed}
	on.claims, on.indexed = append(on.claims, c), on.indexed || indexed
	w.runs[run].claim = c
}

func (w *world) acquire(run actor, indexed bool) verdict {
	switch {
	case w.head == nil:
		w.create("head")
	case w.head.contents.Evidence == "incompatible":
		w.visit(distrustedHead)
		w.create("head")
	}
	if indexed && slices.ContainsFunc(w.generations, func(g *copyModel) bool { return g.gone }) {
		w.visit(lateIndex)
	}
	w.grant(run, w.head, indexed)
	return verdict{outcome: ok, law: "HeadAuthority"}
}

func (w *world) renew(c *claimModel) verdict {
	v := w.admit(c)
	if v.outcome == ok {
		c.Expiry = max(c.Expiry, w.now+lifetime)
	}
	return v
}

func (w *world) release(c *claimModel) verdict {
	if c.released {
		return verdict{outcome: closed, law: "HalfOpen"}
	}
	c.released = true
	c.leave(closed)
	return verdict{outcome: ok, law: "HalfOpen"}
}

func (w *world) beginRead(c *claimModel) (finish func() verdict) {
	v := w.admit(c)
	snapshot := c.on.contents
	snapshot.Rows = maps.Clone(snapshot.Rows)
	return func() verdict {
		if v.outcome != ok {
			return v
		}
		if v = w.admit(c); v.outcome != ok {
			w.visit(lateRead)
			return verdict{outcome: v.outcome, law: "NoLateRead"}
		}
		v.read = snapshot
		return v
	}
}

func (w *world) kill(run actor) {
	w.runs[run] = runModel{}
	for _, g := range w.generations {
		for _, c := range g.claims {
			c.killed = c.killed || c.run == run
		}
	}
}

// Generations

func (w *world) create(role string) *copyModel {
	g := &copyModel{number: len(w.generations) + 1, role: role, contents: contents{Rows: stamps{}, Evidence: "unknown"}}
	w.generations = append(w.generations, g)
	if role == "head" {
		if w.head != nil {
			w.head.role = "retired"
		}
		w.head = g
	}
	return g
}

func (w *world) rotate(c *claimModel) verdict {
	switch {
	case c.released:
		return verdict{outcome: closed, law: "HalfOpen"}
	case c.on.dropped:
		return verdict{outcome: revoked, law: "SafeReclaim"}
	}
	role, state := "private", rotatedPrivately
	if w.admit(c).outcome == ok && c.on == w.head {
		role, state = "head", headMoved
	}
	w.visit(state)
	if c.leave(fenced); w.held(c.on) {
		w.visit(rotatedBesidePeer)
	}
	w.grant(c.run, w.create(role), c.indexed)
	return verdict{outcome: ok, law: "HeadAuthority"}
}

func (w *world) held(g *copyModel) bool {
	return slices.ContainsFunc(g.claims, func(c *claimModel) bool { return c.live(w.now) })
}

func (w *world) unused(g *copyModel) bool { return !g.gone && g != w.head && !w.held(g) }

func (w *world) hasExpired(c *claimModel) bool { return !c.live(w.now) }

func (w *world) untidy(g *copyModel) bool {
	return w.unused(g) || slices.ContainsFunc(g.claims, w.hasExpired)
}

func (w *world) sweep() {
	for _, g := range w.generations {
		g.claims = slices.DeleteFunc(g.claims, w.hasExpired)
	}
}

// reclaim does nothing unless something was due when it began. What goes is decided now.
func (w *world) reclaim(due bool) verdict {
	if due {
		w.sweep()
	}
	for _, g := range w.generations {
		switch {
		case due && w.unused(g):
			w.visit(reclaimed)
			g.gone = true
		case g != w.head && w.held(g):
			w.visit(spared)
		}
	}
	return verdict{outcome: ok, law: "SafeReclaim"}
}

func (w *world) drop() {
	w.head = nil
	for _, g := range w.generations {
		g.gone, g.dropped, g.claims = true, true, nil
	}
}

// Terms

func (w *world) lead(c *claimModel) verdict {
	if v := w.admit(c); v.outcome != ok {
		return v
	}
	g := c.on
	if rival := g.leader; rival != c {
		if rival != nil && rival.inFile() {
			if rival.live(w.now) && !rival.killed && w.now < g.leaseEnd {
				return verdict{outcome: follower, law: "OneWriter"}
			}
			w.visit(tookOver)
		}
		g.leader, g.term = c, g.term+1
	}
	w.sweep()
	g.leaseEnd = w.now + lease
	w.runs[c.run].term = &termModel{c, g.term, g.staged != nil}
	return verdict{outcome: ok, law: "OneWriter"}
}

// A write is the data of one step. No two steps have the same stamp.
type write struct{ put, remove, stamp string }

func (w *world) write(t *termModel, do verb, data write) verdict {
	if v := w.admit(t.claim); v.outcome != ok {
		return v
	}
	g := t.claim.on
	switch {
	case g.leader != t.claim:
		w.visit(deposedWrite)
		return verdict{outcome: fenced, law: "OneWriter"}
	case g.term != t.number, do == commit && t.midway && g.staged == nil:
		w.visit(lateFetch)
		return verdict{outcome: fenced, law: "NoLateFetch"}
	case g.staged == nil && (do == stage || do == swap):
		return verdict{outcome: fenced, law: "AtomicReset"}
	case do == commit && g.contents.Evidence == "unknown":
		return verdict{outcome: unloaded, law: "HonestEvidence"}
	}
	switch c := &g.contents; do {
	case commit:
		c.Rows[data.put] = data.stamp
		delete(c.Rows, data.remove)
		c.Token, c.Version = data.stamp, c.Version+1
	case resign:
		g.leader = nil
	case distrust:
		c.Evidence = "incompatible"
	case reset:
		g.staged, g.term = stamps{}, g.term+1
		w.runs[t.claim.run].reset = &termModel{claim: t.claim, number: g.term}
	case stage:
		g.staged[data.put] = data.stamp
	case swap:
		w.visit(swapped)
		*c = contents{Rows: g.staged, Token: data.stamp, Metadata: data.stamp, Version: c.Version + 1, Evidence: "complete"}
		g.staged = nil
	case abort:
		g.staged = nil
	}
	return verdict{outcome: ok, law: "OneWriter"}
}

// stored returns what the file must have.
func (w *world) stored() (all []stored) {
	for _, g := range w.generations {
		if g.gone {
			continue
		}
		s := stored{Number: g.number, Role: g.role, Contents: g.contents, Indexed: g.indexed, Staging: g.staged != nil, Term: g.term}
		for _, c := range g.claims {
			if s.Claims = append(s.Claims, c.interval); c == g.leader {
				s.Leader = c.interval
			}
		}
		slices.SortFunc(s.Claims, interval.compare)
		all = append(all, s)
	}
	return all
}
