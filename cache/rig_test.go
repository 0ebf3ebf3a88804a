package cache_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// A rig adds to [enginetest.Rig] the steps that this package's tests share.
type rig struct{ *enginetest.Rig }

func newRig(t testing.TB, options ...cache.OpenOption) *rig {
	t.Helper()
	return &rig{enginetest.NewRig(t, enginetest.Blank(t)).Start(options...)}
}

// sure unwraps a result, as in sure(db.Inspect(ctx))(t).
func sure[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return v
	}
}

func errOnly[T any](_ T, err error) error { return err }

// keyed returns a put of {"k":key} for each key.
func keyed(keys ...string) (changes []source.Change) {
	for _, key := range keys {
		changes = append(changes, enginetest.Put(key, fmt.Sprintf(`{"k":%q}`, key)))
	}
	return changes
}

// padded returns puts of n rows of about size bytes, which differ with fill.
func padded(n, size int, fill string) (changes []source.Change) {
	pad := strings.Repeat(fill, size/len(fill))
	for i := range n {
		changes = append(changes, enginetest.Put(fmt.Sprintf("%05d", i), fmt.Sprintf(`{"k":"%05d","n":%d,"pad":"%s"}`, i, i, pad)))
	}
	return changes
}

func (r *rig) claim(options ...cache.Option) *cache.Claim {
	r.Helper()
	return sure(r.DB.Claim(r.Ctx, "todos", "test", options...))(r)
}

func (r *rig) lead(c *cache.Claim) *cache.Term {
	r.Helper()
	return sure(c.Lead(r.Ctx))(r)
}

// load makes changes the whole data set, under the token "loaded".
func (r *rig) load(c *cache.Claim, changes ...source.Change) *cache.Claim {
	r.Helper()
	reset := sure(r.lead(c).Reset(r.Ctx))(r)
	r.OK(reset.Commit(r.Ctx, cache.Commit{Changes: changes, Token: []byte("loaded")}))
	return c
}

// store leaves a loaded collection in the file, with no claim on it.
func (r *rig) store(collection string, changes []source.Change, options ...cache.Option) {
	r.Helper()
	r.OK(r.load(sure(r.DB.Claim(r.Ctx, collection, "test", options...))(r), changes...).Release(r.Ctx))
}

func (r *rig) commit(c *cache.Claim, changes ...source.Change) {
	r.Helper()
	r.OK(r.lead(c).Commit(r.Ctx, cache.Commit{Changes: changes}))
}

type keyedRow struct {
	K string `json:"k"`
}

func (r *rig) find(from cache.Readable) ([]keyedRow, error) {
	return cache.View[keyedRow](from).Find(r.Ctx, query.All())
}

// shows checks the keys of all the rows, which want separates with spaces.
func (r *rig) shows(from cache.Readable, want string) {
	r.Helper()
	var keys []string
	for _, row := range sure(r.find(from))(r) {
		keys = append(keys, row.K)
	}
	r.Same("the rows", strings.Join(keys, " "), want)
}

func (r *rig) row(from cache.Readable, key string) string {
	r.Helper()
	return string(sure(cache.View[json.RawMessage](from).Get(r.Ctx, key))(r))
}

func (r *rig) count(from cache.Readable, q query.Query) int {
	r.Helper()
	return sure(cache.View[keyedRow](from).Count(r.Ctx, q))(r)
}

func (r *rig) generations() []cache.GenerationInfo {
	r.Helper()
	return sure(r.DB.Inspect(r.Ctx))(r).Generations
}

func touchesRows(s sqltap.Statement) bool {
	return s.Touches("stored_rows") || s.Touches("index_entries")
}
