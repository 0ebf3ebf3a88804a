package poll

import (
	"slices"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/query"
)

// A field is a setting that names a place in a JSON object. The zero value names none.
type field struct {
	name string
	path query.Path
}

func parseField(name string) field {
	if name == "" {
		return field{}
	}
	return field{name, query.ParsePath(name)}
}

// in returns the field's value in a valid JSON object.
func (f field) in(object []byte) gjson.Result {
	if f.name == "" {
		return gjson.Result{}
	}
	value := gjson.GetBytes(object, gjson.Escape(f.path[0]))
	for _, name := range f.path[1:] {
		if !value.IsObject() {
			value = gjson.Result{}
			break
		}
		value = value.Get(gjson.Escape(name))
	}
	if !value.Exists() && f.name != f.path[0] {
		return gjson.GetBytes(object, gjson.Escape(f.name))
	}
	return value
}

// at reports whether path leads to the field.
func (f field) at(path query.Path) bool {
	return f.name != "" && (slices.Equal(f.path, path) || len(path) == 1 && path[0] == f.name)
}

// below reports whether path leads to an object that holds the field.
func (f field) below(path query.Path) bool {
	return len(path) < len(f.path) && slices.Equal(f.path[:len(path)], path)
}

// set reports whether a flag, a deletion time or an error field says anything.
func set(value gjson.Result) bool {
	switch value.Type {
	case gjson.String:
		return value.Str != "" && value.Str != "false" && value.Str != "0"
	case gjson.JSON:
		filled := false
		value.ForEach(func(_, _ gjson.Result) bool { filled = true; return false })
		return filled
	default:
		return value.Bool()
	}
}

// text returns a string's content, or the JSON of any other value, digit for digit.
func text(value gjson.Result) string {
	if value.Type == gjson.String {
		return value.Str
	}
	return value.Raw
}
