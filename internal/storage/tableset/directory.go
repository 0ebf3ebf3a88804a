package tableset

import (
	"hash/maphash"
	"sync"
)

const (
	// tailRows is about the most rows that a directory finds exactly, in 10 MiB. Each further
	// tail costs a load one more pass over its indexes.
	tailRows   = 1 << 20
	firstSlots = tailRows * 5 / 4 >> 12
	// filterWords is the size of the filter for the rows before those, which is 8 MiB.
	filterWords = 1 << 20
)

// A Directory finds the rows of a hidden set by key, in memory. It may offer a row that is not
// the one, or is not there, so it stays right when a transaction rolls back. But it must be told
// of every row that is added, so it serves one writer. It is safe for concurrent use.
type Directory struct {
	seed maphash.Seed

	mu      sync.Mutex
	slots   []slot // a hash table with linear probing, of the tail and perhaps more
	used    int
	earlier []uint64 // a Bloom filter of the other rows, which all have entries; nil if there are none
}

// A slot is the hash of a row's name and then its number, or 0.
type slot uint64

const mostHiddenNumber = 1<<32 - 1

func (s slot) hash() uint32  { return uint32(s >> 32) }
func (s slot) number() int64 { return int64(s & mostHiddenNumber) }

// ReadDirectory makes the directory of a hidden set. It reads the name of every row.
func (s Set) ReadDirectory() (*Directory, error) {
	d := &Directory{seed: maphash.MakeSeed(), slots: make([]slot, firstSlots)}
	return d, s.Keys(func(number int64, table, key string) error {
		if d.Crowded() && (s.Tail == 0 || number <= s.Tail) {
			d.Thin()
		}
		d.add(table, key, number)
		return nil
	})
}

func (d *Directory) hash(table, key string) uint32 {
	return uint32(maphash.Comparable(d.seed, [2]string{table, key}))
}

// home returns the slot at which the search for a hash begins.
func (d *Directory) home(hash uint32) int { return int(uint64(hash) * uint64(len(d.slots)) >> 32) }

func (d *Directory) following(i int) int {
	if i+1 == len(d.slots) {
		return 0
	}
	return i + 1
}

func (d *Directory) add(table, key string, number int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.used >= len(d.slots)/10*9 {
		old := d.slots
		d.slots, d.used = make([]slot, 2*len(old)), 0
		for _, s := range old {
			if s != 0 {
				d.place(s)
			}
		}
	}
	d.place(slot(d.hash(table, key))<<32 | slot(number))
}

func (d *Directory) place(s slot) {
	i := d.home(s.hash())
	for d.slots[i] != 0 {
		i = d.following(i)
	}
	d.slots[i] = s
	d.used++
}

// find returns the numbers that a row may have, and whether it may be among those with entries instead.
func (d *Directory) find(table, key string) (numbers []int64, indexed bool) {
	hash := d.hash(table, key)
	d.mu.Lock()
	defer d.mu.Unlock()
	for i := d.home(hash); d.slots[i] != 0; i = d.following(i) {
		if d.slots[i].hash() == hash {
			numbers = append(numbers, d.slots[i].number())
		}
	}
	word, mask := filterBits(hash)
	return numbers, d.earlier != nil && d.earlier[word]&mask == mask
}

func filterBits(hash uint32) (word uint32, mask uint64) {
	return hash >> 12, 1<<(hash&63) | 1<<(hash>>6&63)
}

// Lacks reports whether the set surely has no row under (table, key).
func (d *Directory) Lacks(table, key string) bool {
	numbers, indexed := d.find(table, key)
	return numbers == nil && !indexed
}

// Crowded reports whether the tail should now be indexed, so that the directory can be thinned.
func (d *Directory) Crowded() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.used >= tailRows
}

// Thin forgets the number of every row. The set must have no tail.
func (d *Directory) Thin() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.earlier == nil {
		d.earlier = make([]uint64, filterWords)
	}
	for _, s := range d.slots {
		if s != 0 {
			word, mask := filterBits(s.hash())
			d.earlier[word] |= mask
		}
	}
	clear(d.slots)
	d.used = 0
}
