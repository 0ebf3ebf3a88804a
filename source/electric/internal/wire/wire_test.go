package wire_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric/internal/recording"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

func schemaOf(tb testing.TB, header string) *pg.Schema {
	tb.Helper()
	schema, err := pg.ParseSchema(header, nil)
	if err != nil {
		tb.Fatal(err)
	}
	return schema
}

func TestKeysAreThoseOfPackageQuery(t *testing.T) {
	for _, c := range []struct{ schema, value, want string }{
		{`{"a":{"type":"int8","pk_index":0}}`, `{"a":"9007199254740993"}`, query.Key(int64(9007199254740993))},
		{`{"a":{"type":"text","pk_index":0}}`, `{"a":"\"/\u0001🎉"}`, query.Key("\"/\x01🎉")},
		{`{"a":{"type":"bool","pk_index":0}}`, `{"a":"t"}`, query.Key(true)},
		{`{"a":{"type":"int4","dims":1,"pk_index":0}}`, `{"a":"{1,2}"}`, query.Key([]int{1, 2})},
		{`{"a":{"type":"int4","pk_index":1},"b":{"type":"text","pk_index":0}}`, `{"a":"1","b":"<x>"}`, query.Key("<x>", 1)},
		{`{"a":{"type":"int4"},"b":{"type":"text"}}`, `{"b":null,"a":"1"}`, query.Key(1, nil)},
	} {
		var got string
		body := `[{"value":` + c.value + `,"headers":{"operation":"insert"}}]`
		err := wire.ReadLog(strings.NewReader(body), schemaOf(t, c.schema), func(m *wire.Message) error {
			got = m.Key
			return nil
		})
		if err != nil || got != c.want {
			t.Errorf("%s has the key %q, %v; want %q", c.value, got, err, c.want)
		}
	}
}

func TestWiden(t *testing.T) {
	const epoch = 1 << 32
	for _, c := range []struct{ id, near, want uint64 }{
		{806, 809, 806},
		{5, epoch - 3, epoch + 5},
		{epoch - 3, 2*epoch + 5, 2*epoch - 3},
		{epoch - 3, 5, epoch - 3},
		{3*epoch + 1, 5, 3*epoch + 1},
	} {
		if got := wire.Widen(c.id, c.near); got != c.want {
			t.Errorf("Widen(%d, %d) = %d, want %d", c.id, c.near, got, c.want)
		}
	}
}

func FuzzResponse(f *testing.F) {
	for _, name := range []string{"basic", "types", "composite-key", "subquery-move-out", "changes-only-subset"} {
		steps := recording.Read(f, name).Steps
		for _, step := range steps {
			f.Add(steps[0].Headers["electric-schema"], step.Body)
		}
	}
	f.Fuzz(func(t *testing.T, header, body string) {
		schema, err := pg.ParseSchema(header, nil)
		if err != nil {
			return
		}
		check := func(m *wire.Message) error {
			if m.Row != nil && !json.Valid(m.Row) {
				t.Errorf("the row %s is not JSON", m.Row)
			}
			return nil
		}
		_, subsetErr := wire.ReadSubset(strings.NewReader(body), schema, func(_ wire.Snapshot, m *wire.Message) error { return check(m) })
		for _, err := range []error{wire.ReadLog(strings.NewReader(body), schema, check), subsetErr} {
			if _, past := errors.AsType[*limit.Error](err); err != nil && !past && !errors.Is(err, source.ErrMalformed) {
				t.Errorf("an untyped error: %v", err)
			}
		}
	})
}

func BenchmarkReadLog(b *testing.B) {
	const rows = 10_000
	schema := schemaOf(b, `{"id":{"type":"int8","pk_index":0},"done":{"type":"bool"},"at":{"type":"timestamptz"},"title":{"type":"text"}}`)
	body := []byte("[")
	for i := range rows {
		body = fmt.Appendf(body, `{"key":"\"public\".\"t\"/\"%d\"","value":{"at":"2024-02-29 07:44:15.123+00","done":"false","id":"%[1]d","title":%q},`+
			`"headers":{"relation":["public","t"],"operation":"insert"}},`, i, strings.Repeat("x", 125))
	}
	body[len(body)-1] = ']'
	b.SetBytes(int64(len(body)))
	b.ReportAllocs()
	for b.Loop() {
		if err := wire.ReadLog(bytes.NewReader(body), schema, func(*wire.Message) error { return nil }); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
}
