package query

import "strings"

// A Path names a field: one name for each object on the way to it.
type Path []string

// ParsePath splits a field at its unescaped dots.
func ParsePath(field string) Path {
	var path Path
	var name []byte
	for i := 0; i < len(field); i++ {
		switch {
		case field[i] == '\\' && i+1 < len(field):
			i++
			name = append(name, field[i])
		case field[i] == '.':
			path, name = append(path, string(name)), name[:0]
		default:
			name = append(name, field[i])
		}
	}
	return append(path, string(name))
}

// String returns the field that [ParsePath] turns into p.
func (p Path) String() string { return Field(p...) }

// Field joins names into a field, escaping their dots and backslashes.
func Field(names ...string) string {
	escaped := make([]string, len(names))
	for i, name := range names {
		escaped[i] = strings.ReplaceAll(strings.ReplaceAll(name, `\`, `\\`), `.`, `\.`)
	}
	return strings.Join(escaped, ".")
}
