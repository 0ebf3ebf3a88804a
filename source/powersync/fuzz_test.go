package powersync

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"testing"

	"github.com/claimcache/claimcache/source"
)

// Each parser gives its own kind of error, or a value that survives being stored.
func FuzzParsers(f *testing.F) {
	for _, seed := range []string{
		`{"checkpoint":{"write_checkpoint":"1","buckets":[{"bucket":"a","checksum":-1,"subscriptions":[{"sub":0}]}]}}` + "\r\n\n{",
		`{"data":{"bucket":"a","data":[{"op_id":"1","op":"PUT","object_id":"\ud800","data":"{}","checksum":4294967295}]}}`,
		`{"data":{"write_checkpoint":"7"}}`,
		`{"format":1,"buckets":{"a":{"after":1,"sum":2}},"owed":[{"name":"s"}]}`,
		"\x00\x01\x09\x00\x01\x01\x02\x01\x02{}\x01\x02\x03\x01",
		"\xac\x02" + "12345678",
		"\x00\x01\x00\x00",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		fails := func(err, kind error) bool {
			if err != nil && !errors.Is(err, kind) {
				t.Fatalf("got %v, want %v", err, kind)
			}
			return err != nil
		}
		for l, err := range lines(bytes.NewReader(text), func(s string) string { return s }) {
			if fails(err, source.ErrMalformed) != (l == nil) {
				t.Fatalf("got %v with %v", l, err)
			}
		}
		if n, err := decodeWriteCheckpoint(bytes.NewReader(text)); !fails(err, source.ErrMalformed) && n == 0 {
			t.Fatal("every checkpoint would pass for the write checkpoint")
		}
		if parsed, err := parseToken(text); !fails(err, source.ErrIncompatible) {
			stored := parsed.encode()
			if again, err := parseToken(stored); err != nil || !reflect.DeepEqual(again.Buckets, parsed.Buckets) || !slices.Equal(again.Owed, parsed.Owed) {
				t.Fatalf("%+v came back as %+v, %v", parsed, again, err)
			}
		}
		for _, holders := range [][]string{{"b", "a"}, {"a"}} {
			all, err := versionsOf(source.Row{Value: []byte(`{"a":1}`), Meta: text, Holders: holders})
			if fails(err, source.ErrIncompatible) {
				continue
			}
			var c source.Change
			all.fill(&c)
			if again, err := versionsOf(source.Row{Value: c.Value, Meta: c.Meta, Holders: c.Holders}); err != nil || !reflect.DeepEqual(again, all) {
				t.Fatalf("%v came back as %v, %v", all, again, err)
			}
		}
	})
}
