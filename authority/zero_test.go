package authority_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/internal/remote/zerowire"
	"github.com/claimcache/claimcache/internal/testkit/zerotest"
	"github.com/claimcache/claimcache/query"
)

func TestIndexesServeZerosWayOfComparing(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		pair := query.Tuple("name", "at")
		s := p.open(t, authority.Config{WrapConnector: tap.wrap, Indexes: map[string][]string{"t": {"at", "name", "id", pair, query.Fold("name")}},
			CompoundIndexes: map[string][][]string{"t": {{"n", "name"}}}})
		all := rows{}
		at := func(i int) string { return time.Unix(int64(i)*8*3600, 0).UTC().Format(time.RFC3339) }
		for i := range 3000 {
			all[fmt.Sprintf("t/01H%04d", i)] = fmt.Sprintf(`{"id":"01H%04d","at":%q,"name":"n%[1]d","n":1}`, i, at(i))
		}
		write(t, s, all)
		front := httptest.NewServer(zero.Handler(s, zero.Config{}))
		defer front.Close()
		text := zerowire.Column{Type: "string"}
		schema := zerowire.Schema{Tables: map[string]zerowire.Table{
			"t": {PrimaryKey: []string{"id"}, Columns: map[string]zerowire.Column{"id": text, "at": text, "name": text}},
		}}
		middle, _ := query.ValueOf(at(1500))
		for name, q := range map[string]query.Query{
			"keys":     query.All().Limit(10),
			"IDs":      query.Lt("id", "01H2000").OrderByDesc("id").Limit(10),
			"compound": query.All().OrderBy("n").OrderBy("name").Limit(10),
			"times":    query.All().OrderByDesc("at").Limit(10),
			"names":    query.All().OrderBy("name").Limit(10),
			"cursor":   query.All().OrderBy("at").Limit(10).After(query.Position{Values: []query.Value{middle}, Key: "01H1500"}.Cursor()),
			"ILIKE":    query.Like(query.Fold("name"), "N299_"),
			"LIKE":     query.Like("name", "n299_"),
			"range":    query.Gte("at", at(100)).Where(query.Lt("at", at(110))),
			"relation": query.All().Limit(10).Include("same", query.OnTable("at", "t", "at")),
			"tuple":    query.All().Limit(10).Include("same", query.OnTable(pair, "t", pair)),
		} {
			tab := &zerotest.Tab{URL: front.URL, Group: name, Client: "c", User: "ann", Schema: schema}
			tab.Dialer.HTTPHeader = http.Header{"Authorization": {"ann"}}
			work := tap.work(func() {
				check(t, tab.Connect(t.Context(), zerotest.Put("q", wire.Subset, 0, q.From("t"))))
				check(t, tab.Until(t.Context(), func() bool { return tab.Got["q"] }))
			})
			tab.Close()
			if len(tab.Rows) != 10 || work[1] > 100 {
				t.Errorf("%s: %d rows were read for %d", name, work[1], len(tab.Rows))
			}
		}
	})
}
