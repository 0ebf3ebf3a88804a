package predicate

import (
	"github.com/claimcache/claimcache/internal/base/derived"
	"github.com/claimcache/claimcache/internal/base/words"
	"github.com/claimcache/claimcache/query"
)

// Folded returns a string with no case, and any other value as it is.
func Folded(v query.Value) query.Value {
	if v.Kind() != query.String {
		return v
	}
	return text(words.Fold(v.String()))
}

// Scripted returns a string as a field of the kind Lower, Units or Upper has it, and any other value as it is.
func Scripted(kind derived.Kind, v query.Value) query.Value {
	switch {
	case v.Kind() != query.String:
		return v
	case kind == derived.Lower:
		return text(words.Lower(v.String()))
	case kind == derived.Upper:
		return text(words.Upper(v.String()))
	default:
		return text(words.Units(v.String()))
	}
}

func foldAll(values []query.Value) []query.Value {
	folded := make([]query.Value, len(values))
	for i, v := range values {
		folded[i] = Folded(v)
	}
	return folded
}

func contains(array query.Path, set Set) Node {
	if len(set) == 0 {
		return Node{Op: Or}
	}
	return Node{Op: Has, Field: derived.Each.Of(array.String()), Set: set}
}

// search returns a test for each word, which an index can seek, and one for each phrase of several.
func search(field query.Path, typed string) Node {
	var tests []Node
	for _, phrase := range words.Parse(typed) {
		for i, word := range phrase.Words {
			span := Point(query.KeyValue(word))
			if phrase.Open && i == len(phrase.Words)-1 {
				span.Hi = Before(query.KeyValue(word + "\xff")) // no word has that byte
			}
			tests = append(tests, Node{Op: Has, Field: field, Set: Set{span}})
		}
		if len(phrase.Words) > 1 {
			tests = append(tests, Node{Op: Phrase, Field: field, Phrase: &phrase})
		}
	}
	return join(And, tests)
}
