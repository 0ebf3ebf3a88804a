package adhoc

import (
	"database/sql/driver"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// handling says what a statement may do with long numbers. See [longs]. A wrong guess gives an error, or
// leaves a computed column a REAL.
type handling struct {
	text     string
	literals []literal
	respells bool           // some literal is whole
	numbers  []driver.Value // its other numbers
	strings  []string       // if it reads numbers from text

	flow                    *flow
	rounded, spoilt, parsed sources

	compound bool
	random   bool // it may give other rows if it runs again
}

// A literal is a long number in a statement.
type literal struct {
	long
	token
	whole bool // it is an int64 written with a point or an exponent, which SQLite would round
}

func handlingOf(statement string, tokens []token, f *flow) handling {
	h := handling{text: statement, flow: f, rounded: f.behind(f.rounded), spoilt: f.behind(f.spoilt), parsed: f.behind(f.parsed)}
	for i, t := range tokens {
		switch {
		case t.is("union", "except", "intersect", "values"):
			h.compound = true
		case t.text == "random", t.text == "randomblob":
			h.random = true
		case t.kind == stringToken && f.computes:
			h.strings = append(h.strings, t.text)
		case t.text == leastLong.digits && i > 1 && tokens[i-1].is("-") && tokens[i-2].kind == syntaxToken && !tokens[i-2].is(")"):
			// With its sign, this is an int64.
		case t.kind == numberToken:
			text := asJSON(t.text)
			if l, ok := longIn(text); ok {
				h.literals = append(h.literals, literal{long: l, token: t})
				continue
			}
			value := valueOf(text)
			h.numbers = append(h.numbers, value)
			if n, isInteger := value.(int64); isInteger && isReal(text) && !h.rounded[t.text] {
				h.literals, h.respells = append(h.literals, literal{long{digits: strconv.FormatInt(n, 10)}, t, true}), true
			}
		}
	}
	return h
}

// asJSON respells a number, which SQL spells more freely than JSON does.
func asJSON(token string) []byte {
	token = strings.ReplaceAll(token, "_", "")
	if hex, ok := strings.CutPrefix(token, "0x"); ok {
		n, _ := strconv.ParseUint(hex, 16, 64) // SQLite has read it
		return strconv.AppendInt(nil, int64(n), 10)
	}
	token = strings.TrimLeft(token, "0")
	if token == "" || token[0] == '.' || token[0] == 'e' {
		token = "0" + token
	}
	if strings.HasSuffix(token, ".") {
		token += "0"
	}
	return []byte(strings.Replace(token, ".e", ".0e", 1))
}

// with returns the statement with the REAL of each literal that has been moved, and each whole one as an integer.
func (h handling) with(moved map[string]float64) string {
	text := h.text
	for _, l := range slices.Backward(h.literals) {
		spelling := l.digits
		if f, ok := moved[l.digits]; ok {
			spelling = strconv.FormatFloat(f, 'e', -1, 64)
		} else if !l.whole {
			continue
		}
		text = text[:l.start] + "(" + spelling + "/*moved " + text[l.start:l.end] + "*/)" + text[l.end:]
	}
	return text
}

// movedLiteral matches what [handling.with] writes. SQLite names a column by its text, so the name has that too.
var movedLiteral = regexp.MustCompile(`\([\d.e+-]+/\*moved ([^*]+)\*/\)`)
