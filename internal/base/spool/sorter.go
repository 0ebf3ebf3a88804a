package spool

import (
	"bufio"
	"bytes"
	"cmp"
	"container/heap"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"slices"
)

const (
	// runBytes is how much a sorter keeps in memory.
	runBytes = 4 << 20
	// mergeBytes is shared among the read buffers of a sorter's runs.
	mergeBytes = 4 << 20
)

// A Sorter gives rows back by key, and those with equal keys as they came. The zero value is
// empty. It is for one goroutine, and must be closed.
type Sorter struct {
	// Unbounded keeps every row in memory. Otherwise what outgrows a buffer goes to a [Spool], as
	// one more sorted run.
	Unbounded bool
	// Spare is as for a [Spool].
	Spare string

	keyed   bool   // some row has a key
	tail    []byte // records: a key and a row, each after its length
	entries []entry
	file    Spool
	runs    []int64 // where each ends in file
}

// An entry finds a record in the tail. Most comparisons need only its key's first bytes.
type entry struct {
	prefix uint64
	start  int
}

// Close drops the rows, and leaves the sorter empty.
func (s *Sorter) Close() {
	s.file.Close()
	s.runs, s.tail, s.entries = nil, s.tail[:0], s.entries[:0]
}

// Add copies a row and its key.
func (s *Sorter) Add(sortKey, row []byte) error {
	var prefix [8]byte
	if copy(prefix[:], sortKey) > 0 {
		s.keyed = true
	}
	s.entries = append(s.entries, entry{binary.BigEndian.Uint64(prefix[:]), len(s.tail)})
	if need := len(sortKey) + len(row) + 2*binary.MaxVarintLen32; cap(s.tail)-len(s.tail) < need {
		// The buffer at least doubles, since append would grow it in smaller steps and copy more.
		s.tail = slices.Grow(s.tail, max(need, len(s.tail), 4<<10))
	}
	s.tail = append(binary.AppendUvarint(s.tail, uint64(len(sortKey))), sortKey...)
	s.tail = append(binary.AppendUvarint(s.tail, uint64(len(row))), row...)
	if s.Unbounded || len(s.tail) < runBytes {
		return nil
	}
	return s.spill()
}

func field(record []byte) (value, rest []byte) {
	size, n := binary.Uvarint(record)
	return record[n:][:size], record[n:][size:]
}

func (s *Sorter) sort() {
	if !s.keyed {
		return
	}
	slices.SortFunc(s.entries, func(a, b entry) int {
		if a.prefix != b.prefix {
			return cmp.Compare(a.prefix, b.prefix)
		}
		first, _ := field(s.tail[a.start:])
		second, _ := field(s.tail[b.start:])
		return cmp.Or(bytes.Compare(first, second), a.start-b.start)
	})
}

// Len returns the number of rows in memory.
func (s *Sorter) Len() int { return len(s.entries) }

// Rows yields the rows in memory.
func (s *Sorter) Rows() iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		s.sort()
		for i, e := range s.entries {
			_, rest := field(s.tail[e.start:])
			if row, _ := field(rest); !yield(i, row) {
				return
			}
		}
	}
}

func (s *Sorter) spill() error {
	if s.runs == nil {
		s.runs, s.file.Spare = []int64{0}, s.Spare
	}
	s.sort()
	for _, e := range s.entries {
		_, rest := field(s.tail[e.start:])
		_, rest = field(rest)
		if _, err := s.file.Write(s.tail[e.start : len(s.tail)-len(rest)]); err != nil {
			return err
		}
	}
	s.runs = append(s.runs, s.file.Size())
	s.tail, s.entries = s.tail[:0], s.entries[:0]
	return nil
}

// Finish ends the adding. After it, nothing more is written to a file.
func (s *Sorter) Finish() error {
	if s.runs == nil || s.tail == nil {
		return nil
	}
	if err := s.spill(); err != nil {
		return err
	}
	s.tail, s.entries = nil, nil
	return nil
}

// Each ends the adding, and calls fn with every key and row in order. They are valid until it returns.
func (s *Sorter) Each(fn func(key, row []byte) error) error {
	if err := s.Finish(); err != nil {
		return err
	}
	s.sort()
	for _, e := range s.entries {
		key, rest := field(s.tail[e.start:])
		row, _ := field(rest)
		if err := fn(key, row); err != nil {
			return err
		}
	}
	var heads merge
	for i := 1; i < len(s.runs); i++ {
		section := io.NewSectionReader(&s.file, s.runs[i-1], s.runs[i]-s.runs[i-1])
		r := &run{number: i, from: bufio.NewReaderSize(section, min(64<<10, max(4<<10, mergeBytes/len(s.runs))))}
		if err := readField(r.from, &r.key); err == nil {
			heap.Push(&heads, r)
		} else if !errors.Is(err, io.EOF) {
			return err
		}
	}
	return heads.drain(fn)
}

// A run is one sorted stretch of the file, as it is being merged. It has read its next key, but not that
// key's row, which may be large.
type run struct {
	number int
	from   *bufio.Reader
	key    []byte
}

func readField(from *bufio.Reader, into *[]byte) error {
	size, err := binary.ReadUvarint(from)
	if err == nil {
		*into = slices.Grow((*into)[:0], int(size))[:size]
		_, err = io.ReadFull(from, *into)
	}
	return err
}

// A merge is a heap of runs.
type merge []*run

func (m merge) Len() int      { return len(m) }
func (m merge) Swap(i, j int) { m[i], m[j] = m[j], m[i] }
func (m merge) Less(i, j int) bool {
	return cmp.Or(bytes.Compare(m[i].key, m[j].key), m[i].number-m[j].number) < 0
}
func (m *merge) Push(r any) { *m = append(*m, r.(*run)) }
func (m *merge) Pop() any   { *m = (*m)[:len(*m)-1]; return nil }

func (m merge) drain(fn func(key, row []byte) error) error {
	var row []byte
	for len(m) > 0 {
		if err := readField(m[0].from, &row); err != nil {
			return err
		}
		if err := fn(m[0].key, row); err != nil {
			return err
		}
		switch err := readField(m[0].from, &m[0].key); {
		case err == nil:
			heap.Fix(&m, 0)
		case errors.Is(err, io.EOF):
			heap.Pop(&m)
		default:
			return err
		}
	}
	return nil
}
