package store_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority/internal/store"
)

// Two sockets of a new group may each bring a schema, and only the first counts.
func TestEveryStoredSchemaIsOneThatAGroupUses(t *testing.T) {
	for name, blank := range map[string]func(*testing.T) place{"sqlite": blankFile, "postgres": blankSchema} {
		t.Run(name, func(t *testing.T) {
			backend, err := blank(t).backend(t.Context())
			ok(t, err)
			db, err := store.Open(t.Context(), backend, nil)
			ok(t, err)
			defer db.Close()
			ok(t, db.Write(t.Context(), func(tx *store.Tx) error {
				ok(t, tx.Exec(`INSERT INTO claimcache_groups (id, owner) VALUES (?, ?), (?, ?)`, []byte("g"), []byte("ada"), []byte("h"), []byte("ada")))
				save := func(group, text string) error { return tx.SaveSchema(group, []byte(text), time.Unix(1, 0)) }
				ok(t, errors.Join(save("g", "first"), save("g", "second"), save("h", "first")))
				schema, err := tx.Schema("g")
				if stored := 1 + strings.Count(dump(t, tx.SQL, "schemas"), "\n"); stored != 1 || string(schema.Text) != "first" {
					t.Errorf("%d schemas are stored, and the group has %q", stored, schema.Text)
				}
				return err
			}))
		})
	}
}
