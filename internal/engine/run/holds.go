package run

import (
	"cmp"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/live"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/demand"
	"github.com/claimcache/claimcache/source"
)

// A hold is a reader's share in a demand.
type hold struct {
	revision int  // as [demands.hold] returned it
	told     bool // a read has returned the failure of its load, so the next one waits
}

// A need is a subset of one of a reader's runs.
type need struct {
	run *Run
	key demand.Key
}

// A reload is the request to load a subset once more than a snapshot shows. A read that looks
// again before it is stored must not repeat it, or the subset could be loaded twice.
// Storing it always raises the subset's revision, but not always its ticket.
type reload struct {
	binding     *session.Binding
	subset, rev int64
}

// Keep makes needs the reader's only demands.
func (rd *Reader) Keep(needs map[live.Need]int) {
	if len(needs)+len(rd.held) == 0 {
		return
	}
	keep := make(map[need]bool, len(needs))
	for n := range needs {
		keep[need{rd.runs[rd.names[n.Collection]], n.Key}] = true
	}
	var added []need
	for n := range keep {
		if _, held := rd.held[n]; !held {
			added = append(added, n)
		}
	}
	slices.SortFunc(added, func(a, b need) int { return cmp.Compare(a.key, b.key) })
	for _, n := range added {
		rd.hold(n, false)
	}
	for n := range rd.held {
		if !keep[n] {
			rd.release(n)
		}
	}
}

func (rd *Reader) release(n need) {
	delete(rd.held, n)
	n.run.demands.release(n.key, rd.live)
	n.run.kicks.raise()
}

// hold demands a subset, if the reader has not yet. With again, it also asks for a new load.
func (rd *Reader) hold(n need, again bool) {
	_, held := rd.held[n]
	if held && !again {
		return
	}
	readers := 1
	if held {
		readers = 0
	}
	if rd.held == nil {
		rd.held = map[need]hold{}
	}
	rd.held[n] = hold{revision: n.run.demands.hold(n.key, readers, rd.live, again)}
	n.run.kicks.raise()
}

// touch keeps the subsets that a read has used from being evicted or going stale unseen.
func (rd *Reader) touch(taken []*read.Copy) {
	for i, r := range rd.runs {
		for key := range taken[i].Used {
			if r.demands.touch(key, wall.Now(r.clock)) {
				r.kicks.raise()
			}
		}
	}
}

// demand asks for the subsets that a read has missed. It returns a run to wait for, or why waiting is no use.
func (rd *Reader) demand(bindings []*session.Binding, taken []*read.Copy) (blocker *Run, failure error) {
	if rd.firstSeen == nil {
		rd.firstSeen = map[*session.Binding]*demand.Catalog{}
	}
	for i, r := range rd.runs {
		rd.firstSeen[bindings[i]] = cmp.Or(rd.firstSeen[bindings[i]], taken[i].Catalog)
		if len(taken[i].Missing) == 0 {
			continue
		}
		blocker = r
		if cause := r.health().fatal(); cause != nil && !rd.toldFatal {
			rd.toldFatal, failure = true, r.notReady(cause, nil)
		}
		if bindings[i].Generation.Mode == source.Eager {
			continue
		}
		// What has been found must stay while the rest loads.
		for _, key := range slices.Sorted(maps.Keys(taken[i].Used)) {
			rd.hold(need{r, key}, false)
		}
		for _, key := range slices.Sorted(maps.Keys(taken[i].Missing)) { // the order in which they are loaded
			n, again := need{r, key}, taken[i].Missing[key]
			rd.await(n)
			rd.hold(n, again && rd.firstReload(bindings[i], taken[i].Catalog, key))
			if cause := rd.loadFailure(n, bindings[i], taken[i].Catalog); cause != nil {
				failure = r.notReady(cause, nil)
			}
		}
	}
	if failure != nil {
		return nil, failure
	}
	return blocker, nil
}

func (rd *Reader) firstReload(b *session.Binding, catalog *demand.Catalog, key demand.Key) bool {
	subset, _ := catalog.Find(key)
	request := reload{b, subset.ID, subset.Rev}
	_, repeated := rd.reloads[request]
	rd.reloads.add(request)
	return !repeated
}

// loadFailure returns why the load that this reader asked for has failed, if it has.
func (rd *Reader) loadFailure(n need, b *session.Binding, catalog *demand.Catalog) error {
	subset, _ := catalog.Find(n.key)
	ticket, stored := n.run.demands.ticket(n.key, rd.held[n].revision, b)
	if rd.held[n].told || !stored || !subset.Fails(ticket) {
		return nil
	}
	if subset.Settled && !rd.impatient { // its stored rows may do, though someone has asked again since
		rd.impatient = true
		rd.Wake()
		return nil
	}
	rd.held[n] = hold{told: true}
	return n.run.failureOf(subset)
}
