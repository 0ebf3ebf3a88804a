package store

import (
	"database/sql/driver"
	"slices"

	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/source"
)

// keptTransactions is how many of the server's transaction IDs a generation remembers.
const keptTransactions = 4096

type storedHorizon source.Horizon

// covers compares on the low 32 bits, as Postgres does: its log has only those.
func (h storedHorizon) covers(id uint32) bool {
	running := slices.ContainsFunc(h.InProgress, func(other uint64) bool { return uint32(other) == id })
	return int32(id-uint32(h.Max)) < 0 && !running
}

func (h storedHorizon) Value() (driver.Value, error) { return jsonText(h) }

func (h *storedHorizon) Scan(src any) error { return scanJSON(src, h) }

func (w Writer) record(ids []uint64) error {
	if len(ids) == 0 {
		return nil
	}
	var last int64
	_, err := w.Rows.a.Get(&last, `SELECT coalesce(max(ordinal), 0) FROM transactions WHERE physical_id = ?`, w.Rows.a.PhysicalID())
	if err != nil {
		return err
	}
	for _, id := range ids[max(0, len(ids)-keptTransactions):] {
		last++
		if _, err := w.Rows.a.Exec(`INSERT INTO transactions SELECT ?1, ?2, ?3, attempted FROM positions WHERE physical_id = ?1`, w.Rows.a.PhysicalID(), last, uint32(id)); err != nil {
			return err
		}
	}
	_, err = w.Rows.a.Exec(`DELETE FROM transactions WHERE physical_id = ? AND ordinal <= ?`, w.Rows.a.PhysicalID(), last-keptTransactions)
	return err
}

// HasTransaction reports whether the visible rows are known to hold the effects of a
// server transaction.
func HasTransaction(a admit.Admission, id uint64) (bool, error) { return hasTransaction(a, id, 0) }

// hasTransaction counts only what has arrived since a mutation was attempted.
func hasTransaction(a access, id uint64, mutation int64) (bool, error) {
	seen, err := a.Get(new(int), `SELECT 1 FROM transactions WHERE physical_id = ? AND id = ? AND attempted >= ?`, a.PhysicalID(), uint32(id), mutation)
	if seen || err != nil {
		return seen, err
	}
	var p struct{ Horizon *storedHorizon }
	_, err = a.Get(&p, `SELECT horizon FROM positions WHERE physical_id = ? AND horizon_attempted >= ?`, a.PhysicalID(), mutation)
	return err == nil && p.Horizon != nil && p.Horizon.covers(uint32(id)), err
}

// forgetTransactions is for a reset, after which the server may use their IDs again.
func (w Writer) forgetTransactions() error {
	_, err := w.Rows.a.Exec(`DELETE FROM transactions WHERE physical_id = ?`, w.Rows.a.PhysicalID())
	return err
}
