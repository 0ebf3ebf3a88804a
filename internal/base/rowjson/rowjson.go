// Package rowjson checks, edits and reads rows as JSON text.
//
// A row's stored form is compact JSON with every literal as it came, but for one
// thing. SQLite stops comparing member names at a NUL, so in names U+0000 is
// stored as U+0001 U+0001, and U+0001 as U+0001 U+0002. [Restore] undoes that.
//
// Where an object has a name twice, the first member counts, as it does in SQLite.
package rowjson

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
)

// ErrInvalid is wrapped by every error about text that is not a JSON object.
var ErrInvalid = errors.New("invalid row")

var (
	// Invalid UTF-8 is allowed for the sake of escaped lone surrogates. Append has
	// checked the bytes themselves.
	verbatim = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true)}

	// These work on JSON text, where an escaped backslash must not start a match.
	escapeLiteral  = strings.NewReplacer(`\\`, `\\`, `\u0000`, `\u0001\u0001`, `\u0001`, `\u0001\u0002`)
	restoreLiteral = strings.NewReplacer(`\\`, `\\`, `\u0001\u0001`, `\u0000`, `\u0001\u0002`, `\u0001`)

	escapeName = strings.NewReplacer("\x00", "\x01\x01", "\x01", "\x01\x02")
)

// Append checks that text is one JSON object within the limits, and appends its
// stored form to dst. An error wraps [ErrInvalid] or is a [*limit.Error], and comes
// with dst as it was.
func Append(dst, text []byte) ([]byte, error) {
	switch {
	case len(text) > limit.RowBytes:
		return dst, limit.Row()
	case !utf8.Valid(text):
		return dst, fmt.Errorf("%w: it is not UTF-8", ErrInvalid)
	case isStored(text):
		return append(dst, text...), nil
	case tooDeep(text):
		return dst, limit.Depth()
	}
	out, err := jsontext.AppendFormat(dst, text, verbatim...)
	if err != nil {
		return dst, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	row := out[len(dst):]
	if row[0] != '{' {
		return dst, fmt.Errorf("%w: it is not a JSON object", ErrInvalid)
	}
	if bytes.Contains(row, []byte(`\u000`)) {
		out = append(out[:len(dst)], replaceInNames(row, escapeLiteral)...)
	}
	return out, nil
}

// Restore returns the JSON that stored was made from, compacted. That is nearly
// always stored itself.
func Restore(stored []byte) []byte {
	if !bytes.Contains(stored, []byte(`\u0001`)) {
		return stored
	}
	return replaceInNames(stored, restoreLiteral)
}

// StoredName returns a member's name as SQLite sees it in the stored form.
func StoredName(name string) string { return escapeName.Replace(name) }

func replaceInNames(row []byte, r *strings.Replacer) []byte {
	out := make([]byte, 0, len(row))
	for {
		start := bytes.IndexByte(row, '"')
		if start < 0 {
			return append(out, row...)
		}
		end := stringEnd(row, start)
		if end < len(row) && row[end] == ':' {
			out = append(append(out, row[:start]...), r.Replace(string(row[start:end]))...)
		} else {
			out = append(out, row[:end]...)
		}
		row = row[end:]
	}
}

func tooDeep(text []byte) bool {
	if len(text) <= limit.Nesting || bytes.Count(text, []byte("{"))+bytes.Count(text, []byte("[")) <= limit.Nesting {
		return false
	}
	for i, depth := 0, 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = stringEnd(text, i) - 1
		case '{', '[':
			if depth++; depth > limit.Nesting {
				return true
			}
		case '}', ']':
			depth--
		}
	}
	return false
}

// Array returns a JSON array of rows, each restored from the stored form that value gives.
func Array[R any](rows []R, value func(R) []byte) []byte {
	list := []byte{'['}
	for i, row := range rows {
		if i > 0 {
			list = append(list, ',')
		}
		list = append(list, Restore(value(row))...)
	}
	return append(list, ']')
}
