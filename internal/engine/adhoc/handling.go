package adhoc

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// handling says what a statement may do with integers past 64 bits. See [longs]. A wrong guess gives an error, or
// leaves a computed column a REAL.
type handling struct {
	text     string
	literals []literal

	computes bool // it may make one number from another
	parses   bool // it may read a number from text
	compound bool
	random   bool // it may give other rows if it runs again
}

// A literal is a long number in a statement.
type literal struct {
	long
	start, end int
}

var (
	// nameOrNumber matches names and parameters too, so that their digits are not taken for numbers.
	nameOrNumber = regexp.MustCompile(`(?i)[a-z_$@:?[:^ascii:]][\w$[:^ascii:]]*|0x\w+|[\d.][\d_.]*(?:e[+-]?[\d_]+)?`)
	// notArithmetic matches a star that stands for columns, and a minus that is a sign.
	notArithmetic = regexp.MustCompile(`\*\s*(?:[,)]|from\b)|[=<>(,]\s*-`)
	call          = regexp.MustCompile(`([\w#]+)\s*\(`)
	numberInText  = regexp.MustCompile(`->>|\bcast\s*\(|\bjsonb?_(?:extract|each|tree)\b`)

	// passing has the words before a parenthesis that compute no large number.
	passing = strings.Fields(`all and as between by case distinct else exists filter from having in is join limit materialized not
		offset on or over select then using values when where
		coalesce count dense_rank first_value ifnull iif lag last_value lead max min nullif rank row_number typeof
		date datetime glob instr julianday length like lower strftime time trim unixepoch upper`)
)

// handlingOf takes a statement, and the same with its strings, comments and quoted names masked.
func handlingOf(statement, bare string) handling {
	bare = fold(bare)
	words := wordsOf(bare)
	h := handling{
		text:     statement,
		computes: strings.ContainsAny(notArithmetic.ReplaceAllString(bare, ""), "+-*/%|&~"),
		parses:   numberInText.MatchString(bare),
		compound: hasAny(words, "union", "except", "intersect", "values"),
		random:   hasAny(words, "random", "randomblob"),
	}
	for _, found := range call.FindAllStringSubmatch(bare, -1) {
		h.computes = h.computes || !slices.Contains(passing, found[1])
	}
	for _, at := range nameOrNumber.FindAllStringIndex(bare, -1) {
		if l, ok := longLiteral(bare[at[0]:at[1]]); ok {
			h.literals = append(h.literals, literal{l, at[0], at[1]})
		}
	}
	return h
}

// longLiteral reads a number as SQL spells it, which is more freely than JSON does.
func longLiteral(token string) (long, bool) {
	if token[0] != '.' && (token[0] < '0' || token[0] > '9') {
		return long{}, false
	}
	token = strings.TrimLeft(strings.ReplaceAll(token, "_", ""), "0")
	f, err := strconv.ParseFloat(token, 64)
	switch {
	case err != nil || f < leastLong.nearest:
		return long{}, false
	case strings.ContainsAny(token, ".e"):
		return longOf(f, nil), true
	}
	return longIn([]byte(token))
}

// with returns the statement with the REAL of each literal that has been moved.
func (h handling) with(moved map[string]float64) string {
	text := h.text
	for _, l := range slices.Backward(h.literals) {
		if f, ok := moved[l.digits]; ok {
			text = text[:l.start] + strconv.FormatFloat(f, 'e', -1, 64) + text[l.end:]
		}
	}
	return text
}
