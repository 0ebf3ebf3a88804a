package authority_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/query"
)

func memberOf(user string) query.Query {
	return query.Exists(query.OnTable("project", "members", "project").Select(query.Eq("user", user)))
}

// onlyMembers shows the rows of a user's projects, and no row of the table members.
func onlyMembers(_ context.Context, who authority.Identity, table string, _ authority.Reader) (query.Query, error) {
	if table == "members" {
		return query.Or(), nil
	}
	return memberOf(who.User), nil
}

func (c *client) holds(keys string) reply {
	c.t.Helper()
	r := c.pull()
	equal(c.t, "rows", strings.Join(slices.Sorted(maps.Keys(c.rows)), " "), keys)
	return r
}

func TestAMembershipMovesRowsInAndOut(t *testing.T) {
	const ann1, ann2 = `{"user":"ann","project":1}`, `{"user":"ann","project":2}`
	for name, way := range map[string]struct {
		permission  authority.Permission
		query       query.Query
		first, both string
	}{
		"permission": {onlyMembers, query.All(), "t/a", "t/a t/b"},
		"query":      {nil, memberOf("ann"), "members/1 t/a", "members/1 members/2 t/a t/b"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, authority.Config{Permission: way.permission}, func(t *testing.T, s *authority.Server) {
				write(t, s, rows{"members/1": ann1, "t/a": `{"project":1}`, "t/b": `{"project":2}`})
				c := newClient(t, s, "ann", "g").named().want(way.query.From("t"))
				stream := c.subscribe("")
				after := func(changes rows, poked bool, keys string) {
					t.Helper()
					before := len(c.rows)
					write(t, s, changes)
					equal(t, fmt.Sprint("a poke for ", changes), stream.poked(), poked)
					operations := len(c.holds(keys).Patch)
					equal(t, "operations", operations, max(len(c.rows)-before, before-len(c.rows)))
				}
				after(rows{"members/3": `{"user":"bob","project":2}`}, false, way.first)
				after(rows{"t/b": `{"project":2,"n":1}`}, false, way.first)
				after(rows{"members/2": ann2}, true, way.both)
				after(rows{"t/c": `{"project":2}`}, true, way.both+" t/c")
				after(rows{"members/2": ""}, true, way.first)
				after(rows{"t/c": ""}, false, way.first)
			})
		})
	}
}

func TestAQueryGetsTheRelatedRowsThatItNeedsAndNoOthers(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s := p.open(t, authority.Config{Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return query.IsNull("secret"), nil
		}})
		write(t, s, rows{
			"t/1": `{"id":1,"by":"y"}`, "t/2": `{"id":2,"by":"x"}`, "t/3": `{"id":3}`, "t/4": `{"id":4,"by":"z"}`,
			"users/x": `{"id":"x","name":"Ann"}`, "users/y": `{"id":"y","name":"bob"}`, "users/z": `{"id":"z","name":"Cy","secret":1}`,
			"tags/1": `{"issue":1,"label":"ui"}`, "tags/2": `{"issue":2,"label":"bug"}`, "tags/3": `{"issue":3,"label":"bug","secret":1}`, "tags/4": `{"issue":4,"label":"bug"}`,
			"labels/bug": `{"id":"bug"}`, "labels/ui": `{"id":"ui"}`,
		})
		author, all := query.OnTable("by", "users", "id"), query.All()
		labels := query.OnTable("id", "labels", "id").Through(query.OnTable("issue", "tags", "label"))
		bug := query.Exists(labels.Select(query.ByKey("bug")))
		tags, dangling := query.OnTable("id", "tags", "issue"), query.Not(query.Exists(query.OnTable("label", "labels", "id")))
		for keys, q := range map[string]query.Query{
			"labels/bug labels/ui t/1 t/2 t/3 t/4": query.Not(query.Exists(tags.Select(dangling))),
			"labels/bug t/2":                       query.ByKey("2").Include("tags", tags.Select(dangling)),
			"labels/ui t/1":                        query.ByKey("1").Include("labels", labels.Through(labels.Junction.Select(dangling))),
			"tags/1 tags/2 tags/4":                 query.Eq("first.label", "none").Join("first", tags.Select(all.Limit(1))),
			"labels/bug t/2 t/4 tags/2 tags/4":     bug,
			"labels/bug t/2 tags/2":                bug.Limit(1),
			"labels/bug t/1 t/3 tags/2":            query.Not(bug).Limit(2),
			"t/3 t/4 users/x users/y":              query.Not(query.Exists(author)),
			"labels/ui t/1 tags/1":                 query.ByKey("1").Include("labels", labels),
			"t/1 users/y":                          all.Join("who", author).OrderByDesc(query.Fold("who.name")).Limit(1),
			"t/2 users/x":                          query.Like(query.Fold("who.name"), "a%").Join("who", author),
			"t/2 users/x users/y":                  query.Or(query.Search("bob"), query.Eq("who.id", "x")).LeftJoin("who", author),
			"t/3 users/x users/y":                  all.LeftJoin("who", author).OrderBy("who.name").Limit(1),
			"labels/bug labels/ui t/1 t/2 t/4 tags/1 tags/2 tags/4": all.Join("label", labels),
		} {
			newClient(t, s, "ann", "g").want(q.From("t")).holds(keys)
		}
	})
}

func TestWhatTheAuthorityCannotAnswerIsRefused(t *testing.T) {
	t.Parallel()
	p := newPlace(t, "sqlite")
	p.exec(t, "CREATE TABLE bans (project)")
	s := p.open(t, authority.Config{})
	write(t, s, rows{"t/a": `{"project":1}`})
	c, totals := newClient(t, s, "ann", "g"), query.All().GroupBy("project").Count("n")
	elsewhere := query.Not(query.Exists(query.On("id", "other", "id")))
	banned := query.Not(query.Exists(query.OnTable("project", "bans", "project")))
	refused := func(want string) {
		t.Helper()
		r := c.ask()
		equal(t, fmt.Sprintf("%d %q is a refusal that says %q", r.status, r.Detail, want), r.status == http.StatusBadRequest && strings.Contains(r.Detail, want), true)
	}
	for want, q := range map[string]query.Query{"not totals": totals, "names the collection": elsewhere, "does not sync": banned} {
		c.want(q.From("t"))
		refused(want)
	}
	c.want(query.All().From("t")).queries[0].Window = &wire.Window{Filter: memberOf("ann").Filter, Take: 1}
	refused("a window cannot")

	err := s.Read(t.Context(), func(r authority.Reader) error { return r.Find(t.Context(), totals.From("t"), new([]any)) })
	equal(t, "Find refuses totals", errors.Is(err, query.ErrInvalid), true)
	for _, q := range []query.Query{totals, elsewhere, banned, query.All().Join("m", query.OnTable("project", "members", "project"))} {
		s.SetPermission(func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
			return q, nil
		})
		c.want(query.All().From("t")).ask().is(t, http.StatusServiceUnavailable, unavailable)
	}
}

func TestAPermissionOnRelatedRowsGuardsSingleRows(t *testing.T) {
	t.Parallel()
	s := newPlace(t, "sqlite").open(t, authority.Config{Permission: onlyMembers, AllowRow: func(authority.Identity, string, string, string) bool { return true }})
	write(t, s, rows{"members/1": `{"user":"ann","project":1}`, "t/a": `{"project":1}`})
	const row = "/row?table=t&key=a"
	equal(t, "a member's read", request(s, "ann", http.MethodGet, row, nil).Code, http.StatusOK)
	equal(t, "another's", request(s, "bob", http.MethodGet, row, nil).Code, http.StatusNotFound)
	equal(t, "a move out", request(s, "ann", http.MethodPut, row, strings.NewReader(`{"project":2}`), "If-Match", "*").Code, http.StatusForbidden)
}

func TestIndexesServeRichQueries(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		all := rows{"members/1": `{"user":"ann","project":7}`}
		for i := range 2400 {
			all[fmt.Sprintf("t/%04d", i)] = fmt.Sprintf(`{"project":%d,"s":"Word%d x","n":%s}`, i/3, i/3, []string{"null", fmt.Sprint(i)}[min(1, i%2)])
			all[fmt.Sprintf("members/m%d", i)] = fmt.Sprintf(`{"user":"bob","project":%d}`, i)
		}
		for i := range 3 { // after more than a batch of rows that have no terms
			all[fmt.Sprint("t/z", i)] = `{"l":["a","b","a"]}`
		}
		write(t, p.open(t, authority.Config{}), all)
		var tap tap
		s := p.open(t, authority.Config{WrapConnector: tap.wrap, Indexes: map[string][]string{
			"t": {"project", "n", query.Fold("s"), query.Each("l"), query.Words("s")}, "members": {"user", "project"},
		}})
		for name, c := range map[string]struct {
			query.Query
			rows, read int
		}{
			"contains":        {query.Contains("l", "a", "b"), 3, 20},
			"search":          {query.Search("word799", "s"), 3, 20},
			"folded":          {query.Eq(query.Fold("s"), "WORD7 X"), 3, 20},
			"folded order":    {query.All().OrderByDesc(query.Fold("s")).Limit(3), 3, 30},
			"nulls last":      {query.All().OrderBy("n").NullsLast().Limit(3), 3, 20},
			"nulls first":     {query.All().OrderByDesc("n").NullsFirst().Limit(3), 3, 20},
			"few related":     {memberOf("ann"), 4, 300},
			"few to be asked": {query.ByKey("0001").Where(memberOf("bob")), 2, 30},
		} {
			client := newClient(t, s, "ann", "g").want(c.From("t"))
			read := tap.work(func() { client.pull() })[1]
			equal(t, name+": rows", len(client.rows), c.rows)
			equal(t, fmt.Sprintf("%s: %d rows read are few", name, read), int(read) <= c.read, true)
		}
	})
}

func TestAnIndexOfAnotherUnicodeIsNotTrusted(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s := p.open(t, authority.Config{Indexes: map[string][]string{"t": {query.Fold("s")}}})
		write(t, s, rows{"t/a": `{"s":"A"}`})
		p.exec(t, `UPDATE claimcache_head SET indexes = replace(indexes, '"unicode":"', '"unicode":"99'); DELETE FROM claimcache_terms`)
		q := query.Eq(query.Fold("s"), "a").From("t")
		newClient(t, s, "ann", "g").want(q).holds("t/a")
		newClient(t, s, "ann", "g").push(call(1, "increment", "b")).is(t, http.StatusServiceUnavailable, unavailable)
		p.open(t, authority.Config{})
		equal(t, "terms after a restart", p.count(t, "claimcache_terms"), 1)
		write(t, s, rows{"t/b": `{"s":"a"}`})
		newClient(t, s, "ann", "g").want(q).holds("t/a t/b")
	})
}
