// Package derived names the fields that are computed from a row's own.
//
// Such a field is a path like any other, so filters, orders, cursors, relations and indexes take it
// as they are. Its first name is a [Kind], and the others are the fields that it is computed from.
// Indexes store these paths, so they are part of the stored formats.
package derived

import "strings"

// A Kind says how a field is computed. It begins with a noncharacter, which no real field's name has.
type Kind string

const mark = "\ufdd0"

// The kinds.
const (
	None  Kind = ""
	Fold  Kind = mark + "fold"  // of one field: its text with no case
	Tuple Kind = mark + "tuple" // of several fields: one value that has them all
	Each  Kind = mark + "each"  // of one field: the many values in its array
	Words Kind = mark + "words" // of some fields, or of none for the whole row: the many words in them
	Rank  Kind = mark + "rank"  // of a Words field, and then a search's text: how well the row fits that
	// Spelt is of one field: its text, which then compares by bytes even if it is a time. Only the authority
	// makes these, for clients that compare so, and no valid query has one.
	Spelt Kind = mark + "spelt"
	// These are likewise of one field: its text as JavaScript fits it to a pattern. Package words has the rules.
	Lower Kind = mark + "lower"
	Units Kind = mark + "units"
	Upper Kind = mark + "upper"
)

// KindOf returns the kind of a path, which may be an unknown one.
func KindOf(path []string) Kind {
	if len(path) == 0 || !strings.HasPrefix(path[0], mark) {
		return None
	}
	return Kind(path[0])
}

// Many reports whether a field of this kind has many values for one row.
func (k Kind) Many() bool { return k == Each || k == Words }

// Of returns the path of a field of this kind.
func (k Kind) Of(arguments ...string) []string { return append([]string{string(k)}, arguments...) }

// Sources returns the fields that a derived path is computed from, as a part of the path itself.
func Sources(path []string) []string {
	if KindOf(path) == Rank {
		return path[1:min(2, len(path))]
	}
	return path[1:]
}
