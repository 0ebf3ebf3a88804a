// Package words folds text, splits it into words, and reads what a user types into a search box.
package words

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// Version names the Unicode tables in use, and ends with the revision of this package's own rules.
// What is stored under another one must be computed again.
const Version = unicode.Version + "/" + cases.UnicodeVersion + "/1"

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// Fold returns text with no case, by Unicode's full folding.
func Fold(text string) string {
	if isASCII(text) {
		return strings.ToLower(text)
	}
	return strings.ToLower(cases.Fold().String(text)) // the folding alone swaps the two cases of Cherokee
}

// isAccent is true of the marks that are written on Latin, Greek and Cyrillic letters. In other
// scripts a mark is a vowel, or makes another letter.
func isAccent(r rune) bool { return 0x300 <= r && r <= 0x36f }

// standsAlone is true in the scripts that put no space between words. Each character counts as a word,
// so a run of them is searched for as a phrase.
func standsAlone(r rune) bool {
	return r == 'ー' || r >= 0xe00 && unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar)
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) || unicode.IsMark(r) }

// bare returns text with no case and no accents, and with a space for each symbol.
func bare(text string) string {
	if isASCII(text) {
		return Fold(text)
	}
	// Symbols go first, since some decompose into letters, as ™ does.
	text = strings.Map(func(r rune) rune {
		if unicode.IsSymbol(r) {
			return ' '
		}
		return r
	}, text)
	return strings.Map(func(r rune) rune {
		if isAccent(r) || unicode.Is(unicode.Variation_Selector, r) {
			return -1
		}
		return cmp.Or(unstruck(r), r)
	}, Fold(norm.NFKD.String(text)))
}

// unstruck returns the plain letter for one whose stroke Unicode does not count as an accent, or 0.
func unstruck(r rune) rune {
	switch r {
	case 'đ':
		return 'd'
	case 'ħ':
		return 'h'
	case 'ı':
		return 'i'
	case 'ł':
		return 'l'
	case 'ø':
		return 'o'
	}
	return 0
}

// Split returns the words of a text, with no case and no accents.
func Split(text string) (words []string) {
	text = bare(text)
	start, alone := -1, false
	for i, r := range text {
		continues := inWord(r) && (!alone && !standsAlone(r) || unicode.IsMark(r))
		if start >= 0 && !continues {
			words, start = append(words, text[start:i]), -1
		}
		if start < 0 && inWord(r) && !unicode.IsMark(r) {
			start, alone = i, standsAlone(r)
		}
	}
	if start >= 0 {
		words = append(words, text[start:])
	}
	return words
}

// A Phrase is words that must follow one another in one string.
type Phrase struct {
	Words []string
	Open  bool // the last may be only the start of a word
}

// Parse returns the phrases that a row must all have to fit a search. What is between double quotes
// is one, and so is each other stretch with no space in it. The last is open if the text ends in it.
func Parse(text string) (phrases []Phrase) {
	for i, part := range strings.Split(strings.NewReplacer("“", `"`, "”", `"`).Replace(text), `"`) {
		stretches := []string{part}
		if quoted := i%2 == 1; !quoted {
			stretches = strings.Fields(part)
		}
		for _, stretch := range stretches {
			if words := Split(stretch); words != nil {
				phrases = append(phrases, Phrase{Words: words})
			}
		}
	}
	if last, _ := utf8.DecodeLastRuneInString(text); inWord(last) && phrases != nil {
		phrases[len(phrases)-1].Open = true
	}
	return phrases
}

// Count returns how often the phrase is among some words.
func (p Phrase) Count(words []string) (n int) {
	last := len(p.Words) - 1
	for i := last; i < len(words); i++ {
		ends := words[i] == p.Words[last] || p.Open && strings.HasPrefix(words[i], p.Words[last])
		if ends && slices.Equal(words[i-last:i], p.Words[:last]) {
			n++
		}
	}
	return n
}
