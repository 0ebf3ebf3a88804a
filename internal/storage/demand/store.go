package demand

import (
	"encoding/json"

	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
)

// Add stores the admitted claim's demand for a subset, and the subset if it is new.
// It asks for a load if again is set or the last one failed, unless one is already
// on its way. It returns the ticket that the next load answers.
func Add(a admit.Admission, key Key, again bool) (ticket Ticket, err error) {
	if err := store.ReviseSubsets(a, false); err != nil {
		return Ticket{}, err
	}
	_, err = a.Scan([]any{&ticket.subset, &ticket.number}, `INSERT INTO subsets (physical_id, query, used_at, rev) VALUES (?1, ?2, ?3, `+revision+`)
		ON CONFLICT DO UPDATE SET rev = excluded.rev, used_at = ?3, asked = asked + iif(asked > served, failed = asked, ?4)
		RETURNING id, asked`, a.PhysicalID(), key, wall.At(a.Now()), again)
	if err != nil {
		return Ticket{}, err
	}
	_, err = a.Exec(`INSERT OR IGNORE INTO demands VALUES (?, ?)`, ticket.subset, a.ClaimID())
	return ticket, err
}

// Remove deletes the admitted claim's demand for a subset, if it has one, and marks
// the subset as just used. The subset stays.
func Remove(a admit.Admission, key Key) error {
	if err := update(a, `used_at = ?2`, `query = ?3`, wall.At(a.Now()), key); err != nil {
		return err
	}
	_, err := a.Exec(`DELETE FROM demands WHERE claim = ? AND subset = (SELECT id FROM subsets WHERE physical_id = ? AND query = ?)`,
		a.ClaimID(), a.PhysicalID(), key)
	return err
}

// RemoveAll deletes every demand of the admitted claim.
func RemoveAll(a admit.Admission) error {
	if err := update(a, `used_at = ?2`, `id IN (SELECT subset FROM demands WHERE claim = ?3)`, wall.At(a.Now()), a.ClaimID()); err != nil {
		return err
	}
	_, err := a.Exec(`DELETE FROM demands WHERE claim = ?`, a.ClaimID())
	return err
}

// Invalidate asks for subsets to be loaded again when they are next demanded. A load
// that has already begun does not count.
func Invalidate(a admit.Admission, ids []int64) error {
	return update(a, `asked = asked + 1, invalidated = asked + 1`, listed, list(ids))
}

// A Load is a subset whose rows are being committed.
type Load struct {
	Subset Subset // as the load began, but with its new Boundary and Bytes
	Token  []byte // that a progressive source must pass before its swap
}

// Settle records a load, unless the subset has been deleted meanwhile.
func Settle(w store.Writer, l Load) error {
	a := w.Admission()
	var boundary *string
	if l.Subset.Boundary != nil {
		boundary = new(text(l.Subset.Boundary))
	}
	return update(a, `served = ?2, loaded_at = ?3, boundary = ?4, bytes = ?5, token = ?6, failed = 0, failure = ''`, `id = ?7`,
		l.Subset.Asked, wall.At(a.Now()), boundary, l.Subset.Bytes, l.Token, l.Subset.ID)
}

// Tokens returns the token of each settled subset.
func Tokens(a admit.Admission) (tokens [][]byte, err error) {
	err = a.Select(&tokens, `SELECT token FROM subsets WHERE physical_id = ? AND loaded_at NOTNULL`, a.PhysicalID())
	return tokens, err
}

// Fail records why a load of s failed. refused says that s is at fault, and not the source.
func Fail(w store.Writer, s Subset, reason string, refused bool) error {
	return update(w.Admission(), `failed = ?2, failure = ?3, refused = ?4`, `id = ?5`, s.Asked, reason, refused, s.ID)
}

// Unsettle records that no subset's rows are there any more. Those that are demanded
// will be loaded again, and the rest are forgotten.
func Unsettle(w store.Writer) error {
	a := w.Admission()
	if err := forget(a, idle); err != nil {
		return err
	}
	return update(a, unsettled, `true`)
}

// Drop is [Unsettle] for some subsets.
func Drop(w store.Writer, ids []int64) error {
	if err := Forget(w, ids); err != nil {
		return err
	}
	return update(w.Admission(), unsettled, listed, list(ids))
}

// Clear forgets every subset and demand, once the whole set is there.
func Clear(w store.Writer) error {
	return forget(w.Admission(), `true`)
}

// Forget deletes those of the subsets that are still not demanded.
func Forget(w store.Writer, ids []int64) error {
	return forget(w.Admission(), listed+` AND `+idle, list(ids))
}

const (
	unsettled = `served = 0, loaded_at = NULL, boundary = NULL`
	idle      = `NOT EXISTS (SELECT 1 FROM demands WHERE subset = id)`
	listed    = `id IN (SELECT value FROM json_each(?2))`
	revision  = `(SELECT subsets_rev FROM positions WHERE physical_id = ?1)`
)

func list(ids []int64) string { return text(append([]int64{}, ids...)) }

func text[T []int64 | *query.Position](v T) string {
	text, _ := json.Marshal(v) // both always marshal
	return string(text)
}

// update changes subsets in a new revision. args are the parameters from ?2 on.
func update(a admit.Admission, set, where string, args ...any) error {
	return revise(a, false, `UPDATE subsets SET rev = `+revision+`, `+set+` WHERE physical_id = ?1 AND `+where, args)
}

// forget deletes subsets in a new revision. args are the parameters from ?2 on.
func forget(a admit.Admission, where string, args ...any) error {
	return revise(a, true, `DELETE FROM subsets WHERE physical_id = ?1 AND `+where, args)
}

func revise(a admit.Admission, forgets bool, statement string, args []any) error {
	if err := store.ReviseSubsets(a, forgets); err != nil {
		return err
	}
	_, err := a.Exec(statement, append([]any{a.PhysicalID()}, args...)...)
	return err
}
