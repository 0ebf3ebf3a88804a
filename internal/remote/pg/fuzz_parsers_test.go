package pg_test

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/claimcache/claimcache/internal/remote/pg"
)

// FuzzArray reads the literals that pgx writes.
func FuzzArray(f *testing.F) {
	f.Add("NULL", `a"b\`, "", false)
	f.Add("{x,y}", " é", "[1:2]=", true)
	types := pgtype.NewMap()
	f.Fuzz(func(t *testing.T, a, b, c string, nested bool) {
		if !utf8.ValidString(a) || !utf8.ValidString(b) || !utf8.ValidString(c) {
			return
		}
		array := pgtype.Array[*string]{Elements: []*string{&a, nil, &b, &c}, Dims: []pgtype.ArrayDimension{{Length: 4, LowerBound: 1}}, Valid: true}
		want := []any{a, nil, b, c}
		if nested {
			array.Dims, want = []pgtype.ArrayDimension{{Length: 2, LowerBound: -1}, {Length: 2, LowerBound: 1}}, []any{want[:2], want[2:]}
		}
		literal, err := types.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, array, nil)
		if err != nil {
			t.Fatal(err)
		}
		var got []any
		text, err := (&pg.Column{Type: "text", Dims: 1}).Append(nil, literal)
		if err != nil || json.Unmarshal(text, &got) != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s gave %s, %v", literal, text, err)
		}
	})
}

// FuzzNumber checks that exactly the numbers of JSON's grammar are accepted, digit for digit.
func FuzzNumber(f *testing.F) {
	for _, seed := range []string{"0", "007", "-0.10", "1e+100", "1 2", "1,2", "-", "NaN", "9007199254740993"} {
		f.Add(seed)
	}
	grammar := regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$`)
	f.Fuzz(func(t *testing.T, text string) {
		want := ""
		if grammar.MatchString(text) {
			want = text
		} else if text == "NaN" || strings.TrimPrefix(text, "-") == "Infinity" {
			want = `"` + text + `"`
		}
		if got, err := (&pg.Column{Type: "numeric"}).Append(nil, []byte(text)); string(got) != want || (err == nil) != (want != "") {
			t.Fatalf("%q gave %q, %v", text, got, err)
		}
	})
}

// FuzzTimestamp checks that an instant as Postgres writes it becomes the same instant in RFC 3339.
func FuzzTimestamp(f *testing.F) {
	f.Add(int64(1709192655120000), int16(0))
	f.Add(int64(-1e6), int16(-570))
	f.Fuzz(func(t *testing.T, micros int64, zoneMinutes int16) {
		want := time.UnixMicro(micros % 6e16).In(time.FixedZone("", int(zoneMinutes%960)*60))
		text := strings.TrimSuffix(want.Format("2006-01-02 15:04:05.999999-07:00"), ":00")
		var got time.Time
		converted, err := (&pg.Column{Type: "timestamptz"}).Append(nil, []byte(text))
		if err != nil || json.Unmarshal(converted, &got) != nil || !got.Equal(want) {
			t.Fatalf("%s gave %s, %v", text, converted, err)
		}
	})
}

// FuzzSchema checks that columns come in order of name, and key columns in order of their index.
func FuzzSchema(f *testing.F) {
	f.Add(`b"`, "a", 0, 1)
	f.Add("", "é", 5, -1)
	f.Fuzz(func(t *testing.T, a, b string, aIndex, bIndex int) {
		if a == b || a == "other" || b == "other" || aIndex == bIndex || !utf8.ValidString(a) || !utf8.ValidString(b) {
			return
		}
		header, _ := json.Marshal(map[string]map[string]any{
			a: {"type": "int8", "pk_index": aIndex}, b: {"type": "text", "pk_index": bIndex}, "other": {"type": "bool", "unknown": 1},
		})
		schema, err := pg.ParseSchema(string(header), nil)
		if err != nil {
			t.Fatal(err)
		}
		key := []*pg.Column{schema.ByName[a], schema.ByName[b]}
		if bIndex < aIndex {
			slices.Reverse(key)
		}
		for i, name := range slices.Sorted(slices.Values([]string{a, b, "other"})) {
			if c := schema.Columns[i]; c.Name != name || c.Index != i || !slices.Equal(schema.Key, key) {
				t.Fatalf("%s gave the column %+v at %d, and a key of %d", header, *c, i, len(schema.Key))
			}
		}
	})
}
