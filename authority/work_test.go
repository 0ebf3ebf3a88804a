package authority_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/query"
)

func TestClientsShareOneReadOfTheChanges(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		s := p.open(t, authority.Config{WrapConnector: tap.wrap, Permission: func(_ context.Context, who authority.Identity, _ string, _ authority.Reader) (query.Query, error) {
			return query.Eq("owner", who.User), nil
		}})
		ann, bo := newClient(t, s, "ann", "a"), newClient(t, s, "bo", "b")
		statements := func(c *client, want rows) int64 { return tap.work(func() { c.sees(0, want) })[0] }
		ann.pull()
		bo.pull()
		anns, bos := rows{"t/a": `{"owner":"ann"}`}, rows{"t/b": `{"owner":"bo"}`}
		write(t, s, anns)
		write(t, s, bos)
		late := bo.fork()
		equal(t, "statements of the first pull, with BEGIN", statements(ann, anns), 3)
		equal(t, "statements of the second", statements(bo, bos), 2)

		write(t, s, rows{"t/long": fmt.Sprintf(`{"s":%q}`, strings.Repeat("x", 200<<10))})
		statements(ann, anns)
		equal(t, "statements when the changes are too long to remember", statements(bo, bos), 3)
		late.sees(0, bos)
	})
}

func TestChangesThatARestoreUndidAreNotServed(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		each := func(script string) {
			for _, table := range strings.Fields("head commits rows history") {
				p.exec(t, strings.ReplaceAll(script, "T_", "claimcache_"+table))
			}
		}
		s := p.open(t, authority.Config{})
		c := newClient(t, s, "ann", "g")
		c.pull()
		each("CREATE TABLE T__backup AS SELECT * FROM T_")
		write(t, s, rows{"t/lost": `{}`})
		c.fork().sees(0, rows{"t/lost": `{}`})
		each("DELETE FROM T_; INSERT INTO T_ SELECT * FROM T__backup")
		write(t, s, rows{"t/kept": `{}`})
		c.sees(0, rows{"t/kept": `{}`})
	})
}

// The counts are those that docs/guide/authority.md gives.
func TestWorkOfAPush(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		c := newClient(t, p.open(t, authority.Config{WrapConnector: tap.wrap}), "ann", "g")
		c.pull()
		want := map[string]int64{"sqlite": 12, "pgx": 13}[p.driver]
		equal(t, "statements of a push", tap.work(func() { c.push(call(1, "increment", "a")).ok(t) })[0], want)
		equal(t, "statements of its pull, with the changes", tap.work(func() { c.pull() })[0], 5)
	})
}
