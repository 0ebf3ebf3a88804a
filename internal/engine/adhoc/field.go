package adhoc

import (
	"bytes"
	"cmp"
	"database/sql"
	stdencoding "encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A kind says what a column's values stand for, where SQLite has no such type.
type kind string

const (
	plain       kind = ""
	textKind    kind = "STRING"
	boolKind    kind = "BOOLEAN"
	timeKind    kind = "DATETIME"
	jsonKind    kind = "JSON"    // arrays and objects, as their text
	bytesKind   kind = "BYTES"   // in base64
	unknownKind kind = "DYNAMIC" // any of JSON's types
)

// declaredType has SQLite carry the kind to a result's column. The word BLOB keeps it from converting values.
func (f Field) declaredType() string {
	if f.byInstant() {
		return string(f.kind) + " BLOB COLLATE " + instantCollation
	}
	return string(f.kind) + " BLOB"
}

func kindOfType(declared string) kind {
	if name, ours := strings.CutSuffix(declared, " BLOB"); ours {
		return kind(name)
	}
	return plain
}

func kindOf(t reflect.Type) kind {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if value, ok := nullable(t); ok {
		return kindOf(value.Type)
	}
	switch k := t.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		return timeKind
	case t == reflect.TypeFor[json.RawMessage]():
		return jsonKind
	case k == reflect.Bool:
		return boolKind
	case k == reflect.String:
		return textKind
	case k <= reflect.Complex128:
		return plain
	case k == reflect.Interface, reflect.PointerTo(t).Implements(reflect.TypeFor[sql.Scanner]()):
		return unknownKind // a scanner expects the value as SQLite has it
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return bytesKind
	}
	return jsonKind
}

func isInteger(t reflect.Type) bool {
	if value, ok := nullable(t); ok {
		t = value.Type
	}
	k := pointee(t).Kind()
	return reflect.Int <= k && k <= reflect.Uint64
}

// nullable returns the field that has the value of a type such as [sql.NullString].
func nullable(t reflect.Type) (value reflect.StructField, ok bool) {
	if t = pointee(t); t.Kind() != reflect.Struct || t.NumField() != 2 || t.Field(1).Name != "Valid" {
		return value, false
	}
	return t.Field(0), t.PkgPath() == "database/sql"
}

// A Field is a top-level field of a table's rows, or a column of a result.
type Field struct {
	name    string // as it is stored
	kind    kind
	anyCase bool // a row may spell the name in another case
	// integral says that a whole number is an integer, as 1 is and 1.0 is not. Either the field is declared
	// so, or no row has the other kind. An index does not tell the two apart.
	integral bool
	texts    texts
	// holdsTimes says that a value may be a time or have one inside, by its declared type or by a scan.
	holdsTimes bool
}

// texts says what strings a scan has found in a field. It only ever rises.
type texts uint8

const (
	noTexts texts = iota // or there has been no scan
	plainTexts
	someTimes // or strings that sort among times, such as a month
)

// textsOf returns what some JSON shows of its field.
func textsOf(text []byte) texts {
	switch {
	case len(text) <= len(`""`) || text[0] != '"':
		return noTexts
	case string(text) == `"infinity"`, string(text) == `"-infinity"`: // PostgreSQL has them among times
		return someTimes
	case text[1] > '9' && text[1] != '\\':
		return plainTexts
	}
	v, _ := query.ParseValue(text) // it was checked before it was stored
	year, _, _ := strings.Cut(v.String(), "-")
	if v.IsTime() || len(year) == len("2006") && strings.Trim(year, "0123456789") == "" {
		return someTimes
	}
	return plainTexts
}

// hasDate reports whether some JSON has what looks like a date, as every spelling of a time does.
func hasDate(text []byte) bool {
	for {
		_, text, _ = bytes.Cut(text, []byte("-"))
		if len(text) < len("01-02") {
			return false
		}
		if text[2] == '-' && len(bytes.Trim(text[:len("01-02")], "0123456789")) == 1 {
			return true
		}
	}
}

// mayHoldTimes reports whether a type has a part that decodes itself, as a time does, or that takes anything.
func mayHoldTimes(t reflect.Type, within []reflect.Type) bool {
	switch p := reflect.PointerTo(t); {
	case slices.Contains(within, t):
		return false
	case t.Kind() == reflect.Interface, p.Implements(reflect.TypeFor[json.Unmarshaler]()), p.Implements(reflect.TypeFor[stdencoding.TextUnmarshaler]()):
		return true
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return mayHoldTimes(t.Elem(), append(within, t))
	case reflect.Struct:
		for f := range t.Fields() {
			if mayHoldTimes(f.Type, append(within, t)) {
				return true
			}
		}
	}
	return false
}

// byInstant reports whether a column has the collation of times. That orders other text as SQLite does, only more
// slowly. So every column has it, unless it is declared as text or is known to hold only plain text.
func (f Field) byInstant() bool {
	return f.kind != textKind && f.kind != bytesKind && f.texts != plainTexts
}

// A Declaration gives the columns of a table.
type Declaration struct {
	table  string // as SQL names it
	fields []Field
}

// Declare returns a column for each field that encoding/json would decode into a struct.
func Declare(table string, row reflect.Type) (Declaration, error) {
	d := Declaration{table: table}
	for _, f := range fieldsOf(row) {
		d.fields = append(d.fields, f.Field)
	}
	if table == "" || len(d.fields) == 0 {
		return d, fmt.Errorf("columns need the name of a table and a struct with exported fields, and were given %q and %v", table, row)
	}
	return d, nil
}

// A structField is a field of a struct, or of one that it embeds.
type structField struct {
	Field
	typ      reflect.Type
	jsonName string // by which encoding/json knows it
	depth    int
}

// fieldsOf returns the fields of a struct, and none for any other type. Of several with one name, the
// least deeply embedded counts.
func fieldsOf(t reflect.Type) (fields []structField) {
	all := appendFields(nil, t, nil)
	for i, f := range all {
		hidden := slices.ContainsFunc(all, func(other structField) bool { return other.name == f.name && other.depth < f.depth })
		if !hidden && !slices.ContainsFunc(all[:i], func(other structField) bool { return other.name == f.name && other.depth == f.depth }) {
			fields = append(fields, f)
		}
	}
	return fields
}

func appendFields(all []structField, t reflect.Type, within []reflect.Type) []structField {
	if t = pointee(t); t.Kind() != reflect.Struct || slices.Contains(within, t) {
		return all
	}
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		switch embeds := f.Anonymous && pointee(f.Type).Kind() == reflect.Struct; {
		case tag == "-", !f.IsExported() && !embeds:
		case embeds && name == "":
			all = appendFields(all, f.Type, append(within, t))
		default:
			// With no tag the name is in lower case, which is how sqlx looks for it.
			tagged := cmp.Or(name, sqlxName(f))
			field := Field{name: rowjson.StoredName(cmp.Or(tagged, strings.ToLower(f.Name))), kind: kindOf(f.Type), anyCase: tagged == ""}
			field.integral, field.holdsTimes = isInteger(f.Type), mayHoldTimes(f.Type, nil)
			all = append(all, structField{field, f.Type, cmp.Or(name, f.Name), len(within)})
		}
	}
	return all
}

// sqlxName returns the name in a field's db tag, if there is one.
func sqlxName(f reflect.StructField) string {
	if name, _, _ := strings.Cut(f.Tag.Get("db"), ","); name != "-" {
		return name
	}
	return ""
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
