package sqltap

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"
)

func TestAStatementIsKnownByWhatItDoes(t *testing.T) {
	var last Statement
	connector, err := Connector(func(_ context.Context, s Statement, run func() error) error {
		last = s
		return run()
	})(filepath.Join(t.TempDir(), "db"))
	if err != nil {
		t.Fatal(err)
	}
	db := sql.OpenDB(connector)
	defer db.Close()
	db.SetMaxOpenConns(1)
	for _, c := range []struct {
		text  string
		holds func(s Statement) bool
	}{
		{`create table rows_1 (a, b)`, func(s Statement) bool { return s.Defines("rows_*") && !s.InWrite }},
		{`begin immediate`, func(s Statement) bool { return s.BeginsWrite() && s.InWrite }},
		{`replace into "rows_1" values (1, 'claims')`, func(s Statement) bool { return s.Inserts("rows_*") && !s.Touches("claims") }},
		{`update rows_1 set a = 2 where b = 3`, func(s Statement) bool {
			return s.Updates("rows_1", "a") && !s.Updates("rows_1", "b") && s.Reads("rows_1") && !s.Selects("rows_1")
		}},
		{`savepoint p`, func(s Statement) bool { return !s.Begins() && !s.RollsBackToSavepoint() }},
		{`rollback to p`, func(s Statement) bool { return s.RollsBackToSavepoint() && !s.Ends() }},
		{`end`, func(s Statement) bool { return s.Commits() && s.InWrite }},
		{`select count(*) from rows_1`, func(s Statement) bool {
			return s.Selects("rows_1") && fmt.Sprint(s.Tables()) == "[rows_1]" && !s.InWrite
		}},
		{`begin`, func(s Statement) bool { return s.BeginsRead() && !s.InWrite }},
		{`rollback`, func(s Statement) bool { return s.Ends() && !s.Commits() }},
		{`pragma wal_checkpoint(PASSIVE)`, func(s Statement) bool { return s.Pragma("wal_checkpoint", "PASSIVE") }},
	} {
		if _, err := db.ExecContext(t.Context(), c.text); err != nil || !c.holds(last) {
			t.Errorf("%s gave %+v, %v", c.text, last, err)
		}
	}
}
