package electrictest

import (
	"slices"
	"strings"
	"testing"
)

// FuzzSQLTokens checks that a quoted name or string is one token, whatever it holds.
func FuzzSQLTokens(f *testing.F) {
	f.Add(`a"b`, `' OR ''='`)
	f.Add("", "\n$1--\\")
	f.Fuzz(func(t *testing.T, name, value string) {
		sql := `NOT "` + strings.ReplaceAll(name, `"`, `""`) + `"<='` + strings.ReplaceAll(value, "'", "''") + "'::text"
		want := []token{{text: "not"}, {name, '"'}, {text: "<="}, {value, '\''}, {text: "::"}, {text: "text"}}
		if got := newParser(sql).tokens; !slices.Equal(got, want) {
			t.Fatalf("%s has the tokens %q", sql, got)
		}
	})
}
