package demand

import (
	"encoding/json"

	"github.com/claimcache/claimcache/claim"
	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/wall"
	"github.com/claimcache/claimcache/query"
)

// Add stores the admitted claim's demand for a subset, and the subset if it is new.
// It asks for a load if again is set or the last one failed, unless one is already
// on its way. It returns the ticket that the next load answers.
func Add(a claim.Admission, key Key, again bool) (ticket int64, err error) {
	created, err := a.Exec(`INSERT INTO subsets (physical_id, query, used_at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING`,
		a.PhysicalID(), key, wall.At(a.Now()))
	if err != nil {
		return 0, err
	}
	asked, err := a.Exec(`UPDATE subsets SET asked = asked + 1
		WHERE physical_id = ? AND query = ? AND iif(asked > served, failed = asked, ?)`, a.PhysicalID(), key, again)
	if err != nil {
		return 0, err
	}
	var s struct{ ID, Asked int64 }
	_, err = a.Get(&s, `UPDATE subsets SET used_at = ? WHERE physical_id = ? AND query = ? RETURNING id, asked`,
		wall.At(a.Now()), a.PhysicalID(), key)
	if err != nil {
		return 0, err
	}
	if _, err := a.Exec(`INSERT OR IGNORE INTO demands VALUES (?, ?)`, s.ID, a.ClaimID()); err != nil {
		return 0, err
	}
	return s.Asked, announce(a, created+asked > 0)
}

// Remove deletes the admitted claim's demand for a subset, if it has one, and marks
// the subset as just used. The subset stays.
func Remove(a claim.Admission, key Key) error {
	var id int64
	found, err := a.Get(&id, `UPDATE subsets SET used_at = ? WHERE physical_id = ? AND query = ? RETURNING id`,
		wall.At(a.Now()), a.PhysicalID(), key)
	if !found {
		return err
	}
	if _, err := a.Exec(`DELETE FROM demands WHERE subset = ? AND claim = ?`, id, a.ClaimID()); err != nil {
		return err
	}
	return announce(a, false)
}

// RemoveAll deletes every demand of the admitted claim.
func RemoveAll(a claim.Admission) error {
	_, err := a.Exec(`DELETE FROM demands WHERE claim = ?`, a.ClaimID())
	return err
}

// Invalidate asks for subsets to be loaded again when they are next demanded. A load
// that has already begun does not count.
func Invalidate(a claim.Admission, ids []int64) error {
	return update(a, `UPDATE subsets SET asked = asked + 1 WHERE physical_id = ? AND id IN `+listed, list(ids))
}

// A Load is a subset whose rows are being committed.
type Load struct {
	Subset        // as the load began, but with its new boundary
	Bytes  int64  // of its rows
	Token  []byte // that a progressive source must pass before its swap
}

// Settle records a load, unless the subset has been deleted meanwhile.
func Settle(w generation.Writer, l Load) error {
	a := w.Admission()
	var boundary *string
	if l.Boundary != nil {
		boundary = new(text(l.Boundary))
	}
	return update(a, `UPDATE subsets SET served = ?2, loaded_at = ?3, boundary = ?4, bytes = ?5, token = ?6, failed = 0, failure = ''
		WHERE physical_id = ?1 AND id = ?7`, l.Asked, wall.At(a.Now()), boundary, l.Bytes, l.Token, l.ID)
}

// Tokens returns the token of each settled subset.
func Tokens(a claim.Admission) (tokens [][]byte, err error) {
	err = a.Select(&tokens, `SELECT token FROM subsets WHERE physical_id = ? AND loaded_at NOTNULL`, a.PhysicalID())
	return tokens, err
}

// Fail records why a load of s failed.
func Fail(w generation.Writer, s Subset, reason string) error {
	return update(w.Admission(), `UPDATE subsets SET failed = ?2, failure = ?3 WHERE physical_id = ?1 AND id = ?4`, s.Asked, reason, s.ID)
}

// Unsettle records that no subset's rows are there any more. Those that are demanded
// will be loaded again, and the rest are forgotten.
func Unsettle(w generation.Writer) error {
	a := w.Admission()
	if _, err := a.Exec(`DELETE FROM subsets WHERE physical_id = ? AND NOT `+demanded, a.PhysicalID()); err != nil {
		return err
	}
	return update(a, `UPDATE subsets SET served = 0, loaded_at = NULL, boundary = NULL WHERE physical_id = ?`)
}

// Clear forgets every subset and demand, once the whole set is there.
func Clear(w generation.Writer) error {
	return update(w.Admission(), `DELETE FROM subsets WHERE physical_id = ?`)
}

// Forget deletes those of the subsets that are still not demanded.
func Forget(w generation.Writer, ids []int64) error {
	return update(w.Admission(), `DELETE FROM subsets WHERE physical_id = ? AND id IN `+listed+` AND NOT `+demanded, list(ids))
}

// Usage is how a subset is being used. It changes too often to be in the catalog.
type Usage struct {
	ID       int64     `db:"id"`
	Demands  int       `db:"demands"`
	LoadedAt wall.Time `db:"loaded_at"`
	UsedAt   wall.Time `db:"used_at"`
	Bytes    int64     `db:"bytes"`
}

// ReadUsage returns the usage of each subset, in the order of the catalog.
func ReadUsage(a claim.Admission) (all []Usage, err error) {
	err = a.Select(&all, `SELECT id, loaded_at, used_at, bytes, (SELECT count(*) FROM demands WHERE subset = id) AS demands
		FROM subsets WHERE physical_id = ? ORDER BY id`, a.PhysicalID())
	return all, err
}

// LoadedAt returns when a subset was last loaded.
func LoadedAt(a claim.Admission, id int64) (t wall.Time, err error) {
	_, err = a.Get(&t, `SELECT loaded_at FROM subsets WHERE id = ?`, id)
	return t, err
}

const (
	demanded = `EXISTS (SELECT 1 FROM demands WHERE subset = id)`
	listed   = `(SELECT value FROM json_each(?))`
)

func list(ids []int64) string { return text(append([]int64{}, ids...)) }

func text[T []int64 | *query.Position](v T) string {
	text, _ := json.Marshal(v) // both always marshal
	return string(text)
}

// update runs a statement whose first parameter is the physical ID, and which changes the catalog.
func update(a claim.Admission, statement string, args ...any) error {
	if _, err := a.Exec(statement, append([]any{a.PhysicalID()}, args...)...); err != nil {
		return err
	}
	return announce(a, true)
}

func announce(a claim.Admission, catalogChanged bool) error {
	_, err := a.Exec(`UPDATE positions SET signal = signal + 1, subsets_rev = subsets_rev + ? WHERE physical_id = ?`,
		catalogChanged, a.PhysicalID())
	return err
}
