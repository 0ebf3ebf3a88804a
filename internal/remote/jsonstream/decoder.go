// Package jsonstream reads JSON from a stream in bounded memory, and says what is
// wrong with JSON that it cannot read.
//
// An error is [io.EOF] between top-level values, a [*limit.Error], whatever the
// reader returned, or wraps [source.ErrMalformed]. Duplicate names and escapes of
// lone surrogates are accepted, because Postgres and JavaScript write them.
package jsonstream

import (
	"bytes"
	"io"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
)

// A Decoder reads a sequence of JSON values, whole or token by token. After an
// error it returns that error again.
type Decoder struct {
	json *jsontext.Decoder
	in   input
	last []byte // the value just read
	err  error
}

// New returns a decoder that reads from r.
func New(r io.Reader) *Decoder {
	d := &Decoder{in: input{r: r}}
	d.json = jsontext.NewDecoder(&d.in, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	d.in.consumed = d.json.InputOffset
	return d
}

// Peek returns the kind of the next token.
func (d *Decoder) Peek() (jsontext.Kind, error) {
	d.last = nil
	if d.err != nil {
		return 0, d.err
	}
	if kind := d.json.PeekKind(); kind != 0 {
		return kind, nil
	}
	_, err := d.json.ReadToken()
	return 0, d.fail(err)
}

// More reports whether the array or object being read has another member. It is
// true ahead of an error, which the next read returns.
func (d *Decoder) More() bool {
	kind, err := d.Peek()
	return kind != ']' && kind != '}' && !Ended(err)
}

// Token reads the next token, which is valid until the next call.
func (d *Decoder) Token() (jsontext.Token, error) {
	d.last = nil
	if d.err != nil {
		return jsontext.Token{}, d.err
	}
	token, err := d.json.ReadToken()
	if err != nil {
		return token, d.fail(err)
	}
	return token, nil
}

// Expect reads the next token, which must be of this kind.
func (d *Decoder) Expect(want jsontext.Kind) error {
	token, err := d.Token()
	switch {
	case Ended(err):
		return Malformed("the input ends where %s should be", Describe(want))
	case err == nil && token.Kind() != want:
		return Malformed("line %d: %s where %s should be", d.Line(), Describe(token.Kind()), Describe(want))
	}
	return err
}

// Value reads the next value, which is valid until the next call. It must be within
// the limits on a row.
func (d *Decoder) Value() (jsontext.Value, error) {
	d.last = nil
	if d.err != nil {
		return nil, d.err
	}
	value, err := d.json.ReadValue()
	if err != nil {
		return nil, d.fail(err)
	}
	d.last = value
	switch {
	case len(value) > limit.RowBytes:
		d.err = limit.Row()
	case tooDeep(value):
		d.err = limit.Depth()
	case !utf8.Valid(value):
		d.err = Malformed("line %d: the text is not UTF-8", d.Line())
	default:
		return value, nil
	}
	return nil, d.err
}

// Skip reads past the next value, which may be longer than a row.
func (d *Decoder) Skip() error {
	for base := d.json.StackDepth(); ; {
		if _, err := d.Token(); err != nil {
			return err
		}
		switch depth := d.json.StackDepth() - base; {
		case depth <= 0:
			return nil
		case depth > limit.Nesting:
			d.err = limit.Depth()
		}
	}
}

// End checks that nothing but white space is left.
func (d *Decoder) End() error {
	_, err := d.Token()
	switch {
	case Ended(err):
		return nil
	case err == nil:
		return Malformed("line %d: more data follows the end of the JSON", d.Line())
	}
	return err
}

// Line returns the line, from 1, on which the token or value just read begins.
func (d *Decoder) Line() int {
	return 1 + d.in.lines - newlines(d.json.UnreadBuffer()) - newlines(d.last)
}

func newlines(text []byte) int { return bytes.Count(text, []byte{'\n'}) }

// tooDeep reports whether text, which may be cut off, nests past the limit.
func tooDeep(text []byte) bool {
	if len(text) <= limit.Nesting || bytes.Count(text, []byte{'{'})+bytes.Count(text, []byte{'['}) <= limit.Nesting {
		return false
	}
	d := jsontext.NewDecoder(bytes.NewReader(text), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for d.StackDepth() <= limit.Nesting {
		if _, err := d.ReadToken(); err != nil {
			return false
		}
	}
	return true
}
