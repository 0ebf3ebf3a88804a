package query

import (
	"encoding/json"
	"fmt"
	"unicode/utf8"
)

// Key returns the key of the row whose key fields have these values. The key of
// one field is its text: 7 and "7" both give "7". The key of several is a JSON
// array of their texts, with null for nil.
func Key(values ...any) string {
	if len(values) == 1 {
		return keyText(values[0])
	}
	texts := make([]*string, len(values))
	for i, v := range values {
		if v != nil {
			texts[i] = new(keyText(v))
		}
	}
	key, _ := json.Marshal(texts) // strings always marshal
	return string(key)
}

// KeyValue returns a row's key as a value. It compares by its bytes, even if it looks like a time.
func KeyValue(key string) Value { return Value{kind: String, text: key} }

// keyText keeps a number's digits, so that long ones stay distinct.
func keyText(v any) string {
	if s, ok := v.(string); ok {
		return s
	}
	text, err := json.Marshal(v)
	if err != nil {
		return fmt.Sprint(v)
	}
	if value, err := ParseValue(text); err == nil && value.kind == String && utf8.ValidString(value.spelling()) {
		return value.spelling()
	}
	return string(text)
}
