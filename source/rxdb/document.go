package rxdb

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

const deletedField = "_deleted"

// reserved reports whether a top-level field is RxDB's own, and so no part of a row.
func reserved(name string) bool {
	return name == deletedField || name == "_meta" || name == "_rev" || name == "_attachments"
}

// A document is a row as the protocol has it. A deleted one keeps its last fields.
type document struct {
	key     string
	row     json.RawMessage
	deleted bool
}

// split returns a copy of a JSON object without its reserved fields, and the key that it has.
func split(object []byte, keyField string) (d document, key gjson.Result, dropped string) {
	d.row = append(make([]byte, 0, len(object)), '{')
	gjson.ParseBytes(object).ForEach(func(name, value gjson.Result) bool {
		if reserved(name.Str) {
			dropped, d.deleted = name.Str, d.deleted || name.Str == deletedField && value.Type == gjson.True
			return true
		}
		if name.Str == keyField && !key.Exists() {
			key = value
		}
		d.row = appendField(d.row, name.Raw, value.Raw)
		return true
	})
	d.row = append(d.row, '}')
	return d, key, dropped
}

// appendField adds a field to an object that lacks its closing brace.
func appendField(object []byte, name, value string) []byte {
	if len(object) > 1 {
		object = append(object, ',')
	}
	return append(append(append(object, name...), ':'), value...)
}

func withField(row []byte, name, value string) []byte {
	return append(appendField(bytes.Clone(row[:len(row)-1]), quote(name), value), '}')
}

func quote(text string) string { return string(gjson.AppendJSONString(nil, text)) }

// readDocuments reads an array of the server's documents.
func readDocuments(in *jsonstream.Decoder, keyField string, each func(document) error) error {
	return in.Array(func() error {
		value, err := in.Value()
		if err != nil {
			return err
		}
		if value.Kind() != '{' {
			return jsonstream.Malformed("a document is %s, not an object", jsonstream.Describe(value.Kind()))
		}
		d, key, _ := split(value, keyField)
		if key.Type != gjson.String {
			return source.Permanent(jsonstream.Malformed("a document has no string in %q; set Key to the schema's primary key", keyField))
		}
		d.key = strings.Clone(key.Str) // so as not to pin the whole document
		return each(d)
	})
}

// fromRow returns the document for one of the app's rows, which need not repeat its key.
func fromRow(row []byte, keyField, key string) (document, error) {
	if !json.Valid(row) || !gjson.ParseBytes(row).IsObject() {
		return document{}, fmt.Errorf("the row %.80q is not a JSON object", key)
	}
	d, own, dropped := split(row, keyField)
	d.key = key
	switch {
	case dropped != "":
		return d, fmt.Errorf("the row %.80q has the field %s, which is RxDB's own", key, dropped)
	case !own.Exists():
		d.row = withField(d.row, keyField, quote(key))
	case own.Type != gjson.String || own.Str != key:
		return d, fmt.Errorf("the row %.80q must have that key as the string in %q, or leave the field out", key, keyField)
	}
	return d, nil
}

// MarshalJSON always writes _deleted, since an assumed state without it conflicts.
func (d document) MarshalJSON() ([]byte, error) {
	return withField(d.row, deletedField, fmt.Sprint(d.deleted)), nil
}

// live returns the row, or nil if there is none.
func (d document) live() json.RawMessage {
	if d.deleted {
		return nil
	}
	return d.row
}

func (d document) change() source.Change {
	if d.deleted {
		return source.Change{Op: source.Delete, Key: d.key}
	}
	return source.Change{Key: d.key, Value: d.row}
}

// fields decodes numbers as floats, which is all that the server keeps of them.
func (d *document) fields() (fields map[string]any) {
	if d != nil {
		_ = json.Unmarshal(d.row, &fields) // what is out of range is null, there as here
	}
	return fields
}

func (d *document) equals(other *document) bool {
	return other != nil && d.deleted == other.deleted && reflect.DeepEqual(d.fields(), other.fields())
}

// reflects reports whether d is as a write leaves it. Fields that the write knows nothing
// of do not count: the server shows its server-only fields in a conflict, and nowhere else.
func (d document) reflects(w write) bool {
	if d.deleted || w.New.deleted {
		return d.deleted == w.New.deleted
	}
	got, want, assumed := d.fields(), w.New.fields(), w.Assumed.fields()
	maps.DeleteFunc(got, func(name string, _ any) bool {
		_, written := want[name]
		_, removed := assumed[name]
		return !written && !removed
	})
	return reflect.DeepEqual(got, want)
}
