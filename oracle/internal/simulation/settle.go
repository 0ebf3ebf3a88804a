package simulation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
)

// patience is how long the client may take to converge once the last fault has ended. It has room
// for a late request, the longest backoff, a dead process's claim, and a clock that has stepped back.
const patience = 4 * time.Minute

// While nothing goes wrong, a call must return promptly, and everything converge within calmPatience.
// Both are under the timers that would hide a lost wake-up. The second has room for the proof of a
// write that changed nothing, which a server of transactions gives only when asked, after 30 s.
// It does not hold for a copy of a file, in which the claims of the original must first be swept.
const (
	promptly     = 15 * time.Second
	calmPatience = 60 * time.Second
)

// settle lets the faults end, and waits for everything to converge by itself: nothing is asked of
// the source that would wake a client which has gone to sleep for good.
func (s *sim) settle(number int) {
	for _, p := range s.processes {
		for _, fault := range []Kind{BadDisk, BadLink, BadProxy, Clog, Offline, Mute, Freeze} {
			s.sleep(p.remaining(fault))
		}
	}
	began := time.Now()
	if s.room.Load() > 0 {
		s.hideScreens() // which leaves no subset in use
	}
	for pause := 50 * time.Millisecond; s.running.Err() == nil; pause = min(2*pause, 5*time.Second) {
		s.sleep(pause)
		law, unmet := s.unsettled(number)
		switch {
		case unmet == "":
			s.note("", "settled")
			return
		case s.calm() && !s.has(Copy) && time.Since(began) > calmPatience:
			s.violated(cmp.Or(law, Converges), "after %v with nothing wrong, %s", calmPatience, unmet)
		case time.Since(began) > patience:
			s.violated(cmp.Or(law, Converges), "%v after the last fault, %s", patience, unmet)
		}
	}
}

// unsettled returns something that has yet to happen, or "". It may name a law that says more than Converges.
func (s *sim) unsettled(number int) (law, unmet string) {
	lives, unmet := s.runningLives()
	if unmet != "" {
		return "", unmet
	}
	if s.shedding() {
		law = SubsetsApart
	}
	for _, l := range lives {
		ctx, cancel := context.WithTimeout(asCall(l.ctx, number), s.reserve(20*time.Second))
		status, err := l.run.Status(ctx)
		cancel()
		l.excuse("asking for the status", err)
		if err != nil || status.State == cache.Recovering {
			return law, fmt.Sprintf("%s has no claim: %v", l.name, err)
		}
	}
	if unmet = s.unfinished(lives); unmet != "" {
		return law, unmet
	}
	for _, l := range lives {
		if unmet = l.behind(number); unmet != "" {
			return law, unmet
		}
	}
	for _, l := range lives {
		if l.misreported(number) == "" || s.shedding() {
			continue
		}
		// The reads above may have loaded rows, which a dashboard shows for a moment.
		s.sleep(time.Second)
		if unmet = l.misreported(number); unmet != "" {
			return HonestStatus, unmet
		}
	}
	return law, ""
}

func (s *sim) hideScreens() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.processes {
		for _, shown := range p.screens {
			shown.hide()
		}
		p.screens = nil
	}
}

// runningLives returns the life of each process, once all run the newest version that their files have had.
func (s *sim) runningLives() (lives []*life, unmet string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.processes {
		l := p.current
		if l == nil || l.ctx.Err() != nil {
			return nil, p.name + " is not running"
		}
		// The newer version's mutations wait for a run that has it.
		if !slices.ContainsFunc(s.processes, func(peer *process) bool { return peer.opens == l.file && peer.release == l.file.version }) {
			p.release = l.file.version
			l.stop()
			return nil, p.name + " is being upgraded"
		}
		lives = append(lives, l)
	}
	return lives, ""
}

// unfinished names a mutation, a call or a live query that is not done.
func (s *sim) unfinished(lives []*life) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	now, _ := s.latest()
	for _, l := range lives {
		if o := l.file.outbox(); slices.ContainsFunc(o.entries, entry.live) {
			return fmt.Sprintf("the outbox of %s has %v", l.file.name, o.entries)
		}
	}
	if len(s.calling) > 0 {
		return fmt.Sprintf("a call has not returned: %s", s.calling[slices.Min(slices.Collect(maps.Keys(s.calling)))])
	}
	for _, l := range lives {
		for _, shown := range l.screens {
			if shown.unclaimed && (s.World.partial() || l.file.generations > 1) {
				continue // SQL loads no subset, and may be on a generation that nobody feeds
			}
			if want := shown.spell(now.visible().answer(shown.Query)); (shown.last != want || shown.unsaved) && !s.mayRefuse(shown.Query) {
				return fmt.Sprintf("the live query %v in %s shows %q (unsaved: %v), and the server has %s", shown.question, l.name, shown.last, shown.unsaved, want)
			}
		}
	}
	return ""
}

// behind reads some or all rows, and says how that differs from the server.
func (l *life) behind(number int) string {
	s := l.sim
	queries := []query.Query{query.All()}
	if s.World.partial() && number > 0 {
		queries[0] = query.Gte("g", 1) // the whole table would cover every later query
	}
	if room := int(s.room.Load()); room > 0 {
		for i := range room + 1 { // the last cannot fit unless an idle one has made way
			queries = append(queries, query.Eq("n", i))
		}
	}
	ctx, cancel := context.WithTimeout(asCall(l.ctx, number), s.reserve(patience))
	defer cancel()
	for _, asked := range queries {
		q := question{Query: asked}
		got, err := l.read(ctx, q)
		now, _ := s.present()
		if want := q.spell(now.visible().answer(q.Query)); err != nil || q.spell(got) != want {
			return fmt.Sprintf("%s reads %s (%v) for %v, and the server has %s", l.name, q.spell(got), err, q, want)
		}
	}
	return ""
}
