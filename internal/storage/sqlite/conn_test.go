package sqlite

import (
	"path/filepath"
	"strconv"
	"testing"

	"github.com/claimcache/claimcache/internal/base/prepared"
)

func TestPastTheBoundMostStatementsStayPrepared(t *testing.T) {
	db, err := Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"), Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	const queries = prepared.Most + prepared.Most/16
	var last [queries]*statement
	again := 0
	for i := range 3 * queries {
		err := db.Read(t.Context(), func(tx *Tx) error {
			return tx.conn.each(t.Context(), "SELECT "+strconv.Itoa(i%queries), nil, func(s *statement) error {
				if i >= queries && last[i%queries] != s {
					again++
				}
				last[i%queries] = s
				return nil
			})
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	// Each round must prepare at least those that do not fit.
	if again < 2*(queries-prepared.Most) || again > queries {
		t.Errorf("%d of %d repeated queries were prepared again, want about an eighth", again, 2*queries)
	}
}
