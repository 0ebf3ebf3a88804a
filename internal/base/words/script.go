package words

import (
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// These functions give text as JavaScript compares it.

// Lower returns text as toLowerCase does.
func Lower(text string) string {
	if isASCII(text) {
		return strings.ToLower(text)
	}
	return cases.Lower(language.Und).String(text)
}

// firstUnit is the private character that stands for the first surrogate. The others follow it.
const firstUnit, firstSurrogate = 0xf0000, 0xd800

// Units returns one character for each unit of text in UTF-16, since a regular expression takes those one by one.
func Units(text string) string {
	if isASCII(text) {
		return text
	}
	units := make([]byte, 0, len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case utf16.RuneLen(r) == 2:
			high, low := utf16.EncodeRune(r)
			units = utf8.AppendRune(units, firstUnit+high-firstSurrogate)
			units = utf8.AppendRune(units, firstUnit+low-firstSurrogate)
		case r == utf8.RuneError && size == 1: // a lone surrogate, which is one unit and equals no character
			size = min(3, len(text))
			units = utf8.AppendRune(units, unicode.MaxRune)
		default:
			units = append(units, text[:size]...)
		}
		text = text[size:]
	}
	return string(units)
}

// Upper returns the [Units] of text as a regular expression with the flag i compares them.
func Upper(text string) string {
	return strings.Map(func(r rune) rune {
		upper := unicode.ToUpper(r)
		// No other letter becomes an ASCII one. Where Go gives a title case, JavaScript has two letters, and so keeps r.
		if r >= utf8.RuneSelf && (upper < utf8.RuneSelf || unicode.IsTitle(upper)) {
			return r
		}
		return upper
	}, Units(text))
}
