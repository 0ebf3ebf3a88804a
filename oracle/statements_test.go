package oracle

// How drivers read the statements that they see at the SQL driver.

import (
	"slices"

	"github.com/claimcache/claimcache/internal/testkit/sqltap"
)

// A statement is one execution, with what SQLite says that it does.
type statement struct{ sqltap.Statement }

func (s statement) String() string { return s.SQL }

// catalog lists the tables that belong to the file as a whole. Any other is taken to belong to
// a generation, so a table that is added later is guarded from the start.
var catalog = []string{"claims", "generations", "revocations", "sqlite_master"}

func (s statement) queriesClaim() bool { return s.Selects("claims") && !s.generationSpecific() }

func (s statement) generationSpecific() bool {
	return slices.ContainsFunc(s.Tables(), func(name string) bool { return !slices.Contains(catalog, name) })
}

func (s statement) readsPosition() bool { return s.Selects("positions") }

func (s statement) touchesRows() bool { return s.Touches("stored_rows") || s.Touches("index_entries") }

// A transcript is the statements of one call, in order.
type transcript []statement

// first returns the text of the first statement of a kind, or "".
func (t transcript) first(kind func(statement) bool) string {
	if i := slices.IndexFunc(t, kind); i >= 0 {
		return t[i].SQL
	}
	return ""
}

// unadmitted returns the text of the first generation-specific statement that is ahead of its
// transaction's claim query, or "".
func (t transcript) unadmitted() string {
	admitted := false
	return t.first(func(s statement) bool {
		admitted = s.queriesClaim() || admitted && !s.Begins() && !s.Commits()
		return !admitted && s.generationSpecific()
	})
}
