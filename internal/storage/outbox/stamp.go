package outbox

import (
	"slices"

	"github.com/claimcache/claimcache/internal/base/change"
)

// A Stamp stands for all that an app is told of an outbox's mutations: while it stays the same, so
// do [Box.List], [Box.Touched] and [Box.InUse]. Reading it costs the same however many there are.
type Stamp struct {
	id       int64
	revision int64 // triggers raise it with each change to a mutation
	set      int64 // the set of effects that Touched reads
	server   string
	inUse    bool
}

// Stamp returns the outbox's stamp.
func (b Box) Stamp() (Stamp, error) {
	var revision int64
	if _, err := b.tx.Get(&revision, `SELECT revision FROM outboxes WHERE id = ?`, b.ID); err != nil {
		return Stamp{}, err
	}
	set, err := b.completeSet("")
	if err != nil {
		return Stamp{}, err
	}
	inUse, err := b.InUse()
	return Stamp{b.ID, revision, set, b.Server, inUse}, err
}

// reviseFor changes the stamp if a mutation's new effects are on other rows than its old ones.
// Most rebases change only values, and those must not have a watcher list the outbox again.
func (b Box) reviseFor(before, after []change.Checked) error {
	if slices.EqualFunc(before, after, func(x, y change.Checked) bool { return x.Table == y.Table && x.Key == y.Key }) {
		return nil
	}
	_, err := b.tx.Exec(`UPDATE outboxes SET revision = revision + 1 WHERE id = ?`, b.ID)
	return err
}
