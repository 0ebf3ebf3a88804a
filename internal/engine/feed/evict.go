package feed

import (
	"cmp"
	"slices"

	"github.com/claimcache/claimcache/internal/storage/demand"
)

// maxIdleSubsets bounds the subsets that nobody demands, however small they are. There may
// be as many as are demanded, so that an eviction always frees a fair share of what it reads.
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
	if p.info.Refetch && at.Asked > max(at.Served, p.invalidated) {
		return invalidate{}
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

// victims picks the idle subsets to evict, oldest first. It makes some room beyond the
// bound, because each eviction reads every stored row.
func (p *planner) victims(at look) (ids []int64) {
	bytes, count := p.size.bytes, len(p.queue.idle)
	most := max(maxIdleSubsets, len(p.queue.tasks)-count)
	if p.info.Holders {
		most = maxIdleHeld
	}
	if bytes <= p.subsetBytes && count <= most {
		return nil
	}
	for _, usage := range oldestFirst(at, p.queue.idle) {
		if bytes <= p.subsetBytes-p.subsetBytes/10 && count <= most-most/4 {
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

// evicted takes note of an eviction. A source with holders deletes the rows itself, in its next pull.
func (p *planner) evicted(e evict) {
	for _, id := range e.ids() {
		delete(p.loadBackoff, id)
	}
	if len(e.settled) > 0 {
		p.size = size{}
		p.releasing = p.info.Holders
	}
}
