package store

import (
	"time"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// Vacant reports whether the lead may be taken at now. alive tells whether the
// leader whose first term is given still holds its lock.
func (s State) Vacant(now time.Time, alive func(term int64) bool) bool {
	return s.Leader == "" || !now.Before(s.Lease.Time) || !alive(s.LeaderTerm)
}

// Lead makes the admitted claim the leader under a new term, if the lead is vacant.
// A claim that leads already keeps its term. Either way the lease starts again.
func Lead(a admit.Admission, lease time.Duration, alive func(term int64) bool) (State, error) {
	if err := admit.Sweep(a, a.Now()); err != nil {
		return State{}, err
	}
	s, err := ReadState(a)
	switch {
	case err != nil:
		return State{}, err
	case s.Leader == a.ClaimID():
	case !s.Vacant(a.Now(), alive):
		return State{}, generation.ErrFollower
	default:
		s.Term++
		s.Leader, s.LeaderTerm = a.ClaimID(), s.Term
		_, err = a.Exec(`UPDATE positions SET term = ?1, leader_term = ?1, leader = ?2, spill = 0, signal = signal + 1
			WHERE physical_id = ?3`, s.Term, s.Leader, a.PhysicalID())
		if err != nil {
			return State{}, err
		}
	}
	return s, Heartbeat(a, lease, 0)
}

// Heartbeat starts the leader's lease again, and tells followers how many changes it has
// received. It wakes nobody.
func Heartbeat(a admit.Admission, lease time.Duration, received int64) error {
	n, err := a.Exec(`UPDATE positions SET lease = ?, heartbeat = ?, received = ? WHERE physical_id = ? AND leader = ?`,
		wall.At(a.Now().Add(lease)), wall.At(a.Now()), received, a.PhysicalID(), a.ClaimID())
	if err == nil && n == 0 {
		return generation.ErrFenced
	}
	return err
}

// RewindLease makes a lease that begins in the future begin now. Otherwise a clock that steps
// back would keep a frozen leader for that much longer.
func RewindLease(a admit.Admission) error {
	_, err := a.Exec(`UPDATE positions SET lease = lease - heartbeat + ?1, heartbeat = ?1 WHERE physical_id = ?2 AND heartbeat > ?1`,
		wall.At(a.Now()), a.PhysicalID())
	return err
}

// Resign gives up the lead, if the admitted claim has it.
func Resign(a admit.Admission) error {
	_, err := a.Exec(`UPDATE positions SET leader = '', spill = 0, signal = signal + 1
		WHERE physical_id = ? AND leader = ?`, a.PhysicalID(), a.ClaimID())
	return err
}

// A Writer changes a generation within one transaction. Only the leader gets one,
// and only under the current term.
type Writer struct {
	fenced              // the confirmed rows
	Pending        bool // the generation shows mutations that it has not seen
	term           int64
	staging, spill tableset.ID
	directories    [Spill + 1]*Directory // any may be nil
	watcher        Watcher               // may be nil
}

// fenced is embedded under a private name, so that no other package can make a [Writer] of a view.
type fenced = View

// Fence checks that the admitted claim leads under term.
func Fence(a admit.Admission, term int64) (Writer, error) {
	var w Writer
	var leader string
	view, err := readView(a, `, term, leader, staging, spill`, &w.term, &leader, (*int64)(&w.staging), (*int64)(&w.spill))
	if err != nil {
		return Writer{}, err
	}
	if w.term != term || leader != a.ClaimID() {
		return Writer{}, generation.ErrFenced
	}
	view.admission = a
	w.fenced, w.Pending = view.Confirmed(), view.Rows.Overlaid()
	return w, nil
}

// NextTerm ends the leader's term and begins another, which it returns. What is staged stays.
func (w Writer) NextTerm() (term int64, err error) {
	_, err = w.Rows.a.Get(&term, `UPDATE positions SET term = term + 1, signal = signal + 1 WHERE physical_id = ? RETURNING term`, w.Rows.a.PhysicalID())
	return term, err
}

// Fail tells every peer why the source is failing. The next confirmation clears it.
func (w Writer) Fail(reason string, permanent bool) error {
	_, err := w.Rows.a.Exec(`UPDATE positions
		SET failure = ?, permanent = ?, failing_since = coalesce(failing_since, ?), signal = signal + 1
		WHERE physical_id = ?`, reason, permanent, wall.At(w.admission.Now()), w.Rows.a.PhysicalID())
	return err
}

// Distrust makes the evidence incompatible, so that the next run to open rotates.
func (w Writer) Distrust() error {
	_, err := w.Rows.a.Exec(`UPDATE positions SET evidence = 'incompatible', signal = signal + 1 WHERE physical_id = ?`, w.Rows.a.PhysicalID())
	return err
}
