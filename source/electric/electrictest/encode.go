package electrictest

import (
	"bufio"
	"encoding/json"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimcache/claimcache/internal/remote/pg"
)

// schemaHeader returns the electric-schema header.
func (d *definition) schemaHeader() string {
	columns := map[string]pg.Column{}
	for _, at := range d.columns {
		columns[d.table.columns[at].Name] = d.table.columns[at].Column
	}
	return string(marshal(columns))
}

func marshal(v any) []byte {
	text, _ := json.Marshal(v) // only plain values come here
	return text
}

func appendString(dst []byte, text string) []byte {
	dst, _ = jsontext.AppendQuote(dst, text) // cells are UTF-8
	return dst
}

// writeArray writes entries as a JSON array, until the client goes away.
func (d *definition) writeArray(w io.Writer, entries []entry) {
	out := bufio.NewWriterSize(w, 64<<10)
	relation := marshal([]string{d.table.schema, d.table.name})
	text := []byte{'['}
	for i, e := range entries {
		if i > 0 {
			text = append(text, ',')
		}
		if _, err := out.Write(d.appendEntry(text, e, relation)); err != nil {
			return
		}
		text = out.AvailableBuffer()
	}
	_, _ = out.Write(append(text, ']'))
	_ = out.Flush()
}

func (d *definition) appendEntry(dst []byte, e entry, relation []byte) []byte {
	if e.detail == nil {
		e.detail = &detail{kind: "insert"}
	}
	switch {
	case e.row != nil:
		dst = d.appendChange(dst, e)
		dst = append(append(append(dst, `,"headers":{"relation":`...), relation...), `,"operation":`...)
	case e.txid != 0:
		dst = append(dst, `{"headers":{"event":`...)
	default:
		dst = append(dst, `{"headers":{"control":`...)
	}
	dst = appendString(dst, e.kind)
	if e.txid != 0 {
		dst = append(strconv.AppendUint(append(dst, `,"txids":[`...), e.txid, 10), ']')
	}
	if e.txid != 0 && e.row != nil {
		dst = strconv.AppendUint(append(dst, `,"lsn":"`...), e.offset[0], 10)
		dst = strconv.AppendUint(append(dst, `","op_position":`...), e.offset[1], 10)
	}
	if e.last {
		dst = append(dst, `,"last":true`...)
	}
	if len(e.extra) > 0 {
		extra := marshal(e.extra)
		dst = append(append(dst, ','), extra[1:len(extra)-1]...)
	}
	return append(dst, "}}"...)
}

func (d *definition) appendChange(dst []byte, e entry) []byte {
	row, live := e.row.cells, e.txid != 0
	changed := func(at int) bool { return e.before != nil && e.before.cells[at] != row[at] }
	dst = appendString(append(dst, `{"key":`...), d.table.wireKey(row, live))
	dst = d.appendCells(append(dst, `,"value":`...), row, live, func(at int) bool {
		return e.kind == "insert" || d.fullRows || changed(at) || slices.Contains(d.table.key, at)
	})
	if d.fullRows && e.before != nil {
		dst = d.appendCells(append(dst, `,"old_value":`...), e.before.cells, live, changed)
	}
	return dst
}

func (d *definition) appendCells(dst []byte, row cells, live bool, include func(at int) bool) []byte {
	dst = append(dst, '{')
	for _, at := range d.columns {
		if !include(at) {
			continue
		}
		if dst[len(dst)-1] != '{' {
			dst = append(dst, ',')
		}
		c := &d.table.columns[at]
		if dst = append(append(dst, c.label...), ':'); row[at] == null {
			dst = append(dst, "null"...)
		} else {
			dst = appendString(dst, c.onWire(row[at], live))
		}
	}
	return append(dst, '}')
}

// onWire spells out booleans in snapshots, as Electric's cast to text does.
func (c *column) onWire(cell string, live bool) string {
	if c.Type == "bool" && c.Dims == 0 && !live {
		return strconv.FormatBool(cell == "t")
	}
	return cell
}

// wireKey differs between snapshot and log just as Electric's does.
func (t *table) wireKey(row cells, live bool) string {
	name := t.name
	if live {
		name = strings.ReplaceAll(name, ".", "..")
	}
	var key strings.Builder
	key.Grow(64)
	key.WriteString(`"` + t.schema + `"."` + name + `"`)
	for _, at := range t.key {
		if row[at] == null {
			key.WriteString("/_")
		} else {
			key.WriteString(`/"` + strings.ReplaceAll(t.columns[at].onWire(row[at], live), "/", "//") + `"`)
		}
	}
	return key.String()
}
