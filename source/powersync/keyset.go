package powersync

import "hash/maphash"

// A keySet has a word for each operation that is expected, up to 4 MiB. That tells nearly all of a
// million rows to be new, and most of ten million.
const (
	keySetWords = 1 << 19
	// usualOperations stands in for the count that a service has not given.
	usualOperations = 1 << 18
)

// A keySet is a Bloom filter, which spares a first load most of its lookups.
type keySet struct {
	expected float64 // operations; it counts only until the first row is added

	seed  maphash.Seed
	words []uint64
	bits  int // that each row sets in its word
}

// add reports whether the row may have been added before.
func (s *keySet) add(table, key string) (known bool) {
	if s.words == nil {
		s.allocate()
	}
	hash := maphash.Comparable(s.seed, [2]string{table, key})
	var mask uint64
	for range s.bits {
		mask |= 1 << (hash % 64)
		hash /= 64
	}
	word := &s.words[hash%uint64(len(s.words))]
	known = *word&mask == mask
	*word |= mask
	return known
}

func (s *keySet) allocate() {
	if s.expected < 1 {
		s.expected = usualOperations
	}
	// A set for a few rows has room to spare, since a later checkpoint may bring more.
	words := min(max(s.expected, 1<<12), keySetWords)
	s.seed, s.words = maphash.MakeSeed(), make([]uint64, int(words))
	s.bits = int(min(max(32*words/s.expected, 2), 6)) // a crowded filter errs least with few
}
