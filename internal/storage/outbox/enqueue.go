package outbox

import (
	"cmp"
	"crypto/rand"
	"fmt"

	"github.com/claimcache/claimcache/internal/base/change"
	"github.com/claimcache/claimcache/internal/base/wall"
)

// A Trial is one run of a mutator: what it read, and what it wrote.
type Trial struct {
	// On names the generation that it ran on, if that still shows what it read. In any other,
	// a mutation that reads is stale from the start.
	On      string
	Reads   []Read
	Effects []change.Checked
}

// CheckRoom fails with [ErrFull] if the outbox has as many mutations as limit.
func (b Box) CheckRoom(limit int) error {
	var size int
	if _, err := b.tx.Scan([]any{&size}, `SELECT coalesce(sum(n), 0) FROM tallies WHERE outbox = ? AND NOT void AND +`+kept, b.ID); err != nil {
		return err
	}
	if size >= limit {
		return fmt.Errorf("%w (its limit is %d mutations)", ErrFull, limit)
	}
	return nil
}

// Enqueue stores a mutation under its author's next number, and shows its effects in every
// generation. Of m it takes the name, arguments, schema version, Reads and any key.
func (b Box) Enqueue(by *Author, m Mutation, t Trial) (id int64, err error) {
	m.Client, m.Number, err = by.next(b)
	if err != nil {
		return 0, err
	}
	_, err = b.tx.Scan([]any{&id}, `INSERT INTO mutations (outbox, client, number, reads, created_at, schema_version, key, name, args)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id`,
		b.ID, m.Client, m.Number, m.Reads, wall.At(b.now), m.SchemaVersion, cmp.Or(m.Key, rand.Text()), m.Name, m.Args)
	if err != nil {
		return 0, err
	}
	return id, b.eachViewer(func(v viewer) (err error) {
		switch {
		case m.Reads && v.PhysicalID == t.On:
			err = v.addReads(id, t.Reads)
		case m.Reads:
			err = v.markStale(`?2`, id)
		}
		if err == nil {
			err = v.addEffects(id, t.Effects)
		}
		if err != nil {
			return err
		}
		return v.showLast(t.Effects)
	})
}
