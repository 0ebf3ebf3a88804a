package format

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

func TestAnAuthoritysSampleIsWhole(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		ctx, server := t.Context(), serve(t, dir, made().Add(time.Minute), nil).server
		var records []string
		for _, key := range []string{"1", "2", "3", "4"} {
			r := must(server.Raw(ctx, "todos", key))
			records = append(records, fmt.Sprintf("%d %t %s", r.Revision, r.Deleted, r.Value))
		}
		equal(t, "records", strings.Join(records, ", "), `2 false {"list":"home","votes":1}, 1 false {"list":7.0}, 4 true , 1 false {}`)
		equal(t, "the row with a long key", string(must(server.Get(ctx, "notes", longKey())).Value), `{"long":true}`)
		_, err := server.Get(ctx, "notes", longKey()+"er")
		equal(t, "a longer key is absent", errors.Is(err, mutate.ErrNotFound), true)

		// The stored index is used, though this server was not told of it.
		for value, want := range map[any]string{"home": `[{"list":"home","votes":1}]`, 7: `[{"list":7.0}]`, true: `[]`} {
			var rows []json.RawMessage
			check(t, server.Read(ctx, func(r authority.Reader) error { return r.Find(ctx, query.Eq("list", value).From("todos"), &rows) }))
			equal(t, "found", fmt.Sprintf("%s", rows), want)
		}
	})
}

func TestAStoredClientResumesAgainstAStoredAuthority(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		ctx, l := enginetest.Context(t), serve(t, dir, made().Add(time.Minute), nil)
		run := syncTodos(t, reopen(t, dir), l)
		check(t, run.WaitConfirmed(ctx, 8))
		equal(t, "rows", found(t, raw(run).Confirmed(), query.All().From("todos")), `[{"list":"home","votes":2} {"list":7.0} {}]`)
		check(t, run.Close())

		l.mu.Lock()
		defer l.mu.Unlock()
		pulls := strings.Join(l.pulls, "\n")
		if !strings.Contains(pulls, `"todos/3"`) || strings.Contains(pulls, `"todos/2"`) || strings.Contains(pulls, `"clear"`) {
			t.Errorf("the pulls are not just what changed after the stored cookie:\n%s", pulls)
		}
	})
}
