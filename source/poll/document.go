package poll

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
)

// A layout says where things are in a file or a response.
type layout struct {
	key keyFields
	// array holds the rows. If keyed is set they are the members of an object, which may
	// be the whole input.
	array field
	keyed bool
	// named has the fields that settings name, by what they say.
	named       map[role]field
	failure     failureRule
	paged       bool                     // fields with the usual names of paging are noted
	allowEmpty  bool                     // an input without an array has no rows
	changesOnly bool                     // an empty input lists no changes
	pastEnd     bool                     // the page before seemed to be the last
	quote       func(text string) string // makes input short and safe to print
}

func newLayout(key []string, array, errorField string, allowEmpty bool) layout {
	l := layout{key: parseKey(key), named: map[role]field{}, failure: parseFailureRule(errorField), allowEmpty: allowEmpty, quote: excerpt}
	if l.failure.field.name != "" {
		l.named[saysFailure] = l.failure.field
	}
	l.keyed = array == "*" || strings.HasSuffix(array, ".*")
	if l.keyed {
		array = strings.TrimSuffix(strings.TrimSuffix(array, "*"), ".")
	}
	l.array = parseField(array)
	return l
}

// A document is one file or response being read, and what it held beside its rows.
type document struct {
	layout
	envelope
	json *jsonstream.Decoder
	each func(key string, row json.RawMessage) error

	rows       int
	arrays     int      // how many arrays or keyed objects of rows there were
	otherNames []string // the first few top-level fields, for an error message
	// otherRows is a field that holds what look like rows. It counts only if the array's own is missing.
	otherRows string
	hasField  bool // the array's field is there, if only as null
}

const namesInError = 8

// read calls each for every row in r.
func (l layout) read(r io.Reader, each func(key string, row json.RawMessage) error) (*document, error) {
	d := &document{layout: l, each: each}
	text, err := textOf(r)
	if err != nil {
		return d, err
	}
	d.json = jsonstream.New(text)
	kind, err := d.json.Peek()
	switch {
	case jsonstream.Ended(err) && (l.allowEmpty || l.changesOnly):
		return d, nil
	case jsonstream.Ended(err):
		return d, jsonstream.Malformed("it is empty; a data set with no rows must be [], unless empty input is allowed")
	case err != nil:
		return d, err
	case kind == 'n' && (l.allowEmpty || l.changesOnly):
		if err := d.json.Skip(); err != nil {
			return d, err
		}
		return d, d.json.End()
	case l.array.name != "":
		return d, d.readEnvelope()
	case kind == '[':
		return d, d.readArrays()
	case l.keyed:
		return d, d.readWholeKeyed()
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
	return d.json.Array(func() error { return d.readRow(nil) })
}

// readRows reads JSON Lines, or objects that follow each other in any layout.
func (d *document) readRows() error {
	for d.json.More() {
		if err := d.readRow(nil); err != nil {
			return err
		}
	}
	return d.json.End()
}

// readWholeKeyed reads an input that is one object with a member for each row. A server
// reports a failure in that same object, so such a member is not taken for a row.
func (d *document) readWholeKeyed() error {
	d.arrays++
	err := d.json.Object(func(name string) error {
		kind, err := d.json.Peek()
		if err != nil {
			return err
		}
		role, named := d.roleOf(query.Path{name}, besideRows)
		mayBeRow := kind == '{' && !named && (role == saysSuccess || d.failure.field.name != "")
		if (role == saysFailure || role == saysSuccess) && !mayBeRow {
			return d.readSign(query.Path{name}, role, named)
		}
		return d.readRow(&name)
	})
	return d.finish(err)
}

// readRow reads the next row. name is set if the row is a member of a keyed object.
func (d *document) readRow(name *string) error {
	d.rows++
	mayBeEnvelope := d.rows == 1 && d.arrays == 0
	value, err := d.json.Value()
	if _, large := errors.AsType[*limit.Error](err); large && mayBeEnvelope {
		return fmt.Errorf("row 1: %w; if this object holds the rows, name its array field", err)
	} else if err != nil {
		return fmt.Errorf("row %d: %w", d.rows, err)
	}
	row := json.RawMessage(value)
	if name != nil {
		row = d.key.supply(row, *name)
	}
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

// suggestArray adds a hint to err if object looks like an envelope around the rows, or like
// rows keyed by ID.
func suggestArray(err error, object []byte) error {
	members, objects := 0, 0
	for name, value := range gjson.ParseBytes(object).ForEach {
		if value.IsArray() && value.Get("0").IsObject() {
			return fmt.Errorf("%w; if the rows are in %.60q, name that as the array field", err, name.Str)
		}
		members++
		if value.IsObject() {
			objects++
		}
	}
	if objects > 0 && objects == members {
		return fmt.Errorf(`%w; if each member of this object is a row, name "*" as the array field`, err)
	}
	return err
}

// readEnvelope reads an object that has the rows in one of its fields.
func (d *document) readEnvelope() error {
	if err := d.finish(d.readObject(nil, besideRows)); err != nil {
		return err
	}
	if d.arrays == 0 && !d.allowEmpty {
		return jsonstream.Malformed("there is no array at %q; the top-level fields are %s",
			d.array.name, d.quote(fmt.Sprintf("%.60q", d.otherNames)))
	}
	return nil
}

// finish checks the end of an input that is one object, given the outcome of reading that.
func (d *document) finish(err error) error {
	if err == nil {
		err = d.json.End()
	}
	if err != nil && len(d.complaints) == 0 {
		return err
	}
	// A failure that the server reports explains a fault in what follows it.
	return cmp.Or(d.failure.judge(&d.envelope, d.rows == 0 && !d.pastEnd, d.quote), err)
}

// A surrounding says how an object in an envelope is related to the rows.
type surrounding int

const (
	besideRows surrounding = iota // the object holds the rows, at any depth
	aboutPages                    // it is inside such an object, under a name such as "meta"
	elsewhere
)

// pagingDepth is how far below the rows' own level a field of paging is looked for.
const pagingDepth = 2

func (d *document) readObject(path query.Path, in surrounding) error {
	return d.json.Object(func(name string) error {
		if len(path) == 0 && len(d.otherNames) < namesInError {
			d.otherNames = append(d.otherNames, name)
		}
		return d.readMember(append(slices.Clip(path), name), in)
	})
}

func (d *document) readMember(path query.Path, in surrounding) error {
	kind, err := d.json.Peek()
	if err != nil {
		return err
	}
	role, named := d.roleOf(path, in)
	switch {
	case d.array.at(path):
		return d.readRowsField(kind)
	case kind == '{' && d.array.below(path):
		return d.readObject(path, besideRows)
	case named:
		return d.readSign(path, role, true)
	case kind == '{' && in != elsewhere && d.paged && holdsPaging(path[len(path)-1]) && len(path) <= len(d.array.path)+pagingDepth:
		return d.readObject(path, aboutPages)
	case kind == '{' && d.namesBelow(path):
		return d.readObject(path, elsewhere)
	case kind == '[' && role == saysLinks:
		return d.readLinks(path)
	case role == saysFailure, role == saysTrouble, role == saysNext, role == saysTotal && kind == '{' && lastName(path[len(path)-1]) == "total",
		role != saysNothing && role != saysLinks && kind != '[' && kind != '{':
		return d.readSign(path, role, false)
	case kind == '[' && in == besideRows && d.allowEmpty && !d.hasField:
		return d.readOtherArray(path)
	}
	return d.json.Skip()
}

// readOtherArray notes whether an array beside the one that the settings name starts with a row.
func (d *document) readOtherArray(path query.Path) error {
	started := false
	return d.json.Array(func() error {
		if started {
			return d.json.Skip()
		}
		started = true
		value, err := d.json.Value()
		if err != nil {
			return err
		}
		if _, err := d.key.of(json.RawMessage(value)); err == nil {
			d.otherRows = strings.Join(path, ".")
		}
		return nil
	})
}

func (d *document) readRowsField(kind jsontext.Kind) error {
	d.hasField = true
	switch {
	case kind == 'n':
		return d.json.Skip()
	case kind != '{':
		return d.readArray()
	case !d.keyed:
		return jsonstream.Malformed("%q is an object where an array should be; if each of its members is a row, name %q as the array field",
			d.array.name, d.array.name+".*")
	}
	d.arrays++
	return d.json.Object(func(name string) error { return d.readRow(&name) })
}

// roleOf says what a field of the envelope tells, and whether a setting names it.
func (d *document) roleOf(path query.Path, in surrounding) (r role, named bool) {
	for r, f := range d.named {
		if f.at(path) {
			return r, true
		}
	}
	name := path[len(path)-1]
	r = usualRole(name)
	if rows := lastName(d.array.name); r == saysNothing && rows != "" { // as in total_users, beside users
		r = usualRole(strings.Replace(plain(name), rows, "items", 1))
	}
	switch {
	case d.failure.mayMean(path):
		return saysFailure, false
	case in == elsewhere, r.failing() && !d.failure.usual:
	case r == saysFailure && in == aboutPages:
		return saysTrouble, false
	case r == saysSuccess && in == aboutPages:
		return saysStatus, false
	case r.failing() || d.paged:
		return r, false
	}
	return saysNothing, false
}

func (d *document) namesBelow(path query.Path) bool {
	for _, f := range d.named {
		if f.below(path) {
			return true
		}
	}
	return false
}

func (d *document) readSign(path query.Path, r role, named bool) error {
	value, err := d.json.Value()
	if err != nil {
		return err
	}
	s := sign{strings.Join(path, "."), gjson.ParseBytes(value)}
	if named {
		d.noteNamed(r, s)
	} else {
		d.noteUsual(r, s)
	}
	return nil
}

// readLinks looks for the next page in a list of links, which may be data and very long.
func (d *document) readLinks(path query.Path) error {
	return d.json.Array(func() error {
		value, err := d.json.Value()
		if link := gjson.ParseBytes(value); err == nil && leadsOn(link) {
			d.noteUsual(saysNext, sign{strings.Join(path, "."), link})
		}
		return err
	})
}

func kindOf(value []byte) jsontext.Kind { return jsontext.Value(value).Kind() }
