package powersync

import (
	"context"
	"slices"

	"github.com/claimcache/claimcache/internal/remote/jsonstream"
	"github.com/claimcache/claimcache/source"
)

// saveEvery is how many operations a first load fetches between two points that it can
// go on from.
const saveEvery = 10_000

// A replica is the buckets as one pull has left them so far.
type replica struct {
	token
	w source.Writer

	moved     map[string]position // where each bucket that has had data was before
	mayStop   bool                // short of a whole checkpoint
	restarted bool
	written   *keySet // nil unless there were no rows to begin with
	unsaved   int
	change    source.Change // the last, whose buffers the next one uses again
}

func newReplica(ctx context.Context, text []byte, w source.Writer) (*replica, error) {
	t, err := parseToken(text)
	if err != nil {
		return nil, err
	}
	r := &replica{token: t, w: w, moved: map[string]position{}}
	if len(t.Buckets) == 0 {
		r.written = &keySet{}
	}
	for name, at := range t.Buckets {
		if t.Staged && at.After == 0 && err == nil {
			err = r.release(ctx, name) // a rewind may have been cut short
		}
	}
	return r, err
}

func (r *replica) matches(b bucket) bool { return r.Buckets[b.Name].Sum == uint32(b.Checksum) }

// restart gives up every row.
func (r *replica) restart(ctx context.Context) error {
	*r = replica{
		token: token{Buckets: map[string]position{}}, w: r.w,
		moved: map[string]position{}, restarted: true, written: &keySet{},
	}
	return r.w.Reset(ctx)
}

// holdOnly makes the replica's buckets those of a checkpoint. The service sends no
// operations for a bucket that leaves.
func (r *replica) holdOnly(ctx context.Context, goal map[string]bucket) (err error) {
	var leaving []string
	var gives, keeps bool
	for name, at := range r.Buckets {
		_, stays := goal[name]
		if !stays {
			leaving = append(leaving, name)
		}
		gives, keeps = gives || !stays && at.After > 0, keeps || stays && at.After > 0
	}
	if gives && !keeps { // as after a new sync config, and quicker than row by row
		err = r.restart(ctx)
	} else if len(leaving) > 0 {
		err = r.rewind(ctx, leaving)
	}
	for _, name := range leaving {
		delete(r.Buckets, name)
	}
	var coming []string
	var operations float64
	for name, b := range goal {
		if _, known := r.Buckets[name]; !known {
			coming = append(coming, name)
		}
		operations += b.Count
	}
	if r.written != nil {
		r.written.expected = operations
	}
	if len(coming) == 0 {
		return err
	}
	slices.Sort(coming)
	r.add(coming)
	if err == nil && r.Staged {
		err = r.save(ctx) // no row may be staged for a bucket that a later pull would not know of
	}
	return err
}

// rewind takes buckets back to their start.
func (r *replica) rewind(ctx context.Context, names []string) (err error) {
	for _, name := range names {
		r.Buckets[name] = position{Alias: r.Buckets[name].Alias}
	}
	if r.Staged {
		err = r.save(ctx) // or a later pull would count on rows that have gone
	}
	for _, name := range names {
		if err == nil {
			err = r.release(ctx, name)
		}
	}
	return err
}

// save lets a first load or a reset that is cut off go on from here.
func (r *replica) save(ctx context.Context) error {
	r.Staged, r.unsaved = true, 0
	return r.w.Checkpoint(ctx, r.encode())
}

func (r *replica) apply(ctx context.Context, d *data) (err error) {
	at, known := r.Buckets[d.Bucket]
	if !known {
		return jsonstream.Malformed("there is data for a bucket that is not in the checkpoint")
	}
	if _, moved := r.moved[d.Bucket]; !moved {
		r.moved[d.Bucket] = at
	}
	holder := r.holder(d.Bucket)
	for _, op := range d.Operations {
		switch op.Kind {
		case "PUT", "REMOVE":
			err = r.write(ctx, d.Bucket, holder, op)
		case "MOVE": // a later operation has replaced it, and only its checksum is left
		case "CLEAR":
			at.Sum, err = 0, r.release(ctx, d.Bucket)
		default:
			err = jsonstream.Malformed("there is an operation of the unknown kind %.20q", op.Kind)
		}
		if err != nil {
			return err
		}
		at.After, at.Sum = op.ID, at.Sum+uint32(op.Checksum)
	}
	r.Buckets[d.Bucket] = at
	r.unsaved += len(d.Operations)
	if r.unsaved < saveEvery {
		return nil
	}
	return r.save(ctx)
}

func (r *replica) write(ctx context.Context, bucket, holder string, op operation) (err error) {
	if op.Key == nil {
		return nil // it has only a checksum
	}
	row := source.Row{Table: op.Table, Key: *op.Key}
	all := make(versions, 0, 1)
	if r.written == nil || r.written.add(row.Table, row.Key) {
		stored, found, err := r.w.Lookup(ctx, row.Table, row.Key)
		if found {
			all, err = versionsOf(stored)
		}
		if err != nil {
			return err
		}
	}
	v := version{holder: holder, origin: originOf(op.Subkey), op: op.ID}
	rest := slices.DeleteFunc(all, func(old version) bool { return old.holder == holder && old.origin == v.origin })
	switch {
	case op.Kind == "PUT" && op.Row != nil:
		v.value = op.Row
		rest = append(rest, v)
	case len(rest) == len(all):
		return nil
	default:
		r.took(bucket)
	}
	return r.store(ctx, row, rest)
}

// store leaves a row with these versions.
func (r *replica) store(ctx context.Context, row source.Row, all versions) error {
	r.change = source.Change{Table: row.Table, Key: row.Key, Meta: r.change.Meta[:0], Holders: r.change.Holders[:0]}
	all.fill(&r.change)
	return r.w.Write(ctx, r.change)
}

// release takes a bucket's versions out of every row.
func (r *replica) release(ctx context.Context, bucket string) error {
	holder := r.holder(bucket)
	for row, err := range r.w.Held(ctx, holder) {
		if err != nil {
			return err
		}
		all, err := versionsOf(row)
		if err != nil {
			return err
		}
		r.took(bucket)
		all = slices.DeleteFunc(all, func(v version) bool { return v.holder == holder })
		if err := r.store(ctx, row, all); err != nil {
			return err
		}
	}
	return nil
}

// took notes that a bucket has lost a row. If readers have seen it, it may be on its way to
// a less urgent bucket, so nothing shows until the checkpoint is whole.
func (r *replica) took(bucket string) {
	if before, moved := r.moved[bucket]; !moved || before.After > 0 {
		r.mayStop = false
	}
}
