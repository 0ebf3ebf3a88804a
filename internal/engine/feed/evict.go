package feed

import (
	"cmp"
	"slices"

	"github.com/claimcache/claimcache/internal/storage/demand"
)

// maxIdleSubsets bounds the subsets that nobody demands, however small they are. There may
// be as many as are demanded, because each eviction reads the IDs of all subsets again.
const maxIdleSubsets = 1000

// maxIdleHeld is that bound for a source with holders, whose server follows each subset.
const maxIdleHeld = 100

// A size is what a planner knows of the bytes that the stored rows take. Measuring reads them all.
type size struct {
	bytes int64
	known precision
}

type precision uint8

const (
	unmeasured precision = iota
	atMost               // steps have written since the measurement, perhaps over the same rows
	exactly
)

func (s size) plus(written int64) size {
	if s.known == unmeasured {
		return s
	}
	return size{s.bytes + written, atMost}
}

// nextChore returns what must be done to the stored subsets before the next step, or nil.
func (p *planner) nextChore(at look) action {
	if !p.servesSubsets() {
		return nil
	}
	if p.needsRound(at) {
		return beginRound{}
	}
	if lost := settledAmong(at, p.refused); len(lost) > 0 {
		return drop{lost}
	}
	if chore := p.makeRoom(at); chore != nil {
		return chore
	}
	var chore evict
	if len(p.queue.idle) > 0 && !p.releasing {
		if p.size.known == unmeasured || p.size.known == atMost && p.size.bytes > p.subsetBytes {
			return measure{}
		}
		chore.settled = p.victims(at)
	}
	for _, usage := range oldestFirst(at, p.queue.abandoned) {
		chore.unsettled = append(chore.unsettled, usage.ID)
	}
	if len(chore.settled)+len(chore.unsettled) == 0 {
		return nil
	}
	return chore
}

// A crowding is what the server last had no room for.
type crowding uint8

const (
	roomy         crowding = iota
	noRoomForLoad          // one more subset
	noRoomForPull          // the stored subsets
)

// makeRoom returns what to give up because the server is full, or nil. Its limit is unknown, so the
// oldest quarter of the idle subsets goes each time. A subset in use never yields to a newer one.
func (p *planner) makeRoom(at look) action {
	if p.crowding == roomy {
		return nil
	}
	if idle := oldestFirst(at, p.queue.idle); len(idle) > 0 {
		var chore evict
		for _, usage := range idle[:(len(idle)+3)/4] {
			chore.settled = append(chore.settled, usage.ID)
		}
		return chore
	}
	if id, found := newestSettled(at); found && p.crowding == noRoomForPull {
		return drop{[]int64{id}}
	}
	return nil
}

func newestSettled(at look) (id int64, found bool) {
	for s := range at.catalog.Since(0) {
		if s.Settled {
			id, found = max(id, s.ID), true
		}
	}
	return id, found
}

func settledAmong(at look, keys []demand.Key) (ids []int64) {
	for _, key := range keys {
		if s, _ := at.catalog.Find(key); s.Settled {
			ids = append(ids, s.ID)
		}
	}
	return ids
}

// victims picks the idle subsets to evict, oldest first. It makes some room beyond the
// bound, so that one eviction serves many loads.
func (p *planner) victims(at look) (ids []int64) {
	bytes, count := p.size.bytes, len(p.queue.idle)
	most := max(maxIdleSubsets, len(p.queue.tasks)-count)
	share := 4
	switch {
	case p.info.IdleSubsets > 0:
		// The server may answer the next load with a delete for each row that has gone.
		most, share = p.info.IdleSubsets, 20
	case p.info.Holders:
		most = maxIdleHeld
	}
	if bytes <= p.subsetBytes && count <= most {
		return nil
	}
	for _, usage := range oldestFirst(at, p.queue.idle) {
		if bytes <= p.subsetBytes-p.subsetBytes/10 && count <= most-most/share {
			break
		}
		ids = append(ids, usage.ID)
		bytes -= usage.Bytes
		count--
	}
	return ids
}

// oldestFirst returns the usage of those subsets that no mutation awaits, least recently used first.
func oldestFirst(at look, keys map[demand.Key]bool) (all []demand.Usage) {
	for key := range keys {
		if s, _ := at.catalog.Find(key); !at.demands(s) {
			all = append(all, s.Usage)
		}
	}
	slices.SortFunc(all, func(a, b demand.Usage) int { return cmp.Or(a.UsedAt.Compare(b.UsedAt.Time), cmp.Compare(a.ID, b.ID)) })
	return all
}

func (e evict) ids() []int64 { return slices.Concat(e.unsettled, e.settled) }

// released takes note that settled subsets are gone, and that their rows took so many bytes. A
// source with holders deletes the rows itself, in its next pull.
func (p *planner) released(bytes int64) {
	p.crowding, p.refused = roomy, nil
	p.size = p.size.plus(-bytes)
	if p.info.Holders {
		p.releasing, p.size = true, size{}
	}
}
