package cache_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/racetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestAnyNameIsJustData(t *testing.T) {
	r := newRig(t)
	names := []string{"a", "a\x00", "a\x00b", "a\x01", `'; DROP TABLE claims; --`, `"q"`, "a.b", "../up", `back\slash`, "$[0]", "%_?", "🦀", " "}
	var rows []source.Change
	for i, name := range names {
		value := sure(json.Marshal(map[string]string{name: name}))(t)
		rows = append(rows, source.Change{Key: name, Value: value}, source.Change{Table: name, Key: name, Value: value, Holders: []string{name}})
		r.store(name, keyed(fmt.Sprint(i)), cache.Scope(name), cache.Identity(name))
	}
	next := r.notices(r.claim())
	c := r.load(r.claim(), rows...)
	next()
	for i, name := range names {
		r.shows(r.DB.Peek(name, cache.Scope(name)), fmt.Sprint(i))
		r.Same("the collection's name", sure(r.DB.Follow(r.Ctx, name, cache.Scope(name)))(t).WaitReady(r.Ctx), nil)
		r.Same("by key", sure(cache.View[map[string]string](c).Get(r.Ctx, name))(t), map[string]string{name: name})
		q := query.Eq(query.Field(name), name)
		unindexed := r.count(c, q)
		r.claim(cache.Index(query.Field(name)))
		r.Same(fmt.Sprintf("by the field %q", name), []int{unindexed, r.count(c, q), r.count(c, query.All().From(name))}, "[1 1 1]")
		r.commit(c, enginetest.Delete(name))
		r.Same("the notice", next(), fmt.Sprintf("%d commit map[:[%s]]", i+2, name))
	}
	for _, row := range sure(c.ResumeWithRows(r.Ctx))(t).Rows {
		r.Same("key and holders", []any{row.Key, row.Holders}, []any{row.Table, []string{row.Table}})
	}
}

func nestedRow(levels int) string {
	return strings.Repeat(`{"a":`, levels) + "1" + strings.Repeat("}", levels)
}

func TestBadChangeIsRefusedAndMovesNothing(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("a")...)
	before, term := r.stored(c), r.lead(c)
	refused := func(bad source.Change) error {
		t.Helper()
		err := term.Commit(r.Ctx, cache.Commit{Changes: append(keyed("good"), bad), Token: []byte("moved")})
		if named, ok := errors.AsType[*source.RowError](err); !ok || named.Key != bad.Key || len(err.Error()) > 400 {
			t.Fatalf("%.40q: got %.400v", bad.Value, err)
		}
		r.Same("the copy", r.stored(c), before)
		return err
	}
	for _, value := range []string{"", " ", "null", "[]", "1", `"a"`, `{"a":`, `{} {}`, `{a:1}`, "<html>", "{\"a\":\"\xff\"}"} {
		r.Is(refused(enginetest.Put("bad", value)), source.ErrInvalidRow)
	}
	for _, bad := range []source.Change{enginetest.Put("\xff", `{}`), patchOf("a", `[]`), {Op: 9, Key: "a"}, tagged("a", "\xff")} {
		r.Is(refused(bad), source.ErrInvalidRow)
	}
	for name, bad := range map[string]source.Change{
		"key size":     enginetest.Put(strings.Repeat("k", 4097), `{}`),
		"row size":     {Key: "big", Value: make([]byte, 16<<20+1)},
		"JSON nesting": enginetest.Put("deep", nestedRow(501)),
	} {
		if past, ok := errors.AsType[*cache.LimitError](refused(bad)); !ok || past.Limit != name {
			t.Errorf("got %v, want the %s limit", past, name)
		}
	}
}

func TestInputAtALimitIsKept(t *testing.T) {
	r := newRig(t)
	key := strings.Repeat("k", 4096)
	c := r.load(r.claim(cache.Index("a")), enginetest.Put(key, nestedRow(500)))
	r.Same("the row", r.row(c, key), nestedRow(500))
	if racetest.Short() {
		return
	}
	largest := `{"a":"` + strings.Repeat("x", 16<<20-8) + `"}`
	c = r.load(r.claim(cache.Scope("unindexed")), enginetest.Put("big", largest))
	_, past := errors.AsType[*cache.LimitError](r.lead(c).Commit(r.Ctx, cache.Commit{Changes: []source.Change{patchOf("big", `{"b":1}`)}}))
	r.Same("a patch goes past the limit, the row is whole", []bool{past, r.row(c, "big") == largest}, "[true true]")
}

func TestBadRowFailsARunAndMovesNoToken(t *testing.T) {
	r := newRig(t)
	r.store("todos", keyed("a"))
	run, p := r.sync()
	r.pull(p, "loaded").answer("moved", append(keyed("good"), enginetest.Put("bad", "[]"))...)
	r.Is(run.WaitSynced(r.Ctx), source.ErrInvalidRow, source.ErrPermanent)
	r.Same("the copy", r.stored(r.claim()), `1 complete "loaded" "" [{ a {"k":"a"}  []}]`)
}

func TestBadOptionIsRefusedBeforeAnythingIsStored(t *testing.T) {
	r := newRig(t)
	for _, option := range []cache.Option{
		cache.Lifetime(0), cache.Lifetime(1 << 62), cache.Lease(-time.Second), cache.MaxAge(-1), cache.Index(),
		cache.Scope("\xff"), cache.Scope(strings.Repeat("s", 4097)), cache.Index(make([]string, 2000)...),
	} {
		r.Is(errOnly(r.DB.Claim(r.Ctx, "todos", "test", option)), cache.ErrInvalidOption)
		r.Is(errOnly(r.DB.Sync(r.Ctx, "todos", newPuppet(), option)), cache.ErrInvalidOption)
	}
	r.Is(errOnly(r.DB.Claim(r.Ctx, "", "test")), cache.ErrInvalidOption)
	r.Is(errOnly(r.DB.Claim(r.Ctx, "todos", "")), cache.ErrInvalidOption)
	r.Same("generations", len(r.generations()), 0)
}
