package draft

import (
	"bytes"

	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/source"
)

// The inputs are read again under the write lock, so they hold no more than this.
const (
	maxInputRows  = 64
	maxInputBytes = 1 << 20
)

// inputs are the stored rows that a mutator has read. While they stand, so do its effects,
// whatever else has been written.
type inputs struct {
	rows    []source.Row
	bytes   int
	unknown bool // it has read more than rows by key can tell
}

func (in *inputs) add(s *read.Copy, table, key string, value []byte) {
	in.bytes += len(value)
	// That a row is not stored says more once the copy is whole.
	in.unknown = in.unknown || len(in.rows) == maxInputRows || in.bytes > maxInputBytes || value == nil && !s.Whole()
	if !in.unknown {
		in.rows = append(in.rows, source.Row{Table: table, Key: key, Value: value})
	}
}

// Moved reports whether the last mutator might do something else if it ran on a generation now.
func (d *Draft) Moved(a admit.Admission) (bool, error) {
	view, err := store.ReadView(a)
	switch now := (Version{a.PhysicalID(), view.Version}); {
	case err != nil, d.Version == Version{}, d.Version == now && !d.Torn:
		return false, err
	case d.inputs.unknown, d.Version.PhysicalID != now.PhysicalID:
		return true, nil
	}
	for _, row := range d.inputs.rows {
		if value, err := view.Rows.Get(row.Table, row.Key); err != nil || !bytes.Equal(value, row.Value) {
			return true, err
		}
	}
	return false, nil
}
