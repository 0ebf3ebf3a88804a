package poll

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// FuzzLinkHeader writes links by the grammar of RFC 8288, with text that looks like a link in their parameters.
func FuzzLinkHeader(f *testing.F) {
	f.Add("/p?a=1,2;rel=next", `", </wrong>; rel="next`, uint8(0))
	f.Add("https://example.com/2", `; rel=next \`, uint8(7))
	f.Fuzz(func(t *testing.T, target, title string, layout uint8) {
		if strings.ContainsAny(target, "<>\r\n") || strings.ContainsAny(title, "\r\n") {
			return
		}
		quoted := `; title="` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(title) + `"`
		rel := []string{`; rel="next"`, `;REL = Next`, `; rel="last next"`, `; flag; rel=next `}[layout%4]
		lines := []string{"</previous>" + quoted + `; rel="prev next-archive"`, "<" + target + ">" + quoted + rel, "</last>; rel=last" + quoted}
		if got := nextLink(http.Header{"Link": {lines[0], lines[2]}}); got != "" {
			t.Fatalf("%q and %q gave %q", lines[0], lines[2], got)
		}
		if layout&4 != 0 {
			lines = []string{strings.Join(lines, " , ")}
		}
		if got := nextLink(http.Header{"Link": lines}); got != target {
			t.Fatalf("%q gave %q", lines, got)
		}
	})
}

// FuzzFieldPath compares a field's lookup with a walk through decoded maps.
func FuzzFieldPath(f *testing.F) {
	f.Add(`{"a":{"b*":{"#":1},"bb":2}}`, "a.b*.#")
	f.Add(`{"a.b":1,"a":[{"b":2}]}`, "a.b")
	f.Add(`{"@this":{"\u00e9|":null}}`, "@this.é|")
	f.Add(`{"a":{"":1}}`, "a.")
	f.Fuzz(func(t *testing.T, text, name string) {
		var object map[string]any
		if jsonv2.Unmarshal([]byte(text), &object) != nil || object == nil || name == "" {
			return
		}
		want, found := any(object), true
		for _, step := range query.ParsePath(name) {
			inner, _ := want.(map[string]any)
			want, found = inner[step]
		}
		if !found {
			want, found = object[name]
		}
		var got any
		value := parseField(name).in([]byte(text))
		if value.Exists() != found || found && (json.Unmarshal([]byte(value.Raw), &got) != nil || !reflect.DeepEqual(got, want)) {
			t.Fatalf("%q in %s is %q, want %v", name, text, value.Raw, want)
		}
	})
}

// FuzzDocument checks that the same rows come out of each layout, and that errors are typed.
func FuzzDocument(f *testing.F) {
	f.Add(`[{"id":"a","x":[1, 2]}, {"n":null,"id":"\u00e9"}]`)
	f.Add(`[{"id":"a"},7]`)
	f.Add("{\"id\":1}\n{\"id\"")
	f.Fuzz(func(t *testing.T, text string) {
		read := func(array, text string) (rows []string, err error) {
			l := layout{key: parseKey([]string{"id"}), array: parseField(array), allowEmpty: true, quote: strings.Clone}
			_, err = l.read(strings.NewReader(text), func(key string, row json.RawMessage) error {
				rows = append(rows, key+"="+string(row))
				return nil
			})
			return rows, err
		}
		_, err := read("", text)
		if _, past := errors.AsType[*limit.Error](err); err != nil && !past && !errors.Is(err, source.ErrMalformed) {
			t.Fatalf("an untyped error: %v", err)
		}
		rows, want := keyedRows(text)
		if want == nil || len(text) > limit.Nesting {
			return
		}
		for _, c := range [][2]string{
			{"", text},
			{"", "\ufeff" + string(bytes.Join(rows, []byte("\r\n\r\n")))},
			{"page.rows", `{"rows":[1],"page":{"other":{"rows":[2]},"rows":` + text + `},"error":null}`},
		} {
			if got, err := read(c[0], c[1]); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%q gave %q, %v; want %q", c[1], got, err, want)
			}
		}
	})
}

// keyedRows returns nothing unless text is an array of objects whose ids are strings.
func keyedRows(text string) (rows [][]byte, keyed []string) {
	var values []jsontext.Value
	if jsonv2.Unmarshal([]byte(text), &values) != nil {
		return nil, nil
	}
	for _, value := range values {
		var row struct {
			ID *string `json:"id"`
		}
		if jsonv2.Unmarshal(value, &row) != nil || row.ID == nil {
			return nil, nil
		}
		rows, keyed = append(rows, value), append(keyed, *row.ID+"="+string(value))
	}
	return rows, keyed
}

// FuzzPageParameter compares setting a parameter with doing so through net/url.
func FuzzPageParameter(f *testing.F) {
	f.Add("a=1&p%61ge=2&&page&b=%2C+", "page", "a&b=c")
	f.Fuzz(func(t *testing.T, raw, name, value string) {
		want, err := url.ParseQuery(raw)
		if err != nil {
			return
		}
		want.Set(name, value)
		if got := withParam(&url.URL{RawQuery: raw}, name, value); !maps.EqualFunc(got.Query(), want, slices.Equal) {
			t.Fatalf("%q with %q set to %q is %q", raw, name, value, got.RawQuery)
		}
	})
}
