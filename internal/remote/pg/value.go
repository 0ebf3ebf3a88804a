package pg

import (
	"bytes"
	"errors"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
)

// errSyntax is replaced by an error that names the column.
var errSyntax = errors.New("invalid syntax")

// AppendWire appends the JSON for a value as Electric sends it: null, or a valid
// JSON string that holds Postgres's text.
func (c *Column) AppendWire(dst, wire []byte) ([]byte, error) {
	switch {
	case wire[0] == 'n', wire[0] == '"' && c.Dims == 0 && c.converter() == nil:
		return append(dst, wire...), nil
	case wire[0] != '"':
		return nil, jsonstream.Malformed("column %.60q holds %s, where Electric sends a string or null",
			c.Name, jsonstream.Describe(jsontext.Value(wire).Kind()))
	}
	return c.Append(dst, jsonstream.Unquote(wire))
}

// Append appends the JSON for Postgres's text of a value that is not null.
func (c *Column) Append(dst, text []byte) (out []byte, err error) {
	convert := c.converter()
	if convert == nil {
		convert = appendString
	}
	// A type of the app's own may have a name that starts with an underscore, and be no array.
	if c.Dims > 0 && (!c.undeclared || bytes.HasSuffix(text, []byte("}"))) {
		out, err = appendArray(dst, text, c.delimiter(), convert)
	} else {
		out, err = convert(dst, text)
	}
	if errors.Is(err, errSyntax) {
		return nil, jsonstream.Malformed("column %.60q holds %.40q, which is not of its type %.60q", c.Name, text, c.Type)
	}
	return out, err
}

func (c *Column) delimiter() byte {
	if c.Type == "box" {
		return ';'
	}
	return ','
}

type convertFunc func(dst, text []byte) ([]byte, error)

func (c *Column) converter() convertFunc {
	if c.Domain && c.Type == "bpchar" && c.Dims == 0 {
		return appendUnpadded
	}
	return converter(c.Type)
}

// converter returns nil for the types that row_to_json writes as their text.
func converter(typeName string) convertFunc {
	switch typeName {
	case "int2", "int4", "int8":
		return appendNumber
	case "float4", "float8", "numeric":
		return appendFloat
	case "bool":
		return appendBool
	case "json", "jsonb":
		return appendJSON
	case "timestamp", "timestamptz":
		return appendTimestamp
	case "inet":
		return appendInet
	case "xml":
		return appendXML
	}
	return nil
}

func appendString(dst, text []byte) ([]byte, error) { return jsontext.AppendQuote(dst, text) }

func appendNumber(dst, text []byte) ([]byte, error) {
	if !isWhole(text) && !isNumber(text) {
		return nil, errSyntax
	}
	return append(dst, text...), nil
}

// isWhole spares the commonest numbers the full check.
func isWhole(text []byte) bool {
	return len(text) > 0 && (text[0] != '0' || len(text) == 1) &&
		!slices.ContainsFunc(text, func(b byte) bool { return !isDigit(b) })
}

func isNumber(text []byte) bool {
	return len(text) > 0 && (text[0] == '-' || isDigit(text[0])) && isDigit(text[len(text)-1]) &&
		jsontext.Value(text).IsValid()
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func appendFloat(dst, text []byte) ([]byte, error) {
	switch string(text) {
	case "NaN", "Infinity", "-Infinity":
		return appendString(dst, text)
	}
	return appendNumber(dst, text)
}

// appendBool takes both spellings: a snapshot has the long one and the log the short.
func appendBool(dst, text []byte) ([]byte, error) {
	switch string(text) {
	case "t", "true":
		return append(dst, "true"...), nil
	case "f", "false":
		return append(dst, "false"...), nil
	}
	return nil, errSyntax
}

// appendJSON drops white space, so that a row stays on one line, and keeps the rest.
func appendJSON(dst, text []byte) ([]byte, error) {
	value := jsontext.Value(bytes.Clone(text))
	if value.Compact() != nil {
		return nil, errSyntax
	}
	return append(dst, value...), nil
}

// appendTimestamp turns "2024-02-29 07:44:15+00" into "2024-02-29T07:44:15+00:00".
func appendTimestamp(dst, text []byte) ([]byte, error) {
	if string(text) == "infinity" || string(text) == "-infinity" {
		return appendString(dst, text)
	}
	moment, bc := bytes.CutSuffix(text, []byte(" BC"))
	day, clock, _ := bytes.Cut(moment, []byte(" "))
	if len(day) < len("2024-02-29") || len(clock) < len("07:44:15") || !isTimePart(day) || !isTimePart(clock) {
		return nil, errSyntax
	}
	dst = append(append(append(append(dst, '"'), day...), 'T'), clock...)
	if sign := clock[len(clock)-3]; sign == '+' || sign == '-' {
		dst = append(dst, ":00"...)
	}
	if bc {
		dst = append(dst, " BC"...)
	}
	return append(dst, '"'), nil
}

func isTimePart(text []byte) bool {
	return !slices.ContainsFunc(text, func(b byte) bool {
		return !isDigit(b) && b != '-' && b != ':' && b != '.' && b != '+'
	})
}
