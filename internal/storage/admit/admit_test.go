package admit_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/generation"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
)

// ran counts how many of an admission's four ways to run SQL work.
func ran(a admit.Admission) (n int) {
	_, execErr := a.Exec(`SELECT 1`)
	_, getErr := a.Get(new(int), `SELECT 1`)
	eachErr := a.Each(`SELECT 1`, nil, func(sqlite.Row) error { return nil })
	for _, err := range []error{execErr, getErr, eachErr, a.Select(new([]int), `SELECT 1`)} {
		if err == nil {
			n++
		}
	}
	return n
}

func TestOnlyALiveAdmissionRunsSQL(t *testing.T) {
	db, err := sqlite.Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"), sqlite.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	expect := func(what string, a admit.Admission, want int) {
		if got := ran(a); got != want {
			t.Errorf("%s ran %d statements, want %d", what, got, want)
		}
	}
	var kept admit.Admission
	err = db.Write(t.Context(), func(tx *sqlite.Tx) error {
		grant, err := store.Open(tx, generation.Fingerprint{}, store.ClaimSettings{Clock: clock.NewMock(), Lifetime: time.Second})
		if err != nil {
			return err
		}
		kept, err = grant.Claim.Admit(tx)
		expect("a live admission", kept, 4)
		expect("a peek in a write transaction", admit.Peek(tx, grant.Generation.PhysicalID, time.Time{}), 0)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	expect("a zero admission", admit.Admission{}, 0)
	err = db.Write(t.Context(), func(*sqlite.Tx) error {
		expect("a finished admission, whose connection is in use again,", kept, 0)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
