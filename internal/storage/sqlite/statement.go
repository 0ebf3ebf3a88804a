package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"

	"github.com/claimcache/claimcache/internal/base/prepared"
)

// A statement is prepared on the driver itself. Going through database/sql would double
// the cost of the short statements that every read and commit is made of.
type statement struct {
	prepared.Stmt
	args    []driver.NamedValue
	columns []string
	row     Row
	running bool
}

// bind returns the statement for query, holding args.
func (c *conn) bind(ctx context.Context, query string, args []any) (*statement, error) {
	if c.raw == nil {
		return nil, driver.ErrBadConn
	}
	s, err := c.statements.Get(ctx, query)
	for err == nil && s.running {
		query += " " // a statement that is run from inside its own loop needs a second copy
		s, err = c.statements.Get(ctx, query)
	}
	if err != nil {
		return nil, classify(err)
	}
	s.args = s.args[:0]
	for i, arg := range args {
		value, err := driver.DefaultParameterConverter.ConvertValue(arg)
		if err != nil {
			return nil, err
		}
		s.args = append(s.args, driver.NamedValue{Ordinal: i + 1, Value: value})
	}
	s.running = true
	return s, nil
}

func (s *statement) unbind() {
	clear(s.args) // they may be large
	clear(s.row)
	s.running = false
}

func (c *conn) exec(ctx context.Context, query string, args ...any) (int64, error) {
	s, err := c.bind(ctx, query, args)
	if err != nil {
		return 0, err
	}
	defer s.unbind()
	result, err := s.ExecContext(ctx, s.args)
	if err != nil {
		return 0, classify(err)
	}
	return result.RowsAffected()
}

// errFirst ends a loop that wanted only one row.
var errFirst = errors.New("one row is enough")

// each calls fn with the statement at each of its rows.
func (c *conn) each(ctx context.Context, query string, args []any, fn func(*statement) error) (err error) {
	s, err := c.bind(ctx, query, args)
	if err != nil {
		return err
	}
	defer s.unbind()
	rows, err := s.QueryContext(ctx, s.args)
	if err != nil {
		return classify(err)
	}
	defer func() {
		if closed := rows.Close(); err == nil {
			err = classify(closed)
		}
	}()
	s.columns = rows.Columns()
	if len(s.columns) != len(s.row) {
		s.row = make(Row, len(s.columns))
	}
	for err == nil {
		switch err = rows.Next(s.row); {
		case err == io.EOF: //nolint:errorlint // drivers return it bare, and it ends nothing when wrapped
			return nil
		case err != nil:
			return classify(err)
		}
		if err = fn(s); err == nil {
			err = ctx.Err()
		}
	}
	if err == errFirst { //nolint:errorlint // it is never wrapped
		return nil
	}
	return err
}
