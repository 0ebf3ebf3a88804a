package query

import (
	"encoding/base64"
	"encoding/json"
)

// A Position is a row's place in an order: its value for each term, and its key.
type Position struct {
	Values []Value `json:"values,omitempty"`
	Key    string  `json:"key"`
}

// A Cursor is a [Position] as text that is safe in a URL. It is not secret: it
// holds the row's key and the values that it was ordered by.
type Cursor string

// Cursor returns the cursor that continues after p.
func (p Position) Cursor() Cursor {
	text, _ := json.Marshal(p) // every Value marshals
	return Cursor(base64.RawURLEncoding.EncodeToString(text))
}

func (c Cursor) position() (*Position, error) {
	if c == "" {
		return nil, nil
	}
	var p Position
	text, err := base64.RawURLEncoding.DecodeString(string(c))
	if err != nil || json.Unmarshal(text, &p) != nil {
		return nil, invalid("the cursor is malformed; pass one that an earlier page returned")
	}
	return &p, nil
}
