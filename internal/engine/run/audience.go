package run

import (
	"sync"

	"github.com/tidwall/btree"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/notice"
)

// An audience is a run's live queries. A commit wakes those that its rows concern, and
// costs the others nothing: one that rests has passed every commit that did not rouse it.
type audience struct {
	mu      sync.Mutex
	offered position // of the last commit

	all         set[*listener]
	confirmed   set[*listener] // rows that show pending mutations tell them nothing
	provisional set[*listener] // any commit may concern them

	interests map[int64]*Interest
	lastID    int64
	filters   match.Index[int64]
	holdings  *btree.BTreeG[holding]
}

type position struct {
	physicalID string
	version    int64
}

// A listener is a live query's reader, in one run's audience.
type listener struct {
	reader  *Reader
	at      position // its result is right up to here
	resting bool
}

func (au *audience) join(l *listener, live Live) {
	au.mu.Lock()
	defer au.mu.Unlock()
	if au.all.add(l); live.Confirmed {
		au.confirmed.add(l)
	}
}

func (au *audience) leave(l *listener) {
	au.mu.Lock()
	defer au.mu.Unlock()
	delete(au.all, l)
	delete(au.confirmed, l)
	delete(au.provisional, l)
}

func (au *audience) empty() bool {
	au.mu.Lock()
	defer au.mu.Unlock()
	return len(au.all) == 0
}

// rest begins a listener's rest, unless it has already missed a commit.
func (au *audience) rest(l *listener, at position, provisional bool) {
	au.mu.Lock()
	defer au.mu.Unlock()
	l.at, l.resting = at, !au.past(at)
	if !l.resting {
		l.reader.Wake()
	} else if provisional {
		au.provisional.add(l)
	}
}

func (au *audience) past(p position) bool {
	return au.offered.physicalID == p.physicalID && au.offered.version > p.version
}

// resume ends a listener's rest, and returns the last version that it has passed.
func (au *audience) resume(l *listener) int64 {
	au.mu.Lock()
	defer au.mu.Unlock()
	au.endRest(l)
	return l.at.version
}

func (au *audience) endRest(l *listener) {
	if l.resting && au.past(l.at) {
		l.at = au.offered
	}
	l.resting = false
	delete(au.provisional, l)
}

// rouse wakes a listener, unless it has read up to a position already.
func (au *audience) rouse(l *listener, to position) {
	if !l.resting || l.at.physicalID != to.physicalID || l.at.version < to.version {
		au.endRest(l)
		l.reader.Wake()
	}
}

func (au *audience) rouseAll(those set[*listener], to position) {
	for l := range those {
		au.rouse(l, to)
	}
}

// offer wakes the live queries that a commit may affect. Its rows may be newer than it is,
// and are nil if they are not known.
func (au *audience) offer(n notice.Notice, rows read.Changed, overlaid bool) {
	au.mu.Lock()
	defer au.mu.Unlock()
	at := position{n.PhysicalID, n.Version}
	defer func() { au.offered = at }()
	if rows == nil || n.Keys == nil {
		au.rouseAll(au.all, at)
		return
	}
	if before := (position{n.PhysicalID, n.Version - 1}); before != au.offered { // the run has taken another claim
		au.rouseAll(au.all, before)
	}
	if au.rouseAll(au.provisional, at); overlaid {
		au.rouseAll(au.confirmed, at)
	}
	for table, keys := range n.Keys {
		for _, key := range keys {
			au.offerRow(table, rows[table][key], at)
		}
	}
}

func (au *audience) offerRow(table string, row *match.Row, at position) {
	if len(au.interests) == 0 {
		return
	}
	au.holdings.Ascend(holding{key: row.Key}, func(h holding) bool {
		if in := au.interests[h.interest]; h.key == row.Key && in.table == table {
			au.rouse(in.listener, at)
		}
		return h.key == row.Key
	})
	if row.Value == nil {
		return
	}
	for id := range au.filters.Selecting(table, row) {
		if in := au.interests[id]; in.matcher.Matches(row) && (!in.listener.resting || in.takes(row)) {
			au.rouse(in.listener, at)
		}
	}
}
