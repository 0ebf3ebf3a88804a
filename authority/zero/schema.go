package zero

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/claimcache/claimcache/authority/internal/duplex"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/query"
)

// keyColumns bounds a primary key.
const keyColumns = 32

// The types of columns. One of any other type may hold any value.
const (
	typeString  = "string"
	typeNumber  = "number"
	typeBoolean = "boolean"
)

// A schema has the tables that a group's clients know. The rows of any other are sent as they are. The stock
// client lists each table's columns. One that lists none, as package source/zero does, compares as we do.
type schema struct {
	Tables map[string]zerowire.Table
	keys   map[string][]string // see [Config.Keys]
	stock  bool                // it lists columns
}

// parseSchema reads a stored schema, and puts the columns of its keys in the order that the app has given.
func parseSchema(text []byte, keys map[string][]string) (schema, error) {
	s := schema{keys: keys}
	if err := json.Unmarshal(text, &s); err != nil {
		return s, err
	}
	for name, table := range s.Tables {
		s.stock = s.stock || len(table.Columns) > 0
		if slices.Equal(slices.Sorted(slices.Values(keys[name])), slices.Sorted(slices.Values(table.PrimaryKey))) {
			table.PrimaryKey = keys[name]
			s.Tables[name] = table
		}
	}
	return s, nil
}

// schemaText returns a schema as it is stored, which is the same for all that are alike.
func schemaText(s *zerowire.Schema) ([]byte, error) {
	if s == nil {
		return nil, nil
	}
	for name, table := range s.Tables {
		if len(table.PrimaryKey) == 0 || len(table.PrimaryKey) > keyColumns {
			return nil, refuse(zerowire.SchemaVersionNotSupported, "the table %.80q needs a primary key of 1 to %d columns", name, keyColumns)
		}
	}
	return json.Marshal(s)
}

// fit returns a stored row with null in each column that it lacks, since the stock client does not take
// a missing one for null. It fails for a row that would stop the client, or that the client would read wrongly.
func (s schema) fit(name, key string, row []byte) ([]byte, error) {
	table, known := s.Tables[name]
	if !known {
		return row, nil
	}
	if len(table.PrimaryKey) > 1 && len(table.Columns) > 0 && !slices.Equal(table.PrimaryKey, s.keys[name]) {
		return nil, fmt.Errorf("%w: the server's zero.Config.Keys must have the order of the columns %q in the key of %.80q", duplex.ErrUnfit, table.PrimaryKey, name)
	}
	unfit := func(format string, args ...any) error {
		return fmt.Errorf("%w: in the row %.80q of %.80q, %s", duplex.ErrUnfit, key, name, fmt.Sprintf(format, args...))
	}
	present, parts := 0, make([]any, len(table.PrimaryKey))
	for member, value := range rowjson.Members(row) {
		column, listed := table.Columns[string(member)]
		if listed {
			present++
		}
		place := slices.IndexFunc(table.PrimaryKey, func(k string) bool { return k == string(member) })
		switch kind := typeOf(value); {
		case value[0] == 'n', !listed && place < 0:
		case kind != column.Type && slices.Contains([]string{typeString, typeNumber, typeBoolean}, column.Type):
			return nil, unfit("%.80q is not a %s", member, column.Type)
		case listed && kind == typeNumber && !exact(value, place >= 0):
			return nil, unfit("JavaScript would change the number in %.80q; store it as a string", member)
		case place >= 0 && kind != "":
			parts[place] = json.RawMessage(value)
		}
	}
	if slices.ContainsFunc(parts, func(part any) bool { return part == nil }) || query.Key(parts...) != key {
		return nil, unfit("the columns %q do not hold its key; store each row under query.Key of those", table.PrimaryKey)
	}
	if present < len(table.Columns) {
		row = withNulls(row, table)
	}
	return row, nil
}

// typeOf returns the type of a column that holds a JSON value, or "" for null, an array or an object.
func typeOf(value []byte) string {
	switch value[0] {
	case '"':
		return typeString
	case 't', 'f':
		return typeBoolean
	case 'n', '[', '{':
		return ""
	default:
		return typeNumber
	}
}

// exact reports whether JavaScript keeps a number: every digit of an integer or a long decimal, and the very
// spelling of a key.
func exact(number []byte, isKey bool) bool {
	const safeDigits = 15
	whole := !bytes.ContainsAny(number, ".eE")
	if whole && len(number) <= safeDigits {
		return true
	}
	f, err := strconv.ParseFloat(string(number), 64)
	switch {
	case err != nil:
		return false
	case whole || isKey:
		return strconv.FormatFloat(f, 'f', -1, 64) == string(number)
	case len(number) <= safeDigits:
		return true
	}
	stored, _ := query.ParseValue(number) // the row is JSON
	rounded, _ := query.ValueOf(f)        // it is not NaN
	return stored == rounded
}

// withNulls adds the columns that a row lacks. It has at least its key.
func withNulls(row []byte, table zerowire.Table) []byte {
	missing := maps.Clone(table.Columns)
	for member := range rowjson.Members(row) {
		delete(missing, string(member))
	}
	for _, column := range slices.Sorted(maps.Keys(missing)) {
		row = rowjson.With(row, column, []byte("null"))
	}
	return row
}

// id returns the columns by which a client knows a stored row. In a table that the schema lacks, those are
// the ones that hold its key or a part of it.
func (s schema) id(table, key string, row []byte) map[string]json.RawMessage {
	id, columns := map[string]json.RawMessage{}, s.Tables[table].PrimaryKey
	var parts []string
	if columns == nil {
		_ = json.Unmarshal([]byte(key), &parts) // the key of one column has no parts
		parts = append(parts, key)
	}
	for member, value := range rowjson.Members(row) {
		if typeOf(value) == "" {
			continue
		}
		if slices.Contains(columns, string(member)) || columns == nil && slices.Contains(parts, query.Key(json.RawMessage(value))) {
			id[string(member)] = value
		}
	}
	return id
}
