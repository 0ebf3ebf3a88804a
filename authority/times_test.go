package authority_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/query"
)

func timedRows() rows {
	return rows{
		"t/a": `{"at":"2024-03-01T00:00:00.52Z"}`, "t/b": `{"at":"2024-03-01T00:00:00.5Z"}`, "t/c": `{"at":"2024-03-01T00:00:00Z"}`,
		"t/d": `{"at":"2024-02-29T19:00:00-05:00"}`, "t/e": `{"at":"2024-03-01T01:00:00+02:00"}`,
		"days/2024-03-01": `{"day":"2024-03-01"}`, "days/2024-03-01T00:00:00Z": `{"day":"never"}`,
	}
}

func (c *client) keys() string { return strings.Join(slices.Sorted(maps.Keys(c.rows)), " ") }

func TestTimesCompareByInstant(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		march := time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)
		for _, indexes := range []map[string][]string{nil, {"t": {"at"}}} {
			s := p.open(t, authority.Config{Indexes: indexes})
			write(t, s, timedRows())
			for want, q := range map[string]query.Query{
				"t/c t/d":                 query.Eq("at", march).From("t"),
				"t/e":                     query.Lt("at", "2024-03").From("t"),
				"t/c t/e":                 query.All().From("t").OrderBy("at").Limit(2),
				"t/a t/b t/c":             query.All().From("t").OrderByDesc("at").Limit(3),
				"t/a t/b t/c t/e":         query.Like("at", "2024-03%").From("t"),
				"days/2024-03-01":         query.ByKey("2024-03-01").From("days"),
				"days/2024-03-01 t/c t/d": query.All().From("days").Join("r", query.On("day", "", "at").Select(query.All().From("t"))),
			} {
				c := newClient(t, s, "ann", "g").want(q)
				c.pull()
				equal(t, string(marshal(q)), c.keys(), want)
			}
		}
	})
}

func TestYearsBCAndAfter9999CompareByInstant(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		for _, indexes := range []map[string][]string{nil, {"t": {"at"}}} {
			s := p.open(t, authority.Config{Indexes: indexes})
			write(t, s, rows{"t/a": `{"at":"10000-01-01T00:00"}`, "t/b": `{"at":"1000-01-01"}`, "t/c": `{"at":"0044-03-15 BC"}`, "t/d": `{"at":"1000-01-01 BC"}`})
			for want, q := range map[string]query.Query{
				"t/b t/c t/d": query.Lt("at", "2026-03-01"),
				"t/a":         query.Eq("at", time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)),
				"t/d":         query.All().OrderBy("at").Limit(1),
				"t/a t/b t/d": query.Like("at", "1000%"),
			} {
				c := newClient(t, s, "ann", "g").want(q.From("t"))
				c.pull()
				equal(t, string(marshal(q)), c.keys(), want)
			}
		}
	})
}

// Format 1 compared times as text. No patch can mend the rows that it sent for such a query.
func TestACookieOfFormat1StartsOverOnlyIfTimesMayChangeItsRows(t *testing.T) {
	t.Parallel()
	s := newPlace(t, "sqlite").open(t, authority.Config{})
	write(t, s, timedRows())
	all := query.All().From("t")
	for _, test := range []struct {
		q      query.Query
		resets bool
	}{
		{all, false},
		{all.OrderBy("at"), false},
		{all.Limit(2), false},
		{all.Where(query.Or(query.Like("at", "2024-03%"), query.Eq("code", "2024"), query.ByKey("2024-03-01"))), false},
		{all.Where(query.Not(query.Eq("at", "2024-03-01"))), true},
		{all.Where(query.Gte("at", "2024")), true},
		{all.Where(query.Gt("n", 1e19)), true},
		{all.Where(query.Gt("n", 1)), true}, // format 1 left out 1.000000000000000001
		{all.OrderBy("at").Limit(2), true},
		{all.Include("r", query.On("at", "", "at").Select(all)), true},
	} {
		c := newClient(t, s, "ann", "g").want(test.q)
		c.pull()
		want := maps.Clone(c.rows)
		old, err := authority.AsFormat1(s, c.cookie)
		check(t, err)
		c.cookie = old
		equal(t, "a reset for "+string(marshal(test.q)), c.sees(0, want).resets(), test.resets)
		equal(t, "a reset once its queries change", c.want(all).pull().resets(), false)
	}
}
