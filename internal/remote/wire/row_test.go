package wire

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
)

func TestKeys(t *testing.T) {
	for wireKey, want := range map[string][2]string{
		"todos/7": {"todos", "7"}, "todos/a/b": {"todos", "a/b"}, "todos/": {"todos", ""},
		"": {"", ""}, "count": {"", "count"}, "/count": {"", "/count"}, "/a/b": {"", "a/b"}, "//a/b": {"", "/a/b"},
	} {
		if table, key := SplitKey(wireKey); [2]string{table, key} != want {
			t.Errorf("%q is the row %q of %q, want %q", wireKey, key, table, want)
		}
	}
}

func FuzzKeysMapBothWays(f *testing.F) {
	for _, seed := range []string{"", "/", "//", "a", "/a", "a/", "a/b", "/a/b", "//a//"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if back := JoinKey(SplitKey(text)); back != text {
			t.Errorf("the wire key %q came back as %q", text, back)
		}
		for _, table := range []string{"", "t"} {
			if gotTable, key := SplitKey(JoinKey(table, text)); gotTable != table || key != text {
				t.Errorf("the row %q of %q came back as %q of %q", text, table, key, gotTable)
			}
		}
	})
}

func TestValues(t *testing.T) {
	for value, want := range map[string]string{
		`{"a":1}`: `{"a":1}`, `7`: `{"$value":7}`, `null`: `{"$value":null}`, `[{}]`: `{"$value":[{}]}`,
		`{"$value":7}`: `{"$value":{"$value":7}}`, `{"$value":{}}`: `{"$value":{}}`, `{"$value":7,"a":1}`: `{"$value":7,"a":1}`,
	} {
		if row := ToRow([]byte(value)); string(row) != want {
			t.Errorf("%s is the row %s, want %s", value, row, want)
		}
	}
}

func FuzzValuesMapBothWays(f *testing.F) {
	for _, seed := range []string{`7`, `"{"`, `{}`, `{"$value":1}`, `{"$value":{"$value":[]}}`, `{"$value":{"a":1}}`, `{"$value":1,"$value":2}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var compact bytes.Buffer
		if json.Compact(&compact, text) != nil {
			return
		}
		value := compact.String()
		if back := ToValue(ToRow([]byte(value))); string(back) != value {
			t.Errorf("the value %s came back as %s", value, back)
		}
		if back := ToRow(ToValue([]byte(value))); strings.HasPrefix(value, "{") && string(back) != value {
			t.Errorf("the row %s came back as %s", value, back)
		}
	})
}
