package rowjson

import (
	"bytes"
	"encoding/json"
)

// Marshal is [json.Marshal] without its escapes for HTML, which can make text six times as long.
func Marshal(v any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return nil, err
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n")), nil
}

// Replaced reports whether [Marshal] may have met a string that is not UTF-8. It escapes the
// character that it puts in place of such bytes, and writes a genuine one as it is.
func Replaced(text []byte) bool { return bytes.Contains(text, []byte(`\ufffd`)) }
