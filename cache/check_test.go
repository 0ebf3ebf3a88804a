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
	var table, index string
	raw := r.Raw(r.Path)
	r.OK(raw.QueryRow(`SELECT tbl_name, name FROM sqlite_schema WHERE sql LIKE '%json_type%'`).Scan(&table, &index))
	r.OK(r.DB.Close())

	const aClaim = `INSERT INTO claims SELECT 'c', physical_id, 1, 2, 0 FROM positions;`
	const other = `INSERT INTO generations SELECT 9, 'other', 'x', '', '', mode, 0, role, 0, 0, '', 0 FROM generations;
		INSERT INTO table_sets VALUES (9); CREATE TABLE rows_9 (id);
		INSERT INTO positions (physical_id, table_set, indexes) VALUES ('other', 9, '[]');`
	for _, c := range []struct{ damage, want string }{
		{`PRAGMA writable_schema = 1; UPDATE sqlite_schema SET sql = replace(sql, '(tbl, ', '(meta, ') WHERE name = '{index}'`, "SQLite: "},
		{`DELETE FROM generations`, "SafeReclaim: a row of"},
		{`DELETE FROM positions`, "has no position"},
		{`DROP TABLE {rows}`, "is in use but gone"},
		{`DELETE FROM table_sets`, "is in use but gone"},
		{`CREATE TABLE rows_99 (id)`, "SafeReclaim: table rows_99 would never be reclaimed"},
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
		{`DELETE FROM {rows}`, "UnloadOwnership: 'A' holds the row 'a'"},
		{`UPDATE {rows} SET value = '[]'`, "is not a JSON object"},
		{`DROP INDEX {index}`, "Indexes: "},
		{`UPDATE positions SET indexes = 'nonsense'`, "stored JSON: "},
	} {
		path := enginetest.Path(t)
		sure(raw.Exec(`VACUUM INTO ?`, path))(t)
		r.OK(enginetest.Check(path))
		r.Tamper(path, strings.NewReplacer("{rows}", table, "{index}", index).Replace(c.damage))
		err := enginetest.Check(path)
		r.Is(err, cache.ErrDamaged)
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s: got %v, want %q in it", c.damage, err, c.want)
		}
	}
}
