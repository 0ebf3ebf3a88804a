package authority_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

// unguarded is a mutator that does not catch its own panics.
type unguarded struct{}

func (unguarded) Name() string                                          { return "unguarded" }
func (unguarded) Run(context.Context, mutate.Tx, json.RawMessage) error { panic("hunter2") }

const errTaken = mutate.Code("taken")

// A statementCall has a mutator run SQL, and says how it passes on an error.
type statementCall struct{ SQL, Then string }

func runStatement(ctx context.Context, tx mutate.Tx, args statementCall) error {
	var n int
	err := tx.(*authority.Tx).SQL().QueryRowContext(ctx, args.SQL).Scan(&n)
	switch {
	case err == nil:
		return increment(ctx, tx, "a")
	case args.Then == "flatten":
		return fmt.Errorf("saving: %v", err) //nolint:errorlint // as a careless app does
	case args.Then == "add a code":
		return fmt.Errorf("%w: %w", errTaken, err)
	case args.Then == "translate":
		return fmt.Errorf("choose another name: %w", errTaken)
	}
	return err
}

func TestPanicsAndDriversMessagesGoOnlyToTheLog(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		p.exec(t, `CREATE TABLE hunter2 (n INTEGER PRIMARY KEY); INSERT INTO hunter2 VALUES (1)`)
		var log strings.Builder
		c := newClient(t, p.open(t, authority.Config{Logger: slog.New(slog.NewTextHandler(&log, nil)), Mutators: append(mutate.Builtins(),
			unguarded{}, mutate.Define("sql", runStatement),
			mutate.Define("panic", func(context.Context, mutate.Tx, any) error { panic("hunter2") }),
		)}), "ann", "g")
		const duplicate = `INSERT INTO hunter2 VALUES (1) RETURNING n`
		c.push(
			call(1, "panic", nil), call(2, "unguarded", nil),
			call(3, "sql", statementCall{SQL: duplicate}), call(4, "sql", statementCall{duplicate, "flatten"}),
			call(5, "sql", statementCall{`SELECT hunter2 FROM hunter2 AS t`, "flatten"}), call(6, "sql", statementCall{`SELECT 'hunter2'`, "flatten"}),
			call(7, "sql", statementCall{duplicate, "add a code"}),
			call(8, "sql", statementCall{duplicate, "translate"}), call(9, "update", mutate.RowArgs{Table: "t", Key: "none"}),
		).ok(t)
		refusals := c.sees(9, rows{}).Refusals
		equal(t, "refusals", len(refusals), 9)
		for _, r := range refusals[:7] {
			reference := regexp.MustCompile(`\(reference (\w+)\)$`).FindStringSubmatch(r.Reason)
			if reference == nil || strings.Contains(r.Reason, "hunter2") || !regexp.MustCompile(`hunter2.*reference=`+reference[1]).MatchString(log.String()) {
				t.Errorf("the client was told %+v, and the log has\n%s", r, &log)
			}
		}
		equal(t, "a code beside a driver's error", refusals[6].Code, "taken")
		equal(t, "the app's own words", refusals[7], wire.Refusal{ClientID: "g", ID: 8, Reason: "choose another name: taken", Code: "taken"})
		equal(t, "a built-in's code", refusals[8].Code, string(mutate.CodeOf(mutate.ErrNotFound)))
	})
}

func TestAPassingFaultRefusesNothingHoweverItIsPassedOn(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		fault := map[string]string{
			"sqlite": `PRAGMA max_page_count = 1; CREATE TABLE big AS SELECT zeroblob(1000000)`,
			"pgx":    `DO $$ BEGIN RAISE deadlock_detected; END $$`,
		}[p.driver]
		c := newClient(t, p.open(t, authority.Config{Mutators: []mutate.Mutator{mutate.Define("sql", runStatement)}}), "ann", "g")
		for _, then := range []string{"flatten", "translate"} {
			c.push(call(1, "sql", statementCall{fault, then})).is(t, http.StatusServiceUnavailable, unavailable)
			c.sees(0, rows{})
		}
	})
}

func TestAnAlteredTableRefusesNothing(t *testing.T) {
	p := newPlace(t, "postgres")
	p.exec(t, `CREATE TABLE notes (id integer, note varchar(20))`)
	note := mutate.Define("note", func(ctx context.Context, tx mutate.Tx, id string) error {
		return tx.(*authority.Tx).SQL().QueryRowContext(ctx, `INSERT INTO notes VALUES ($1, 'x') RETURNING note`, id).Scan(new(string))
	})
	c := newClient(t, p.open(t, authority.Config{Mutators: []mutate.Mutator{note}}), "ann", "g")
	c.push(call(1, "note", "1")).ok(t)
	p.exec(t, `ALTER TABLE notes ALTER note TYPE text`)
	c.push(call(2, "note", "2")).ok(t)
	p.exec(t, `ALTER TABLE notes ALTER id TYPE text`)
	c.push(call(3, "note", "three")).ok(t)
	equal(t, "refusals", fmt.Sprint(c.sees(3, rows{}).Refusals), "[]")
	equal(t, "notes", p.count(t, "notes"), 3)
}

// PgBouncer refuses a connection whose startup message has a setting that it does not track.
func TestSessionsAreSetUpAfterTheyConnect(t *testing.T) {
	s := newPlace(t, "postgres").open(t, authority.Config{})
	var got string
	check(t, s.Write(t.Context(), func(tx *authority.Tx) error {
		return tx.SQL().QueryRow(`SELECT string_agg(name, ' ') || ', ' || current_setting('lock_timeout') || ', ' || current_setting('idle_in_transaction_session_timeout')
			FROM pg_settings WHERE source = 'client'`).Scan(&got)
	}))
	equal(t, "the startup message's settings, and the timeouts", got, "application_name, 10s, 30s")
}

func TestSQLiteAsksForAFullSync(t *testing.T) {
	var on bool
	check(t, newPlace(t, "sqlite").open(t, authority.Config{}).Write(t.Context(), func(tx *authority.Tx) error {
		return tx.SQL().QueryRow(`PRAGMA fullfsync`).Scan(&on)
	}))
	equal(t, "fullfsync", on, true)
}

func TestAnSQLTableIsNotServedAsAnEmptyOne(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		p.exec(t, `CREATE TABLE Todos (id INTEGER)`)
		for _, config := range []authority.Config{{Default: authority.Tables("t", "todos")}, {Indexes: map[string][]string{"todos": {"id"}}}} {
			config.Authenticate = authority.Anonymous
			if _, err := authority.Open(t.Context(), p.store, config); err == nil || !strings.Contains(err.Error(), `"todos" is an SQL table`) {
				t.Fatalf("got %v", err)
			}
		}
		c := newClient(t, p.open(t, authority.Config{}), "ann", "g").want(query.All().From("t").Include("x", query.On("id", "", "id").Select(query.All().From("todos"))))
		c.ask().is(t, http.StatusBadRequest, "Bad Request")

		mirror := p.open(t, authority.Config{Default: authority.Tables("todos"), AlsoInSQL: []string{"todos"}})
		newClient(t, mirror, "ann", "g").sees(0, rows{})
		write(t, mirror, rows{"todos/1": `{}`})
		c.sees(0, rows{})
		newClient(t, p.open(t, authority.Config{Default: authority.Tables("todos")}), "ann", "g").sees(0, rows{"todos/1": `{}`})
	})
}
