package sortkey_test

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/base/predicate"
	"github.com/claimcache/claimcache/internal/base/sortkey"
	"github.com/claimcache/claimcache/internal/testkit/querymodel"
	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

func TestBytesSortAsValuesDo(t *testing.T) {
	midnight, _ := query.ValueOf(time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC))
	seeded.Check(t, func(t *rapid.T) {
		values := []query.Value{midnight}
		for _, row := range querymodel.Rows().Draw(t, "rows") {
			values = append(values, querymodel.Position(row, []query.Sort{{Field: query.Path{"a"}}, {Field: query.Path{"c"}}}).Values...)
		}
		for _, v := range values {
			// An entry goes on with another value.
			own, entry := sortkey.Append(nil, v), sortkey.Append(sortkey.Append(nil, v), values[len(values)-1])
			for _, w := range values {
				order := v.Compare(w)
				pastBefore := bytes.Compare(entry, sortkey.AppendCut(nil, predicate.Before(w))) >= 0
				pastAfter := bytes.Compare(entry, sortkey.AppendCut(nil, predicate.After(w))) >= 0
				if bytes.Compare(own, sortkey.Append(nil, w)) != order || pastBefore != (order >= 0) || pastAfter != (order > 0) {
					t.Fatalf("%q against %q gives %d, and their bytes do not", v, w, order)
				}
			}
		}
	})
}

// Stored indexes hold these bytes.
func TestTheBytesOfATime(t *testing.T) {
	v, _ := query.ValueOf("2024-03-01T01:02:03.450+02:00")
	if got, want := string(sortkey.Append(nil, v)), "\x022024-02-29T23:02:03.45\x00\x01"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLongDecimalsSortAmongTheirNeighbours(t *testing.T) {
	var values []query.Value
	for _, whole := range strings.Fields(`0 1 9 10 9007199254740991 9007199254740992 9007199254740993 4611686018427388415 4611686018427388416
		4611686018427388417 9223372036854775807 9223372036854775808 9223372036854775809 9999999999999999999 10000000000000000000`) {
		for _, fraction := range []string{"", ".5", ".00000000000000000001", ".000000000000000000011", ".99999999999999999999", ".99999999999999999999e-400"} {
			for _, sign := range []string{"", "-"} {
				v, _ := query.ParseValue([]byte(sign + whole + fraction))
				values = append(values, v)
			}
		}
	}
	for _, v := range values {
		for _, w := range values {
			own, other := sortkey.Append(nil, v), sortkey.Append(nil, w)
			if bytes.Compare(own, other) != v.Compare(w) || bytes.HasPrefix(own, other) != (v == w) {
				t.Fatalf("%v against %v gives %d, and their bytes do not", v, w, v.Compare(w))
			}
		}
	}
}
