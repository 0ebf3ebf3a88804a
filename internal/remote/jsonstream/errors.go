package jsonstream

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/source"
)

// Malformed returns an error that wraps [source.ErrMalformed].
func Malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", source.ErrMalformed, fmt.Sprintf(format, args...))
}

// Ended reports whether err is the clean end of the input.
func Ended(err error) bool {
	return err == io.EOF //nolint:errorlint // a wrapped EOF is a broken connection
}

// Describe names a kind of token for an error message, such as "an array".
func Describe(kind jsontext.Kind) string {
	switch kind {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "a string"
	case '0':
		return "a number"
	case '}':
		return "the end of an object"
	case ']':
		return "the end of an array"
	}
	return kind.String()
}

// fail records and returns the package's error for one of jsontext's.
func (d *Decoder) fail(err error) error {
	d.err = err
	if d.in.err != nil && errors.Is(err, d.in.err) {
		d.err = d.in.err // even inside a value, where jsontext calls it a syntax error
	} else if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		d.err = d.explain(syntax)
	}
	return d.err
}

func (d *Decoder) explain(syntax *jsontext.SyntacticError) error {
	unread := d.json.UnreadBuffer()
	good := unread[:min(max(syntax.ByteOffset-d.json.InputOffset(), 0), int64(len(unread)))]
	line := d.Line() + newlines(good)
	switch {
	case tooDeep(bytes.TrimLeft(good, ",: \t\r\n")):
		return limit.Depth()
	case errors.Is(syntax.Err, io.ErrUnexpectedEOF):
		return Malformed("the JSON is cut off at line %d, after %d bytes", line, d.in.read)
	case d.json.InputOffset() == 0 && bytes.HasPrefix(bytes.TrimSpace(unread), []byte("<")):
		return Malformed("this is an HTML page or XML, not JSON")
	}
	return Malformed("not JSON at line %d (byte %d): %v", line, syntax.ByteOffset, syntax.Err)
}
