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
		-271821-04-20T00:00:00.000Z
		4713-01-01 BC | -004712-01-01T00:00
		0044-03-15 BC | 0044-03-15 00:00:00 BC | 0044-03-15T00:00:00+00:00 BC | -000043-03-15T00:00:00.000Z | -0043-03-15 00:00 | 0044-03-15 00:53:28+00:53:28 BC
		0044-03-15 00:00:00.5+00 BC
		0005-02-29 BC
		0000-01-01T00:00:00+02:00
		0000-01-01T00:00:00+01:00 | 0000-01-01T01:00:00+02:00 | 0002-12-31 23:00:00 BC
		0000-01-01 | 0001-01-01 BC
		0001-01-01 | 0001-12-31 19:03:58-04:56:02 BC
		0044-03-15
		1880-01-01 00:00:00.5+00:53:28 | 1879-12-31T23:06:32.5Z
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
		9999-12-31T19:00:00Z | 10000-01-01 00:00:00+05
		9999-12-31T23:59:59.999999999Z
		9999-12-32T04:00:00
		10000-01-01 00:00 | +010000-01-01T00:00:00.000Z | +10000-01-01T00:00:00Z
		9999-12-31T23:00:00-05:00 | 10000-01-01T04:00:00+00:00
		99999-01-01 00:00
		+275760-09-13T00:00:00.000Z
		5874897-12-31 00:00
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
		"2024-02-29_12:00:00Z", "2024-02-29 10:00-12:00", "2024-02-29T12:00:00+01:00:60", "2024-02-29T12:00:60+01:00:30",
		"0000-01-01 BC", "0004-02-29 BC", "10000-01-01 BC", "-0043-03-15 BC", "2024-02- BC", "010000-01-01T00:00", "12345678-01-01T00:00", "+002024-02-29T00:00",
		"-000000-01-01T00:00", "+1000000000-01-01T00:00", "-043-03-15T00:00", "10100-02-29T00:00", "1234567890", "123456789-",
		"12345-01-02", "+4930123-11-22", "-0043-03-15",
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

func TestATimeOutsideTheYearsOfFourDigitsIsAnArgument(t *testing.T) {
	for text, at := range map[string]time.Time{
		"10000-02-29 01:02:03.5+00": time.Date(10000, 2, 29, 1, 2, 3, 5e8, time.UTC),
		"0044-03-15 BC":             time.Date(-43, 3, 15, 1, 0, 0, 0, time.FixedZone("", 3600)),
	} {
		v := valueOf(t, at)
		var back query.Value
		if stored, _ := json.Marshal(v); json.Unmarshal(stored, &back) != nil || back != v || !at.Equal(back.Any().(time.Time)) {
			t.Errorf("%v came back as %v by way of %s", at, back, stored)
		}
		if v.Compare(valueOf(t, text)) != 0 {
			t.Errorf("%v differs from %s", v, text)
		}
	}
}
