package authority_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/query"
)

// The client pulls between two commits that undo each other, and the hub sees them only together.
func TestAPokeComesForWhatCameAndWent(t *testing.T) {
	var gate atomic.Pointer[chan struct{}]
	slow := func(ctx context.Context, who authority.Identity, table string, rows authority.Reader) (query.Query, error) {
		if held := gate.Load(); held != nil && who.User == "slow" {
			<-*held
		}
		var deputy struct{ For string }
		if rows.Get(ctx, "members", who.User, &deputy) == nil && deputy.For != "" {
			who.User = deputy.For
		}
		return byMembership(ctx, who, table, rows)
	}
	inBubble(t, authority.Config{Permission: slow}, func(t *testing.T, s *authority.Server) {
		write(t, s, rows{"members/ann": `{"Lists":[1]}`, "members/boss": `{"Lists":[1,2]}`, "t/other": `{"list":2}`})
		newClient(t, s, "slow", "s").subscribe("")
		c := newClient(t, s, "ann", "g")
		stream := c.subscribe("")
		for name, commits := range map[string][]rows{
			"a row":        {{"t/a": `{"list":1}`}, {"t/a": ""}},
			"a permission": {{"members/ann": `{"Lists":[1,2]}`}, {"members/ann": `{"Lists":[1]}`}},
			"a new read":   {{"members/ann": `{"For":"boss"}`}, {"members/boss": `{"Lists":[1]}`}},
			"pruned":       {{"t/a": `{"list":1}`}, {"t/a": ""}},
		} {
			held := make(chan struct{})
			gate.Store(&held)
			write(t, s, rows{"t/hidden": `{}`})
			equal(t, "a poke for a hidden row", stream.poked(), false)
			write(t, s, commits[0])
			c.pull()
			equal(t, "rows in between", len(c.rows), 1)
			write(t, s, commits[1])
			if name == "pruned" {
				check(t, s.Prune(t.Context(), 0))
			}
			close(held)
			equal(t, "a poke for "+name, stream.poked(), true)
			c.sees(0, rows{})
		}
	})
}

// The hub sees several commits together, and some write hidden rows that the permission has read.
func TestABurstOfCommitsTellsOfNoHiddenRow(t *testing.T) {
	var gate atomic.Pointer[chan struct{}]
	slow := func(ctx context.Context, who authority.Identity, table string, rows authority.Reader) (query.Query, error) {
		if held := gate.Load(); held != nil && who.User == "slow" {
			<-*held
		}
		own, err := byMembership(ctx, who, table, rows)
		return query.Or(own, query.Exists(query.OnTable("list", "grants", "to").Select(query.Eq("user", who.User)))), err
	}
	member := func(lists string, secret int) rows {
		return rows{"members/ann": fmt.Sprintf(`{"Lists":[%s],"secret":%d}`, lists, secret)}
	}
	grant := func(to, secret int) rows {
		return rows{"grants/a": fmt.Sprintf(`{"user":"ann","to":%d,"secret":%d}`, to, secret)}
	}
	inBubble(t, authority.Config{Permission: slow}, func(t *testing.T, s *authority.Server) {
		write(t, s, member("1", 0))
		write(t, s, grant(5, 0))
		other := rows{"t/hidden": `{}`}
		write(t, s, other)
		newClient(t, s, "slow", "s").subscribe("")
		nested := query.Exists(query.OnTable("u", "u", "id").Select(query.Exists(query.OnTable("v", "v", "id"))))
		stream := newClient(t, s, "ann", "g").named().want(nested.From("t")).subscribe("")
		long := func(letter string) rows { return rows{"t/long": `{"text":"` + strings.Repeat(letter, 11<<20) + `"}`} }
		for _, test := range []struct {
			name    string
			commits []rows
			poked   bool
		}{
			{"a row that was got, first", []rows{member("1", 1), other}, false},
			{"a row that was got, last", []rows{other, member("1", 2)}, false},
			{"a related row", []rows{other, grant(5, 1), other}, false},
			{"both, again and again", []rows{member("1", 3), grant(5, 2), other, member("1", 4), grant(5, 3)}, false},
			{"rows that only its query tests for", slices.Repeat([]rows{{"v/a": `{"id":1}`}, {"v/a": `{"id":2}`}}, 20), false},
			{"a list that came and went", []rows{member("1", 5), member("1,2", 5), member("1", 6), member("1", 7), other}, true},
			{"a grant that came and went", []rows{grant(5, 4), grant(6, 4), grant(5, 5), member("1", 8), grant(5, 6)}, true},
			{"the same, too far back to look", append([]rows{grant(6, 0)}, slices.Repeat([]rows{grant(5, 0), grant(5, 1)}, 20)...), true},
			{"the same, among too many bytes", []rows{grant(6, 0), long("a"), long("b"), grant(5, 0)}, true},
		} {
			held := make(chan struct{})
			gate.Store(&held)
			write(t, s, other)
			equal(t, "a poke for a hidden row", stream.poked(), false)
			for _, commit := range test.commits {
				write(t, s, commit)
			}
			close(held)
			equal(t, "a poke for "+test.name, stream.poked(), test.poked)
		}
	})
}

// One burst writes a table's first row, lets the user see it, and hides it again. The client may have pulled in between.
func TestAPokeComesForWhatCameAndWentInANewTable(t *testing.T) {
	var gate atomic.Pointer[chan struct{}]
	onlyNew := func(ctx context.Context, who authority.Identity, table string, rows authority.Reader) (query.Query, error) {
		if held := gate.Load(); held != nil && who.User == "slow" {
			<-*held
		}
		own, err := byMembership(ctx, who, table, rows)
		if table != "new" {
			return query.Or(), err
		}
		return own, err
	}
	inBubble(t, authority.Config{Permission: onlyNew}, func(t *testing.T, s *authority.Server) {
		write(t, s, rows{"members/ann": `{"Lists":[1]}`, "t/hidden": `{}`})
		newClient(t, s, "slow", "s").subscribe("")
		stream := newClient(t, s, "ann", "g").subscribe("")
		held := make(chan struct{})
		gate.Store(&held)
		write(t, s, rows{"t/hidden": `{}`})
		equal(t, "a poke for a hidden row", stream.poked(), false)
		write(t, s, rows{"new/a": `{"list":2}`})
		write(t, s, rows{"members/ann": `{"Lists":[1,2]}`})
		write(t, s, rows{"members/ann": `{"Lists":[1]}`})
		close(held)
		equal(t, "a poke", stream.poked(), true)
	})
}
