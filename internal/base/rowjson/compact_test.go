package rowjson

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

// Each text is one edit away from a row that has every kind of token, or from a string whose
// bytes fall at each place in a word.
func TestTheQuickCheckAgreesWithTheStandardLibrary(t *testing.T) {
	try := func(text []byte) {
		var compact bytes.Buffer
		want := json.Compact(&compact, text) == nil && bytes.Equal(compact.Bytes(), text) && text[0] == '{' && !bytes.Contains(text, []byte(`\u000`))
		if got := isStored(text); got != want {
			t.Fatalf("isStored(%q) = %t", text, got)
		}
	}
	for _, row := range []string{
		`{"n":[0,-0,10,1.5,-2e3,4E+5,6.0e-7],"w":[true,false,null],"":{},"e":[[]],"s":"\"\\\/\b\f\n\r\t\u00eA\uD800","o":{"a":{"b":1}}}`,
		`{"s":"` + strings.Repeat("a !#[]é", 4) + `"}`,
		`{}`,
	} {
		text := []byte(row)
		for i := range len(text) + 1 {
			before, after := text[:i], text[min(i+1, len(text)):]
			try(before)
			try(slices.Concat(before, after))
			for b := range 256 {
				try(slices.Concat(before, []byte{byte(b)}, after))
				try(slices.Concat(before, []byte{byte(b)}, text[i:]))
			}
		}
	}
}
