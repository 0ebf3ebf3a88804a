package query

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
)

// A Position is a row's place in an order: its value for each term, and its key.
type Position struct {
	Values []Value `json:"values,omitempty"`
	Key    string  `json:"key"`
	// Before makes it the place just ahead of that row. No source is given such a position.
	Before bool `json:"before,omitempty"`
}

// A Cursor is a [Position] as text that is safe in a URL. It is not secret: it
// holds the row's key and the values that it was ordered by.
type Cursor string

// Cursor returns the cursor that continues after p.
func (p Position) Cursor() Cursor {
	values, _ := json.Marshal(p.Values) // every Value marshals
	// The key stays out of the JSON, which would change any bytes that are not UTF-8.
	return Cursor(base64.RawURLEncoding.EncodeToString([]byte(string(values) + "\n" + p.Key)))
}

func (c Cursor) position() (*Position, error) {
	if c == "" {
		return nil, nil
	}
	text, err := base64.RawURLEncoding.DecodeString(string(c))
	values, key, found := bytes.Cut(text, []byte("\n"))
	p := Position{Key: string(key)}
	if err != nil || !found || json.Unmarshal(values, &p.Values) != nil {
		return nil, invalid("the cursor is malformed; pass one that an earlier page returned")
	}
	return &p, nil
}
