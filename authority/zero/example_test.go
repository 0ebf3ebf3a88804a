package zero_test

import (
	"context"
	"log"
	"net/http"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/authority/zero"
	"github.com/claimcache/claimcache/query"
)

func ExampleHandler() {
	server, err := authority.Open(context.Background(), authority.SQLite("server.db"), authority.Config{
		Authenticate: authority.Anonymous,
		Queries: []authority.Query{authority.DefineQuery("todos.newest", func(_ authority.Identity, n int) (query.Query, error) {
			return query.All().From("todos").OrderByDesc("created").Limit(n), nil
		})},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	http.Handle("/sync/", server)                              // for Go programs
	http.Handle("/zero/", zero.Handler(server, zero.Config{})) // for web pages
}
