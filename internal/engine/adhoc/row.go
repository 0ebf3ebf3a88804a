package adhoc

import (
	"bytes"
	"database/sql/driver"
	"encoding/binary"
	"encoding/json"
	"math"
	"strconv"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/query"
)

// A projection picks the columns that a statement uses out of rows.
type projection struct {
	slots   []int    // for each of the table's columns, where a record has it, or -1
	columns []column // those that a record has
	byName  map[string]int
	lengths uint64 // a bit for the length of each of those names, which spares most lookups
	others  []int  // the slots that byName does not find
}

// A record is the key of a row, and then the JSON of some of its fields. A missing one is empty. The last
// part is the number of further rows that the record stands for, and is empty if there are none.
type record [][]byte

func (p *projection) newRecord() record { return make(record, len(p.columns)+1) }

func (r record) setRepeats(n int) {
	if n > 0 {
		r[len(r)-1] = binary.AppendUvarint(nil, uint64(n))
	}
}

func (r record) repeats() int {
	n, _ := binary.Uvarint(r[len(r)-1])
	return int(n)
}

// typical reports whether SQL sees the same in every row that an index finds equal to r.
func (p *projection) typical(r record) bool {
	for slot := keyColumn + 1; slot < len(p.columns); slot++ {
		switch text := r[slot]; {
		case len(text) == 0, text[0] == 'n', text[0] == 't', text[0] == 'f':
		case text[0] == '"':
			if v, _ := query.ParseValue(text); v.IsTime() { // it was checked before it was stored
				return false
			}
		case text[0] == '[', text[0] == '{', !p.columns[slot].integral:
			return false
		}
	}
	return true
}

// show returns a column as [record.value] does, but with a whole number as an integer if the column has them so.
func (p *projection) show(r record, slot int) driver.Value {
	value := r.value(slot)
	if f, isFloat := value.(float64); isFloat && p.columns[slot].integral && fitsInteger(f) && isReal(r[slot]) {
		if _, isLong := decimalIn(r[slot]); !isLong {
			return int64(f)
		}
	}
	return value
}

func fitsInteger(f float64) bool { return f == math.Trunc(f) && -(1<<63) <= f && f < 1<<63 }

func fitsFloat(n int64) bool { return fitsInteger(float64(n)) && int64(float64(n)) == n }

// isReal reports whether some JSON is a number with a fraction or an exponent.
func isReal(text []byte) bool {
	return isNumber(text) && bytes.ContainsAny(text, ".eE")
}

func isNumber(text []byte) bool {
	return len(text) > 0 && (text[0] == '-' || '0' <= text[0] && text[0] <= '9')
}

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
			p.lengths |= lengthBit(len(c.name))
		}
		p.slots, p.columns = append(p.slots, slot), append(p.columns, c)
	}
	return p
}

func lengthBit(length int) uint64 { return 1 << (length % 64) }

// fill makes r the record of a row, and shares the row's bytes.
func (p *projection) fill(r record, key string, value []byte) {
	clear(r[1:])
	r[keyColumn] = append(r[keyColumn][:0], key...)
	if left := len(p.byName); left > 0 {
		for name, text := range rowjson.Members(value) {
			if p.lengths&lengthBit(len(name)) == 0 {
				continue
			}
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
	if slot == keyColumn {
		return string(r[slot])
	}
	return valueOf(r[slot])
}

// exact is [record.value], but an integer that no int64 holds is a [json.Number].
func (r record) exact(slot int) driver.Value {
	if slot != keyColumn && isLongInteger(r[slot]) {
		return json.Number(r[slot])
	}
	return r.value(slot)
}

// ordered is [record.exact], but a long decimal too is a [json.Number].
func (r record) ordered(slot int) driver.Value {
	if _, isLong := decimalIn(r[slot]); isLong && slot != keyColumn {
		return json.Number(r[slot])
	}
	return r.exact(slot)
}

func valueOf(text []byte) driver.Value {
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
	if n, ok := shortInteger(text); ok {
		return n
	}
	if !isReal(text) {
		if n, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			return n
		}
	}
	// Go and SQLite round alike if all the digits fit in 64 bits.
	if len(text) < 19 {
		f, _ := strconv.ParseFloat(string(text), 64) // out of range is an infinity
		return f
	}
	f := longFloat(text)
	if math.Abs(f) >= 1<<53 && hasManyDigits(text) {
		if n, isInteger := parsed(text).(int64); isInteger && !fitsFloat(n) {
			return n
		}
	}
	return f
}

// longFloat rounds as SQLite does, which reads only the digits that fit in 64 bits.
func longFloat(text []byte) float64 {
	var significand uint64
	digits := bytes.Clone(text)
	for i, c := range digits {
		if c == 'e' || c == 'E' {
			break
		}
		switch {
		case c == '-' || c == '.':
		case significand < (math.MaxUint64-9)/10:
			significand = significand*10 + uint64(c-'0')
		default:
			digits[i] = '0'
		}
	}
	f, _ := strconv.ParseFloat(string(digits), 64) // out of range is an infinity
	return f
}

// shortInteger reads the commonest numbers several times as fast as package strconv.
func shortInteger(text []byte) (n int64, ok bool) {
	for _, c := range text {
		if c < '0' || c > '9' {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return n, len(text) <= 18
}

func parsed(text []byte) any {
	v, _ := query.ParseValue(text) // it was checked before it was stored
	return v.Any()
}
