package sqlite

import (
	"path/filepath"
	"strconv"
	"testing"
)

func TestPastTheBoundMostStatementsStayPrepared(t *testing.T) {
	db, err := Open(t.Context(), filepath.Join(t.TempDir(), "cache.db"), Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer db.Close()
	const queries = maxStatements + maxStatements/16
	prepared := 0
	for i := range 3 * queries {
		err := db.Read(t.Context(), func(tx *Tx) error {
			query := "SELECT " + strconv.Itoa(i%queries)
			if len(tx.conn.statements) > maxStatements+1 { // BEGIN may be new
				t.Fatalf("%d statements are prepared", len(tx.conn.statements))
			}
			if i >= queries && tx.conn.statements[query] == nil {
				prepared++
			}
			_, err := tx.Scan([]any{new(int)}, query)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if prepared > queries {
		t.Errorf("%d of %d repeated queries were prepared again, want about an eighth", prepared, 2*queries)
	}
}
