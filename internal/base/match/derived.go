package match

import (
	"slices"
	"strings"

	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/words"
	"github.com/claimcache/claimcache/query"
)

// read returns the value of a stored or a derived field. One that has many values reads as null.
func (r *Row) read(path query.Path) query.Value {
	switch derived.KindOf(path) {
	case derived.None:
		return rowjson.Field(r.Value, path)
	case derived.Fold:
		return predicate.Folded(r.read(query.ParsePath(path[1])))
	case derived.Spelt:
		return predicate.Spelt(r.read(query.ParsePath(path[1])))
	case derived.Lower, derived.Units, derived.Upper:
		return predicate.Scripted(derived.KindOf(path), r.read(query.ParsePath(path[1])))
	case derived.Tuple:
		values := make([]query.Value, len(path)-1)
		for i, field := range path[1:] {
			values[i] = r.read(query.ParsePath(field))
		}
		return Tuple(values)
	case derived.Rank:
		return r.rank(query.ParsePath(path[1]), path[2])
	default:
		return query.Value{}
	}
}

// Links reports whether a value can relate a row to others.
func Links(v query.Value) bool { return v.Kind() != query.Null && v.Kind() != query.Composite }

// Tuple returns a string that two lists share if their values are equal, or null if one cannot link.
// It has each value as JSON, after a comma.
func Tuple(values []query.Value) query.Value {
	var text []byte
	for _, v := range values {
		if !Links(v) {
			return query.Value{}
		}
		part, _ := v.Canonical().MarshalJSON() // every Value marshals
		text = append(append(text, ','), part...)
	}
	return query.KeyValue(string(text))
}

// A manyField is one that has many values.
type manyField struct {
	path    query.Path
	values  []query.Value
	strings []fieldWords // for a field of words
}

// fieldWords are those of one string, which is in the field that has this place in a search's list.
type fieldWords struct {
	place int
	words []string
}

// Many returns the values of a field that has many, with any repeats. They are for reading only.
func (r *Row) Many(path query.Path) []query.Value { return r.manyAt(path).values }

func (r *Row) manyAt(path query.Path) *manyField {
	if r.many != nil && slices.Equal(r.many.path, path) {
		return r.many
	}
	r.many = &manyField{path: path}
	if derived.KindOf(path) == derived.Each {
		r.many.values = r.elements(query.ParsePath(path[1]))
		return r.many
	}
	for place, texts := range r.searched(path[1:]) {
		for _, text := range texts {
			split := words.Split(text)
			r.many.strings = append(r.many.strings, fieldWords{place, split})
			r.many.values = slices.Grow(r.many.values, len(split))
			for _, word := range split {
				r.many.values = append(r.many.values, query.KeyValue(word))
			}
		}
	}
	return r.many
}

// searched returns the strings of each of some fields. With none it returns those of the whole row, without
// any rows that have been joined to it.
func (r *Row) searched(fields []string) (texts [][]string) {
	for _, field := range fields {
		texts = append(texts, rowjson.Strings(r.Value, query.ParsePath(field)))
	}
	if len(fields) > 0 {
		return texts
	}
	var own []string
	for name, value := range rowjson.Members(r.Value) {
		if !strings.HasPrefix(string(name), JoinedName("")) {
			own = append(own, rowjson.Strings(value, nil)...)
		}
	}
	return [][]string{own}
}

func (r *Row) elements(array query.Path) []query.Value {
	if derived.KindOf(array) != derived.Fold {
		return rowjson.Elements(r.Value, array)
	}
	values := rowjson.Elements(r.Value, query.ParsePath(array[1]))
	for i, v := range values {
		values[i] = predicate.Folded(v)
	}
	return values
}

func (r *Row) hasPhrase(field query.Path, phrase words.Phrase) bool {
	return slices.ContainsFunc(r.manyAt(field).strings, func(s fieldWords) bool { return phrase.Count(s.words) > 0 })
}

// rank scores each phrase in each string much as BM25 does: repeats count for ever less, and so do
// finds in a long string. It leaves out how rare a word is. That would make every row's rank depend on
// all the others, so that no cursor would hold, and each commit would reorder every live search.
func (r *Row) rank(field query.Path, typed string) query.Value {
	const whole, usualWords = 1_000_000, 16
	score := 0
	for _, phrase := range words.Parse(typed) {
		for _, s := range r.manyAt(field).strings {
			if n := phrase.Count(s.words); n > 0 {
				score += int(whole * int64(n) * usualWords / int64((n+1)*usualWords+len(s.words)) / int64(s.place+1))
			}
		}
	}
	value, _ := query.ValueOf(score) // every int converts
	return value
}
