package query_test

import (
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/claimcache/claimcache/query"
)

func parse(t *testing.T, text string) query.Value {
	t.Helper()
	v, err := query.ParseValue([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestValuesSort(t *testing.T) {
	// Ascending, with equal values on one line.
	ranks := strings.Split(`null
		-1e999 -2e999
		-`+strings.Repeat("9", 401)+`
		-`+strings.Repeat("9", 400)+`
		-10000000000000000001
		-1e19 -10000000000000000000
		-9999999999999999999
		-9223372036854775809
		-9223372036854775808.5
		-9223372036854775808 -9223372036854775808.0
		-9223372036854775807.5
		-1.000000000000000002
		-1.000000000000000001 -1000000000000000001E-18
		-1
		-0.99999999999999999999
		-0.5
		-1.000000000000000001e-400
		0 -0 -0.0 1e-999 0.000000000000000000000 1.000000000000000001e-999999999
		1.000000000000000001e-400 0.`+strings.Repeat("0", 399)+`1000000000000000001
		5e-324
		0.09999999999999999999
		0.1 0.10000000000000001 0.10000000000000000555 0.1000000000000000055511151231257827021181583404541015625
		0.100000000000000001
		0.10000000000000000556
		1 1.0 10e-1 1.000000000000000000
		1.000000000000000001 1.00000000000000000100 0.01000000000000000001e+2
		1.0000000000000000011
		1.000000000000000002
		1.0000000000000002
		9.99999999999999999999
		10
		9007199254740992 9007199254740993.0
		9007199254740993
		9007199254740993.00000000001
		9007199254740994
		4611686018427387904 4.611686018427388e18
		4611686018427387950 4611686018427387950.000 4.61168601842738795e18
		4611686018427387950.5
		4611686018427388000
		9223372036854775807
		9223372036854775807.5
		9223372036854775808
		9223372036854775809 9223372036854775809.00
		9223372036854775809.5
		9223372036854776000 9223372036854775808.0
		1e23 100000000000000000000000
		100000000000000000100000 1.000000000000000001e23
		1.7976931348623157e308
		`+strings.Repeat("9", 400)+`
		`+strings.Repeat("9", 400)+`.5
		1e999 1e999999999 1.000000000000000001e999999999 1.000000000000000001e99999999999999999999
		""
		"\u0000"
		"1"
		"a" "\u0061"
		"\ud800"
		"\udc00"
		"\ufffd"
		"😀" "\ud83d\ude00"
		false
		true
		[] {"a":1}`, "\n")
	rank := map[string]int{}
	for i, line := range ranks {
		for text := range strings.FieldsSeq(line) {
			rank[text] = i
		}
	}
	for a, i := range rank {
		for b, j := range rank {
			if v, w := parse(t, a), parse(t, b); v.Compare(w) != cmp.Compare(i, j) || (v == w) != (i == j) {
				t.Errorf("%s against %s: Compare gives %d and == gives %v", a, b, v.Compare(w), v == w)
			}
		}
	}
}

func TestTimesSort(t *testing.T) {
	var last query.Value
	for _, d := range []time.Duration{0, 1, 100e6, 120e6, time.Second} {
		at := time.Unix(1e9, 0).Add(d).In(time.FixedZone("", -3600))
		v, err := query.ValueOf(&at)
		if err != nil || v.Compare(last) != 1 || !at.Equal(v.Any().(time.Time)) {
			t.Errorf("%v after %v: %v", v, last, err)
		}
		last = v
	}
}

func TestValueOf(t *testing.T) {
	type status string
	for _, c := range []struct{ in, want any }{
		{nil, nil}, {(*int)(nil), nil}, {(*time.Time)(nil), nil}, {true, true},
		{uint8(7), int64(7)}, {7.0, int64(7)}, {new(7), int64(7)}, {json.Number("7e0"), int64(7)},
		{float32(0.1), 0.1}, {uint64(math.MaxUint64), json.Number("18446744073709551615")}, {0x1p64, 0x1p64},
		{json.Number("10.000000000000000010e-1"), json.Number("1.000000000000000001")}, {status("<open>"), "<open>"},
	} {
		if v, err := query.ValueOf(c.in); err != nil || v.Any() != c.want {
			t.Errorf("ValueOf(%#v) = %#v, %v", c.in, v.Any(), err)
		}
	}
	for _, in := range []any{math.NaN(), []int{1}, struct{}{}, func() {}, time.Date(1e9, 1, 1, 0, 0, 0, 0, time.UTC)} {
		if _, err := query.ValueOf(in); !errors.Is(err, query.ErrInvalid) {
			t.Errorf("ValueOf(%T): %v", in, err)
		}
	}
}

func FuzzParseValue(f *testing.F) {
	for _, seed := range []string{"", "+1", "007", "0x1", "Inf", "[oops", "{", "\"a\nb\"", "\"\xff\"", " 1 ", "1e999", "0.1",
		"-1.000000000000000001e-7", "1.000000000000000001e30",
		`"\"\\\/\b\f\n\r\t\u00e9"`, `"\ud800\ud800\udc00\udc00"`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		v, err := query.ParseValue(text)
		if valid := json.Valid(text) && utf8.Valid(text); valid != (err == nil) {
			t.Fatalf("ParseValue(%q): %v", text, err)
		}
		var s string
		if v.Kind() == query.String && utf8.ValidString(v.String()) && (json.Unmarshal(text, &s) != nil || s != v.String()) {
			t.Fatalf("ParseValue(%q) = %q, want %q", text, v, s)
		}
		var back query.Value
		if again, err := json.Marshal(v); err != nil || json.Unmarshal(again, &back) != nil || back != v {
			t.Fatalf("%q came back as %q by way of %q", v, back, again)
		}
	})
}

func TestKey(t *testing.T) {
	for want, values := range map[string][]any{
		"a/b":                  {"a/b"},
		"7":                    {json.RawMessage(`"7"`)},
		"18446744073709551615": {uint64(math.MaxUint64)},
		`"\ud800"`:             {json.RawMessage(`"\ud800"`)},
		`["a,b","null",null]`:  {"a,b", "null", nil},
	} {
		if got := query.Key(values...); got != want {
			t.Errorf("Key(%v) = %s, want %s", values, got, want)
		}
	}
}
