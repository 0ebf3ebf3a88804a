package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/internal/testkit/enginetest"
)

func TestAnswersFromTheCopyWhenItMust(t *testing.T) {
	var down atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case down.Load():
			w.WriteHeader(http.StatusBadGateway)
		case r.Header.Get("Authorization") != "Bearer sesame":
			w.WriteHeader(http.StatusUnauthorized)
		case r.FormValue("page") == "":
			w.Header().Set("Link", `</?page=2>; rel="next"`)
			fmt.Fprint(w, `[{"number":1,"title":"100% CPU"},{"number":2,"title":"100 tabs"}]`)
		default:
			fmt.Fprint(w, `[{"number":3,"title":"Stuck at 100%"}]`)
		}
	}))
	defer api.Close()

	const found = "#3 \"Stuck at 100%\"\n#1 \"100% CPU\"\n"
	path := enginetest.Path(t)
	for _, step := range []struct {
		name   string
		down   bool
		maxAge time.Duration
		out    string // none if it fails
		warns  bool
	}{
		{name: "cold and offline", down: true},
		{name: "online", out: found},
		{name: "offline with a young copy", down: true, maxAge: time.Hour, out: found},
		{name: "offline with an old copy", down: true, out: found, warns: true},
	} {
		down.Store(step.down)
		var out, warnings strings.Builder
		m := mirror{path: path, url: api.URL, token: "sesame", maxAge: step.maxAge, out: &out, warnings: &warnings}
		err := m.search(enginetest.Context(t), "100%")
		if (err != nil) != (step.out == "") || out.String() != step.out || strings.Contains(warnings.String(), "502") != step.warns {
			t.Errorf("%s: printed %q, warned %q and returned %v", step.name, &out, &warnings, err)
		}
	}
}
