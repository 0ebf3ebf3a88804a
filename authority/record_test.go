package authority_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func TestConditionalWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s, ctx := p.open(t, authority.Config{}), t.Context()
		show := func(r authority.Record, written bool, err error) string {
			check(t, err)
			return fmt.Sprintf("%t %d %t %s", written, r.Revision, r.Deleted, r.Value)
		}
		_, err := s.Raw(ctx, "t", "a")
		equal(t, "raw read of nothing", err, mutate.ErrNotFound)
		equal(t, "delete of nothing", show(s.DeleteIf(ctx, "t", "a", 0)), `false 0 false `)
		equal(t, "create", show(s.PutIf(ctx, "t", "a", 0, counter{1})), `true 1 false {"n":1}`)
		equal(t, "create again", show(s.PutIf(ctx, "t", "a", 0, counter{2})), `false 1 false {"n":1}`)
		equal(t, "same value", show(s.PutIf(ctx, "t", "a", 1, counter{1})), `true 2 false {"n":1}`)
		c := newClient(t, s, "ann", "g")
		c.push(call(1, "increment", "a")).ok(t)
		c.sees(1, rows{"t/a": `{"n":2}`})
		equal(t, "stale delete", show(s.DeleteIf(ctx, "t", "a", 2)), `false 3 false {"n":2}`)
		equal(t, "delete", show(s.DeleteIf(ctx, "t", "a", 3)), `true 4 true `)
		equal(t, "delete again", show(s.DeleteIf(ctx, "t", "a", 4)), `false 4 true `)
		c.sees(1, rows{})

		check(t, s.Prune(ctx, 0))
		_, err = s.Get(ctx, "t", "a")
		equal(t, "normal read of a tombstone", err, mutate.ErrNotFound)
		raw, err := s.Raw(ctx, "t", "a")
		equal(t, "raw read", show(raw, false, err), `false 4 true `)
		equal(t, "create over a tombstone", show(s.PutIf(ctx, "t", "a", 0, counter{})), `false 4 true `)
		equal(t, "recreate", show(s.PutIf(ctx, "t", "a", 4, counter{})), `true 5 false {"n":0}`)
	})
}

func TestOneWriterWinsEachRevision(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		replicas := []*authority.Server{p.open(t, authority.Config{}), p.open(t, authority.Config{})}
		for base := range int64(10) {
			var wg sync.WaitGroup
			var winners atomic.Int64
			for i := range 4 {
				wg.Go(func() {
					_, written, err := replicas[i%2].PutIf(t.Context(), "t", "a", base, counter{i})
					check(t, err)
					if written {
						winners.Add(1)
					}
				})
			}
			wg.Wait()
			equal(t, "winners", winners.Load(), 1)
		}
	})
}

func TestRowsOverHTTP(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s := p.open(t, authority.Config{
			AllowRow: func(who authority.Identity, method, table, _ string) bool {
				return table == "t" && (who.User != "blind" || method != http.MethodGet)
			},
			Permission: func(context.Context, authority.Identity, string, authority.Reader) (query.Query, error) {
				return query.IsNull("secret"), nil
			},
		})
		write(t, s, rows{"t/hidden": `{"secret":1}`})
		const row, hidden = "table=t&key=a%2F..%2Fb", "table=t&key=hidden"
		deep := `{"a":` + strings.Repeat("[", 500) + strings.Repeat("]", 500) + "}"
		for i, step := range []struct{ user, method, params, header, body, want string }{
			{"ann", "GET", row, "", "", `404`},
			{"ann", "PUT", row, "", `{}`, `428`},
			{"ann", "PUT", row, "If-Match: *", `{}`, `412 "0" {"revision":0,"deleted":false}`},
			{"ann", "PUT", row, "If-None-Match: *", "\ufeff{ \"n\": 1 }\r\n", `200 "2" {"revision":2,"deleted":false,"value":{"n":1}}`},
			{"ann", "PUT", row, "If-None-Match: *", `{}`, `412 "2" {"revision":2,"deleted":false,"value":{"n":1}}`},
			{"blind", "PUT", row, `If-Match: "1"`, `{}`, `412 "2" {"revision":2,"deleted":false}`},
			{"ann", "GET", row, "", "", `200 "2" {"n":1}`},
			{"ann", "PUT", row, "If-Match: 2", `{}`, `400`},
			{"ann", "PUT", row, `If-Match: "2"`, `[]`, `400`},
			{"ann", "PUT", row, `If-Match: "2"`, deep, `413`},
			{"ann", "PUT", row, `If-Match: "2"`, `{"secret":1}`, `403`},
			{"ann", "DELETE", row, `If-Match: W/"2"`, "", `412`},
			{"ann", "DELETE", row, `If-Match: "1", "2"`, "", `200 "3" {"revision":3,"deleted":true}`},
			{"ann", "GET", row, "", "", `404`},
			{"ann", "GET", row + "&raw=true", "", "", `200 "3" {"revision":3,"deleted":true}`},
			{"ann", "PUT", row, `If-Match: "3"`, `{}`, `200 "4"`},
			{"ann", "GET", hidden + "&raw=true", "", "", `404`},
			{"ann", "DELETE", hidden, `If-Match: "9"`, "", `403`},
			{"ann", "GET", "table=u&key=a", "", "", `403`},
			{"ann", "GET", "table=t", "", "", `400`},
			{"", "GET", row, "", "", `401`},
		} {
			name, value, _ := strings.Cut(step.header, ": ")
			w := request(s, step.user, step.method, "/row?"+step.params, strings.NewReader(step.body), name, value)
			if got := fmt.Sprint(w.Code, " ", w.Header().Get("ETag"), " ", w.Body); !strings.HasPrefix(got, step.want) {
				t.Fatalf("step %d, %s: got %s, want %s", i, step.method, got, step.want)
			}
		}
		_, err := s.Get(t.Context(), "t", "a/../b")
		check(t, err)
	})
}
