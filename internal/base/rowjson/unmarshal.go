package rowjson

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// asStandard is built once, since it caches what it learns of each type.
var asStandard = jsonv2.JoinOptions(jsonv1.DefaultOptionsV1(), jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(
	jsonv2.UnmarshalFromFunc(unmarshalNumber), jsonv2.UnmarshalFromFunc(unmarshalQuoted),
)))

// unmarshalNumber is needed because the library has a Number of its own, and would take the
// standard one for a plain string.
func unmarshalNumber(d *jsontext.Decoder, n *json.Number) error {
	return (*jsonv1.Number)(n).UnmarshalJSONFrom(d)
}

// unmarshalQuoted takes the quotes off a ",string" field before its UnmarshalJSON method sees
// it, as the standard decoder does for a number, a string or a bool.
func unmarshalQuoted(d *jsontext.Decoder, into json.Unmarshaler) error {
	if tagged, _ := jsonv2.GetOption(d.Options(), jsonv2.StringifyNumbers); !tagged || d.PeekKind() != '"' {
		return errors.ErrUnsupported // which leaves it to the library
	}
	if kind := reflect.TypeOf(into).Elem().Kind(); kind > reflect.Float64 && kind != reflect.String {
		return errors.ErrUnsupported
	}
	quoted, err := d.ReadToken()
	if err != nil {
		return err
	}
	return into.UnmarshalJSON([]byte(quoted.String()))
}

// Unmarshal is [json.Unmarshal], three times as fast, but for the differences in docs/guide/reading.md.
// It does without package unsafe, through which faster decoders hide strings from the collector.
func Unmarshal[T any](text []byte, into *T) error {
	err := jsonv2.Unmarshal(text, into, asStandard)
	mismatch, ok := errors.AsType[*jsonv1.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	// Callers know the standard error type, of which the library has its own copy.
	standard := &json.UnmarshalTypeError{Value: mismatch.Value, Type: mismatch.Type, Offset: mismatch.Offset, Struct: mismatch.Struct, Field: mismatch.Field}
	if standard.Type == reflect.TypeFor[jsonv1.Number]() {
		standard.Type = reflect.TypeFor[json.Number]()
	}
	if mismatch.Err == nil {
		return standard
	}
	return fmt.Errorf("%w: %w", standard, mismatch.Err)
}
