package wire_test

import (
	"encoding/json"
	"math"
	"math/big"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/source/electric/internal/wire"
)

// FuzzChanges compares the streaming reader with decoding the whole body, on a table of text.
func FuzzChanges(f *testing.F) {
	f.Add(`[{"key":"x","value":{"\u0061":null,"id":"\u00e9\""},"headers":{"operation":"update","txids":[7],"tags":["a/b"]}},{"headers":{"control":"up-to-date"}}]`)
	f.Add(`[{"headers":{"operation":"insert"},"value":{"id":"1","a":"x"}},{"headers":{"operation":"delete"},"value":{"id":"1"}}]`)
	schema, err := pg.ParseSchema(`{"id":{"type":"text","pk_index":0},"a":{"type":"text"}}`, nil)
	if err != nil {
		f.Fatal(err)
	}
	type change struct {
		Value   map[string]*string `json:"value"`
		Headers struct {
			Operation    string   `json:"operation"`
			Transactions []uint64 `json:"txids"`
			Tags         []string `json:"tags"`
		} `json:"headers"`
	}
	operations := map[wire.Kind]string{wire.Insert: "insert", wire.Update: "update", wire.Delete: "delete"}
	f.Fuzz(func(t *testing.T, body string) {
		// This decoder minds the case of names, and declines a text that has one twice.
		var whole []change
		decoded, read := jsonv2.Unmarshal([]byte(body), &whole) == nil, 0
		err := wire.ReadLog(strings.NewReader(body), schema, func(m *wire.Message) error {
			if read++; !decoded || m.Row == nil {
				return nil
			}
			var row map[string]*string
			want := whole[read-1]
			if jsonv2.Unmarshal(m.Row, &row) != nil || !reflect.DeepEqual(row, want.Value) || row["id"] != nil && *row["id"] != m.Key ||
				operations[m.Kind] != want.Headers.Operation || !slices.Equal(m.Tags, want.Headers.Tags) || !slices.Equal(m.Transactions, want.Headers.Transactions) {
				t.Fatalf("message %d of %s was read as %+v, with the row %s", read, body, *m, m.Row)
			}
			return nil
		})
		if err == nil && (!json.Valid([]byte(body)) || decoded && read != len(whole)) {
			t.Fatalf("%q was accepted, with %d messages", body, read)
		}
	})
}

// FuzzOffset compares offsets and numbers with their grammar and math/big.
func FuzzOffset(f *testing.F) {
	for _, seed := range []string{"0_0", "18446744073709551615_inf", "18446744073709551616_0", "-1", "1_2_3", "+1_0", "7"} {
		f.Add(seed)
	}
	grammar := regexp.MustCompile(`^(\d+)_(\d+|inf)$`)
	f.Fuzz(func(t *testing.T, text string) {
		var want wire.Offset
		if parts := grammar.FindStringSubmatch(text); parts != nil {
			for _, part := range parts[1:] {
				if n, ok := new(big.Int).SetString(part, 10); !ok {
					want = append(want, math.MaxUint64)
				} else if n.IsUint64() {
					want = append(want, n.Uint64())
				}
			}
		}
		if got, err := wire.ParseOffset(text); (err == nil) != (len(want) == 2) || err == nil && !slices.Equal(got, want) {
			t.Fatalf("ParseOffset(%q) = %v, %v", text, got, err)
		}
		if n, ok := new(big.Int).SetString(text, 10); ok && n.String() == text {
			var got [2]wire.Number
			err := json.Unmarshal([]byte("["+text+`,"`+text+`"]`), &got)
			if (err == nil) != n.IsUint64() || err == nil && got != [2]wire.Number{wire.Number(n.Uint64()), wire.Number(n.Uint64())} {
				t.Fatalf("the number %s was read as %v, %v", text, got, err)
			}
		}
	})
}
