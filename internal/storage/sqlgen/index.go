package sqlgen

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// An Index orders the rows of every tbl by some of their fields, and then by key.
type Index struct {
	Fields []query.Path `json:"fields"`
}

// CreateIndex returns the statement that gives table the index, unless it has it.
func CreateIndex(table string, ix Index) string {
	var columns strings.Builder
	for _, field := range ix.Fields {
		columns.WriteString(column(field) + ", ")
	}
	return "CREATE INDEX IF NOT EXISTS " + ix.name(table) + " ON " + identifier(table) + "(tbl, " + columns.String() + "key)"
}

func (ix Index) name(table string) string {
	var paths []byte
	for _, field := range ix.Fields {
		paths = append(paths, jsonPath(field)...)
	}
	sum := sha256.Sum256(paths)
	return identifier(fmt.Sprintf("%s_%x", table, sum[:8]))
}

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// column returns the expression for a field, or for the key if field is nil.
//
// SQLite sorts null, numbers, text, blobs, and never finds two of those equal.
// Making blobs of booleans and composites therefore gives the comparison rules.
// Indexes in existing files repeat this text, so it is part of the file format.
func column(field query.Path) string {
	if field == nil {
		return "key"
	}
	path := jsonPath(field)
	return "CASE json_type(value, " + path + ") WHEN 'false' THEN x'00' WHEN 'true' THEN x'01'" +
		" WHEN 'array' THEN x'02' WHEN 'object' THEN x'02' ELSE json_extract(value, " + path + ") END"
}

// argument returns what column gives for a field that holds v.
func argument(v query.Value) any {
	switch value := v.Any(); {
	case v.Kind() == query.Composite:
		return []byte{2}
	case value == true:
		return []byte{1}
	case value == false:
		return []byte{0}
	default:
		return value
	}
}

// jsonPath returns field as an SQL literal, since an index cannot serve a path that
// is bound. Whatever could end the name or the literal is written as a JSON escape.
func jsonPath(field query.Path) string {
	path := append(make([]byte, 0, 64), "'$"...)
	for _, name := range field {
		path = append(path, `."`...)
		for _, c := range []byte(rowjson.StoredName(name)) {
			if c < ' ' || c == '"' || c == '\'' || c == '\\' {
				path = fmt.Appendf(path, `\u%04x`, c)
			} else {
				path = append(path, c)
			}
		}
		path = append(path, '"')
	}
	return string(append(path, '\''))
}
