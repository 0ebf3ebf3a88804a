package adhoc

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"strconv"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A projection picks the columns that a statement uses out of rows.
type projection struct {
	slots   []int    // for each of the table's columns, where a record has it, or -1
	columns []column // those that a record has
	byName  map[string]int
	others  []int // the slots that byName does not find
}

// A record is the key of a row, and then the JSON of some of its fields. A missing one is empty.
type record [][]byte

func (t *table) project(uses func(column int) bool) projection {
	p := projection{byName: map[string]int{}}
	for i, c := range t.columns {
		slot := len(p.columns)
		switch {
		case i == keyColumn:
		case !uses(i):
			p.slots = append(p.slots, -1)
			continue
		case c.anyCase || len(c.path) > 1 || p.byName[c.name] != 0:
			p.others = append(p.others, slot)
		default:
			p.byName[c.name] = slot
		}
		p.slots, p.columns = append(p.slots, slot), append(p.columns, c)
	}
	return p
}

// fill makes r the record of a row, and shares the row's bytes.
func (p *projection) fill(r record, key string, value []byte) {
	clear(r[1:])
	r[keyColumn] = append(r[keyColumn][:0], key...)
	if left := len(p.byName); left > 0 {
		for name, text := range rowjson.Members(value) {
			if slot, used := p.byName[string(name)]; used && r[slot] == nil {
				r[slot] = text
				left--
			}
			if left == 0 {
				break
			}
		}
	}
	for _, slot := range p.others {
		r[slot] = p.columns[slot].find(value)
	}
}

func (c column) find(value []byte) []byte {
	if len(c.path) > 1 {
		return rowjson.Text(value, c.path)
	}
	for name, text := range rowjson.Members(value) {
		if string(name) == c.name || c.anyCase && bytes.EqualFold(name, []byte(c.name)) {
			return text
		}
	}
	return nil
}

func (r record) pack(dst []byte) []byte {
	for _, text := range r {
		dst = append(binary.AppendUvarint(dst, uint64(len(text))), text...)
	}
	return dst
}

// unpack makes r the first record of packed, and returns the others.
func (r record) unpack(packed []byte) []byte {
	for i := range r {
		size, n := binary.Uvarint(packed)
		r[i], packed = packed[n:][:size], packed[n:][size:]
	}
	return packed
}

// value returns a column as SQL sees it, which is as SQLite's ->> operator would give it.
func (r record) value(slot int) driver.Value {
	text := r[slot]
	if slot == keyColumn {
		return string(text)
	}
	if len(text) == 0 {
		return nil
	}
	switch text[0] {
	case 'n':
		return nil
	case 't':
		return int64(1)
	case 'f':
		return int64(0)
	case '[', '{':
		return string(rowjson.Restore(text))
	case '"':
		if bytes.IndexByte(text, '\\') < 0 {
			return string(text[1 : len(text)-1])
		}
		return parsed(text)
	}
	if !bytes.ContainsAny(text, ".eE") {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return n
		}
	}
	// Go and SQLite round alike if all the digits fit in 64 bits.
	if len(text) < 19 {
		f, _ := strconv.ParseFloat(string(text), 64) // out of range is an infinity
		return f
	}
	number := parsed(text)
	if n, whole := number.(int64); whole {
		return float64(n)
	}
	return number
}

func parsed(text []byte) any {
	v, _ := query.ParseValue(text) // it was checked before it was stored
	return v.Any()
}
