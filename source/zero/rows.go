package zero

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/claimcache/claimcache/internal/base/spool"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/source"
)

// A rowLog keeps the row operations of pokes until a pull writes them, on disk if they are many.
// Each is four pieces, with their lengths in front: the operation, the table, the key and the value.
type rowLog struct{ spool.Spool }

// add appends a put, a del or an update.
func (l *rowLog) add(k keys, op zerowire.RowOp) error {
	var key string
	var err error
	value := op.Value
	switch op.Op {
	case zerowire.OpPut:
		key, err = k.ofRow(op.Table, op.Value)
	case zerowire.OpDel:
		if k[op.Table] == nil {
			return nil // no row of that table has ever been stored
		}
		key, err = k.ofID(op.Table, op.ID)
	case zerowire.OpUpdate:
		if key, err = k.ofID(op.Table, op.ID); err == nil {
			value, err = json.Marshal(op)
		}
	default:
		err = jsonstream.Malformed("a row has the operation %.40q", op.Op)
	}
	if err != nil {
		return err
	}
	var record []byte
	for _, piece := range [][]byte{[]byte(op.Op), []byte(op.Table), []byte(key), value} {
		record = append(binary.AppendUvarint(record, uint64(len(piece))), piece...)
	}
	_, err = l.Write(record)
	return err
}

// absorb moves the operations of a later log to the end of l.
func (l *rowLog) absorb(later *rowLog) error {
	if l.Size() == 0 {
		*l, *later = *later, *l
		return nil
	}
	defer later.Close()
	_, err := io.Copy(l, later.Reader())
	return err
}

// replay gives w each operation.
func (l *rowLog) replay(ctx context.Context, w source.Writer) error {
	in := bufio.NewReader(l.Reader())
	var pieces [4][]byte
	for {
		for i := range pieces {
			size, err := binary.ReadUvarint(in)
			if i == 0 && errors.Is(err, io.EOF) {
				return nil
			}
			if err != nil {
				return err
			}
			pieces[i] = slices.Grow(pieces[i][:0], int(size))[:size]
			if _, err := io.ReadFull(in, pieces[i]); err != nil {
				return err
			}
		}
		if err := write(ctx, w, string(pieces[0]), source.Change{Table: string(pieces[1]), Key: string(pieces[2]), Value: pieces[3]}); err != nil {
			return err
		}
	}
}

func write(ctx context.Context, w source.Writer, op string, c source.Change) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	switch op {
	case zerowire.OpDel:
		c.Op, c.Value = source.Delete, nil
	case zerowire.OpUpdate:
		old, found, err := w.Lookup(ctx, c.Table, c.Key)
		if err != nil {
			return err
		}
		if !found {
			return &source.RowError{Table: c.Table, Key: c.Key, Err: source.ErrAbsentRow}
		}
		c.Value, err = updated(old.Value, c.Value)
		if err != nil {
			return err
		}
	}
	return w.Write(ctx, c)
}

// updated returns a row as an update leaves it.
func updated(row, update []byte) ([]byte, error) {
	var op struct {
		ID, Merge map[string]json.RawMessage
		Constrain []string
	}
	var columns map[string]json.RawMessage
	if errors.Join(json.Unmarshal(update, &op), json.Unmarshal(row, &columns)) != nil {
		return nil, jsonstream.Malformed("the merge of an update is not an object")
	}
	maps.Copy(columns, op.Merge)
	maps.DeleteFunc(columns, func(name string, _ json.RawMessage) bool {
		return op.Constrain != nil && !slices.Contains(op.Constrain, name) && op.ID[name] == nil
	})
	return json.Marshal(columns)
}
