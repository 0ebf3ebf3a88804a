package pushpull

import (
	"context"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/source"
)

// apply writes one operation of a patch.
func apply(ctx context.Context, w source.Writer, op *wire.Operation) error {
	table, key := wire.SplitKey(op.Key)
	value := op.Value
	switch op.Op {
	case wire.OpClear:
		return w.Reset(ctx)
	case wire.OpDel:
		return w.Write(ctx, source.Change{Op: source.Delete, Table: table, Key: key})
	case wire.OpUpdate:
		// Unlike the engine's patch, an update may create its row and drop fields.
		old, found, err := w.Lookup(ctx, table, key)
		if err != nil {
			return err
		}
		if value = []byte("{}"); found {
			value = wire.ToValue(old.Value)
		}
		if value, err = updated(value, op); err != nil {
			return err
		}
	}
	return w.Write(ctx, source.Change{Op: source.Put, Table: table, Key: key, Value: wire.ToRow(value)})
}

// updated returns old with the fields of op.Merge, less any that op.Constrain leaves out.
func updated(old []byte, op *wire.Operation) ([]byte, error) {
	merge := op.Merge
	if merge == nil {
		merge = []byte("{}")
	}
	row, oldErr := rowjson.Append(nil, old)
	fields, mergeErr := rowjson.Append(nil, merge)
	if oldErr != nil || mergeErr != nil {
		return nil, jsonstream.Malformed("the update of %q needs its value and its merge to be objects", op.Key)
	}
	row, err := rowjson.Merge(row, fields)
	if err != nil {
		return nil, err
	}
	if row = rowjson.Restore(row); len(op.Constrain) == 0 {
		return row, nil
	}
	kept := []byte("{")
	for name, value := range gjson.ParseBytes(row).ForEach {
		if slices.Contains(op.Constrain, name.Str) {
			if len(kept) > 1 {
				kept = append(kept, ',')
			}
			kept = append(kept, name.Raw+":"+value.Raw...)
		}
	}
	return append(kept, '}'), nil
}
