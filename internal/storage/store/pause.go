package store

import (
	"time"

	"github.com/claimcache/claimcache/internal/base/wall"
)

// RetryAt returns when the wait that the source's server has asked for ends, or the zero time if
// there is none. No more than its whole length is ever left, however far the clock steps back.
func (s State) RetryAt(now time.Time) time.Time {
	switch {
	case s.NotBefore.IsZero() || !now.Before(s.NotBefore.Time):
		return time.Time{}
	case now.Before(s.PausedAt.Time):
		return now.Add(s.NotBefore.Sub(s.PausedAt.Time))
	}
	return s.NotBefore.Time
}

// Pause keeps every leader from calling the source for d. It never shortens an earlier pause.
func (w Writer) Pause(d time.Duration) error {
	if d <= 0 {
		return nil
	}
	now := w.admission.Now()
	_, err := w.Rows.a.Exec(`UPDATE positions SET paused_at = ?1, not_before = ?2, signal = signal + 1
		WHERE physical_id = ?3 AND (not_before ISNULL OR not_before < ?2)`, wall.At(now), wall.At(now.Add(d)), w.Rows.a.PhysicalID())
	return err
}

// MovePause makes the pause that ends at from end at to, with the same length. The zero time ends
// it now. A pause that has taken its place is left alone.
func (w Writer) MovePause(from, to time.Time) error {
	_, err := w.Rows.a.Exec(`UPDATE positions SET paused_at = paused_at + (?2 - ?1), not_before = ?2, signal = signal + 1
		WHERE physical_id = ?3 AND not_before = ?1`, wall.At(from), wall.At(to), w.Rows.a.PhysicalID())
	return err
}
