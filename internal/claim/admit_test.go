package claim_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/benbjohnson/clock"

	"github.com/claimcache/claimcache/internal/claim"
	"github.com/claimcache/claimcache/internal/generation"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

// ran counts how many of an admission's four ways to run SQL work.
func ran(a claim.Admission) (n int) {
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
	expect := func(what string, a claim.Admission, want int) {
		if got := ran(a); got != want {
			t.Errorf("%s ran %d statements, want %d", what, got, want)
		}
	}
	var kept claim.Admission
	err = db.Write(t.Context(), func(tx *sqlite.Tx) error {
		grant, err := generation.Open(tx, generation.Fingerprint{}, generation.Terms{Clock: clock.NewMock(), Lifetime: time.Second})
		if err != nil {
			return err
		}
		kept, err = grant.Claim.Admit(tx)
		expect("a live admission", kept, 4)
		expect("a peek in a write transaction", claim.Peek(tx, grant.PhysicalID, time.Time{}), 0)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	expect("a zero admission", claim.Admission{}, 0)
	err = db.Write(t.Context(), func(*sqlite.Tx) error {
		expect("a finished admission, whose connection is in use again,", kept, 0)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
