package adhoc

import (
	"bufio"
	"database/sql/driver"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"math"
	"time"

	"github.com/claimcache/claimcache/internal/base/spool"
)

// A result is the [sink] that keeps rows until package database/sql asks for them.
type result struct {
	columns []Field
	rows    spool.Spool
	count   int // of the rows that are yet to be read
	buffer  []byte
	reader  *bufio.Reader
}

// Each value is kept as one of these, then a number, and for text and blobs that many bytes.
const (
	nullTag = iota
	integerTag
	realTag
	textTag
	blobTag
)

func (r *result) start(columns []Field) error {
	r.columns = columns
	return nil
}

func (r *result) add(row []driver.Value) error {
	b := r.buffer[:0]
	for _, value := range row {
		switch v := value.(type) {
		case int64:
			b = binary.AppendUvarint(append(b, integerTag), uint64(v))
		case float64:
			b = binary.AppendUvarint(append(b, realTag), math.Float64bits(v))
		case string:
			b = append(binary.AppendUvarint(append(b, textTag), uint64(len(v))), v...)
		case json.Number: // its digits can be scanned into an integer, a float or a string
			b = append(binary.AppendUvarint(append(b, textTag), uint64(len(v))), v...)
		case []byte:
			b = append(binary.AppendUvarint(append(b, blobTag), uint64(len(v))), v...)
		default:
			b = append(b, nullTag, 0)
		}
	}
	r.buffer, r.count = b, r.count+1
	_, err := r.rows.Write(b)
	return err
}

func (r *result) Columns() []string {
	names := make([]string, len(r.columns))
	for i, c := range r.columns {
		names[i] = c.name
	}
	return names
}

func (r *result) Next(row []driver.Value) (err error) {
	if r.count == 0 {
		return io.EOF
	}
	if r.reader == nil {
		r.reader = bufio.NewReaderSize(r.rows.Reader(), int(min(r.rows.Size(), 64<<10)))
	}
	r.count--
	for i := 0; i < len(row) && err == nil; i++ {
		row[i], err = r.read(r.columns[i].kind)
	}
	return err
}

func (r *result) read(k kind) (driver.Value, error) {
	tag, err := r.reader.ReadByte()
	if err != nil {
		return nil, err
	}
	n, err := binary.ReadUvarint(r.reader)
	switch {
	case err != nil || tag == nullTag:
		return nil, err
	case tag == integerTag:
		return int64(n), nil
	case tag == realTag:
		return math.Float64frombits(n), nil
	}
	content := make([]byte, n)
	if _, err := io.ReadFull(r.reader, content); err != nil || tag == blobTag {
		return content, err
	}
	return scannable(content, k), nil
}

// scannable returns text as a value that package database/sql can put in a field of the declared kind.
func scannable(text []byte, k kind) driver.Value {
	switch k {
	case jsonKind:
		return text
	case timeKind:
		if t, err := time.Parse(time.RFC3339, inRFC3339(string(text))); err == nil {
			return t
		}
	case bytesKind:
		if decoded, err := base64.StdEncoding.AppendDecode([]byte{}, text); err == nil {
			return decoded
		}
	}
	return string(text)
}

func (r *result) Close() error {
	r.rows.Close()
	return nil
}
