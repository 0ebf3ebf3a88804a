package adhoc

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	modernc "modernc.org/sqlite"
)

// A connection is replaced once it has this many statements, which bounds its tables and plans too.
const mostStatements = 128

// dsn allows no double-quoted strings, so that a misspelt name is an error.
func (e *Engine) dsn() string {
	if e.Private {
		return "file::memory:?_dqs=0&_pragma=temp_store(memory)"
	}
	return "file::memory:?_dqs=0"
}

type driverConn interface {
	driver.Conn
	driver.ExecerContext
	modernc.AuthorizerRegisterer
	ColumnInfo(query string) ([]modernc.ColumnInfo, error)
}

type driverStmt interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

// A conn is a private database, whose tables stand for those of one scope. It runs one statement at a time.
type conn struct {
	engine *Engine
	module *module
	scope  string
	raw    driverConn
	gate   driverStmt

	tables     map[string]*table // by folded name
	statements map[string]*prepared

	guarded bool     // what SQLite compiles now is the user's
	denied  bool     // the guard has refused some of it
	planned []*table // those that SQLite has asked for a plan
	uses    []use    // the columns of those plans
	run     *run     // the statement that is running
}

// A prepared statement is valid for as long as its tables keep their definitions.
type prepared struct {
	stmt     driverStmt
	compares comparisons
	handling handling
	tables   []*table
	uses     []use
	columns  []modernc.ColumnInfo // as the user wrote them, if stmt has another text
}

// A use is a column that a statement may read.
type use struct {
	table  *table
	column int
}

var errOutdated = errors.New("a table has changed")

func (c *conn) open() error {
	raw, err := c.module.driver.Open(c.engine.dsn())
	if err != nil {
		return err
	}
	c.raw = raw.(driverConn)
	// SQLite sets up a table-valued function on first use, in a way that looks like a write.
	err = errors.Join(c.raw.RegisterAuthorizer(c.authorize), c.exec(`SELECT 1 FROM json_each(0), json_tree(0), jsonb_each(0), jsonb_tree(0)`))
	if err == nil {
		c.gate, err = c.compile(`SELECT ` + gateName + `(?)`)
	}
	if err != nil {
		c.close()
	}
	return err
}

// close drops its errors, since the database holds nothing.
func (c *conn) close() {
	for _, p := range c.statements {
		_ = p.stmt.Close()
	}
	if c.gate != nil {
		_ = c.gate.Close()
	}
	_ = c.raw.Close()
	for _, t := range c.tables {
		c.module.tables.remove(t.handle)
	}
}

func (c *conn) exec(text string) error {
	_, err := c.raw.ExecContext(context.Background(), text, nil)
	return err
}

func (c *conn) compile(text string) (driverStmt, error) {
	stmt, err := c.raw.Prepare(text)
	if err != nil {
		return nil, err
	}
	return stmt.(driverStmt), nil
}

// authorize lets a user's statement only select, and not from SQLite's own tables.
func (c *conn) authorize(action modernc.AuthorizerActionCode, table, name, _, _ string) modernc.AuthorizerReturnCode {
	switch {
	case !c.guarded, action == modernc.AuthSelect, action == modernc.AuthRecursive:
	case action == modernc.AuthFunction && name != gateName:
	case action == modernc.AuthRead && !strings.HasPrefix(fold(table), "sqlite_"):
	default:
		c.denied = true
		return modernc.AuthorizerDeny
	}
	return modernc.AuthorizerOK
}

// prepare returns the statement for a text. After an error, c is of no more use.
func (c *conn) prepare(at *snapshot, text string) (*prepared, error) {
	if p := c.statements[text]; p != nil {
		for _, t := range p.tables {
			if err := t.check(at); err != nil {
				return nil, err
			}
		}
		return p, nil
	}
	statement, bare, err := parse(text)
	if err != nil {
		return nil, err
	}
	stmt, err := c.compileWithTables(at, statement)
	if err != nil {
		return nil, err
	}
	tokens := tokensOf(statement)
	f := flowOf(tokens) // SQLite has by now refused a statement that nests too deeply
	rewritten, compared, err := collated(statement, tokens, c.planned)
	if err != nil {
		_ = stmt.Close() // it has not run
		return nil, err
	}
	f.compared = append(f.compared, compared...)
	p := &prepared{stmt: stmt, compares: comparisonsOf(statement, bare, f)}
	if rewritten != statement {
		if err := c.replace(at, p, statement, rewritten); err != nil {
			return nil, err
		}
		tokens = tokensOf(rewritten)
	}
	p.handling = handlingOf(rewritten, tokens, f)
	p.tables, p.uses, c.statements[text] = slices.Clone(c.planned), slices.Clone(c.uses), p
	for _, t := range p.tables {
		// A table that an earlier statement made may have changed, or its name may mean another by now.
		switch from, err := at.locate(t.name); {
		case err != nil:
			return nil, err
		case from != t.origin:
			return nil, errOutdated
		}
		if err := t.check(at); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// replace has p run another text than the user's, whose columns it keeps.
func (c *conn) replace(at *snapshot, p *prepared, statement, with string) (err error) {
	_ = p.stmt.Close() // it has not run
	p.columns, err = c.raw.ColumnInfo(statement)
	if err != nil {
		return err
	}
	p.stmt, err = c.compileWithTables(at, with)
	if err != nil {
		return fmt.Errorf("cannot have this statement compare its times by instant; name its columns with AS, or simplify it: %w", err)
	}
	return nil
}

var noSuchTable = regexp.MustCompile(`(?s)no such table: (?i:main\.)?(.*) \(1\)$`)

// compileWithTables makes each table when SQLite misses it, so no other table can hinder the statement.
func (c *conn) compileWithTables(at *snapshot, statement string) (driverStmt, error) {
	for {
		c.guarded, c.denied, c.planned, c.uses = true, false, nil, nil
		stmt, err := c.compile(statement)
		c.guarded = false
		if err == nil {
			return stmt, nil
		}
		missing := noSuchTable.FindStringSubmatch(err.Error())
		switch {
		case c.denied:
			return nil, ErrNotSelect
		case strings.Contains(err.Error(), "no such column"):
			return nil, c.explainColumn(at, err)
		case missing == nil:
			return nil, err
		case c.tables[fold(missing[1])] != nil:
			return nil, fmt.Errorf("%w; write a collection's table in quotes, as in %s", err, identifier(missing[1]))
		}
		if err := c.create(at, missing[1]); err != nil {
			return nil, err
		}
	}
}

func (c *conn) create(at *snapshot, name string) error {
	from, err := at.locate(name)
	if err != nil {
		return err
	}
	t, err := at.table(name, from)
	if err != nil {
		return err
	}
	t.conn, t.handle = c, c.module.tables.add(t)
	c.tables[fold(name)] = t
	return c.exec(fmt.Sprintf(`CREATE VIRTUAL TABLE %s USING %s(%d)`, identifier(name), moduleName, t.handle))
}

// explainColumn says why a column may be missing from a table whose columns come from its rows.
func (c *conn) explainColumn(at *snapshot, err error) error {
	undeclared := false
	for _, t := range c.tables {
		if t.declared {
			continue
		}
		undeclared = true
		if rows := at.copies[t.collection]; rows != nil && !rows.Whole() {
			return fmt.Errorf("%w; a row that is not loaded may have the field: %w", err, rows.NotReady(t.collection))
		}
	}
	if undeclared {
		return fmt.Errorf("%w; a field that no row has is a column only if it is indexed, or declared with cache.Columns", err)
	}
	return err
}
