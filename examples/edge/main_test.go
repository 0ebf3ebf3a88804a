package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

func TestWorkersShareOneCopy(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, path := enginetest.Context(t), enginetest.Path(t)
	upstream, err := electrictest.Start(electrictest.Options{})
	must(err)
	defer upstream.Close()
	must(upstream.CreateTable("products", "id int8 primary key, category text"))
	_, err = upstream.Insert("products", electrictest.Row{"id": 1, "category": "tea"}, electrictest.Row{"id": 2, "category": "jam"})
	must(err)

	start := func() http.Handler {
		db, err := cache.Open(ctx, path)
		must(err)
		t.Cleanup(func() { _ = db.Close() })
		handler, err := worker(ctx, db, upstream.URL)
		must(err)
		return handler
	}
	check := func(worker http.Handler) {
		t.Helper()
		for _, want := range []struct {
			target string
			code   int
			body   string
		}{
			{"/products/2", http.StatusOK, `"jam"`},
			{"/products/3", http.StatusNotFound, ""},
			{"/products?category=tea", http.StatusOK, `{"rows":[{"category":"tea","id":1}]}`},
			{"/products?category=tea&after=junk", http.StatusBadRequest, "cursor"},
			{"/status", http.StatusOK, `"ready":true`},
		} {
			got := httptest.NewRecorder()
			worker.ServeHTTP(got, httptest.NewRequestWithContext(ctx, http.MethodGet, want.target, nil))
			if got.Code != want.code || !strings.Contains(got.Body.String(), want.body) {
				t.Errorf("%s: got %d %s, want %d with %s", want.target, got.Code, got.Body, want.code, want.body)
			}
		}
	}

	for _, worker := range []http.Handler{start(), start(), start()} {
		check(worker)
	}
	if n := upstream.Stats().Snapshots; n != 1 {
		t.Errorf("the table was fetched %d times", n)
	}
	upstream.Close()
	check(start())
}
