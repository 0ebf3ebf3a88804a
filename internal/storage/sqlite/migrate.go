package sqlite

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// FormatVersion is the number of the last migration.
const FormatVersion = 2

//go:embed migrations/1.sql
var format1 string

//go:embed migrations/2.sql
var format2 string

// schema makes the last format from nothing, several times as fast as the migrations do.
//
//go:embed schema.sql
var schema string

// migrations holds a script for each format, which makes it from the one before.
type migrations []string

func formats() migrations { return migrations{format1, format2} }

// pinning makes each new connection refuse a newer format. In WAL mode that first read also
// takes a shared lock for the connection's life, which keeps any migration out. So no
// transaction has to look at the format.
func (db *DB) pinning(open func(context.Context) (*conn, error)) func(context.Context) (*conn, error) {
	return func(ctx context.Context) (*conn, error) {
		c, err := open(ctx)
		if err != nil {
			return nil, err
		}
		tx, version := &Tx{conn: c, ctx: ctx}, 0
		err = db.retry(ctx, func() error {
			_, err := tx.Scan([]any{&version}, "PRAGMA user_version")
			return err
		})
		if err == nil && version > len(db.config.formats) {
			err = new(header).read(tx, db.config.formats) // which tells whose file it is
		}
		if err != nil {
			return nil, errors.Join(err, c.close())
		}
		db.holdJournals(c)
		return c, nil
	}
}

// disconnect closes the connections that are not in use.
func (db *DB) disconnect() {
	for _, p := range []*pool{db.readers, db.writer} {
		for c := p.pop(); c != nil; c = p.pop() {
			_ = c.close() // it has nothing to commit
		}
	}
}

// migrate brings a file that has data to the last format, once no other connection has it open.
// Foreign keys are off, or dropping a table to rebuild it would delete all that refers to it.
func (db *DB) migrate(ctx context.Context) error {
	db.disconnect()
	err := db.retry(ctx, func() error {
		p := newPool(1, func(ctx context.Context) (*conn, error) {
			return db.connect(ctx, url.Values{"mode": {"rw"}, "_pragma": {"locking_mode(EXCLUSIVE)", "foreign_keys(0)"}})
		})
		tx := &Tx{scans: ctx, writable: true, durable: true}
		return errors.Join(db.transact(ctx, p, tx, db.config.apply), p.close())
	})
	if errors.Is(err, ErrBusy) {
		return errors.Join(inUse{}, ctx.Err())
	}
	return err
}

// apply runs the scripts that the file lacks. It is one transaction, so one that is killed
// leaves the old format whole.
func (c Config) apply(tx *Tx) error {
	m := c.formats
	var h header
	if err := h.read(tx, m); err != nil || h.Version == len(m) {
		return err
	}
	script := strings.Join(m[h.Version:], "\n")
	if h.Version == 0 && slices.Equal(m, formats()) {
		script = schema
	}
	run := func() error {
		stamp := fmt.Sprintf("PRAGMA application_id = %d;\nPRAGMA user_version = %d", applicationID, len(m))
		for _, statement := range statements(script + "\n" + stamp) {
			if err := c.execute(tx, statement); err != nil {
				return err
			}
		}
		return nil
	}
	if h.Version == 0 {
		return run()
	}
	return preserving(tx, run)
}

var errNoConvert = errors.New("the file was opened without the means to convert its rows")

// execute runs one statement of a script. "CALL convert" is no SQL, and stands for [Config.Convert].
func (c Config) execute(tx *Tx, statement string) error {
	switch {
	case strings.TrimSpace(statement) != "CALL convert;":
		_, err := tx.conn.conn.ExecContext(tx.ctx, statement)
		return tx.conn.classify(err)
	case c.Convert == nil:
		return errNoConvert
	}
	return c.Convert(tx)
}

// preserving guards what rebuilding a table can lose: the highest ID that it has ever given
// out, and the rows that others refer to.
func preserving(tx *Tx, run func() error) error {
	var sequences []struct {
		Name string
		Seq  int64
	}
	if err := tx.Select(&sequences, `SELECT name, seq FROM sqlite_sequence`); err != nil {
		return err
	}
	if err := run(); err != nil {
		return err
	}
	for _, s := range sequences {
		// SQLite gives a table its row here at the first INSERT, even one that copies nothing.
		if _, err := tx.Exec(`UPDATE sqlite_sequence SET seq = max(seq, ?) WHERE name = ?`, s.Seq, s.Name); err != nil {
			return err
		}
	}
	var table string
	broken, err := tx.Get(&table, `SELECT "table" FROM pragma_foreign_key_check`)
	if broken {
		return fmt.Errorf("%w (a row of %s would refer to one that is missing)", ErrDamaged, table)
	}
	return err
}

// statements splits a script after each semicolon that ends a line, except in a trigger's
// body, which is indented up to its END.
func statements(script string) []string {
	all := []string{""}
	for line := range strings.Lines(script) {
		last := &all[len(all)-1]
		if strings.HasSuffix(strings.TrimSpace(*last), ";") && line[0] > ' ' && !strings.HasPrefix(line, "END") {
			all = append(all, line)
		} else {
			*last += line
		}
	}
	return all
}
