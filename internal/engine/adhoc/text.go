package adhoc

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

// inert matches quoted text and comments, where a semicolon ends nothing and a word is no keyword.
var inert = regexp.MustCompile(`'[^']*'|"[^"]*"|` + "`[^`]*`" + `|\[[^\]]*\]|--[^\n]*|/\*(?s:.*?)(?:\*/|$)`)

// comparisons says how a statement may compare values. SQLite tells a virtual table neither the collation
// nor the affinity of a condition, so the text is asked instead. A wrong guess only makes a read wider.
type comparisons struct {
	numeric bool // a column's text may be read as a number
	anyText bool // two different texts may be equal, or in another order
	// ownOrder says that a column is always found less or greater by its own collation. That of another
	// column would come first if it stood on the left, and LIKE adds a range of plain text.
	ownOrder bool
	// keyless says that no key is read or compared. SQLite always plans for one, since it tells rows apart by
	// their keys under an OR and in a right join.
	keyless bool
	// decimals is set for one term at a time, by [scan.mayRound].
	decimals bool
	// near is set likewise, and says that the term's number is only the float nearest to a long decimal.
	near bool
	// underOthers has the columns that may be compared by the collation of another, which stands on their left.
	underOthers sources
}

// parse returns the one statement in text, without what surrounds it. The driver would answer only the
// last of several statements, and would answer none with no rows.
func parse(text string) (statement, bare string, err error) {
	// In bare, a comment is spaces, a string is question marks and a quoted name is number signs.
	bare = inert.ReplaceAllStringFunc(text, func(token string) string {
		if token[0] == '-' || token[0] == '/' {
			return strings.Repeat(" ", len(token))
		}
		if token[0] == '\'' {
			return strings.Repeat("?", len(token))
		}
		return strings.Repeat("#", len(token))
	})
	const filler = "; \t\r\n\f\ufeff"
	start := len(bare) - len(strings.TrimLeft(bare, filler))
	bare = strings.Trim(bare, filler)
	statement = text[start : start+len(bare)]
	words := wordsOf(bare)
	switch {
	case bare == "":
		return "", "", fmt.Errorf("%w, and the text has no statement", ErrNotSelect)
	case strings.Contains(bare, ";"):
		return "", "", fmt.Errorf("%w, and only one at a time", ErrNotSelect)
	case strings.Contains(text, "\x00"):
		return "", "", fmt.Errorf("%w, and the text has a NUL character; pass such a value as an argument", ErrNotSelect)
	case len(words) == 0 || !slices.Contains([]string{"select", "with", "values", "explain"}, words[0]):
		return "", "", ErrNotSelect
	}
	return statement, bare, nil
}

func hasAny(among []string, wanted ...string) bool {
	return slices.ContainsFunc(among, func(word string) bool { return slices.Contains(wanted, word) })
}

// comparisonsOf takes what [parse] returns, and the statement's flow.
func comparisonsOf(statement, bare string, f *flow) (compares comparisons) {
	compares.underOthers = f.behind(f.compared)
	words := wordsOf(bare)
	// Only a cast and the row ID of a function such as json_each have a numeric affinity. Either gives a
	// number, unless a compound statement puts text in the same column.
	compares.numeric = hasAny(words, "cast") || hasAny(wordsOf(statement), "rowid", "_rowid_", "oid")
	compares.anyText = hasAny(wordsOf(withoutLastOrder(bare)), "collate") || compares.numeric && hasAny(words, "union", "except", "intersect", "values")
	compares.ownOrder = !hasAny(words, "like", "glob", "union", "except", "intersect", "values") && boundsAreConstant(bare)
	isKey := func(word string) bool { return word != "key" && strings.TrimLeft(word, "_") == "key" }
	compares.keyless = !hasAny(words, "or", "right", "full") && !slices.ContainsFunc(wordsOf(statement), isKey)
	return compares
}

// constant matches the start of an operand that is no column: a parameter, a string, a number or a call that gives a time.
const constant = `(?:[?:@$\d][?\w]*|(?:date|datetime|strftime)\s*\()`

var (
	// inequality matches the operators that may bound a column, and those that only look as if they did.
	inequality = regexp.MustCompile(`(?i)->>?|<>|<<|>>|[<>]=?\s*(` + constant + `)?|\bbetween\b(\s*[?:@$\d][?\w]*\s+and\s*` + constant + `)?`)
	// stringAsName matches a string that SQLite takes for the name of a table.
	stringAsName = regexp.MustCompile(`\?\s*\.`)
)

// boundsAreConstant reports whether no inequality has a column on its right.
func boundsAreConstant(bare string) bool {
	for _, found := range inequality.FindAllStringSubmatch(bare, -1) {
		if found[1] == "" && found[2] == "" && !slices.Contains([]string{"->", "->>", "<>", "<<", ">>"}, found[0]) {
			return false
		}
	}
	return !stringAsName.MatchString(bare)
}

func wordsOf(text string) []string {
	return strings.FieldsFunc(fold(text), func(r rune) bool {
		return r == '\ufeff' || r < utf8.RuneSelf && r != '_' && (r < 'a' || r > 'z') && (r < '0' || r > '9')
	})
}

// lastOrder matches an ORDER BY that ends a statement and has no subquery.
var lastOrder = regexp.MustCompile(`(?i)\sorder\s+by\s[^()]*$`)

// withoutLastOrder drops the one part of a statement whose collations cannot reach a condition.
func withoutLastOrder(bare string) string { return lastOrder.ReplaceAllString(bare, "") }

// fold lowers the case of ASCII letters, which is how SQLite compares names.
func fold(name string) string {
	folded := []byte(name)
	for i, c := range folded {
		if 'A' <= c && c <= 'Z' {
			folded[i] += 'a' - 'A'
		}
	}
	return string(folded)
}

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
