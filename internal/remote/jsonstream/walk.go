package jsonstream

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Object reads an object. It calls member with each name, to read or skip that name's value.
func (d *Decoder) Object(member func(name string) error) error {
	if err := d.Expect('{'); err != nil {
		return err
	}
	for d.More() {
		name, err := d.Token()
		if err != nil {
			return err
		}
		if err := member(name.String()); err != nil {
			return err
		}
	}
	return d.Expect('}')
}

// Members is [Decoder.Object] without an allocation for each name. A name is valid until member
// reads its value.
func (d *Decoder) Members(member func(name []byte) error) error {
	if err := d.Expect('{'); err != nil {
		return err
	}
	for d.More() {
		name, err := d.Value()
		if err != nil {
			return err
		}
		if err := member(Unquote(name)); err != nil {
			return err
		}
	}
	return d.Expect('}')
}

// Unquote returns the text of a valid JSON string, which may share its memory. An escape of a lone
// surrogate becomes U+FFFD.
func Unquote(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		return quoted[1 : len(quoted)-1]
	}
	return AppendUnquote(make([]byte, 0, len(quoted)), quoted)
}

// AppendUnquote appends the text of a valid JSON string. A lone surrogate becomes U+FFFD, and so
// does a byte that is not UTF-8.
func AppendUnquote(dst, quoted []byte) []byte {
	// JSON inside a string has many escapes, mostly of these two kinds, with which this loop is quicker.
	text, rest := dst, quoted[1:len(quoted)-1]
	for {
		i := bytes.IndexByte(rest, '\\')
		if i < 0 && utf8.Valid(quoted) {
			return append(text, rest...)
		}
		if i < 0 || rest[i+1] != '"' && rest[i+1] != '\\' {
			break
		}
		text, rest = append(append(text, rest[:i]...), rest[i+1]), rest[i+2:]
	}
	dst, _ = jsontext.AppendUnquote(dst, quoted) // it only reports what it has replaced
	return dst
}

// Array reads an array. It calls element to read each of its values.
func (d *Decoder) Array(element func() error) error {
	if err := d.Expect('['); err != nil {
		return err
	}
	for d.More() {
		if err := element(); err != nil {
			return err
		}
	}
	return d.Expect(']')
}

// Decode reads the next value into a Go value, as encoding/json does. Its error calls the value name.
func Decode[T any](d *Decoder, name string, into *T) error {
	value, err := d.Value()
	if err == nil && json.Unmarshal(value, into) != nil {
		return Malformed("line %d: %s is not as the protocol defines it", d.Line(), name)
	}
	return err
}
