package poll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Subsets is an on-demand source: it calls a Go function for each subset that a
// query needs. A T must marshal to a JSON object.
type Subsets[T any] struct {
	// Name says what the function fetches. It is stored, and a copy made under
	// another name is not used.
	Name string
	// Key lists the JSON fields that identify a row.
	Key []string
	// Every is the age at which a subset in use is loaded again. The default is 30
	// seconds.
	Every time.Duration
	// Rows returns every row that subset selects. It may return more, in any order,
	// so it can ignore a condition that its server lacks. It may stop at subset.Take
	// rows only if it applied the whole filter, the order and the start. Times compare
	// by instant, however they are spelt: see [query.Value.IsTime].
	//
	// A read by key arrives as a filter on the key fields, never as [query.OpKey].
	Rows func(ctx context.Context, subset query.Query) ([]T, error)
}

// Describe implements [source.Source].
func (s Subsets[T]) Describe() (source.Info, error) {
	if s.Name == "" || s.Rows == nil {
		return source.Info{}, errors.New("poll: Subsets needs a Name and Rows")
	}
	info, err := describe("func "+s.Name, s.Key, "", s.Every)
	if err != nil {
		return source.Info{}, err
	}
	info.Mode, info.Subsets, info.Refetch = source.OnDemand, source.Streaming, true
	return info, nil
}

// ServerOf implements [source.Selector].
func (Subsets[T]) ServerOf(identity string) string { return serverOf(identity) }

// Open implements [source.Source].
func (s Subsets[T]) Open(context.Context, source.Env) (source.Conn, error) {
	zero, _ := json.Marshal(new(T)) // a T that fails here only leaves the types unknown
	return subsetsConn[T]{s, keyTranslator{parseKey(s.Key), zero}}, nil
}

type subsetsConn[T any] struct {
	source Subsets[T]
	keys   keyTranslator
}

func (c subsetsConn[T]) Close() error { return nil }

// Pull has nothing to do, since there is no stream of changes.
func (c subsetsConn[T]) Pull(_ context.Context, req source.Request, _ source.Writer) (source.Result, error) {
	return source.Result{Token: req.Token}, nil
}

func (c subsetsConn[T]) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	subset := req.Subset
	var widened bool
	subset.Filter, widened = c.keys.translate(subset.Filter, false)
	if widened {
		subset.Take = nil // other rows would use up the limit
	}
	if err := putAll(ctx, w, subset.Table, c.keys.fields, sequence(c.source.Rows(ctx, subset))); err != nil {
		return source.Result{}, fmt.Errorf("%s: %w", c.source.Name, err)
	}
	return source.Result{}, nil
}

// A keyTranslator turns tests of a row's key into tests of its key fields.
type keyTranslator struct {
	fields keyFields
	zero   []byte // a zero row, which shows the fields' types if it is a struct
}

// translate also reports whether the result may select more rows. A key that looks like a time is only
// itself, but its field equals every spelling of that time.
func (t keyTranslator) translate(f query.Filter, negated bool) (_ query.Filter, widened bool) {
	if f.Op == query.OpKey {
		fields := t.keys(f.Values, negated)
		widened = match.TurnsOnTimes(fields)
		if widened && negated {
			return query.Filter{Op: query.OpOr}, true
		}
		return fields, widened
	}
	operands := f.Of
	f.Of = nil
	for _, operand := range operands {
		translated, wide := t.translate(operand, negated != (f.Op == query.OpNot))
		f.Of, widened = append(f.Of, translated), widened || wide
	}
	return f, widened
}

func (t keyTranslator) keys(keys []query.Value, negated bool) query.Filter {
	if len(t.fields) == 1 {
		var values []query.Value
		for _, key := range keys {
			values = append(values, t.values(t.fields[0], key.String())...)
		}
		return oneOf(t.fields[0], values)
	}
	either := query.Filter{Op: query.OpOr}
	for _, key := range keys {
		var parts []*string
		if json.Unmarshal([]byte(key.String()), &parts) == nil && len(parts) == len(t.fields) {
			either.Of = append(either.Of, t.composite(parts, negated))
		}
	}
	return either
}

func (t keyTranslator) composite(parts []*string, negated bool) query.Filter {
	all := query.Filter{Op: query.OpAnd}
	for i, f := range t.fields {
		null := query.Filter{Op: query.OpNull, Field: f.path}
		if parts[i] == nil {
			all.Of = append(all.Of, null)
			continue
		}
		all.Of = append(all.Of, oneOf(f, t.values(f, *parts[i])))
		if negated { // a test of the key is never unknown, as a comparison with null is
			all.Of = append(all.Of, query.Filter{Op: query.OpNot, Of: []query.Filter{null}})
		}
	}
	return all
}

// values returns what a field may hold if it has this text in a key. That is both
// "7" and 7, unless the row's type rules one out.
func (t keyTranslator) values(f field, text string) []query.Value {
	var values []query.Value
	known := f.in(t.zero).Type
	if known != gjson.Number && known != gjson.False {
		value, _ := query.ValueOf(text) // any string is a value
		values = append(values, value)
	}
	value, err := query.ParseValue([]byte(text))
	if known != gjson.String && err == nil && (value.Kind() == query.Number || value.Kind() == query.Bool) {
		values = append(values, value)
	}
	return values
}

func oneOf(f field, values []query.Value) query.Filter {
	if len(values) == 1 {
		return query.Filter{Op: query.OpEq, Field: f.path, Values: values}
	}
	return query.Filter{Op: query.OpIn, Field: f.path, Values: values}
}
