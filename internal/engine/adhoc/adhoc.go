// Package adhoc runs a user's SQL on a peek at the collections of one scope.
package adhoc

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/internal/base/rowjson"
	"github.com/claimcache/claimcache/internal/base/wall"
	"github.com/claimcache/claimcache/internal/engine/read"
	"github.com/claimcache/claimcache/internal/storage/admit"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/storage/store"
	"github.com/claimcache/claimcache/query"
)

// maxColumns is SQLite's own limit.
const maxColumns = 2000

var errTooWide = fmt.Errorf("its rows have more fields than the limit of %d columns", maxColumns)

// Query passes each row of the statement to emit, as a JSON object.
func Query(ctx context.Context, peek read.Peek, statement string, args []any, emit func(row []byte) error) error {
	return peek.Store.DB.Scratch(ctx, func(tx *sqlite.Tx) error {
		o := offer{tx: tx, peek: peek, text: fold(statement), views: map[string]bool{}, behind: map[string]bool{}, unready: map[string]error{}}
		if err := o.build(); err != nil {
			return err
		}
		var e encoder
		err := tx.Untrusted(statement, args, o.allows, func(rows *sql.Rows) error {
			row, err := e.encode(rows)
			if err != nil {
				return err
			}
			return emit(row)
		})
		return o.explain(err)
	})
}

// An offer is the views that one statement can read.
type offer struct {
	tx      *sqlite.Tx
	peek    read.Peek
	text    string
	stored  []string // the file's own tables
	views   map[string]bool
	behind  map[string]bool // the views through which those read the file
	unready map[string]error
	names   []string // of the scope's collections
	parts   []string // the named tables of those that the statement mentions
}

// fold makes a name comparable with its mention in SQL, however that is quoted.
func fold(text string) string {
	return strings.NewReplacer(`"`, "", `'`, "", "`", "").Replace(strings.ToLower(text))
}

// build makes views only of the collections that the statement seems to mention,
// because finding a collection's fields takes a scan.
func (o *offer) build() error {
	if err := o.tx.Select(&o.stored, `SELECT name FROM sqlite_schema WHERE type = 'table'`); err != nil {
		return err
	}
	// SQLite sets up a table-valued function on first use, in a way that looks like a write.
	if _, err := o.tx.Exec(`SELECT 1 FROM json_each('[]'), json_tree('[]')`); err != nil {
		return err
	}
	all, err := store.List(o.tx)
	if err != nil {
		return err
	}
	for _, g := range all {
		if g.Scope == o.peek.Scope && !slices.Contains(o.names, g.Collection) {
			o.names = append(o.names, g.Collection)
		}
	}
	for _, name := range o.names {
		if !strings.Contains(o.text, fold(name)) || strings.ContainsRune(name, 0) {
			continue
		}
		if err := o.add(name); errors.Is(err, read.ErrNotReady) || errors.Is(err, errTooWide) {
			o.unready[name] = err
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (o *offer) add(collection string) error {
	s, err := o.peek.Take(admit.Peek(o.tx, "", wall.Now(o.peek.Store.Clock)), collection, read.Request{})
	if err != nil {
		return err
	}
	tables, err := s.Rows.Tables()
	if err != nil {
		return err
	}
	if len(tables) == 0 {
		tables = []string{""}
	}
	for _, table := range tables {
		name := collection
		if table != "" {
			name += "." + table
			o.parts = append(o.parts, name)
		}
		if !strings.Contains(o.text, fold(name)) {
			continue
		}
		fields, err := fieldsOf(s, table)
		if errors.Is(err, read.ErrMissing) {
			return s.NotReady(collection)
		}
		if err == nil {
			err = o.createView(name, s.Rows.SQL(table), fields)
		}
		if err != nil {
			return fmt.Errorf("cannot show %q as a table: %w", name, err)
		}
		o.views[strings.ToLower(name)] = true
	}
	return nil
}

// fieldsOf returns the top-level fields of a table's rows, in the order first seen.
func fieldsOf(s *read.Copy, table string) (fields []string, err error) {
	seen := map[string]bool{}
	_, err = s.Select(query.All().From(table), func(_ string, value []byte) error {
		gjson.ParseBytes(rowjson.Restore(value)).ForEach(func(name, _ gjson.Result) bool {
			if !seen[name.Str] {
				seen[name.Str], fields = true, append(fields, name.Str)
			}
			return true
		})
		if len(fields) > maxColumns {
			return errTooWide
		}
		return nil
	})
	return fields, err
}

// allows keeps a statement out of the engine's tables, and so out of other scopes.
func (o *offer) allows(schema, table, view string) bool {
	table = strings.ToLower(table)
	if slices.Contains(o.stored, table) {
		return o.behind[view] || o.views[table] && !strings.EqualFold(schema, "main")
	}
	return !strings.HasPrefix(table, "sqlite_") && table != "dbstat"
}

func (o *offer) explain(err error) error {
	if err == nil {
		return nil
	}
	text := strings.ToLower(err.Error())
	for _, name := range slices.Sorted(maps.Keys(o.unready)) {
		if strings.Contains(text, "no such table: "+strings.ToLower(name)) || errors.Is(err, sqlite.ErrDenied) && slices.Contains(o.stored, name) {
			return o.unready[name]
		}
	}
	if strings.Contains(text, "because it is a view") { // SQLite finds that before it asks the authorizer
		return sqlite.ErrDenied
	}
	if strings.Contains(text, "no such table") && len(o.parts) > 0 {
		return fmt.Errorf("%w; write a collection's table in quotes, as in %q; the collections in this scope are %q", err, o.parts[0], o.names)
	}
	if strings.Contains(text, "no such table") {
		return fmt.Errorf("%w; the collections in this scope are %q", err, o.names)
	}
	return err
}

// An encoder writes result rows as JSON objects.
type encoder struct {
	names  [][]byte
	values []any
	fields []any // pointers to values
	row    []byte
}

func (e *encoder) encode(rows *sql.Rows) ([]byte, error) {
	if e.names == nil {
		if err := e.start(rows); err != nil {
			return nil, err
		}
	}
	if err := rows.Scan(e.fields...); err != nil {
		return nil, err
	}
	e.row = append(e.row[:0], '{')
	for i, value := range e.values {
		if i > 0 {
			e.row = append(e.row, ',')
		}
		text, err := marshal(value)
		if err != nil {
			return nil, err
		}
		e.row = append(append(append(e.row, e.names[i]...), ':'), text...)
	}
	return append(e.row, '}'), nil
}

// start names the fields. A repeated column gets a number, or a decoder would lose it.
func (e *encoder) start(rows *sql.Rows) error {
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	e.values = make([]any, len(columns))
	taken := map[string]bool{}
	for i, column := range columns {
		name := column
		for n := 2; taken[name]; n++ {
			name = fmt.Sprintf("%s:%d", column, n)
		}
		taken[name] = true
		text, err := marshal(name)
		if err != nil {
			return err
		}
		e.names, e.fields = append(e.names, text), append(e.fields, &e.values[i])
	}
	return nil
}

func marshal(value any) ([]byte, error) {
	switch v := value.(type) {
	case string:
		// Bytes that are not UTF-8 are replaced, which is all that the error reports.
		text, _ := jsontext.AppendQuote(nil, v)
		return text, nil
	case float64:
		// Unlike encoding/json, a Value can write an infinity.
		number, err := query.ValueOf(v)
		return []byte(number.String()), err
	}
	return json.Marshal(value)
}
