package wire

import (
	"encoding/json"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/electric/internal/pg"
)

// A rowBuilder writes one row's JSON as its columns arrive.
type rowBuilder struct {
	schema *pg.Schema
	labels [][]byte // for each column, its quoted name and a colon
	values []span   // for each column, where text holds its value
	text   []byte
}

type span struct{ start, end int }

func newRowBuilder(schema *pg.Schema) rowBuilder {
	b := rowBuilder{schema: schema, values: make([]span, len(schema.Columns))}
	for _, c := range schema.Columns {
		label, _ := jsontext.AppendQuote(nil, c.Name) // names come from decoded JSON
		b.labels = append(b.labels, append(label, ':'))
	}
	return b
}

func (b *rowBuilder) reset() {
	b.text = append(b.text[:0], '{')
	clear(b.values)
}

func (b *rowBuilder) started() bool { return len(b.text) > 1 }

func (b *rowBuilder) add(c *pg.Column, wire []byte) (err error) {
	if b.values[c.Index].end != 0 {
		return jsonstream.Malformed("a row has the column %.60q twice", c.Name)
	}
	if b.started() {
		b.text = append(b.text, ',')
	}
	b.text = append(b.text, b.labels[c.Index]...)
	start := len(b.text)
	b.text, err = c.AppendWire(b.text, wire)
	if err != nil {
		return err
	}
	b.values[c.Index] = (span{start, len(b.text)})
	if len(b.text) >= limit.RowBytes {
		return limit.Row()
	}
	return nil
}

func (b *rowBuilder) value(c *pg.Column) []byte {
	at := b.values[c.Index]
	return b.text[at.start:at.end]
}

func (b *rowBuilder) finish() (key string, row []byte, err error) {
	for _, c := range b.schema.Key {
		if len(b.value(c)) == 0 {
			return "", nil, jsonstream.Malformed("a row lacks its key column %.60q", c.Name)
		}
	}
	b.text = append(b.text, '}')
	return b.key(), b.text, nil
}

// key equals [query.Key] of the key columns, and spares the commonest its cost.
func (b *rowBuilder) key() string {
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
