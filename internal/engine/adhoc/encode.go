package adhoc

import (
	"cmp"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// An Encoder writes a result's rows as the JSON that one Go type is decoded from. That type says which
// columns are booleans, times, arrays and objects. Where it does not, a declared column does.
type Encoder struct {
	row    reflect.Type
	fields []structField
	single bool // the type takes the value of one column, not an object
}

// Encoder returns the one for rows of a type.
func (e *Engine) Encoder(row reflect.Type) *Encoder {
	encoder, found := e.encoders.Load(row)
	if !found {
		encoder, _ = e.encoders.LoadOrStore(row, newEncoder(row))
	}
	return encoder.(*Encoder)
}

func newEncoder(row reflect.Type) *Encoder {
	e := &Encoder{row: row}
	_, isNullable := nullable(row)
	switch t := pointee(row); {
	case t == reflect.TypeFor[json.RawMessage](), t.Kind() == reflect.Map, t.Kind() == reflect.Interface:
	case t.Kind() == reflect.Struct && t != reflect.TypeFor[time.Time]() && t != reflect.TypeFor[big.Int]() && !isNullable:
		e.fields = fieldsOf(t)
	default:
		e.single = true
	}
	return e
}

// An encoding is the [sink] that writes one result.
type encoding struct {
	*Encoder
	emit func(row []byte) error

	targets []target // one for each column
	text    []byte
}

// A target says how the values of one column are written.
type target struct {
	label  []byte // its name, and a colon
	kind   kind
	within string // for a type such as [sql.NullString], the field that takes the value
}

func targetOf(t reflect.Type) target {
	value, _ := nullable(t)
	return target{kind: kindOf(t), within: value.Name}
}

// start names the fields. A repeated column gets a number, or a decoder would lose it.
func (e *encoding) start(columns []Field) error {
	if e.single {
		if len(columns) != 1 {
			return fmt.Errorf("the statement has %d columns, and a %v takes one; decode into a struct", len(columns), e.row)
		}
		e.targets = []target{targetOf(e.row)}
		return nil
	}
	taken := map[string]bool{}
	for _, c := range columns {
		name := c.name
		for n := 2; taken[name]; n++ {
			name = fmt.Sprintf("%s:%d", c.name, n)
		}
		taken[name] = true
		to := target{kind: c.kind}
		switch i := e.fieldFor(name); {
		case i >= 0:
			name, to = e.fields[i].jsonName, targetOf(e.fields[i].typ)
			if to.kind == unknownKind {
				to.kind = cmp.Or(c.kind, unknownKind)
			}
		case e.fields != nil && strings.Contains(name, "("):
			return fmt.Errorf("%v has no field for the column %q; name the column with AS", e.row, name)
		case c.kind == timeKind:
			to.kind = plain // nothing will parse it, so it keeps its spelling
		}
		to.label = append(appendText(nil, name), ':')
		e.targets = append(e.targets, to)
	}
	return nil
}

func (e *Encoder) fieldFor(column string) int {
	if i := slices.IndexFunc(e.fields, func(f structField) bool { return f.name == column }); i >= 0 {
		return i
	}
	return slices.IndexFunc(e.fields, func(f structField) bool { return strings.EqualFold(f.name, column) })
}

func (e *encoding) add(row []driver.Value) error {
	if e.single {
		e.text = e.targets[0].append(e.text[:0], row[0])
		return e.emit(e.text)
	}
	e.text = append(e.text[:0], '{')
	for i, value := range row {
		e.text = append(e.targets[i].append(e.text, value), ',')
	}
	e.text[len(e.text)-1] = '}'
	return e.emit(e.text)
}

func (t target) append(dst []byte, value driver.Value) []byte {
	dst = append(dst, t.label...)
	if t.within == "" || value == nil {
		return appendValue(dst, value, t.kind)
	}
	dst = append(dst, `{"Valid":true,"`+t.within+`":`...)
	return append(appendValue(dst, value, t.kind), '}')
}

func appendValue(dst []byte, value driver.Value, k kind) []byte {
	switch v := value.(type) {
	case int64:
		if k == boolKind && (v == 0 || v == 1) {
			return strconv.AppendBool(dst, v == 1)
		}
		return strconv.AppendInt(dst, v, 10)
	case json.Number:
		return append(dst, v...)
	case float64:
		if rowjson.IsLong(v) {
			// It may have been rounded, and with an exponent it does not decode as an integer.
			return strconv.AppendFloat(dst, v, 'e', -1, 64)
		}
		// Unlike encoding/json, a Value can write an infinity. SQLite has no NaN.
		number, _ := query.ValueOf(v)
		return append(dst, number.String()...)
	case string:
		if (k == jsonKind || k == unknownKind) && isComposite(v) {
			return append(dst, v...)
		}
		if k == timeKind {
			v = inRFC3339(v)
		}
		return appendText(dst, v)
	case []byte:
		text, _ := json.Marshal(v) // bytes always marshal
		return append(dst, text...)
	}
	return append(dst, "null"...)
}

func isComposite(text string) bool {
	return (strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{")) && json.Valid([]byte(text))
}

func appendText(dst []byte, text string) []byte {
	// Bytes that are not UTF-8 are replaced, which is all that the error reports.
	dst, _ = jsontext.AppendQuote(dst, text)
	return dst
}

// inRFC3339 respells a time that package time would not read, such as those of SQLite's functions.
func inRFC3339(text string) string {
	if _, err := time.Parse(time.RFC3339, text); err == nil {
		return text
	}
	if v, _ := query.ValueOf(text); v.IsTime() { // every string is a value
		// RFC 3339 has no year outside 0 to 9999, and then the text that the time compares as is not UTF-8.
		if utc := v.Canonical().String(); utf8.ValidString(utc) {
			return utc + "Z"
		}
	}
	return text
}
