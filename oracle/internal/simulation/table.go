package simulation

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// A table is the model's rows, each in the place of its key. One that is not there has no ID.
// It is a [mutate.Tx], so the app's mutator runs on it.
type table [keys]row

func place(key string) int { return int(key[0]-'a') % keys }

// text returns v as JSON. The simulation has no value that cannot be that.
func text(v any) string {
	encoded, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(encoded)
}

func (t *table) Get(_ context.Context, _, key string, into any) error {
	if t[place(key)].ID == "" {
		return mutate.ErrNotFound
	}
	*into.(*row) = t[place(key)]
	return nil
}

// Find knows only the queries that the app's mutator makes: of one key, one ref or one group, perhaps
// with the least n first. Most of the model's time would otherwise go here.
func (t *table) Find(_ context.Context, q query.Query, into any) error {
	group, byRef := groupOf(q), q.Filter.Field.String() == "ref"
	found := slices.DeleteFunc(t.rows(), func(r row) bool {
		switch {
		case group >= 0:
			return r.Group != group
		case byRef:
			return r.Ref != q.Filter.Values[0].Any()
		}
		return r.ID != q.Filter.Values[0].Any()
	})
	if q.Take != nil {
		slices.SortStableFunc(found, func(a, b row) int { return a.N - b.N })
		found = found[:min(len(found), *q.Take)]
	}
	*into.(*[]row) = found
	return nil
}

func (t *table) Insert(ctx context.Context, name, key string, value any) error {
	if t[place(key)].ID != "" {
		return mutate.ErrExists
	}
	return t.Put(ctx, name, key, value)
}

func (t *table) Put(_ context.Context, _, key string, value any) error {
	t[place(key)] = value.(row)
	return nil
}

func (t *table) Patch(_ context.Context, _, key string, fields any) error {
	if t[place(key)].ID == "" {
		return mutate.ErrNotFound
	}
	r := &t[place(key)]
	for name, value := range fields.(map[string]int) {
		*map[string]*int{"g": &r.Group, "n": &r.N, "writer": &r.By}[name] = value
	}
	return nil
}

func (t *table) Delete(_ context.Context, _, key string) error {
	t[place(key)] = row{}
	return nil
}

// after returns the rows as o leaves them, which is unchanged if it fails.
func (t table) after(o op) (table, error) {
	changed := t
	if err := o.run(context.Background(), &changed); err != nil {
		return t, err
	}
	return changed, nil
}

func (t table) rows() []row { return slices.DeleteFunc(t[:], func(r row) bool { return r.ID == "" }) }

// A result is a row of an answer, with its related rows.
type result struct {
	row
	Other *row  `json:"other,omitempty"`
	Peers []row `json:"peers,omitempty"`
	// A group has these, and of the row only its Group.
	Count int `json:"count,omitempty"`
	Sum   int `json:"sum,omitempty"`
	Max   int `json:"max,omitempty"`
	// Unsaved is the mark of a row that has changes which are not confirmed.
	Unsaved bool `json:"unsaved,omitempty"`
}

func (t table) answer(q query.Query) []result {
	var rows []querymodel.Row
	for _, r := range t.rows() {
		rows = append(rows, querymodel.Row{Key: r.ID, Value: json.RawMessage(text(r))})
	}
	found := querymodel.Find(rows, q)
	results := make([]result, len(found))
	for i, r := range found {
		if err := json.Unmarshal(r.Value, &results[i]); err != nil {
			panic(err) // the model has put it together from JSON
		}
	}
	return results
}

func (r row) String() string {
	return fmt.Sprintf("%s=g%d,n%d,%s,#%d", r.ID, r.Group, r.N, r.Ref, r.By)
}

// key tells a result from the others of its answer.
func (r result) key() string { return cmp.Or(r.ID, strconv.Itoa(r.Group)) }

func (r result) String() string {
	if r.ID == "" {
		return fmt.Sprintf("g%d:count %d,sum %d,max %d", r.Group, r.Count, r.Sum, r.Max)
	}
	parts := []string{r.row.String()}
	if r.Other != nil {
		parts = append(parts, r.Other.String())
	}
	for _, peer := range r.Peers {
		parts = append(parts, peer.String())
	}
	return strings.Join(parts, "+")
}

// An effect is one write of a mutator: a whole row, some fields, or with neither a delete.
type effect struct {
	key    string
	whole  row
	fields map[string]int
}

type effects []effect

func (all effects) equal(other effects) bool {
	return slices.EqualFunc(all, other, func(a, b effect) bool {
		return a.key == b.key && a.whole == b.whole && maps.Equal(a.fields, b.fields)
	})
}

// with returns the rows with effects laid over them.
func (t table) with(all effects) table {
	for _, e := range all {
		if e.fields == nil {
			t[place(e.key)] = e.whole
		} else {
			_ = t.Patch(context.Background(), "", e.key, e.fields) // a patch of no row shows nothing
		}
	}
	return t
}

// A recorder notes what the mutator does to a client's [mutate.Tx].
type recorder struct {
	mutate.Tx
	op      op
	effects effects
	doubled bool // it has read a row that the server wrote for this very op
}

func (r *recorder) Get(ctx context.Context, name, key string, into any) error {
	if err := r.Tx.Get(ctx, name, key, into); err != nil {
		return err
	}
	own := slices.ContainsFunc(r.effects, func(e effect) bool { return e.key == key })
	r.doubled = r.doubled || !own && into.(*row).By == r.op.ID
	return nil
}

func (r *recorder) Insert(ctx context.Context, name, key string, value any) error {
	r.effects = append(r.effects, effect{key: key, whole: value.(row)})
	return r.Tx.Insert(ctx, name, key, value)
}

func (r *recorder) Put(ctx context.Context, name, key string, value any) error {
	r.effects = append(r.effects, effect{key: key, whole: value.(row)})
	return r.Tx.Put(ctx, name, key, value)
}

func (r *recorder) Patch(ctx context.Context, name, key string, fields any) error {
	r.effects = append(r.effects, effect{key: key, fields: fields.(map[string]int)})
	return r.Tx.Patch(ctx, name, key, fields)
}

func (r *recorder) Delete(ctx context.Context, name, key string) error {
	r.effects = append(r.effects, effect{key: key})
	return r.Tx.Delete(ctx, name, key)
}
