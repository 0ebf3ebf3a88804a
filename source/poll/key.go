package poll

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// keyFields are the fields that identify a row.
type keyFields []field

func parseKey(names []string) keyFields {
	fields := make(keyFields, len(names))
	for i, name := range names {
		fields[i] = parseField(name)
	}
	return fields
}

// A noKeyError says that a row lacks a key field.
type noKeyError struct{ field string }

func (e *noKeyError) Unwrap() error { return source.ErrMalformed }
func (e *noKeyError) Error() string {
	return fmt.Sprintf("%v: the key field %q is missing", source.ErrMalformed, e.field)
}

// of returns the key of row, which is valid JSON. Only a key of several fields may
// have a null in it.
func (k keyFields) of(row json.RawMessage) (string, error) {
	if row[0] != '{' {
		return "", jsonstream.Malformed("a row must be an object, not %s", jsonstream.Describe(kindOf(row)))
	}
	parts := make([]any, 0, 4)
	for _, f := range k {
		switch value := unwrap(f.in(row)); {
		case value.Type == gjson.String && len(k) == 1:
			return value.Str, nil // as query.Key would, without an allocation
		case !value.Exists():
			return "", &noKeyError{f.name}
		case value.IsObject() && set(value):
			object, _ := parseBody(value.Raw) // it is a valid object
			parts = append(parts, string(marshal(object)))
		case value.Type == gjson.JSON, value.Type == gjson.Null && len(k) == 1:
			return "", jsonstream.Malformed("the key field %q is %s; it must be a string, a number, a boolean or an object with members",
				f.name, jsonstream.Describe(kindOf([]byte(value.Raw))))
		case value.Type == gjson.Null:
			parts = append(parts, nil)
		case value.Type == gjson.Number:
			parts = append(parts, withoutZeroFraction(value.Raw))
		default:
			parts = append(parts, text(value))
		}
	}
	return query.Key(parts...), nil
}

// unwrap returns the value inside an object that only gives it a type, as {"$oid": "…"} does.
func unwrap(value gjson.Result) gjson.Result {
	if !value.IsObject() {
		return value
	}
	members := value.Map()
	for name, inner := range members {
		if len(members) == 1 && strings.HasPrefix(name, "$") {
			return unwrap(inner)
		}
	}
	return value
}

// supply returns a member of a keyed object as a row. If that lacks its key field, the
// member's name is put there.
func (k keyFields) supply(row json.RawMessage, name string) json.RawMessage {
	if row[0] != '{' || len(k) != 1 || len(k[0].path) != 1 || k[0].in(row).Exists() {
		return row
	}
	rest, comma := bytes.TrimSpace(row[1:]), ","
	if rest[0] == '}' {
		comma = ""
	}
	return fmt.Appendf(nil, "{%s:%s%s%s", marshal(k[0].path[0]), marshal(name), comma, rest)
}

// withoutZeroFraction gives 7.0, as data frames and spreadsheets write it, the key of 7.
func withoutZeroFraction(number string) string {
	if whole, fraction, _ := strings.Cut(number, "."); strings.Trim(fraction, "0") == "" {
		return whole
	}
	return number
}

// blamesAnother reports whether a Writer's error is about an earlier row than the one
// with key. The engine looks for duplicates in batches, so it may find one late.
func blamesAnother(err error, key string) bool {
	row, ok := errors.AsType[*source.RowError](err)
	return ok && errors.Is(err, source.ErrDuplicateKey) && row.Key != key
}
