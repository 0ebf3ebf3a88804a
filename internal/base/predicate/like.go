package predicate

import (
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/claimcache/claimcache/query"
)

// A Pattern is a parsed LIKE pattern: characters that stand for themselves, and
// wildcards.
type Pattern []rune

// The wildcards.
const (
	AnyText rune = -1 - iota
	AnyChar
)

func parsePattern(source string) Pattern {
	var p Pattern
	escaped := false
	for _, r := range source {
		switch {
		case escaped:
			p, escaped = append(p, r), false
		case r == '\\':
			escaped = true
		case r == '_':
			p = append(p, AnyChar)
		case r != '%':
			p = append(p, r)
		case len(p) == 0 || p[len(p)-1] != AnyText:
			p = append(p, AnyText)
		}
	}
	if escaped {
		p = append(p, '\\')
	}
	return p
}

// like returns the condition for a pattern. A literal prefix becomes a set of values, which merges with the
// field's other tests. That fails where it may begin a time, since a set cannot tell spellings apart.
func like(field query.Path, source string) Node {
	p := parsePattern(source)
	prefix, rest := p.cutPrefix()
	test := Node{Op: Like, Field: field, Pattern: p}
	switch {
	case len(rest) == 0 && text(prefix).IsTime(), len(rest) > 0 && mayBeginTime(prefix):
		return test
	case len(rest) == 0 || isAnyText(rest):
		return member(field, Set{p.Span()})
	default:
		return Node{Op: And, Of: []Node{member(field, Set{p.Span()}), test}}
	}
}

// cutPrefix parts p at its first wildcard.
func (p Pattern) cutPrefix() (prefix string, rest Pattern) {
	wild := slices.IndexFunc(p, func(r rune) bool { return r < 0 })
	if wild < 0 {
		return string(p), nil
	}
	return string(p[:wild]), p[wild:]
}

func isAnyText(p Pattern) bool { return len(p) == 1 && p[0] == AnyText }

// Span returns a span that has every string which fits p.
func (p Pattern) Span() Span {
	switch prefix, rest := p.cutPrefix(); {
	case len(rest) == 0:
		return Point(text(prefix))
	case prefix == "":
		return OfKind(query.String)
	case mayBeginTime(prefix):
		return aroundDates(prefix)
	default:
		// No valid string has the byte 0xff, so this span ends after every string with the prefix.
		return Span{Before(text(prefix)), Before(text(prefix + "\xff"))}
	}
}

// narrows reports whether it can tell from their prefixes that every string which fits p fits q.
func (p Pattern) narrows(q Pattern) bool {
	own, _ := p.cutPrefix()
	prefix, rest := q.cutPrefix()
	return slices.Equal(p, q) || isAnyText(rest) && strings.HasPrefix(own, prefix)
}

// excludes reports whether it can tell from their prefixes that no string fits both p and q.
func (p Pattern) excludes(q Pattern) bool {
	a, _ := p.cutPrefix()
	b, _ := q.cutPrefix()
	return !strings.HasPrefix(a, b) && !strings.HasPrefix(b, a)
}

// Fits reports whether v is a string that fits p.
func (p Pattern) Fits(v query.Value) bool {
	if v.Kind() != query.String {
		return false
	}
	// On a mismatch, only the last AnyText needs to take one more character.
	var retry Pattern
	var retryAt string
	for s := v.String(); s != ""; {
		char := firstChar(s)
		switch {
		case len(p) > 0 && p[0] == AnyText:
			p, retry, retryAt = p[1:], p[1:], s
		case len(p) > 0 && (p[0] == AnyChar || string(p[0]) == char):
			p, s = p[1:], s[len(char):]
		case retryAt == "":
			return false
		default:
			retryAt = retryAt[len(firstChar(retryAt)):]
			p, s = retry, retryAt
		}
	}
	return len(p) == 0 || isAnyText(p)
}

// firstChar counts a lone surrogate as one character, which package utf8 does not.
func firstChar(s string) string {
	n := 1
	for n < len(s) && !utf8.RuneStart(s[n]) {
		n++
	}
	return s[:n]
}
