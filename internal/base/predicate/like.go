package predicate

import (
	"slices"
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

// like returns the condition for a pattern. A literal prefix becomes a set of values, which an index can
// seek.
func like(field query.Path, source string) Node {
	p := parsePattern(source)
	wild := slices.IndexFunc(p, func(r rune) bool { return r < 0 })
	if wild < 0 {
		return member(field, Set{Point(text(string(p)))})
	}
	span := OfKind(query.String)
	if prefix := string(p[:wild]); prefix != "" {
		// No valid string has the byte 0xff, so this span ends after every string with the prefix.
		span = Span{Before(text(prefix)), Before(text(prefix + "\xff"))}
	}
	if wild == len(p)-1 && p[wild] == AnyText {
		return member(field, Set{span})
	}
	return Node{Op: And, Of: []Node{member(field, Set{span}), {Op: Like, Field: field, Pattern: p}}}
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
	return len(p) == 0 || len(p) == 1 && p[0] == AnyText
}

// firstChar counts a lone surrogate as one character, which package utf8 does not.
func firstChar(s string) string {
	n := 1
	for n < len(s) && !utf8.RuneStart(s[n]) {
		n++
	}
	return s[:n]
}
