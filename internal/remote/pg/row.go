package pg

import (
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
)

// A RowBuilder writes one row's JSON as its columns arrive.
type RowBuilder struct {
	schema *Schema
	labels [][]byte // for each column, its quoted name and a colon
	values []span   // for each column, where text holds its value
	text   []byte
}

type span struct{ start, end int }

// NewRowBuilder returns a builder of the schema's rows.
func NewRowBuilder(schema *Schema) *RowBuilder {
	b := &RowBuilder{schema: schema, values: make([]span, len(schema.Columns))}
	for _, c := range schema.Columns {
		label, _ := jsontext.AppendQuote(nil, c.Name) // names come from decoded JSON
		b.labels = append(b.labels, append(label, ':'))
	}
	return b
}

// Reset begins a row.
func (b *RowBuilder) Reset() {
	b.text = append(b.text[:0], '{')
	clear(b.values)
}

// Started reports whether the row has a column.
func (b *RowBuilder) Started() bool { return len(b.text) > 1 }

// Partial reports whether the row lacks a column.
func (b *RowBuilder) Partial() bool { return slices.Contains(b.values, span{}) }

// AddWire adds a value as Electric sends it.
func (b *RowBuilder) AddWire(c *Column, wire []byte) error {
	return b.add(c, wire, (*Column).AppendWire)
}

// AddText adds Postgres's text of a value, which is nil for null.
func (b *RowBuilder) AddText(c *Column, text []byte) error {
	if text == nil {
		return b.add(c, nil, func(_ *Column, dst, _ []byte) ([]byte, error) { return append(dst, "null"...), nil })
	}
	return b.add(c, text, (*Column).Append)
}

// AddJSON adds a value from another row.
func (b *RowBuilder) AddJSON(c *Column, value []byte) error {
	return b.add(c, value, func(_ *Column, dst, value []byte) ([]byte, error) { return append(dst, value...), nil })
}

func (b *RowBuilder) add(c *Column, value []byte, write func(c *Column, dst, value []byte) ([]byte, error)) (err error) {
	if b.values[c.Index].end != 0 {
		return jsonstream.Malformed("a row has the column %.60q twice", c.Name)
	}
	if b.Started() {
		b.text = append(b.text, ',')
	}
	b.text = append(b.text, b.labels[c.Index]...)
	start := len(b.text)
	b.text, err = write(c, b.text, value)
	if err != nil {
		return err
	}
	b.values[c.Index] = (span{start, len(b.text)})
	if len(b.text) >= limit.RowBytes {
		return limit.Row()
	}
	return nil
}

func (b *RowBuilder) value(c *Column) []byte {
	at := b.values[c.Index]
	return b.text[at.start:at.end]
}

// Finish returns the row, which is valid until the next [RowBuilder.Reset], with its key.
func (b *RowBuilder) Finish() (key string, row []byte, err error) {
	for _, c := range b.schema.Key {
		if len(b.value(c)) == 0 {
			return "", nil, jsonstream.Malformed("a row lacks its key column %.60q", c.Name)
		}
	}
	b.text = append(b.text, '}')
	return b.key(), b.text, nil
}

// key equals [query.Key] of the key columns, and spares the commonest its cost.
func (b *RowBuilder) key() string {
	if first := b.value(b.schema.Key[0]); len(b.schema.Key) == 1 && first[0] != '[' && first[0] != '{' {
		if first[0] == '"' {
			first = jsonstream.Unquote(first)
		}
		return string(first)
	}
	parts := make([]any, len(b.schema.Key))
	for i, c := range b.schema.Key {
		switch value := b.value(c); value[0] {
		case 'n':
		case '"':
			parts[i] = string(jsonstream.Unquote(value))
		default:
			parts[i] = json.RawMessage(value)
		}
	}
	return query.Key(parts...)
}
