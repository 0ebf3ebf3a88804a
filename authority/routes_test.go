package authority_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
)

// A route that is served gets as far as asking who the caller is.
func TestEveryPromisedRouteIsServed(t *testing.T) {
	routes, err := os.ReadFile("testdata/routes.txt")
	check(t, err)
	server, err := authority.Open(t.Context(), authority.SQLite(filepath.Join(t.TempDir(), "server.db")), authority.Config{
		Authenticate: func(*http.Request) (authority.Identity, error) { return authority.Identity{}, errors.New("who?") },
		AllowRow:     func(authority.Identity, string, string, string) bool { return true },
	})
	check(t, err)
	defer server.Close()
	served := func(route string) bool {
		method, path, _ := strings.Cut(strings.TrimSpace(route), " ")
		w := httptest.NewRecorder()
		server.ServeHTTP(w, httptest.NewRequest(method, "/sync"+path, nil))
		return w.Code == http.StatusUnauthorized
	}
	for route := range strings.Lines(string(routes)) {
		equal(t, route, served(route), true)
	}
	equal(t, "another path or method", served("POST /other") || served("GET /push"), false)
}
