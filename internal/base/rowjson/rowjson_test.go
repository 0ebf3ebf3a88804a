package rowjson_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

const sample = `{"id":"8f14e45f","project_id":731,"title":"Task 52731 revision 0","status":"open","priority":1,` +
	`"updated_at":1700052731000,"body":"the quick brown fox jumps over the lazy dog and then over the fence, too"}`

func nested(levels int) string {
	return `{"a":` + strings.Repeat("[", levels-1) + strings.Repeat("]", levels-1) + "}"
}

func sized(size int) string { return `{"a":"` + strings.Repeat("x", size-len(`{"a":""}`)) + `"}` }

func stored(t *testing.T, text string) []byte {
	t.Helper()
	row, err := rowjson.Append(nil, []byte(text))
	if err != nil {
		t.Fatalf("Append(%.60q): %v", text, err)
	}
	return row
}

func TestAppendKeepsLiterals(t *testing.T) {
	for text, want := range map[string]string{
		" {\r\n\t\"a b\" : [ 1 , { } ] }\n":                  `{"a b":[1,{}]}`,
		`{"n":[1.0,-0,1E+2,123456789012345678901234567890]}`: "",
		`{"s":"\u0041\/<\ud800\u0000` + "\u2028" + `"}`:      "",
		`{"a":1,"a":2}`: "",
		`{"a\u0000":{"\u0001":"\u0000"},"\\u0000":1}`: `{"a\u0001\u0001":{"\u0001\u0002":"\u0000"},"\\u0000":1}`,
		`{"s":"\"` + strings.Repeat("[", 600) + `"}`:  "",
		`{"s":[` + strings.Repeat("[],", 600) + `1]}`: "",
		nested(limit.Nesting):                         "",
		sized(limit.RowBytes):                         "",
	} {
		if want == "" {
			want = text
		}
		if got, err := rowjson.Append([]byte("x"), []byte(text)); err != nil || string(got) != "x"+want {
			t.Errorf("Append(%.60q) = %.60q, %v", text, got, err)
		}
	}
}

func TestAppendRefuses(t *testing.T) {
	for _, text := range []string{"", " ", "[]", "1", "null", `"a"`, `{"a":1`, `{"a":1}{}`, `{"a":01}`, `{a:1}`, "{\"a\":\"\xff\"}", "{\"a\":\"\n\"}", "\ufeff{}", "<html>"} {
		if got, err := rowjson.Append([]byte("x"), []byte(text)); !errors.Is(err, rowjson.ErrInvalid) || string(got) != "x" {
			t.Errorf("Append(%q) = %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]error{
		nested(limit.Nesting + 1):                limit.Depth(),
		nested(100_000):                          limit.Depth(),
		strings.Repeat("\xff", limit.RowBytes+1): limit.Row(),
	} {
		_, err := rowjson.Append(nil, []byte(text))
		if got, ok := errors.AsType[*limit.Error](err); !ok || got.Error() != want.Error() {
			t.Errorf("Append(%.20q): %v, want %v", text, err, want)
		}
	}
}

func FuzzAppend(f *testing.F) {
	for _, seed := range []string{sample, `{"\u0000\u0001\u0002":{"\\u0001\u0001\u0001":["\u0001\u0001"]}}`, `{"a" : "\ud800", "a": {}}`, `[`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want bytes.Buffer
		valid := json.Compact(&want, text) == nil && want.Bytes()[0] == '{' && utf8.Valid(text)
		row, err := rowjson.Append(nil, text)
		if _, past := errors.AsType[*limit.Error](err); past {
			return
		}
		if valid != (err == nil) || valid && !bytes.Equal(rowjson.Restore(row), want.Bytes()) {
			t.Fatalf("Append(%q) = %q, %v", text, row, err)
		}
		if !valid {
			return
		}
		with := rowjson.With(row, "a", []byte("7"))
		if !json.Valid(with) || rowjson.Field(with, query.Path{"a"}).Any() != int64(7) {
			t.Fatalf("With(%q) = %q", row, with)
		}
	})
}

func TestMerge(t *testing.T) {
	for _, c := range [][3]string{
		{`{}`, `{}`, `{}`},
		{`{"a":1}`, `{}`, `{"a":1}`},
		{`{}`, `{"a":1}`, `{"a":1}`},
		{`{"a":1,"b":"},\"","c":3.0}`, `{"z":0,"a":null,"y":[1,2]}`, `{"a":null,"b":"},\"","c":3.0,"z":0,"y":[1,2]}`},
		{`{"o":{"a":1,"b":2}}`, `{"o":{"b":3},"a":4}`, `{"o":{"b":3},"a":4}`},
		{`{"\u0061":1}`, `{"a":2}`, `{"\u0061":2}`},
		{`{"a":1,"b":2,"a":3,"b":4}`, `{"a":5,"a":6}`, `{"a":5,"b":2,"b":4}`},
		{`{"a\u0000":1,"\ud800":1}`, `{"a":2,"\ud801":2}`, `{"a\u0000":1,"\ud800":1,"a":2,"\ud801":2}`},
	} {
		got, err := rowjson.Merge(stored(t, c[0]), stored(t, c[1]))
		if err != nil || string(rowjson.Restore(got)) != c[2] {
			t.Errorf("Merge(%s, %s) = %s, %v; want %s", c[0], c[1], got, err, c[2])
		}
	}
}

func TestMergeKeepsToTheRowLimit(t *testing.T) {
	row, patch := sized(limit.RowBytes-len(`,"b":1`)), []byte(`{"b":1}`)
	if _, err := rowjson.Merge([]byte(row), patch); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	_, err := rowjson.Merge([]byte(row), []byte(`{"b":10}`))
	if _, ok := errors.AsType[*limit.Error](err); !ok {
		t.Errorf("past the limit: %v", err)
	}
}

func TestWith(t *testing.T) {
	got := rowjson.With(rowjson.With([]byte(`{"a":1,"b":2}`), "a", []byte("[]")), "\"\x00", []byte("null"))
	if want := `{"a":[],"b":2,"\"\u0000":null}`; string(rowjson.Restore(got)) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestField(t *testing.T) {
	row := stored(t, `{"a\u0000":0,"a":1.0,"a":2,"s":"x\"}","o":{"l":[{"b":1}],"b":true},"\u0065":"e","":"empty"}`)
	for field, want := range map[string]string{
		"a": "1", "a\x00": "0", "s": `x"}`, "o": "[]", "o.b": "true", "e": "e", "": "empty",
		"b": "null", "a.a": "null", "o.l.0": "null", "o.l.b": "null", "z.a": "null",
	} {
		if got := rowjson.Field(row, query.ParsePath(field)); got.String() != want {
			t.Errorf("Field(%q) = %s, want %s", field, got, want)
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	text, row := []byte(sample), []byte(nil)
	b.SetBytes(int64(len(text)))
	b.ReportAllocs()
	for b.Loop() {
		row, _ = rowjson.Append(row[:0], text)
	}
}

func BenchmarkField(b *testing.B) {
	row, path := []byte(sample), query.Path{"updated_at"}
	b.ReportAllocs()
	for b.Loop() {
		rowjson.Field(row, path)
	}
}
