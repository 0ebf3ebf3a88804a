package authority

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/claimcache/claimcache/authority/internal/store"
	"github.com/claimcache/claimcache/authority/internal/view"
	"github.com/claimcache/claimcache/internal/base/limit"
	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

var errFinished = errors.New("the transaction is over; use it only inside the function that was given it")

// A Reader is the reading half of a [mutate.Tx]. No permission applies to it. It is for one
// goroutine, inside the function that was given it.
type Reader interface {
	// Get decodes a row into row, or returns [mutate.ErrNotFound].
	Get(ctx context.Context, table, key string, row any) error
	// Find decodes the rows of q, which has no joins or includes, into a pointer to a slice.
	Find(ctx context.Context, q query.Query, rows any) error
}

// Read runs fn on one snapshot of the rows.
func (s *Server) Read(ctx context.Context, fn func(Reader) error) error {
	return s.db.Read(ctx, func(tx *store.Tx) error { return fn(newReader(tx)) })
}

type reader struct {
	rows view.Rows
	// fault is the store's first error. It fails the transaction even if the app ignores it.
	fault    error
	finished bool
}

func newReader(tx *store.Tx) *reader { return &reader{rows: view.Rows{Tx: tx}} }

func (r *reader) note(err error) error {
	r.fault = cmp.Or(r.fault, err)
	return err
}

func (r *reader) usable() error {
	if r.finished {
		return errFinished
	}
	return r.fault
}

// lookup returns a row's stored value, or nil.
func (r *reader) lookup(table, key string) ([]byte, error) {
	if err := cmp.Or(r.usable(), checkName(table, key)); err != nil {
		return nil, err
	}
	value, err := r.rows.Get(store.NameOf(table, key))
	return value, r.note(err)
}

// Get decodes a row into row, or returns [mutate.ErrNotFound].
func (r *reader) Get(_ context.Context, table, key string, row any) error {
	value, err := r.lookup(table, key)
	if err != nil {
		return err
	}
	if value == nil {
		return mutate.ErrNotFound
	}
	return json.Unmarshal(rowjson.Restore(value), row)
}

// Find decodes the rows of q, which has no joins or includes, into a pointer to a slice.
func (r *reader) Find(_ context.Context, q query.Query, rows any) error {
	if err := cmp.Or(r.usable(), checkQuery(q)); err != nil {
		return err
	}
	if len(q.Related) > 0 {
		return fmt.Errorf("%w: Find takes no joins or includes", query.ErrInvalid)
	}
	found, err := r.rows.Find(q)
	if err != nil {
		return r.note(err)
	}
	return json.Unmarshal(rowjson.Array(found, func(row store.Row) []byte { return row.Value }), rows)
}

func checkTable(table string) error {
	switch {
	case len(table) > store.TableBytes:
		return &limit.Error{Limit: "table name", Max: store.TableBytes, Unit: "bytes"}
	case !wire.ValidTable(table) || !utf8.ValidString(table):
		return fmt.Errorf("the name of the table %.40q must be UTF-8 with no slash", table)
	}
	return nil
}

func checkName(table, key string) error {
	switch {
	case len(key) > limit.KeyBytes:
		return limit.Key()
	case !utf8.ValidString(key):
		return fmt.Errorf("the key %.40q is not UTF-8", key)
	}
	return checkTable(table)
}
