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

// Values returns a set that has every string which fits p.
func (p Pattern) Values() Set {
	prefix, rest := p.cutPrefix()
	if len(rest) == 0 {
		return Set{p.Span()}
	}
	return union(append(farSpans(prefix), p.Span()))
}

// Span returns a span that has every string which fits p, but for times that are far. See [IsFar].
func (p Pattern) Span() Span {
	switch prefix, rest := p.cutPrefix(); {
	case len(rest) == 0:
		return Point(text(prefix))
	case prefix == "":
		return OfKind(query.String)
	case mayBeginDate(prefix):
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

// Fits reports whether v is a string that fits p. Once done is closed it may give up, with any answer.
func (p Pattern) Fits(v query.Value, done <-chan struct{}) bool {
	if v.Kind() != query.String {
		return false
	}
	first, rest, open := p.cutAnyText()
	s, ok := first.cutFrom(v.String())
	if !ok || !open {
		return ok && s == ""
	}
	// Between two wildcards for any text, the earliest place that fits is as good as any.
	for {
		piece, after, more := rest.cutAnyText()
		if !more {
			return piece.ends(s)
		}
		if s, ok = piece.find(s, done); !ok {
			return false
		}
		rest = after
	}
}

// cutAnyText parts p around its first AnyText. What is before is a piece: it fits a fixed number of characters.
func (p Pattern) cutAnyText() (piece, after Pattern, found bool) {
	if i := slices.Index(p, AnyText); i >= 0 {
		return p[:i], p[i+1:], true
	}
	return p, nil, false
}

// cutFrom returns what is left of s after a piece that begins it.
func (p Pattern) cutFrom(s string) (rest string, ok bool) {
	for _, r := range p {
		if s == "" {
			return "", false
		}
		char := firstChar(s)
		if r != AnyChar && string(r) != char {
			return "", false
		}
		s = s[len(char):]
	}
	return s, true
}

// ends reports whether s ends with a piece.
func (p Pattern) ends(s string) bool {
	start := len(s)
	for chars := 0; chars < len(p) && start > 0; {
		if start--; utf8.RuneStart(s[start]) {
			chars++
		}
	}
	_, ok := p.cutFrom(s[start:])
	return ok
}

// shortPiece is the length up to which trying a piece at every place costs little.
const shortPiece = 16

// find returns what is left of s after the first place at which a piece fits.
func (p Pattern) find(s string, done <-chan struct{}) (rest string, ok bool) {
	switch {
	case !slices.Contains(p, AnyChar):
		_, rest, ok = strings.Cut(s, string(p))
		return rest, ok
	case len(p) > shortPiece:
		return p.findLong(s, done)
	}
	for ; s != "" && !givenUp(s, done); s = s[len(firstChar(s)):] {
		if rest, ok = p.cutFrom(s); ok {
			return rest, true
		}
	}
	return "", false
}

// findLong tries every place at once. Bit i of its state says that the piece fits up to its character i.
func (p Pattern) findLong(s string, done <-chan struct{}) (rest string, ok bool) {
	size := (len(p) + 63) / 64
	wild, fits := make([]uint64, size), map[string][]uint64{}
	for i, r := range p {
		bits := wild
		if r != AnyChar {
			if fits[string(r)] == nil {
				fits[string(r)] = make([]uint64, size)
			}
			bits = fits[string(r)]
		}
		bits[i/64] |= 1 << (i % 64)
	}
	for state := make([]uint64, size); s != "" && !givenUp(s, done); {
		char := firstChar(s)
		own, listed := fits[char]
		if !listed {
			own = wild
		}
		carry := uint64(1)
		for i, word := range state {
			state[i], carry = (word<<1|carry)&(own[i]|wild[i]), word>>63
		}
		if s = s[len(char):]; state[size-1]>>((len(p)-1)%64)&1 == 1 {
			return s, true
		}
	}
	return "", false
}

// givenUp looks at done about once in each 4 KiB of the text that is left.
func givenUp(left string, done <-chan struct{}) bool {
	if len(left)%4096 >= utf8.UTFMax {
		return false
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// firstChar counts a lone surrogate as one character, which package utf8 does not.
func firstChar(s string) string {
	n := 1
	for n < len(s) && !utf8.RuneStart(s[n]) {
		n++
	}
	return s[:n]
}
