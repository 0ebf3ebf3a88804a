package zerowire

import (
	"encoding/json"
	"fmt"

	"github.com/tidwall/gjson"
)

// Decoded, the elements of a list may take a hundred times the memory of their text. So what a
// client sends is measured first.
const (
	listLength  = 10_000
	schemaBytes = 1 << 20
)

// A List is one in a client's message.
type List[T any] []T

// UnmarshalJSON refuses a list that is past the limit.
func (l *List[T]) UnmarshalJSON(text []byte) error { return decodeList(text, listLength, (*[]T)(l)) }

// Args has the one argument of a query or a mutation, if it takes one.
type Args []json.RawMessage

// UnmarshalJSON refuses more.
func (a *Args) UnmarshalJSON(text []byte) error { return decodeList(text, 1, (*[]json.RawMessage)(a)) }

func decodeList[T any](text []byte, most int64, into *[]T) error {
	if gjson.GetBytes(text, "#").Int() > most {
		return fmt.Errorf("a list is past the limit of %d", most)
	}
	return json.Unmarshal(text, into)
}

// UnmarshalJSON refuses a schema that is past the limit.
func (s *Schema) UnmarshalJSON(text []byte) error {
	if len(text) > schemaBytes {
		return fmt.Errorf("the schema is past the limit of %d MiB", schemaBytes>>20)
	}
	type plain Schema
	return json.Unmarshal(text, (*plain)(s))
}
