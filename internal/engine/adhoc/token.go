package adhoc

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A token is a piece of a statement. Its text has no quotes, and is folded unless it is a string or a parameter.
type token struct {
	kind       tokenKind
	text       string
	start, end int
}

type tokenKind uint8

const (
	syntaxToken tokenKind = iota // punctuation, or a keyword that can be no name
	wordToken                    // a name, or a keyword that can also be one
	quotedToken
	stringToken
	numberToken
	parameterToken
)

var (
	tokenPattern = regexp.MustCompile(`(?i)\x{feff}|--[^\n]*|/\*(?s:.*?)(?:\*/|$)|'(?:[^']|'')*'|"(?:[^"]|"")*"|` + "`(?:[^`]|``)*`" +
		`|\[[^\]]*\]|0x\w+|\.?\d[\d_.]*(?:e[+-]?[\d_]+)?|\?\d*|[a-z_$@:[:^ascii:]][\w$[:^ascii:]]*|->>?|\|\||<<|>>|<>|[<>=!]=|\S`)
	reserved = strings.Fields(`all and as between case collate distinct else escape except exists from group having in intersect is
		join limit not on or order select then union using values when where`)
)

// tokensOf leaves out comments. It gives each parameter as the argument that it takes: ?1 by place, or :name.
func tokensOf(text string) (tokens []token) {
	places := parameters{named: map[string]bool{}}
	var previous string
	for _, at := range tokenPattern.FindAllStringIndex(text, -1) {
		raw := text[at[0]:at[1]]
		t := token{text: fold(raw), start: at[0], end: at[1]}
		switch c := t.text[0]; {
		case raw == "\ufeff", strings.HasPrefix(raw, "--"), strings.HasPrefix(raw, "/*"):
			continue
		case c == '\'' && len(raw) > 1:
			t.kind, t.text = stringToken, unquoted(raw)
		case strings.IndexByte("\"`[", c) >= 0 && len(raw) > 1:
			t.kind, t.text = quotedToken, unquoted(t.text)
		case strings.IndexByte("?:@$", c) >= 0:
			t.kind, t.text = parameterToken, places.next(raw)
		case '0' <= c && c <= '9', c == '.' && len(raw) > 1:
			t.kind = numberToken
		case slices.Contains(reserved, t.text), t.text == "by" && slices.Contains([]string{"order", "group", "partition"}, previous):
		case c == '_', 'a' <= c && c <= 'z', c > '~':
			t.kind = wordToken
		}
		tokens, previous = append(tokens, t), t.text
	}
	return tokens
}

func unquoted(text string) string {
	quote := text[len(text)-1:]
	return strings.ReplaceAll(text[1:len(text)-1], quote+quote, quote)
}

// parameters numbers those of a statement as SQLite does.
type parameters struct {
	last  int
	named map[string]bool
}

func (p *parameters) next(raw string) string {
	n, err := strconv.Atoi(raw[1:])
	switch {
	case raw == "?":
		p.last++
		return byPlace(p.last)
	case raw[0] == '?':
		p.last = max(p.last, n)
	case !p.named[raw]:
		p.named[raw] = true
		p.last++
	}
	if err == nil && (raw[0] == '?' || raw[0] == '$') {
		return byPlace(n)
	}
	return byName(raw[1:])
}

func byPlace(n int) string { return "?" + strconv.Itoa(n) }

func byName(name string) string { return ":" + name }

// is reports whether t is one of some keywords or marks.
func (t token) is(texts ...string) bool { return t.kind <= wordToken && slices.Contains(texts, t.text) }

// mayName reports whether t can be a name, as even a string can in some places.
func (t token) mayName() bool {
	return t.kind == wordToken || t.kind == quotedToken || t.kind == stringToken
}

func (t token) startsOperand() bool { return t.kind != syntaxToken || t.is("(", "case", "-", "+", "~") }

// A reader takes tokens one at a time. Past the last, it gives empty ones.
type reader struct {
	rest []token
	end  int // of the last that it has taken
}

func (r *reader) peek(n int) token {
	if n >= len(r.rest) {
		return token{}
	}
	return r.rest[n]
}

func (r *reader) next() token {
	t := r.peek(0)
	r.rest, r.end = r.rest[min(1, len(r.rest)):], max(r.end, t.end)
	return t
}

func (r *reader) accept(texts ...string) bool {
	found := r.peek(0).is(texts...)
	if found {
		r.next()
	}
	return found
}
