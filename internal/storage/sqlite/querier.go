package sqlite

import "context"

// A Querier runs statements in a transaction that it cannot end or hand on. A [Tx] is one, and
// documents the methods.
type Querier interface {
	Exec(query string, args ...any) (int64, error)
	Get(dest any, query string, args ...any) (found bool, err error)
	Scan(columns []any, query string, args ...any) (found bool, err error)
	Select(dest any, query string, args ...any) error
	Each(query string, args []any, fn func(Row) error) error
	SideDir() string
	Scans() context.Context
}
