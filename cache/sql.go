package cache

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"iter"
	"reflect"
	"slices"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/engine/adhoc"
	"github.com/claimcache/claimcache/internal/engine/read"
)

// Columns declares the columns of an SQL table: one for each field that encoding/json would decode into
// the struct T. table is a collection, or "collection.table" for a named table of one. A statement on it is
// then valid whatever rows there are, and no scan has to find its columns.
func Columns[T any](table string) Option {
	declaration, err := adhoc.Declare(table, reflect.TypeFor[T]())
	return func(s *settings) { s.columns, s.err = append(s.columns, declaration), cmp.Or(s.err, err) }
}

func (db *DB) sqlScope(options []Option) (adhoc.Scope, error) {
	s, err := resolve("SQL", options)
	return adhoc.Scope{Engine: &db.sql, Peek: db.peek(s), Declared: s.columns}, err
}

func (db *DB) sqlStatement(text string, args []any, options []Option) (adhoc.Scope, adhoc.Statement, error) {
	scope, invalid := db.sqlScope(options)
	statement, err := adhoc.Bind(text, args)
	return scope, statement, cmp.Or(invalid, err)
}

// SQL runs one SQLite SELECT on a peek at every collection of a [Scope], and streams its
// rows as JSON objects. Each collection is a table with a column for each top-level
// field; a named table of one is "collection.table". Booleans read as 1 and 0, and arrays
// and objects as JSON text, unless their [Columns] are declared. It takes [Partial] too.
// args fill the statement's parameters.
func (db *DB) SQL(ctx context.Context, statement string, args []any, options ...Option) iter.Seq2[json.RawMessage, error] {
	return func(yield func(json.RawMessage, error) bool) {
		scope, bound, err := db.sqlStatement(statement, args, options)
		if err == nil {
			encoder := db.sql.Encoder(reflect.TypeFor[json.RawMessage]())
			err = read.Stream(ctx, true, func(into read.Sink) error {
				return scope.Query(ctx, bound, encoder, func(row []byte) error { return into.Add(nil, row) })
			}, func(row []byte) bool { return yield(bytes.Clone(row), nil) })
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// QuerySQL is [DB.SQL] into values of type T. Each column goes to the field that encoding/json would give
// it, with booleans, times, arrays and objects restored. A T such as int or string takes a statement's only
// column. With no rows the result is an empty slice, not nil.
func QuerySQL[T any](ctx context.Context, db *DB, statement string, args []any, options ...Option) ([]T, error) {
	scope, bound, err := db.sqlStatement(statement, args, options)
	if err != nil {
		return nil, err
	}
	var texts [][]byte
	err = scope.Query(ctx, bound, db.sql.Encoder(reflect.TypeFor[T]()), func(row []byte) error {
		texts = append(texts, bytes.Clone(row))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return decodeSQL[T](ctx, texts)
}

func decodeSQL[T any](ctx context.Context, texts [][]byte) ([]T, error) {
	rows := make([]T, len(texts))
	for i, text := range texts {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := rowjson.Unmarshal(text, &rows[i]); err != nil {
			return nil, &DecodeError{Err: err, message: fmt.Sprintf("the row %.120q does not fit %T: %v", text, rows[i], err)}
		}
	}
	return rows, nil
}

// WatchSQL yields the result of [QuerySQL], and then each different one, whichever process has changed the
// rows. It runs the statement again only after a table that it reads has changed, and only when the loop asks
// for its next item, so a burst of commits costs one run.
//
// A loop may go on after [ErrNotReady], and after a [DecodeError]. Any other error is the last item,
// as is the end of ctx. It needs a file that is not [ReadOnly].
func WatchSQL[T any](ctx context.Context, db *DB, statement string, args []any, options ...Option) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		scope, bound, err := db.sqlStatement(statement, args, options)
		if err != nil {
			yield(nil, err)
			return
		}
		w := adhoc.Watch{Scope: scope, Statement: bound, Encoder: db.sql.Encoder(reflect.TypeFor[T]())}
		var shown [][]byte
		var lacked string // why the last item was not ready
		for first := true; ; first = false {
			texts, err := w.Next(ctx)
			var rows []T
			var lacks string
			switch {
			case err == nil:
			case retried(err):
				lacks = err.Error()
			default:
				yield(nil, err)
				return
			}
			if !first && lacks == lacked && slices.EqualFunc(texts, shown, bytes.Equal) {
				continue
			}
			shown, lacked = texts, lacks
			if err == nil {
				rows, err = decodeSQL[T](ctx, texts)
			}
			if !yield(rows, err) || err != nil && ctx.Err() != nil {
				return
			}
		}
	}
}

// OpenSQL returns a read-only database whose tables are those of [DB.SQL], for package database/sql and
// what is built on it. It takes the same options. Each statement reads one snapshot, and so do all those
// of a transaction. Closing it leaves db open.
func (db *DB) OpenSQL(options ...Option) (*sql.DB, error) {
	scope, err := db.sqlScope(options)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(scope), nil
}

// Export writes one snapshot of the tables of [DB.SQL] to a new SQLite file at path, with mode 0600. They
// are ordinary tables, with real columns and the declared indexes, and are not encrypted. It takes the
// same options, and fails with [ErrNotReady] if a collection lacks rows.
//
// If path exists, Export fails with [io/fs.ErrExist]. An Export that fails leaves no file.
func (db *DB) Export(ctx context.Context, path string, options ...Option) error {
	scope, err := db.sqlScope(options)
	if err == nil {
		err = scope.Export(ctx, path)
	}
	if err != nil {
		return fmt.Errorf("export to %q: %w", path, err)
	}
	return nil
}
