package query

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"strings"
	"time"
)

// A Kind is the type of a [Value]. Rows sort in the order of these constants, and a Time among the strings.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Number
	String
	Bool
	Composite // any array or object: only in a Position
	Time      // a time.Time: only in a Filter, where it compares as a string that holds it
)

// A Value is what a field is compared with. The zero value is null. Equal values
// are ==, so 1 and 1.0 are one map key. Only a time keeps its spelling; see [Value.Canonical].
type Value struct {
	kind   Kind
	isTime bool
	whole  int64   // a number that is an int64, a bool as 0 or 1, or where in text a time's instant begins
	float  float64 // any other number, rounded if text has its digits
	text   string  // a string; the digits of a long integer or decimal; for a time, its spelling and then the text that its instant compares as
}

// ValueOf converts a [time.Time], or anything that encoding/json writes as null, a
// number, a string or a boolean.
func ValueOf(v any) (Value, error) {
	switch v := v.(type) {
	case Value:
		return v, nil
	case int:
		return Value{kind: Number, whole: int64(v)}, nil
	case int64:
		return Value{kind: Number, whole: v}, nil
	case float64:
		if math.IsNaN(v) {
			return Value{}, invalid("NaN is not a JSON number")
		}
		return floatValue(v), nil
	case string:
		return stringValue(v), nil
	case time.Time:
		return timeValue(v)
	case *time.Time:
		if v != nil {
			return ValueOf(*v)
		}
	}
	text, err := json.Marshal(v)
	if err != nil {
		return Value{}, invalid("%v", err)
	}
	value, err := ParseValue(text)
	if value.kind == Composite {
		return Value{}, invalid("a field cannot be compared with a %T; use a number, string, boolean or time", v)
	}
	return value, err
}

// Kind returns the type of v.
func (v Value) Kind() Kind { return v.kind }

// IsTime reports whether v is a [time.Time] or a string that holds a time. Strings
// that are spelt otherwise can equal it, so a server that compares text cannot test for it.
func (v Value) IsTime() bool { return v.isTime }

// Canonical returns a value that compares as v does, and is == for all that equal v.
// That is v itself unless it is a time. Use it as a map key, and not in a query.
func (v Value) Canonical() Value {
	if !v.isTime {
		return v
	}
	return Value{kind: String, isTime: true, text: v.text[v.whole:]}
}

// spelling returns a string as it was given.
func (v Value) spelling() string {
	if v.isTime && v.whole > 0 {
		return v.text[:v.whole]
	}
	return v.text
}

// Any returns v as an int64, float64, string, bool or [time.Time]. A number that is no int64
// is a [json.Number], unless JSON writes the same number for a float64; [Value.String]
// always has its digits. Any returns nil for null and for a composite.
func (v Value) Any() any {
	switch v.kind {
	case Number:
		return v.number()
	case String:
		return v.spelling()
	case Bool:
		return v.whole == 1
	case Time:
		t, _ := parseTime(v.spelling()) // ValueOf wrote it
		return t
	default:
		return nil
	}
}

// String returns a string as it is, a time in RFC 3339, and anything else as JSON.
func (v Value) String() string {
	switch {
	case v.kind == String, v.kind == Time:
		return v.spelling()
	case v.kind == Null:
		return "null"
	case v.kind == Composite:
		return "[]"
	case v.kind == Bool:
		return strconv.FormatBool(v.whole == 1)
	case v.text != "":
		return v.text
	case math.IsInf(v.float, 1):
		return "1e999"
	case math.IsInf(v.float, -1):
		return "-1e999"
	case v.float != 0:
		return strconv.FormatFloat(v.float, 'g', -1, 64)
	default:
		return strconv.FormatInt(v.whole, 10)
	}
}

// Compare returns -1, 0 or +1 as v sorts before, with or after w.
func (v Value) Compare(w Value) int {
	switch {
	case v.kind == Time || w.kind == Time:
		return v.Canonical().Compare(w.Canonical())
	case v.kind != w.kind:
		return cmp.Compare(v.kind, w.kind)
	case v.kind == String:
		return strings.Compare(v.text[v.whole:], w.text[w.whole:])
	case v.float == 0 && w.float == 0:
		return cmp.Compare(v.whole, w.whole)
	default:
		return compareNumbers(v, w)
	}
}

// MarshalJSON writes a time as {"time": text} and anything else as itself.
func (v Value) MarshalJSON() ([]byte, error) {
	switch v.kind {
	case Time:
		return []byte(`{"time":"` + v.spelling() + `"}`), nil
	case String:
		return quote(v.spelling()), nil
	default:
		return []byte(v.String()), nil
	}
}

// UnmarshalJSON reads what [Value.MarshalJSON] writes.
func (v *Value) UnmarshalJSON(text []byte) (err error) {
	if !bytes.HasPrefix(text, []byte("{")) {
		*v, err = ParseValue(text)
		return err
	}
	var object struct {
		Time string `json:"time"`
	}
	err = json.Unmarshal(text, &object)
	t, ok := parseTime(object.Time)
	if err != nil || !ok {
		return invalid(`an object as a value must be {"time": an RFC 3339 time}`)
	}
	*v, err = timeValue(t)
	return err
}
