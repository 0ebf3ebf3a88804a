package draft

import (
	"bytes"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// A basis is read again under the write lock, so it holds no more than this.
const (
	basisRows  = 64
	basisBytes = 1 << 20
)

// A basis is the stored rows that a mutator has read. While they stand, so do its effects,
// whatever else has been written.
type basis struct {
	rows    []source.Row
	bytes   int
	unknown bool // it has read more than rows by key can tell
}

func (b *basis) add(s *read.Copy, table, key string, value []byte) {
	b.bytes += len(value)
	// That a row is not stored says more once the copy is whole.
	b.unknown = b.unknown || len(b.rows) == basisRows || b.bytes > basisBytes || value == nil && !s.Whole()
	if !b.unknown {
		b.rows = append(b.rows, source.Row{Table: table, Key: key, Value: value})
	}
}

// Moved reports whether the last mutator might do something else if it ran on a generation now.
func (d *Draft) Moved(a admit.Admission) (bool, error) {
	view, err := store.ReadView(a)
	switch now := (Version{a.PhysicalID(), view.Version}); {
	case err != nil, d.Version == Version{}, d.Version == now && !d.Torn:
		return false, err
	case d.basis.unknown, d.Version.PhysicalID != now.PhysicalID:
		return true, nil
	}
	for _, row := range d.basis.rows {
		if value, err := view.Rows.Get(row.Table, row.Key); err != nil || !bytes.Equal(value, row.Value) {
			return true, err
		}
	}
	return false, nil
}
