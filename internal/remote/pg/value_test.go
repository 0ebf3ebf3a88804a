package pg_test

import (
	"encoding/json"
	"errors"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/source"
)

// The recordings cover the common values. An empty want is a refusal.
var values = []struct {
	typeName   string
	dims       int
	text, want string
}{
	{"int8", 0, "-9223372036854775808", "-9223372036854775808"},
	{"int4", 0, "", ""},
	{"int4", 0, "007", ""},
	{"int4", 0, `1,"admin":true`, ""},
	{"int4", 0, "NaN", ""},
	{"float8", 0, "1e+100", "1e+100"},
	{"bool", 0, "yes", ""},
	{"oid", 0, "16384", `"16384"`},
	{"timetz", 0, "13:14:15+02", `"13:14:15+02"`},
	{"timestamptz", 0, "0044-03-15 12:00:00+00 BC", `"0044-03-15T12:00:00+00:00 BC"`},
	{"timestamp", 0, "12345-01-01 00:00:00.5", `"12345-01-01T00:00:00.5"`},
	{"timestamp", 0, `2024-02-29 13:14:15"`, ""},
	{"json", 0, "{\"b\": 1,\n \"b\": \"\\u00e9\\ud800 <\"}", `{"b":1,"b":"\u00e9\ud800 <"}`},
	{"json", 0, `1,"admin":true`, ""},
	{"timestamptz", 1, `{"2024-02-29 07:44:15+00",infinity}`, `["2024-02-29T07:44:15+00:00","infinity"]`},
	{"numeric", 1, "{1.50,NaN}", `[1.50,"NaN"]`},
	{"box", 1, "{(1,1),(0,0);(2,2),(1,1)}", `["(1,1),(0,0)","(2,2),(1,1)"]`},
	{"text", 1, "[-1:-1][2:3]={{a,NULL}}", `[["a",null]]`},
	{"text", 1, `{"a\`, ""},
	{"text", 1, "{a,}", ""},
	{"text", 1, "{a}b", ""},
	{"text", 1, "{{{{{{{a}}}}}}}", ""},
}

func TestValues(t *testing.T) {
	for _, v := range values {
		got, err := (&pg.Column{Type: v.typeName, Dims: v.dims}).Append(nil, []byte(v.text))
		if string(got) != v.want || errors.Is(err, source.ErrMalformed) != (v.want == "") {
			t.Errorf("%s %q gives %s, %v; want %s", v.typeName, v.text, got, err, v.want)
		}
	}
}

func TestBadSchemas(t *testing.T) {
	for _, header := range []string{"", "{}", "null", "[]", `{"a":null}`, `{"a":{}}`, `{"a":{"type":1}}`} {
		if _, err := pg.ParseSchema(header, nil); !errors.Is(err, source.ErrMalformed) {
			t.Errorf("%q gives %v", header, err)
		}
	}
}

func FuzzValue(f *testing.F) {
	for _, v := range values {
		f.Add(v.typeName, v.dims, v.text)
	}
	f.Fuzz(func(t *testing.T, typeName string, dims int, text string) {
		if !utf8.ValidString(text) {
			return // the decoder has refused it by then
		}
		got, err := (&pg.Column{Type: typeName, Dims: dims}).Append(nil, []byte(text))
		if err == nil && !json.Valid(got) || err != nil && !errors.Is(err, source.ErrMalformed) {
			t.Errorf("got %s, %v", got, err)
		}
	})
}
