package match_test

import (
	"encoding/json"
	"regexp"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/query"
)

// FuzzLike compares a pattern with the regular expression that it stands for.
func FuzzLike(f *testing.F) {
	f.Add(`a%%\%_b\`, `aé%😀b\`)
	f.Add("%a_a", "aaab")
	f.Add("a\x00%", "a\x00\U0010ffff")
	part := regexp.MustCompile(`(?s)\\.|.`)
	f.Fuzz(func(t *testing.T, pattern, text string) {
		q := query.Like("a", pattern)
		if q.Validate() != nil || !utf8.ValidString(text) {
			return
		}
		want := regexp.MustCompile("(?s)^" + part.ReplaceAllStringFunc(pattern, func(p string) string {
			switch {
			case p == "%":
				return ".*"
			case p == "_":
				return "."
			case p[0] == '\\' && len(p) > 1:
				p = p[1:]
			}
			return regexp.QuoteMeta(p)
		}) + "$").MatchString(text)
		value, _ := json.Marshal(map[string]string{"a": text})
		fits, fitsNot := match.Compile(q.Filter), match.Compile(query.Not(q).Filter)
		if row := (&match.Row{Value: value}); fits.Matches(row) != want || fitsNot.Matches(row) == want {
			t.Fatalf("%q like %q must be %v", text, pattern, want)
		}
	})
}

// FuzzFieldValue checks that the value read from a row is the one that the query model finds there.
func FuzzFieldValue(f *testing.F) {
	f.Add(`{"o":{"a":"},\"","\u0062":9007199254740993},"o":1}`, "o.b")
	f.Add(`{"a\u0000" : "\ud800\n", "a\u0001\u0001": 2}`, "a\x00")
	f.Add(`{"a":[{"a":1}],"b":-123456789012345678901234567890.5e-7}`, "b")
	f.Add(`{"a":[{"a":1}]}`, "a.a")
	hugeExponent := regexp.MustCompile(`\d[eE][-+]?\d{4}`) // which the model would write out in full
	f.Fuzz(func(t *testing.T, text, field string) {
		stored, err := rowjson.Append(nil, []byte(text))
		if err != nil || query.IsNull(field).Validate() != nil || hugeExponent.MatchString(text) {
			return
		}
		got := (&match.Row{Value: stored}).Field(query.ParsePath(field))
		// Only an equal value sorts between these two positions.
		after := func(key string) int {
			q := query.All().OrderBy(field)
			q.Start = &query.Position{Values: []query.Value{got}, Key: key}
			return len(querymodel.Find([]querymodel.Row{{Key: "b", Value: []byte(text)}}, q))
		}
		if after("a") != 1 || after("c") != 0 {
			t.Fatalf("the field %q of %s was read as %v", field, text, got)
		}
	})
}
