package query_test

import (
	"encoding/json"
	"regexp"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/query"
)

func FuzzPath(f *testing.F) {
	f.Add(`a.b\.c\\`, `\`)
	f.Add("..\\", "\xff.")
	name := regexp.MustCompile(`(?s)^(?:\\.|[^.])*`)
	escape := regexp.MustCompile(`(?s)\\(.)`)
	f.Fuzz(func(t *testing.T, field, other string) {
		if got := query.ParsePath(query.Field(field, other)); !slices.Equal(got, query.Path{field, other}) {
			t.Fatalf("%q and %q came back as %q", field, other, got)
		}
		var want query.Path
		for rest := "." + field; rest != ""; {
			escaped := name.FindString(rest[1:])
			want, rest = append(want, escape.ReplaceAllString(escaped, "$1")), rest[1+len(escaped):]
		}
		if got := query.ParsePath(field); !slices.Equal(got, want) {
			t.Fatalf("ParsePath(%q) = %q, want %q", field, got, want)
		}
	})
}

// FuzzKey checks that a key of several fields can be taken apart again.
func FuzzKey(f *testing.F) {
	f.Add(`a","b`, "null")
	f.Fuzz(func(t *testing.T, a, b string) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) {
			return
		}
		quoted, _ := json.Marshal(b)
		key := query.Key(a, nil, json.RawMessage(quoted))
		var parts []any
		if err := json.Unmarshal([]byte(key), &parts); err != nil || !slices.Equal(parts, []any{a, nil, b}) {
			t.Fatalf("%q, nil and %q have the key %s", a, b, key)
		}
	})
}
