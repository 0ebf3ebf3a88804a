package query_test

import (
	"cmp"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/query"
)

func valueOf(t interface{ Fatal(...any) }, x any) query.Value {
	v, err := query.ValueOf(x)
	if err != nil {
		t.Fatal(err)
	}
	return v
}

func TestTimesSortAmongStringsByInstant(t *testing.T) {
	// Ascending, with equal values on one line.
	ranks := strings.Split(`-infinity
		0000
		0000-01-01T00:00:00+02:00
		0000-01-01T00:00:00+01:00 | 0000-01-01T01:00:00+02:00
		0000-01-01
		2016-12-31T23:59:59.999999999Z
		2016-12-31T23:59:60Z | 2016-12-31T15:59:60-08:00
		2016-12-31T23:59:60.5Z
		2017
		2017-01-01T00
		2017-01-01 | 2017-01-01T00:00 | 2017-01-01 00:00:00 | 2017-01-01t00:00:00.0z | 2016-12-31T19:00:00-05:00 | 2017-01-01T00:00:00-00:00
		2017-01-01T00:00:00.000000001Z | 2017-01-01T00:00:00.00000000199Z
		2017-01-01T00:00:00.5Z | 2017-01-01 00:00:00.500+00 | 2017-01-01T05:30:00.5+0530
		2017-01-01T00:00:00.52Z
		2017-01-01T00:00:10Z | 2017-01-01T00:00:10.000Z
		2017-03-01T01:00:00+02:00
		2017-02-29
		2017-03
		2017-02-28T23:00:00-01:00
		9999-12-31T23:59:59.999999999Z
		9999-12-32T04:00:00
		9999-12-31T23:00:00-05:00
		infinity`, "\n")
	rank := map[string]int{}
	for i, line := range ranks {
		for text := range strings.SplitSeq(line, "|") {
			rank[strings.TrimSpace(text)] = i
		}
	}
	for a, i := range rank {
		v := valueOf(t, a)
		if text, _ := json.Marshal(v); v.Kind() != query.String || v.String() != a || v.Any() != a || string(text) != `"`+a+`"` || parse(t, string(text)) != v {
			t.Errorf("%s came back as %s and as %s", a, v, text)
		}
		for b, j := range rank {
			if w := valueOf(t, b); v.Compare(w) != cmp.Compare(i, j) || (v.Canonical() == w.Canonical()) != (i == j) {
				t.Errorf("%s against %s: Compare gives %d, and they are canonically %q and %q", a, b, v.Compare(w), v.Canonical(), w.Canonical())
			}
		}
	}
}

func TestWhatIsNearlyATimeIsNone(t *testing.T) {
	for _, s := range []string{
		"2024-02", "2023-02-29", "2024-00-10", "2024-13-01", "2024-01-00", "2024-02-2x", "2024-02-29T", "2024-02-29Z", "2024-02-29T12",
		"2024-02-29T24:00:00Z", "2024-02-29T12:60:00Z", "2024-02-29T12:00:61Z", "2024-02-29T12:00:00.Z", "2024-02-29T12:00:00,5Z",
		"2024-02-29T12:00:00+24:00", "2024-02-29T12:00:00+01:60", "2024-02-29T12:00:00+1", "2024-02-29T12:00:00 01:00", "2024-02-29T12:00:00Z ",
		"2024-02-29_12:00:00Z", "2024-02-29 10:00-12:00", "0044-03-15 BC", "10000-01-01",
	} {
		if v := valueOf(t, s); v.IsTime() || v != query.KeyValue(s) {
			t.Errorf("%q is taken for a time", s)
		}
	}
}

func TestTimesCompareAsPackageTimeDoes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		day := time.Date(rapid.IntRange(1, 9998).Draw(t, "year"), time.Month(rapid.IntRange(1, 12).Draw(t, "month")), 1, 0, 0, 0, 0, time.UTC)
		times := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) time.Time {
			unit := rapid.SampledFrom([]time.Duration{1, 10 * time.Millisecond, time.Hour}).Draw(t, "unit")
			zone := time.FixedZone("", 60*rapid.IntRange(-1439, 1439).Draw(t, "offset"))
			return day.Add(unit * time.Duration(rapid.IntRange(-30, 30).Draw(t, "units"))).In(zone)
		}), 8, 8).Draw(t, "times")
		for _, a := range times {
			for _, b := range times {
				text, want := valueOf(t, a.Format(time.RFC3339Nano)), a.Compare(b)
				if text.Compare(valueOf(t, b.Format(time.RFC3339Nano))) != want || text.Compare(valueOf(t, b)) != want || valueOf(t, b).Compare(text) != -want {
					t.Fatalf("%v against %v should give %d", a, b, want)
				}
			}
		}
	})
}

func TestAKeyIsNeverATime(t *testing.T) {
	const a, b = "2024-03-01T01:00:00+02:00", "2024-02-29T23:00:00Z"
	if query.KeyValue(a).Compare(query.KeyValue(b)) != 1 || query.Key(json.RawMessage(`"`+a+`"`)) != a {
		t.Error("a key that looks like a time is not its own bytes")
	}
}
