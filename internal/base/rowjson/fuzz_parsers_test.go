package rowjson_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/base/rowjson"
)

// firstMembers decodes a valid object with encoding/json. Of two members of one name, the first counts.
func firstMembers(t *testing.T, object []byte) map[string]string {
	members := map[string]string{}
	d := json.NewDecoder(bytes.NewReader(object))
	for _, _ = d.Token(); d.More(); {
		var value json.RawMessage
		var compact bytes.Buffer
		name, err := d.Token()
		if err != nil || d.Decode(&value) != nil || json.Compact(&compact, value) != nil {
			t.Fatalf("%s is not an object", object)
		}
		if _, seen := members[name.(string)]; !seen {
			members[name.(string)] = compact.String()
		}
	}
	return members
}

func FuzzMerge(f *testing.F) {
	f.Add(`{"a":1,"b":"},\"","a":3,"o":{"x":[1]}}`, `{"\u0061":null, "o":{}, "z":0, "z":1}`)
	f.Add(`{"a\u0000":1,"a\u0001\u0001":2}`, `{"a\u0001\u0001":{"\u0000":"\u0001"}}`)
	f.Fuzz(func(t *testing.T, rowText, patchText string) {
		row, rowErr := rowjson.Append(nil, []byte(rowText))
		patch, patchErr := rowjson.Append(nil, []byte(patchText))
		// encoding/json takes all lone surrogates for one character.
		if rowErr != nil || patchErr != nil || strings.Contains(strings.ToLower(rowText+patchText), `\ud`) {
			return
		}
		want := firstMembers(t, []byte(rowText))
		maps.Copy(want, firstMembers(t, []byte(patchText)))
		merged, err := rowjson.Merge(row, patch)
		if got := rowjson.Restore(merged); err != nil || !json.Valid(got) || !maps.Equal(firstMembers(t, got), want) {
			t.Fatalf("Merge(%s, %s) = %s, %v; want the fields %q", rowText, patchText, got, err, want)
		}
	})
}
