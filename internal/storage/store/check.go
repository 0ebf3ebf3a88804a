package store

import (
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/tableset"
)

// An invariant is a query that yields one line for each violation.
type invariant struct{ name, query string }

func violations(tx sqlite.Querier, invariants []invariant) (all []string, err error) {
	for _, inv := range invariants {
		var found []string
		if err := tx.Select(&found, `SELECT * FROM (`+inv.query+`) LIMIT 20`); err != nil {
			return all, err
		}
		for _, line := range found {
			all = append(all, inv.name+": "+line)
		}
	}
	return all, nil
}

// CheckCatalog returns a line for each stored invariant that the file as a whole breaks.
func CheckCatalog(tx *sqlite.Tx) ([]string, error) {
	const pointers = `(SELECT table_set AS id FROM positions UNION ALL SELECT staging FROM positions WHERE staging
		UNION ALL SELECT spill FROM positions WHERE spill UNION ALL SELECT overlay FROM positions WHERE overlay)`
	lines, err := violations(tx, []invariant{
		{name: "SQLite", query: `SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'`},
		{name: "SafeReclaim", query: `SELECT format('a row of %s belongs to nothing in %s', "table", parent) FROM pragma_foreign_key_check`},
		{name: "SafeReclaim", query: `SELECT format('generation %s has no position', physical_id) FROM generations
			WHERE physical_id NOT IN (SELECT physical_id FROM positions)`},
		{name: "SafeReclaim", query: `SELECT format('table set %d is in use but gone', id) FROM ` + pointers + `
			WHERE id NOT IN (SELECT id FROM table_sets WHERE NOT garbage)`},
		{name: "SafeReclaim", query: `SELECT format('table set %d would never be reclaimed', id) FROM table_sets
			WHERE NOT garbage AND id NOT IN ` + pointers},
		{name: "AtomicReset", query: `SELECT format('generation %s shows rows that are not indexed', physical_id)
			FROM positions JOIN table_sets ON id IN (table_set, overlay) WHERE tail`},
		{name: "AtomicCommit", query: `SELECT format('generation %s has rows at version 0', physical_id)
			FROM positions JOIN table_sets ON id = table_set WHERE size AND version = 0`},
		{name: "FreshStorage", query: `SELECT format('table set %d is shared', id) FROM ` + pointers + ` GROUP BY id HAVING count(*) > 1`},
		{name: "HalfOpen", query: `SELECT format('claim %s ends before it begins', id) FROM claims WHERE expiry <= acquired`},
		{name: "OneWriter", query: `SELECT format('generation %s is led from outside it, or ahead of its term', p.physical_id)
			FROM positions AS p LEFT JOIN claims AS c ON c.id = leader WHERE c.physical_id != p.physical_id OR leader_term > term`},
		{name: "HonestEvidence", query: `SELECT format('generation %s is complete without a whole replacement', physical_id)
			FROM positions JOIN generations USING (physical_id) WHERE evidence = 'complete' AND (version = 0 OR mode = 'on demand')`},
		{name: "AtomicCommit", query: `SELECT format('generation %s is at version %d, but its change log is not', physical_id, version)
			FROM positions AS p WHERE version != (SELECT coalesce(max(version), 0) FROM changes WHERE physical_id = p.physical_id)`},
		{name: "AtomicReset", query: `SELECT format('generation %s has a checkpoint but no staging', physical_id)
			FROM positions WHERE checkpoint NOTNULL AND NOT staging`},
		{name: "OutboxSurvives", query: `SELECT format('mutation %d has effects that no longer count', id) FROM mutations
			WHERE (void OR state IN ('refused', 'doubtful', 'discarded')) AND id IN (SELECT mutation FROM effects)`},
		{name: "NoFalseConfirm", query: `SELECT format('two mutations of the client %s have the number %d', client, number) FROM mutations
			WHERE state = 'pending' GROUP BY outbox, client, number HAVING count(*) > 1 OR number < 1`},
		{name: "OutboxSurvives", query: `SELECT format('generation %s does not show mutation %d', physical_id, m.id)
			FROM positions JOIN generations USING (physical_id) JOIN outboxes AS o USING (collection, scope, server)
			JOIN mutations AS m ON m.outbox = o.id WHERE m.id > seen AND state IN ('pending', 'accepted', 'seen') AND NOT (pending AND overlay)`},
		{name: "UnloadOwnership", query: `SELECT format('claim %s has a demand in another generation', c.id) FROM demands AS d
			JOIN claims AS c ON c.id = d.claim JOIN subsets AS s ON s.id = d.subset WHERE c.physical_id != s.physical_id`},
	})
	if err != nil {
		return lines, err
	}
	strays, err := tableset.Strays(tx)
	return append(lines, strays...), err
}

// CheckRows returns a line for each invariant that one generation's visible rows break, or those
// that it shows for pending mutations.
func CheckRows(a admit.Admission) ([]string, error) {
	v, err := ReadView(a)
	if err != nil {
		return nil, err
	}
	lines, err := v.Rows.set.Check(false)
	if err != nil || !v.Rows.Overlaid() {
		return lines, err
	}
	more, err := v.Rows.beside(v.Rows.overlay).Check(true)
	return append(lines, more...), err
}
