package postgres

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/claimcache/claimcache/internal/base/match"
	"github.com/claimcache/claimcache/internal/base/retry"
	"github.com/claimcache/claimcache/internal/remote/pushdown"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

// Load implements [source.Loader]. It leaves its view open, and the Pull after it brings the other rows there.
func (c *conn) Load(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
	subset := req.Subset
	if req.Rest != nil {
		subset = *req.Rest
	}
	return c.run(ctx, req.Token, w, func(s *step) error {
		if err := s.attach(ctx); err != nil {
			return err
		}
		v, err := s.openView(ctx)
		if err != nil {
			return err
		}
		s.loading, s.sharing, s.at.View = &subset, s.at.View != "", v.id
		if s.sharing {
			err = s.loadApart(ctx, subset)
		} else {
			err = s.load(ctx, subset)
		}
		// A stored window keeps its old end, which may lie past the rows that have been read.
		if err == nil && req.Rest == nil && !hasQuery(req.Subsets, subset) {
			v.loaded = append(v.loaded, subset)
		}
		return err
	})
}

// A refusedLoad is a permanent failure that has left the view as it was. In a reset, the engine
// passes over that subset and goes on with the others.
type refusedLoad struct{ error }

func (r refusedLoad) Unwrap() error { return r.error }

func (s *step) loadApart(ctx context.Context, subset query.Query) error {
	if _, err := s.view.sql.Exec(ctx, "SAVEPOINT load"); err != nil {
		return err
	}
	refusal := s.load(ctx, subset)
	if !retry.Permanent(refusal) {
		return refusal
	}
	if _, err := s.view.sql.Exec(ctx, "ROLLBACK TO load"); err != nil {
		return err
	}
	return refusedLoad{refusal}
}

func (s *step) load(ctx context.Context, subset query.Query) error {
	i := s.view.tables.find(subset.Table)
	if i < 0 {
		return nil
	}
	t := s.view.tables[i]
	subset.Filter = query.Filter{Op: query.OpAnd, Of: []query.Filter{subset.Filter, t.where}}
	if err := s.readSubset(ctx, t, subset, func(string, []byte) {}); err != nil || s.obstacle == nil {
		return err
	}
	return s.checkObstacle(ctx, t, subset)
}

// readSubset puts at least the rows of a subset. It shows saw all that the server sends.
func (s *step) readSubset(ctx context.Context, t *table, subset query.Query, saw func(key string, row []byte)) error {
	for _, plan := range pushdown.Plans(t.schema, match.ForSource(subset), t.takesLike()) {
		err := s.request(ctx, t, plan.First(), func(key string, row []byte) {
			plan.Saw(key, row)
			saw(key, row)
		})
		if err != nil {
			return err
		}
		if err := s.request(ctx, t, plan.Second(), saw); err != nil {
			return err
		}
	}
	return nil
}

// takesLike reports whether every column's collation works with LIKE.
func (t *table) takesLike() bool {
	return !slices.ContainsFunc(t.Columns, func(c column) bool { return c.Inexact })
}

// readTables puts every row of the open view. On demand, the engine asks for what it needs instead.
func (s *step) readTables(ctx context.Context) error {
	if s.database.Mode == source.OnDemand {
		return nil
	}
	for _, t := range s.view.tables {
		r := pushdown.New(t.schema, match.ForSource(query.Query{Filter: t.where}), t.takesLike()).First()
		if r != nil && len(r.Params) > math.MaxUint16 { // more than the protocol can bind
			r = pushdown.Everything()
		}
		if err := s.request(ctx, t, r, nil); err != nil {
			return err
		}
	}
	return nil
}

func (s *step) request(ctx context.Context, t *table, r *pushdown.Request, saw func(key string, row []byte)) error {
	if r == nil {
		return nil
	}
	clauses := r.Where
	if r.Limit > 0 {
		clauses += fmt.Sprintf(" ORDER BY %s LIMIT %d", r.OrderBy, r.Limit)
	}
	params := make([][]byte, len(r.Params))
	for i := range params {
		params[i] = []byte(r.Params[strconv.Itoa(i+1)])
	}
	return s.read(ctx, t, clauses, params, saw)
}

// read puts the rows of the open view that both the SQL and the table's filter select. It shows
// saw all that the SQL selects.
func (s *step) read(ctx context.Context, t *table, where string, params [][]byte, saw func(key string, row []byte)) error {
	s.view.read = true
	statement := fmt.Sprintf("SELECT %s FROM %s WHERE %s", quoteAll(t.columnNames()), t.sqlName(), where)
	result := s.view.sql.PgConn().ExecParams(ctx, statement, params, nil, nil, nil)
	for result.NextRow() {
		err := s.putRead(ctx, t, result.Values(), saw)
		if err == nil {
			continue
		}
		if !retry.Permanent(err) {
			return err
		}
		// Any other view's connection is closed, which is quicker than reading the remaining rows.
		if s.sharing {
			_, _ = result.Close() // if that fails, so does the next statement
		}
		return s.readError(ctx, t, err)
	}
	if _, err := result.Close(); err != nil {
		return s.readError(ctx, t, err)
	}
	return nil
}

// readError blames the failure of a query on a change to the tables, if there has been one.
func (s *step) readError(ctx context.Context, t *table, err error) error {
	if changed := s.checkUnchanged(ctx); changed != nil {
		return changed
	}
	return fmt.Errorf("reading %s: %w", t.name, permanentIf(err, badStatement, badData, unsupported, tooComplex))
}

// putRead puts a row of the view if the table's filter selects it. One that cannot be stored is an
// error only if it is wanted.
func (s *step) putRead(ctx context.Context, t *table, values [][]byte, saw func(key string, row []byte)) error {
	row, err := t.build(values, readRow{})
	if err != nil {
		return err
	}
	if saw != nil {
		saw(row.key, row.text)
	}
	if row.flaw == nil && t.selects(row.key, row.text) {
		row.flaw = s.write(ctx, source.Change{Table: t.name, Key: row.key, Value: row.text})
		if !unstorable(row.flaw) {
			return row.flaw
		}
	}
	if row.flaw == nil {
		return nil
	}
	return s.blame(t, row)
}

// doubtsAtOnce is the most rows that one query asks for by their keys.
const doubtsAtOnce = 1000

func (s *step) resolveDoubts(ctx context.Context) error {
	waiting := make([][][]byte, len(s.view.tables)) // for each table, the columns of one key after another
	err := s.doubts.Each(func(d *doubt) error {
		i := s.view.tables.find(d.Table)
		for _, text := range d.Key {
			waiting[i] = append(waiting[i], append([]byte{}, text...)) // never nil, which would be null
		}
		if len(waiting[i]) < doubtsAtOnce*len(d.Key) {
			return nil
		}
		keys := waiting[i]
		waiting[i] = nil
		return s.readKeys(ctx, s.view.tables[i], keys)
	})
	for i, keys := range waiting {
		if err == nil && len(keys) > 0 {
			err = s.readKeys(ctx, s.view.tables[i], keys)
		}
	}
	return err
}

func (s *step) readKeys(ctx context.Context, t *table, keys [][]byte) error {
	var columns, types, rows []string
	for _, c := range t.schema.Key {
		base := t.baseOf(t.Columns[c.Index].Type).SQL
		columns, types = append(columns, quote(c.Name)+"::"+base), append(types, base)
	}
	for first := 1; first <= len(keys); first += len(types) {
		var row []string
		for i, base := range types {
			row = append(row, fmt.Sprintf("$%d::%s", first+i, base))
		}
		rows = append(rows, strings.Join(row, ", "))
	}
	return s.read(ctx, t, fmt.Sprintf("(%s) IN (VALUES (%s))", strings.Join(columns, ", "), strings.Join(rows, "), (")), keys, nil)
}

func quoteAll(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = quote(name)
	}
	return strings.Join(quoted, ", ")
}
