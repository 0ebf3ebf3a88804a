package postgres_test

import (
	"fmt"

	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source/postgres"
)

// The identity is stored in the file, so it has no password.
func ExampleDatabase() {
	info, err := postgres.Database{
		URL:    "postgres://app:secret@localhost:5432/shop",
		Tables: []postgres.Table{{Name: "orders", Where: query.Eq("region", "eu")}, {Name: "items"}},
	}.Describe()
	fmt.Println(info.Identity, err)
	// Output: postgres://app@localhost:5432/shop items, orders{"where":{"op":"eq","field":["region"],"values":["eu"]}} <nil>
}
