package querymodel

import (
	"encoding/json"
	"fmt"
	"math/big"
	"regexp"
	"strings"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/claimcache/claimcache/query"
)

// kindOf returns how a field is computed, or "" for a stored one.
func kindOf(path query.Path) string {
	if kind, found := strings.CutPrefix(path[0], "\ufdd0"); found {
		return kind
	}
	return ""
}

func (s subject) text(path query.Path) []byte {
	if len(path) > 0 && s.joined[path[0]] != nil && (len(path) > 1 || !s.linking[path[0]]) {
		return fieldText(s.joined[path[0]], path[1:])
	}
	return fieldText(s.Value, path)
}

func (s subject) field(path query.Path) value {
	switch kindOf(path) {
	case "fold":
		return fold(s.field(query.ParsePath(path[1])))
	case "rank":
		return new(big.Float).SetInt64(s.rank(query.ParsePath(path[1]), path[2]))
	case "tuple":
		var parts []string
		for _, field := range path[1:] {
			v := s.field(query.ParsePath(field))
			if !links(v) {
				return nil
			}
			parts = append(parts, identity(v))
		}
		return fmt.Sprintf("%q", parts)
	}
	return decode(s.text(path))
}

// identity returns a text that is the same for equal values.
func identity(v value) string {
	switch v := v.(type) {
	case *big.Float:
		if v.Sign() == 0 {
			return "0"
		}
		return v.Text('p', 0)
	case string:
		if at, isTime := instantOf(v); isTime {
			v = at.text()
		}
		return fmt.Sprintf("%q", v)
	}
	return fmt.Sprint(v)
}

func fold(v value) value {
	if text, ok := v.(string); ok {
		return cases.Fold().String(text)
	}
	return v
}

func operandFor(field query.Path, v query.Value) value {
	if kindOf(field) == "fold" {
		return fold(argument(v))
	}
	return argument(v)
}

func (s subject) elements(path query.Path) (values []value) {
	if kindOf(path) == "fold" {
		for _, v := range s.elements(query.ParsePath(path[1])) {
			values = append(values, fold(v))
		}
		return values
	}
	var list []json.RawMessage
	_ = json.Unmarshal(s.text(path), &list) // what is no array has no elements
	for _, text := range list {
		values = append(values, decode(text))
	}
	return values
}

func stringsIn(text []byte) (all []string) {
	var parts []json.RawMessage
	switch text[0] {
	case '"':
		return []string{decodeString(string(text))}
	case '[':
		must(0, json.Unmarshal(text, &parts))
	}
	for _, m := range members(text) {
		parts = append(parts, m.value)
	}
	for _, part := range parts {
		all = append(all, stringsIn(part)...)
	}
	return all
}

// searched returns the strings of each field of a search.
func (s subject) searched(words query.Path) (fields [][]string) {
	if len(words) == 1 {
		return [][]string{stringsIn(s.Value)}
	}
	for _, field := range words[1:] {
		fields = append(fields, stringsIn(s.text(query.ParsePath(field))))
	}
	return fields
}

// The model knows Han, and of the other scripts only those that put spaces between words.
var (
	accents    = regexp.MustCompile(`[\x{300}-\x{36f}]`)
	word       = regexp.MustCompile(`\p{Han}|(?:[^\p{Han}\PL]|\pN)+`)
	stretch    = regexp.MustCompile(`"[^"]*"?|[^"\s]+`)
	endsInWord = regexp.MustCompile(`[\pL\pN]$`)
)

func wordsOf(text string) []string {
	return word.FindAllString(cases.Fold().String(accents.ReplaceAllString(norm.NFKD.String(text), "")), -1)
}

// phrasesOf returns what must be found in a string whose words each have a space on both sides.
func phrasesOf(typed string) (phrases []string) {
	for _, text := range stretch.FindAllString(typed, -1) {
		if words := wordsOf(text); words != nil {
			phrases = append(phrases, " "+strings.Join(words, " ")+" ")
		}
	}
	if last := len(phrases) - 1; endsInWord.MatchString(typed) {
		phrases[last] = strings.TrimSuffix(phrases[last], " ")
	}
	return phrases
}

func finds(phrase, text string) (n int64) {
	spaced := " " + strings.Join(wordsOf(text), " ") + " "
	for i := range spaced {
		if strings.HasPrefix(spaced[i:], phrase) {
			n++
		}
	}
	return n
}

func (s subject) fits(words query.Path, typed string) bool {
	for _, phrase := range phrasesOf(typed) {
		var n int64
		for _, field := range s.searched(words) {
			for _, text := range field {
				n += finds(phrase, text)
			}
		}
		if n == 0 {
			return false
		}
	}
	return true
}

func (s subject) rank(words query.Path, typed string) (score int64) {
	for _, phrase := range phrasesOf(typed) {
		for i, field := range s.searched(words) {
			for _, text := range field {
				n := finds(phrase, text)
				score += 16_000_000 * n / (16*n + 16 + int64(len(wordsOf(text)))) / int64(i+1)
			}
		}
	}
	return score
}
