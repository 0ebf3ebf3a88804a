package cache_test

import (
	"fmt"
	"iter"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestTheNullGroupFindsItsLeastAgainBesideAnother(t *testing.T) {
	t.Parallel()
	const each = 200 // more than a group remembers of its least values
	var rows, gone []source.Change
	for _, list := range []string{`null`, `"a"`} {
		for n := range each {
			key := fmt.Sprint(list, n)
			rows = append(rows, source.Change{Key: key, Value: fmt.Appendf(nil, `{"list":%s,"n":%d}`, list, n)})
			if n < each-1 {
				gone = append(gone, source.Change{Op: source.Delete, Key: key})
			}
		}
	}
	var server enginetest.Server
	server.Commit(rows...)
	ctx, db := enginetest.Context(t), enginetest.Open(t, enginetest.Path(t))
	run := sure(db.Sync(ctx, "rows", enginetest.Source{Server: &server}))(t)
	type group struct{ Rows, Least int }
	next, stop := iter.Pull2(cache.View[group](run).Watch(ctx, query.All().GroupBy("list").Count("rows").Min("least", "n")))
	defer stop()
	if _, err, _ := next(); err != nil {
		t.Fatal(err)
	}
	server.Commit(gone...)
	if got, err, _ := next(); fmt.Sprint(got) != "[{1 199} {1 199}]" {
		t.Fatalf("law LiveResult violated: each group has only its last row left, and the totals are %v (%v)", got, err)
	}
}

func TestALiveQueryFollowsEachOfItsTestsForRelatedRows(t *testing.T) {
	t.Parallel()
	put := func(table, key, task string) source.Change {
		return source.Change{Table: table, Key: key, Value: fmt.Appendf(nil, `{"task":%q}`, task)}
	}
	var server enginetest.Server
	server.Commit(put("", "a", "a"), put("", "b", "b"), put("", "c", "c"), put("", "d", "d"))
	ctx, db := enginetest.Context(t), enginetest.Open(t, enginetest.Path(t))
	run := sure(db.Sync(ctx, "tasks", enginetest.Source{Server: &server}))(t)
	has := func(table string) query.Query {
		return query.Exists(query.On("task", "", "task").Select(query.All().From(table)))
	}
	next, stop := iter.Pull2(cache.View[struct{ Task string }](run).Watch(ctx, query.Or(has("notes"), has("files"))))
	defer stop()
	if _, err, _ := next(); err != nil {
		t.Fatal(err)
	}
	// The files change less often than the notes.
	for i, c := range []source.Change{put("notes", "1", "a"), put("notes", "2", "b"), put("files", "1", "c")} {
		server.Commit(c, source.Change{Key: "a", Value: fmt.Appendf(nil, `{"task":"a","edits":%d}`, i)}) // so each commit yields
		if got, err, _ := next(); len(got) != i+1 {
			t.Fatalf("law LiveResult violated: %d tasks have notes or files, and the result is %v (%v)", i+1, got, err)
		}
	}
}
