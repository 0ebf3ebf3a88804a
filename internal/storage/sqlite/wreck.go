package sqlite

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strings"
)

// More result codes: SQL that does not fit the schema, and values that do not fit a table.
const (
	codeError      = 1
	codeTooBig     = 18
	codeConstraint = 19
	codeMismatch   = 20
)

var errMisplaced = fmt.Errorf("%w (a row is out of order)", ErrDamaged)

// A Wreck is a damaged file that no other connection has open.
type Wreck struct {
	ctx    context.Context
	conn   *conn // nil if SQLite cannot open it at all
	format int
}

// Format returns the format that its header states, or the current one if that is unreadable.
func (w *Wreck) Format() int { return w.format }

func openWreck(ctx context.Context, db *DB) (*Wreck, error) {
	w := &Wreck{ctx: ctx}
	var err error
	// With writable_schema, SQLite reads a file that is cut short, and skips bad definitions.
	w.conn, err = db.connect(ctx, url.Values{"mode": {"rw"}, "_pragma": {
		"busy_timeout(0)", "locking_mode(EXCLUSIVE)", "writable_schema(1)", "cell_size_check(1)",
	}})
	if err == nil {
		_, err = w.conn.get(ctx, &w.format, `PRAGMA user_version`) // which takes the lock
	}
	if w.format < 1 || w.format > FormatVersion {
		w.format = FormatVersion
	}
	if err == nil || IsDamage(err) {
		return w, nil
	}
	w.close()
	if errors.Is(err, ErrBusy) {
		// What they wrote from now on would go to the file that has been moved aside.
		return nil, inUse{}
	}
	return nil, err
}

type inUse struct{}

func (inUse) Error() string { return "the file is still open; close it in every process first" }
func (inUse) Unwrap() error { return ErrBusy }

func (w *Wreck) close() {
	if w.conn != nil {
		_ = w.conn.close() // it may well fail, and the file is about to be moved aside
	}
}

// IsDamage reports whether the bytes of a file are to blame for the failure of one of the
// engine's own statements, and not a fault that may pass.
func IsDamage(err error) bool {
	switch code(err) & 0xff {
	case codeError, codeTooBig, codeConstraint, codeMismatch:
		return true
	}
	return errors.Is(err, ErrDamaged)
}

// Copy inserts into tx the rows of one of the engine's rowid tables that can be read and
// that fit its constraints. It reports whether those were all.
func (w *Wreck) Copy(tx *Tx, table string) (whole bool, err error) {
	if w.conn == nil {
		return false, nil
	}
	c := tableCopy{w: w, tx: tx, table: table, whole: true}
	// A scan ends at a bad page. The next begins ever further on until one finds a row, and
	// a scan backwards then fetches what was leapt over.
	for last, leap := int64(0), int64(0); ; {
		from := last + leap
		end, damaged, err := c.scan(from, math.MaxInt64, "ASC")
		if err == nil && leap > 0 && (end > from || !damaged) {
			_, _, err = c.scan(last, from, "DESC")
		}
		switch {
		case err != nil || !damaged:
			return c.whole, err
		case end > from:
			last, leap = end, 1
		case leap > (math.MaxInt64-last)/2:
			return false, nil
		default:
			leap = max(1, 2*leap)
		}
	}
}

type tableCopy struct {
	w     *Wreck
	tx    *Tx
	table string
	whole bool
}

// scan copies the rows with after < rowid <= through, and returns the greatest that it read.
func (c *tableCopy) scan(after, through int64, order string) (greatest int64, damaged bool, err error) {
	greatest = after
	err = c.each(after, through, order, func(id int64, insert string, values []any) error {
		if id <= after || id > through {
			return errMisplaced
		}
		greatest = max(greatest, id)
		if _, err := c.tx.Exec(insert, values...); !IsDamage(err) {
			return err
		}
		c.whole = false
		return nil
	})
	if IsDamage(err) {
		c.whole = false
		return greatest, true, nil
	}
	return greatest, false, err
}

func (c *tableCopy) each(after, through int64, order string, fn func(id int64, insert string, values []any) error) error {
	rows, err := c.w.conn.conn.QueryContext(c.w.ctx,
		`SELECT rowid, * FROM `+c.table+` NOT INDEXED WHERE rowid > ? AND rowid <= ? ORDER BY rowid `+order, after, through)
	if err != nil {
		return classify(err)
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return classify(err)
	}
	var id int64
	values, fields := make([]any, len(columns)-1), []any{&id}
	for i := range values {
		fields = append(fields, &values[i])
	}
	insert := `INSERT INTO ` + c.table + ` VALUES (` + strings.TrimPrefix(strings.Repeat(", ?", len(values)), ",") + `)`
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		if err := fn(id, insert, values); err != nil {
			return err
		}
	}
	return classify(rows.Err())
}
