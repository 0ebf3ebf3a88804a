package poll

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
)

// A layout says where things are in a file or a response.
type layout struct {
	key               keyFields
	array, next, more field
	allowEmpty        bool
	changesOnly       bool                     // so an empty body deletes nothing
	quote             func(text string) string // makes input short and safe to print
}

// A document is one file or response being read, and what it held beside its rows.
type document struct {
	layout
	json *jsonstream.Decoder
	each func(key string, row json.RawMessage) error

	rows       int
	arrays     int // how many arrays of rows there were
	nextValue  gjson.Result
	moreValue  gjson.Result
	complaint  string   // from a top-level "error" or "errors"
	otherNames []string // the first few top-level fields, for an error message
}

const namesInError = 8

// read calls each for every row in r.
func (l layout) read(r io.Reader, each func(key string, row json.RawMessage) error) (*document, error) {
	// Without a BOM the bytes pass as they are, so that bad UTF-8 is refused and not replaced.
	d := &document{layout: l, each: each, json: jsonstream.New(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))}
	kind, err := d.json.Peek()
	switch {
	case jsonstream.Ended(err) && (l.allowEmpty || l.changesOnly):
		return d, nil
	case jsonstream.Ended(err):
		return d, jsonstream.Malformed("it is empty; a data set with no rows must be [], unless empty input is allowed")
	case err != nil:
		return d, err
	case l.array.name != "":
		return d, d.readEnvelope()
	case kind == '[':
		return d, d.readArrays()
	default:
		return d, d.readRows()
	}
}

// readArrays takes several arrays in a row too, which is how tools join pages.
func (d *document) readArrays() error {
	for {
		if err := d.readArray(); err != nil {
			return err
		}
		if kind, _ := d.json.Peek(); kind != '[' {
			return d.json.End()
		}
	}
}

func (d *document) readArray() error {
	d.arrays++
	if err := d.json.Expect('['); err != nil {
		return err
	}
	for d.json.More() {
		if err := d.readRow(); err != nil {
			return err
		}
	}
	return d.json.Expect(']')
}

// readRows reads JSON Lines, or objects that follow each other in any layout.
func (d *document) readRows() error {
	for d.json.More() {
		if err := d.readRow(); err != nil {
			return err
		}
	}
	return d.json.End()
}

func (d *document) readRow() error {
	d.rows++
	mayBeEnvelope := d.rows == 1 && d.arrays == 0
	value, err := d.json.Value()
	if _, large := errors.AsType[*limit.Error](err); large && mayBeEnvelope {
		return fmt.Errorf("row 1: %w; if this object holds the rows, name its array field", err)
	} else if err != nil {
		return fmt.Errorf("row %d: %w", d.rows, err)
	}
	row := json.RawMessage(value)
	key, err := d.key.of(row)
	if err != nil {
		err = fmt.Errorf("%w: %s", err, d.quote(string(row)))
		if _, missing := errors.AsType[*noKeyError](err); missing && mayBeEnvelope {
			err = suggestArray(err, row)
		}
	} else if err = d.each(key, row); blamesAnother(err, key) {
		return err
	}
	if err != nil {
		return fmt.Errorf("row %d (line %d): %w", d.rows, d.json.Line(), err)
	}
	return nil
}

// suggestArray adds a hint to err if object looks like an envelope around the rows.
func suggestArray(err error, object []byte) error {
	gjson.ParseBytes(object).ForEach(func(name, value gjson.Result) bool {
		if !value.IsArray() || !value.Get("0").IsObject() {
			return true
		}
		err = fmt.Errorf("%w; if the rows are in %.60q, name that as the array field", err, name.Str)
		return false
	})
	return err
}

// readEnvelope reads an object that has the rows in one of its fields.
func (d *document) readEnvelope() error {
	if err := d.readObject(nil); err != nil {
		return err
	}
	switch err := d.json.End(); {
	case err != nil:
		return err
	case d.rows == 0 && d.complaint != "":
		return jsonstream.Malformed("it holds an error and no rows: %s", d.quote(d.complaint))
	case d.arrays == 0 && !d.allowEmpty:
		return jsonstream.Malformed("there is no array at %q; the top-level fields are %s",
			d.array.name, d.quote(fmt.Sprintf("%.60q", d.otherNames)))
	}
	return nil
}

func (d *document) readObject(path query.Path) error {
	if err := d.json.Expect('{'); err != nil {
		return err
	}
	for d.json.More() {
		token, err := d.json.Token()
		if err != nil {
			return err
		}
		name := token.String()
		if len(path) == 0 && len(d.otherNames) < namesInError {
			d.otherNames = append(d.otherNames, name)
		}
		if err := d.readMember(append(slices.Clip(path), name)); err != nil {
			return err
		}
	}
	return d.json.Expect('}')
}

func (d *document) readMember(path query.Path) error {
	kind, err := d.json.Peek()
	switch {
	case err != nil:
	case d.array.at(path) && kind != 'n':
		err = d.readArray()
	case d.next.at(path):
		d.nextValue, err = d.readValue()
	case d.more.at(path):
		d.moreValue, err = d.readValue()
	case kind == '{' && (d.array.below(path) || d.next.below(path) || d.more.below(path)):
		err = d.readObject(path)
	case len(path) == 1 && (path[0] == "error" || path[0] == "errors"):
		var value gjson.Result
		if value, err = d.readValue(); set(value) {
			d.complaint = text(value)
		}
	default:
		err = d.json.Skip()
	}
	return err
}

func (d *document) readValue() (gjson.Result, error) {
	value, err := d.json.Value()
	return gjson.ParseBytes(value), err
}

func kindOf(value []byte) jsontext.Kind { return jsontext.Value(value).Kind() }
