package cache_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source"
)

func TestCheckReportsEachBrokenInvariant(t *testing.T) {
	r := newRig(t)
	r.store("todos", []source.Change{tagged("a", "A")}, cache.Index("k"))
	r.OK(r.DB.Reclaim(r.Ctx))
	raw := r.Raw(r.Path)
	r.OK(r.DB.Close())

	const aClaim = `INSERT INTO claims SELECT 'c', physical_id, 1, 2, 0 FROM positions;`
	const other = `INSERT INTO generations SELECT 9, 'other', 'x', '', '', mode, 0, role, 0, 0, '', 0 FROM generations;
		INSERT INTO table_sets (id) VALUES (9);
		INSERT INTO positions (physical_id, table_set, indexes) VALUES ('other', 9, '[]');`
	for _, c := range []struct{ damage, want string }{
		{`PRAGMA writable_schema = 1; UPDATE sqlite_schema SET sql = replace(sql, '(collection, ', '(mode, ') WHERE name = 'generations_by_scope'`, "SQLite: "},
		{`DELETE FROM generations`, "SafeReclaim: a row of"},
		{`DELETE FROM positions`, "has no position"},
		{`UPDATE table_sets SET garbage = 1`, "is in use but gone"},
		{`DELETE FROM table_sets`, "is in use but gone"},
		{`INSERT INTO table_sets (id) VALUES (99)`, "SafeReclaim: table set 99 would never be reclaimed"},
		{`INSERT INTO stored_rows VALUES (99 << 35, '', '', '{}', NULL, NULL)`, "SafeReclaim: rows or entries from table set"},
		{`INSERT INTO index_entries VALUES (x'0199', 1)`, "SafeReclaim: rows or entries from table set"},
		{`UPDATE table_sets SET tail = 1`, "shows rows that are not indexed"},
		{`UPDATE table_sets SET size = 2`, "has 1 rows, and counts 2"},
		{`UPDATE positions SET spill = table_set`, "FreshStorage: "},
		{aClaim + `UPDATE claims SET expiry = acquired`, "HalfOpen: "},
		{`UPDATE positions SET leader_term = term + 1`, "OneWriter: "},
		{aClaim + other + `UPDATE positions SET leader = 'c'`, "OneWriter: generation other"},
		{`UPDATE generations SET mode = 'on demand'`, "HonestEvidence: "},
		{`UPDATE positions SET version = 0; DELETE FROM changes`, "HonestEvidence: "},
		{`UPDATE positions SET version = 2`, "but its change log is not"},
		{`UPDATE positions SET version = 0, evidence = 'unknown'; DELETE FROM changes`, "has rows at version 0"},
		{`UPDATE positions SET checkpoint = x'01'`, "AtomicReset: "},
		{aClaim + other + `INSERT INTO subsets (id, physical_id, used_at, query) VALUES (1, 'other', 0, '{}');
			INSERT INTO demands VALUES (1, 'c')`, "has a demand in another generation"},
		{`DELETE FROM stored_rows`, "3 entries that belong to no row"},
		{`UPDATE stored_rows SET value = '[]'`, "is not a JSON object"},
		{`UPDATE stored_rows SET value = '{"k":"b"}'`, `Indexes: the row "a"`},
		{`UPDATE stored_rows SET holders = NULL`, "1 entries that belong to no row"},
		{`UPDATE positions SET indexes = 'nonsense'`, "stored JSON: "},
	} {
		path := enginetest.Path(t)
		sure(raw.Exec(`VACUUM INTO ?`, path))(t)
		r.OK(enginetest.Check(path))
		r.Tamper(path, c.damage)
		err := enginetest.Check(path)
		r.Is(err, cache.ErrDamaged)
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q in it", c.damage, err, c.want)
		}
	}
}
