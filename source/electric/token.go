package electric

import (
	"slices"

	"github.com/claimcache/claimcache/internal/remote/fetch"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// The offsets that name no place in a log.
const (
	fromStart = "-1"
	fromNow   = "now"
)

// A token is all that is known of a shape's log between two steps.
type token struct {
	Handle string `json:"handle"`
	Offset string `json:"offset"`
	Cursor string `json:"cursor,omitempty"`
	Schema string `json:"schema"` // the header, which live responses lack
	// Spelling is the [pg.Schema.Spelling] of the stored rows.
	Spelling string `json:"spelling,omitempty"`

	// Tagged says that the shape has shown a subquery, which a proxy may have added.
	Tagged bool `json:"tagged,omitempty"`

	UpToDate bool `json:"up_to_date,omitempty"` // so the next request may be live
	// Distrust lasts from a server going backwards until the next up-to-date. Caches
	// may hold chunks of the old log under the same handle.
	Distrust bool `json:"distrust,omitempty"`

	// Base is the snapshot that the rows began with: the shape's, or the first subset's.
	Base *wire.Snapshot `json:"base,omitempty"`
	// Last is the transaction that the log delivered last.
	Last uint64 `json:"last,omitempty"`
	// Ahead lists the latest snapshots of subsets that the log may not have reached.
	Ahead []wire.Snapshot `json:"ahead,omitempty"`
	// Answers lists the latest subsets that were read at those snapshots.
	Answers []answer `json:"answers,omitempty"`
	// Forgotten is above every transaction that is held by an answer for which there was no room.
	Forgotten uint64 `json:"forgotten,omitempty"`
	// Floor is a snapshot that every row holds, and that the log may not have reached.
	Floor *wire.Snapshot `json:"floor,omitempty"`

	// Reported says that a pull's result has had Base. Unreported lists the
	// transactions since the last result.
	Reported   bool     `json:"reported,omitempty"`
	Unreported []uint64 `json:"unreported,omitempty"`
}

func parseToken(text []byte) (token, error) {
	t, err := fetch.DecodeToken[token](text)
	if err == nil {
		_, err = wire.ParseOffset(t.Offset)
	}
	if err != nil || t.Handle == "" {
		return token{}, fetch.ErrToken
	}
	return t, nil
}

func (t token) encode() []byte { return fetch.EncodeToken(t) }

// placed reports whether t is at a place in a log.
func (t *token) placed() bool { return t.Offset != fromStart && t.Offset != fromNow }

// noteTags looks for the signs of a subquery in a message.
func (t *token) noteTags(m *wire.Message) {
	t.Tagged = t.Tagged || len(m.Tags)+len(m.Patterns) > 0
}

// lsn returns where the log's last commit is in Postgres's own log, or 0.
func (t *token) lsn() wire.Number {
	offset, err := wire.ParseOffset(t.Offset)
	if err != nil {
		return 0
	}
	return wire.Number(offset[0])
}

// snapshotAt returns the snapshot that has a mark, if it is among those ahead of the log.
func (t *token) snapshotAt(m mark) (wire.Snapshot, bool) {
	i := slices.IndexFunc(t.Ahead, func(ahead wire.Snapshot) bool { return markOf(ahead) == m })
	if i < 0 {
		return wire.Snapshot{}, false
	}
	return t.Ahead[i], true
}

// snapshotOf returns the snapshot that a row came from, unless the log has reached every snapshot.
func (t *token) snapshotOf(row rowMeta) (wire.Snapshot, bool) {
	if listed, found := t.snapshotAt(row.Snapshot); found {
		return listed, true
	}
	own := wire.Snapshot{Max: wire.Number(row.Snapshot[0]), InProgress: row.InProgress}
	return own, len(t.Ahead) > 0 && own.Max != 0 && markOf(own) == row.Snapshot
}

// trim forgets the oldest snapshots and answers, past [maxAhead] of each.
func (t *token) trim() {
	t.Ahead = newest(t.Ahead, maxAhead)
	for len(t.Answers) > 0 {
		oldest := t.Answers[0].Snapshot
		if _, listed := t.snapshotAt(oldest); listed && len(t.Answers) <= maxAhead {
			return
		}
		t.Answers, t.Forgotten = t.Answers[1:], max(t.Forgotten, oldest[0])
	}
}

// The most transactions that a result and a checkpoint list. The oldest go first,
// since nobody is likely to be waiting for them still.
const (
	maxReported   = 1 << 16
	maxCheckpoint = 1 << 10
)

// saw records a transaction that the log delivered, given its 32-bit ID.
func (t *token) saw(short uint64) {
	near := t.Last
	if t.Base != nil { // until there was one, Last had only its 32 bits
		near = max(near, uint64(t.Base.Max))
	}
	id := short
	if near != 0 {
		id = wire.Widen(short, near)
	}
	if id == t.Last {
		return
	}
	if len(t.Unreported) == 2*maxReported {
		t.Unreported = append(t.Unreported[:0], newest(t.Unreported, maxReported)...)
	}
	t.Last, t.Unreported = id, append(t.Unreported, id)
}

func newest[T any](list []T, n int) []T { return list[max(len(list)-n, 0):] }

// checkpoint returns the token from which a load that was cut short goes on.
func (t token) checkpoint() []byte {
	t.Unreported = newest(t.Unreported, maxCheckpoint)
	return t.encode()
}

// result ends a pull at t.
func (t token) result() source.Result {
	result := source.Result{Transactions: newest(t.Unreported, maxReported)}
	if t.Base != nil && !t.Reported {
		result.Horizon = horizonOf(*t.Base)
	}
	t.Reported, t.Unreported = t.Base != nil, nil
	result.Token = t.encode()
	return result
}

func horizonOf(snapshot wire.Snapshot) *source.Horizon {
	h := &source.Horizon{Min: uint64(snapshot.Min), Max: uint64(snapshot.Max)}
	for _, id := range snapshot.InProgress {
		h.InProgress = append(h.InProgress, uint64(id))
	}
	return h
}
