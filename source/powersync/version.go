package powersync

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/claimcache/claimcache/source"
)

var errMeta = fmt.Errorf("%w: a stored row is not one that this powersync adapter wrote", source.ErrIncompatible)

// A version is a row as one bucket has it from one row of the source database.
type version struct {
	holder string
	origin uint64
	op     uint64
	value  []byte
}

func originOf(subkey string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(subkey)) // it cannot fail
	return h.Sum64()
}

// versions are all that a row has. Readers see the latest, and another takes its place if
// that is removed. Their buckets are the row's holders, and the rest is in its Meta: for
// each, the index of its holder, its origin, its operation and the index of its value.
// Value 0 is the row's own, and any other follows its first mention, after its length.
//
// Most rows have one version. Their Meta is only its operation, and its origin in 8 bytes. That
// never begins with 0, as the other form does for a row with one holder.
type versions []version

// fill makes c, which only names a row, the change that leaves it with these versions.
func (all versions) fill(c *source.Change) {
	switch {
	case len(all) == 0:
		c.Op = source.Delete
		return
	case len(all) == 1 && all[0].op != 0:
		c.Value, c.Holders = all[0].value, append(c.Holders, all[0].holder)
		c.Meta = binary.LittleEndian.AppendUint64(binary.AppendUvarint(c.Meta, all[0].op), all[0].origin)
		return
	}
	c.Value = slices.MaxFunc(all, func(a, b version) int { return cmp.Compare(a.op, b.op) }).value
	for _, v := range all {
		c.Holders = append(c.Holders, v.holder)
	}
	slices.Sort(c.Holders)
	c.Holders = slices.Compact(c.Holders)
	values := [][]byte{c.Value}
	for _, v := range all {
		holder, _ := slices.BinarySearch(c.Holders, v.holder)
		value := slices.IndexFunc(values, func(known []byte) bool { return bytes.Equal(known, v.value) })
		fields := []uint64{uint64(holder), v.origin, v.op, uint64(value)}
		if value < 0 {
			fields = append(fields[:3], uint64(len(values)), uint64(len(v.value)))
		}
		for _, n := range fields {
			c.Meta = binary.AppendUvarint(c.Meta, n)
		}
		if value < 0 {
			c.Meta, values = append(c.Meta, v.value...), append(values, v.value)
		}
	}
}

func versionsOf(row source.Row) (all versions, err error) {
	if len(row.Holders) == 1 && len(row.Meta) > 0 && row.Meta[0] != 0 {
		op, size := binary.Uvarint(row.Meta)
		if size <= 0 || len(row.Meta) != size+8 {
			return nil, errMeta
		}
		return versions{{row.Holders[0], binary.LittleEndian.Uint64(row.Meta[size:]), op, row.Value}}, nil
	}
	holders, values := slices.Sorted(slices.Values(row.Holders)), [][]byte{row.Value}
	meta := bytes.NewBuffer(row.Meta)
	number := func() (n uint64) {
		if err == nil {
			n, err = binary.ReadUvarint(meta)
		}
		return n
	}
	for len(all) == 0 || meta.Len() > 0 {
		holder, origin, op, value := number(), number(), number(), number()
		if value == uint64(len(values)) {
			if size := number(); size <= uint64(meta.Len()) {
				values = append(values, meta.Next(int(size)))
			}
		}
		if err != nil || holder >= uint64(len(holders)) || value >= uint64(len(values)) {
			return nil, errMeta
		}
		all = append(all, version{holders[holder], origin, op, values[value]})
	}
	return all, nil
}
