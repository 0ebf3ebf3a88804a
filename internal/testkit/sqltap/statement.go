package sqltap

import (
	"context"
	"database/sql/driver"
	"path"
	"slices"
	"strings"

	"modernc.org/sqlite"
)

// A Statement is one execution, BEGIN and COMMIT included. Its methods say what it does as SQLite's
// authorizer reported that while compiling it, so a test still knows a statement that is reworded.
// What foreign keys read or delete counts too. Of a script, only the first statement is described.
//
// A table is given as a pattern of [path.Match], such as "stored_*".
type Statement struct {
	Conn    int64  // numbers the connections from 1
	SQL     string // for messages and EXPLAIN; do not recognise a statement by it
	Args    []driver.NamedValue
	InWrite bool // it belongs to a transaction that took the write lock at its BEGIN

	actions []action
	conn    *conn
}

// An action is one call of the authorizer. See https://www.sqlite.org/c3ref/c_alter_table.html
// for what each code's two arguments are.
type action struct {
	code          sqlite.AuthorizerActionCode
	first, second string
}

func (s Statement) has(code sqlite.AuthorizerActionCode, first, second string) bool {
	return slices.ContainsFunc(s.actions, func(a action) bool {
		return a.code == code && matches(first, a.first) && matches(second, a.second)
	})
}

func matches(pattern, name string) bool {
	ok, err := path.Match(pattern, name)
	if err != nil {
		panic(err) // a mistake in a test
	}
	return ok
}

// Begins reports whether s opens a transaction.
func (s Statement) Begins() bool { return s.has(sqlite.AuthTransaction, "BEGIN", "*") }

// BeginsRead reports whether s opens a transaction without the write lock.
func (s Statement) BeginsRead() bool { return s.Begins() && !s.BeginsWrite() }

// BeginsWrite reports whether s opens a transaction and takes the write lock. The authorizer is
// not told which kind of transaction it is, so this alone looks for SQL's keywords.
func (s Statement) BeginsWrite() bool {
	return s.Begins() && slices.ContainsFunc(strings.Fields(strings.ToUpper(s.SQL)), func(word string) bool {
		return strings.HasPrefix(word, "IMMEDIATE") || strings.HasPrefix(word, "EXCLUSIVE")
	})
}

// Commits reports whether s commits a transaction.
func (s Statement) Commits() bool { return s.has(sqlite.AuthTransaction, "COMMIT", "*") }

// Ends reports whether s commits a transaction or rolls it back.
func (s Statement) Ends() bool { return s.Commits() || s.has(sqlite.AuthTransaction, "ROLLBACK", "*") }

// RollsBackToSavepoint reports whether s undoes a part of its transaction.
func (s Statement) RollsBackToSavepoint() bool { return s.has(sqlite.AuthSavepoint, "ROLLBACK", "*") }

// Pragma reports whether s is this pragma, with an argument that matches the pattern.
func (s Statement) Pragma(name, argument string) bool {
	return s.has(sqlite.AuthPragma, name, argument)
}

// Reads reports whether s reads the table, if only to find the rows that it changes.
func (s Statement) Reads(table string) bool { return s.ReadsColumn(table, "*") }

// ReadsColumn reports whether s reads this column of the table.
func (s Statement) ReadsColumn(table, column string) bool {
	return s.has(sqlite.AuthRead, table, column)
}

// Selects reports whether s reads the table and writes to none.
func (s Statement) Selects(table string) bool { return s.Reads(table) && !s.Writes("*") }

// Inserts reports whether s inserts into the table.
func (s Statement) Inserts(table string) bool { return s.has(sqlite.AuthInsert, table, "*") }

// Updates reports whether s sets this column of the table.
func (s Statement) Updates(table, column string) bool { return s.has(sqlite.AuthUpdate, table, column) }

// Deletes reports whether s deletes from the table, or drops it.
func (s Statement) Deletes(table string) bool { return s.has(sqlite.AuthDelete, table, "*") }

// Writes reports whether s changes the table's rows.
func (s Statement) Writes(table string) bool {
	return s.Inserts(table) || s.Updates(table, "*") || s.Deletes(table)
}

// Touches reports whether s reads or changes the table's rows.
func (s Statement) Touches(table string) bool { return s.Reads(table) || s.Writes(table) }

// Defines reports whether s creates or drops the table, or an index on it.
func (s Statement) Defines(table string) bool {
	return s.has(sqlite.AuthCreateTable, table, "*") || s.has(sqlite.AuthDropTable, table, "*") ||
		s.has(sqlite.AuthCreateIndex, "*", table) || s.has(sqlite.AuthDropIndex, "*", table)
}

// Calls reports whether s calls an SQL function that matches the pattern.
func (s Statement) Calls(function string) bool { return s.has(sqlite.AuthFunction, "*", function) }

// Tables returns the tables whose rows s reads or changes, in order of name.
func (s Statement) Tables() (tables []string) {
	for _, a := range s.actions {
		switch a.code {
		case sqlite.AuthRead, sqlite.AuthInsert, sqlite.AuthUpdate, sqlite.AuthDelete:
			tables = append(tables, a.first)
		default:
		}
	}
	slices.Sort(tables)
	return slices.Compact(tables)
}

// Binds reports whether one of the arguments of s is this text.
func (s Statement) Binds(text string) bool {
	return slices.ContainsFunc(s.Args, func(arg driver.NamedValue) bool { return arg.Value == text })
}

// Synchronous asks the connection of s how it syncs a commit: 1 is NORMAL and 2 is FULL.
// Call it only from the [Hook], ahead of run.
func (s Statement) Synchronous(ctx context.Context) (level int64, err error) {
	stmt, err := s.conn.sqliteConn.PrepareContext(ctx, "PRAGMA synchronous")
	if err != nil {
		return 0, err
	}
	defer stmt.Close()
	rows, err := stmt.(driver.StmtQueryContext).QueryContext(ctx, nil)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	row := make([]driver.Value, 1)
	if err := rows.Next(row); err != nil {
		return 0, err
	}
	return row[0].(int64), nil
}
