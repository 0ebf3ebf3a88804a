package rowjson

import (
	"bytes"
	"iter"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/query"
)

// Field returns the value at path in a stored row, or null if there is none.
func Field(row []byte, path query.Path) query.Value { return valueOf(Text(row, path)) }

// Text returns the JSON at path in a stored row, or nil if there is none.
func Text(row []byte, path query.Path) []byte {
	for _, name := range path {
		row = lookup(row, StoredName(name))
	}
	return row
}

// Elements returns the values in the array at path, or none if it is no array.
func Elements(row []byte, path query.Path) (values []query.Value) {
	array := Text(row, path)
	if len(array) <= len("[]") || array[0] != '[' {
		return nil
	}
	for i := 1; i < len(array); {
		end := valueEnd(array, i)
		values, i = append(values, valueOf(array[i:end])), end+1
	}
	return values
}

// Strings returns those in the value at path, at any depth. The names of fields are not among them.
func Strings(row []byte, path query.Path) (texts []string) {
	for rest := Text(row, path); ; {
		start := bytes.IndexByte(rest, '"')
		if start < 0 {
			return texts
		}
		end := stringEnd(rest, start)
		if end == len(rest) || rest[end] != ':' {
			texts = append(texts, string(unquote(rest[start:end])))
		}
		rest = rest[end:]
	}
}

func valueOf(row []byte) query.Value {
	switch {
	case len(row) == 0:
		return query.Value{}
	case row[0] == '{' || row[0] == '[':
		// All arrays and objects compare as one value, so the shortest stands in for this one.
		row = []byte("[]")
	}
	value, _ := query.ParseValue(row) // Append has checked it
	return value
}

// Members yields the [StoredName] and the JSON of each top-level field of a stored row.
func Members(row []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for name, value := range members(row) {
			if !yield(unquote(name), value) {
				return
			}
		}
	}
}

func lookup(object []byte, want string) []byte {
	for name, value := range members(object) {
		if string(unquote(name)) == want {
			return value
		}
	}
	return nil
}

// Merge returns row with its top-level fields replaced by those of patch. Null is
// a value, and a nested object is replaced whole. Fields keep their places, and new
// ones come last. All three are in stored form.
func Merge(row, patch []byte) ([]byte, error) {
	merged := merge(row, patch)
	if len(merged) > limit.RowBytes && len(Restore(merged)) > limit.RowBytes {
		return nil, limit.Row()
	}
	return merged, nil
}

// With returns a copy of row in which the top-level field name is value. Both are
// in stored form. The result may be past the row limit.
func With(row []byte, name string, value []byte) []byte {
	patch := append(make([]byte, 0, len(name)+len(value)+len(`{"":}`)), '{')
	patch, _ = jsontext.AppendQuote(patch, StoredName(name)) // it mends invalid UTF-8
	return merge(row, append(append(append(patch, ':'), value...), '}'))
}

func merge(row, patch []byte) []byte {
	// A patch's value is set to nil once it is written, so that a later member of the same name is dropped.
	values := make(map[string][]byte)
	for name, value := range members(patch) {
		if name := unquote(name); values[string(name)] == nil {
			values[string(name)] = value
		}
	}
	out := append(make([]byte, 0, len(row)+len(patch)), '{')
	for _, object := range [][]byte{row, patch} {
		for name, value := range members(object) {
			if patched, ok := values[string(unquote(name))]; ok {
				value, values[string(unquote(name))] = patched, nil
			}
			if value != nil {
				out = append(append(append(append(out, name...), ':'), value...), ',')
			}
		}
	}
	return append(bytes.TrimSuffix(out, []byte(",")), '}')
}

// unquote decodes a name as SQLite does, which is how query decodes strings.
func unquote(name []byte) []byte {
	if bytes.IndexByte(name, '\\') < 0 {
		return name[1 : len(name)-1]
	}
	value, _ := query.ParseValue(name) // Append has checked it
	return []byte(value.String())
}

// members yields the text of each name and value of a compact object, and nothing
// for any other value. It decodes nothing that it passes over.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		if len(object) == 0 || object[0] != '{' {
			return
		}
		for i := 1; i < len(object) && object[i] == '"'; {
			colon := stringEnd(object, i)
			end := valueEnd(object, colon)
			if end == colon || !yield(object[i:colon], object[colon+1:end]) {
				return
			}
			i = end + 1
		}
	}
}

// valueEnd returns the offset of the comma or brace after the value that follows i.
func valueEnd(text []byte, i int) int {
	for depth := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = stringEnd(text, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth < 0 {
				return i
			}
		case ',':
			if depth == 0 {
				return i
			}
		}
	}
	return len(text)
}

// stringEnd returns the offset after the string that opens at i.
func stringEnd(text []byte, i int) int {
	for i++; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(text)
}
