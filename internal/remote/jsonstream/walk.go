package jsonstream

import (
	"encoding/json"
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
