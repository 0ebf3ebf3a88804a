package oracle

// How drivers read the statements that they see at the SQL driver.

import (
	"regexp"
	"slices"
	"strings"
)

// A statement is the text of one execution.
type statement string

var tableName = regexp.MustCompile(`\b(?:FROM|JOIN|INTO|UPDATE|TABLE|ON)\s+"?([a-z_][a-z_0-9]*)`)

// catalog lists the tables that belong to the file as a whole. Any other is taken to belong to
// a generation, so a table that is added later is guarded from the start.
var catalog = []string{"claims", "generations", "revocations", "sqlite_schema"}

func (s statement) touches(table func(name string) bool) bool {
	return slices.ContainsFunc(tableName.FindAllStringSubmatch(string(s), -1), func(m []string) bool { return table(m[1]) })
}

func (s statement) begins() bool      { return strings.HasPrefix(string(s), "BEGIN") }
func (s statement) beginsWrite() bool { return s == "BEGIN IMMEDIATE" }
func (s statement) commits() bool     { return s == "COMMIT" }

func (s statement) queriesClaim() bool {
	return strings.HasPrefix(string(s), "SELECT") && !s.generationSpecific() &&
		s.touches(func(name string) bool { return name == "claims" })
}

func (s statement) generationSpecific() bool {
	return s.touches(func(name string) bool { return !slices.Contains(catalog, name) })
}

func (s statement) readsPosition() bool {
	return strings.HasPrefix(string(s), "SELECT") && s.touches(func(name string) bool { return name == "positions" })
}

func (s statement) touchesRows() bool {
	return s.touches(func(name string) bool { return name == "holders" || strings.HasPrefix(name, "rows_") })
}

// A transcript is the statements of one call, in order.
type transcript []statement

// first returns the first statement of a kind, or "".
func (t transcript) first(kind func(statement) bool) statement {
	if i := slices.IndexFunc(t, kind); i >= 0 {
		return t[i]
	}
	return ""
}

// unadmitted returns the first generation-specific statement that is ahead of its
// transaction's claim query, or "".
func (t transcript) unadmitted() statement {
	admitted := false
	return t.first(func(s statement) bool {
		admitted = s.queriesClaim() || admitted && !s.begins() && !s.commits()
		return !admitted && s.generationSpecific()
	})
}
