package authority_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/internal/remote/wire"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
)

const unavailable = "Service Unavailable"

func TestReplaysAreSkippedAndGapsRefused(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s := p.open(t, authority.Config{})
		c := newClient(t, s, "ann", "g")
		c.push(call(1, "increment", "a"), call(2, "increment", "a")).ok(t)
		c.push(call(1, "increment", "a"), call(2, "increment", "a"), call(3, "increment", "a"), call(3, "increment", "a")).ok(t)
		c.sees(3, rows{"t/a": `{"n":3}`})

		c.push(call(4, "increment", "a"), call(6, "increment", "a")).is(t, http.StatusOK, wire.ClientStateNotFound)
		newClient(t, s, "ann", "unknown").push(call(2, "increment", "a")).is(t, http.StatusOK, wire.ClientStateNotFound)
		check(t, s.Close())
		c.server = p.open(t, authority.Config{})
		c.push(call(3, "increment", "a")).ok(t)
		before := string(c.cookie)
		c.sees(3, rows{"t/a": `{"n":3}`})
		equal(t, "cookie with nothing new", string(c.cookie), before)
	})
}

func TestEachClientOfAGroupCountsForItself(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		c := newClient(t, p.open(t, authority.Config{}), "ann", "g")
		tab := call(1, "increment", "a")
		tab.ClientID = "tab\x00"
		c.push(call(1, "increment", "a"), tab).ok(t)
		equal(t, "changes", fmt.Sprint(c.pull().LastMutationIDChanges), "map[g:1 tab\x00:1]")
		c.push(call(2, "increment", "a")).ok(t)
		equal(t, "changes", fmt.Sprint(c.sees(2, rows{"t/a": `{"n":3}`}).LastMutationIDChanges), "map[g:2]")
	})
}

func TestRefusalAdvancesWithNoEffects(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		panics := mutate.Define("panic", func(ctx context.Context, tx mutate.Tx, _ any) error {
			_ = tx.Delete(ctx, "t", "a")
			panic("oh no")
		})
		c := newClient(t, p.open(t, authority.Config{Mutators: []mutate.Mutator{panics}}), "ann", "g")
		c.pull()
		lost := c.fork()
		c.push(
			call(1, "increment", "a"),
			call(2, "refuse", "sold\x00out"),
			call(3, "panic", nil),
			call(4, "insert", mutate.RowArgs{Table: "t", Key: "b", Value: []byte(`{}`)}),
			call(5, "increment", 7),
			call(6, wire.Void, nil),
			call(7, "increment", strings.Repeat("k", 4097)),
			call(8, "increment", "a"),
		).ok(t)
		for _, c := range []*client{c, lost} {
			c.sees(8, rows{"t/a": `{"n":2}`})
			equal(t, "refusals", len(c.refusals), 6)
			for id, want := range map[int64]string{2: "sold\x00out", 3: "the server failed", 4: `no mutator named "insert"`, 5: "arguments", 6: wire.Discarded, 7: "key size"} {
				equal(t, c.refusals[id]+" says "+want, strings.Contains(c.refusals[id], want), true)
			}
		}
		c.push(call(9, "refuse", "x"+strings.Repeat("é", 1000))).ok(t)
		equal(t, "new refusals", len(c.sees(9, rows{"t/a": `{"n":2}`}).Refusals), 1)
		equal(t, "a long reason is cut between letters", len(c.refusals[9]) == wire.ReasonBytes-1 && utf8.ValidString(c.refusals[9]), true)
	})
}

func TestLongPushIsAppliedInPartsAndRefusalsAreBounded(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		c := newClient(t, p.open(t, authority.Config{}), "ann", "g")
		var batch []wire.Mutation
		for id := range int64(wire.Mutations + 5) {
			batch = append(batch, call(id+1, "unknown", nil))
		}
		equal(t, "status", c.push(batch...).status, http.StatusRequestEntityTooLarge)
		c.fork().sees(wire.Mutations, rows{})
		c.push(batch...).ok(t)
		kept := c.sees(wire.Mutations+5, rows{}).Refusals
		equal(t, "refusals kept", len(kept), wire.Refusals)
		equal(t, "oldest kept", kept[0].ID, 6)
	})
}

func TestBuiltinsAndFindSeeEarlierWrites(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		top := mutate.Define("top", func(ctx context.Context, tx mutate.Tx, _ any) error {
			var found []counter
			if err := tx.Find(ctx, query.Gt("n", 0).From("t").OrderByDesc("n").Limit(2), &found); err != nil {
				return err
			}
			return tx.Put(ctx, "t", "top", map[string]any{"of": found})
		})
		s := p.open(t, authority.Config{Mutators: append(mutate.Builtins(), top), Indexes: map[string][]string{"t": {"n"}}})
		write(t, s, rows{"t/a": `{"n":9}`, "t/b": `{"n":2,"m":{"x":1}}`, "t/c": `{"n":1}`})
		row := func(key, value string) mutate.RowArgs {
			return mutate.RowArgs{Table: "t", Key: key, Value: []byte(value)}
		}
		c := newClient(t, s, "ann", "g")
		c.push(
			call(1, "delete", row("a", "")), call(2, "insert", row("d", `{"n":5}`)), call(3, "update", row("b", `{"m":null}`)),
			call(4, "insert", row("d", `{}`)), call(5, "update", row("a", `{}`)), call(6, "insert", row("e", `7`)), call(7, "top", nil),
		).ok(t)
		c.sees(7, rows{"t/b": `{"n":2,"m":null}`, "t/c": `{"n":1}`, "t/d": `{"n":5}`, "t/top": `{"of":[{"n":5},{"n":2}]}`})
		equal(t, "insert twice", c.refusals[4], mutate.ErrExists.Error())
		equal(t, "update of nothing", c.refusals[5], mutate.ErrNotFound.Error())
		equal(t, "refusals", len(c.refusals), 3)
	})
}

// appTables has a mutator that increments a and runs SQL, in which $1 is the caller.
func appTables(t *testing.T, p place, config authority.Config) (s *authority.Server, audited func() int) {
	run := func(ctx context.Context, tx mutate.Tx, statement string) error {
		server := tx.(*authority.Tx)
		_, err := server.SQL().ExecContext(ctx, statement, server.Caller().User)
		return errors.Join(err, increment(ctx, tx, "a"))
	}
	config.Mutators = append(config.Mutators,
		mutate.Define("sql", run),
		mutate.Define("sql, then refuse", func(ctx context.Context, tx mutate.Tx, statement string) error {
			return errors.Join(run(ctx, tx, statement), errors.New("no"))
		}),
		mutate.Define("careless", func(ctx context.Context, tx mutate.Tx, statement string) error {
			_ = run(ctx, tx, statement)
			return nil
		}),
	)
	s = p.open(t, config)
	check(t, s.Write(t.Context(), func(tx *authority.Tx) error {
		_, err := tx.SQL().Exec(`CREATE TABLE users (name TEXT PRIMARY KEY); INSERT INTO users VALUES ('ann');
			CREATE TABLE audit (name TEXT REFERENCES users DEFERRABLE INITIALLY DEFERRED)`)
		return err
	}))
	return s, func() (n int) {
		check(t, s.Write(t.Context(), func(tx *authority.Tx) error {
			return tx.SQL().QueryRow(`SELECT count(*) FROM audit WHERE name = 'ann'`).Scan(&n)
		}))
		return n
	}
}

const audit = `INSERT INTO audit VALUES ($1)`

func TestAppTablesCommitWithTheRows(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s, audited := appTables(t, p, authority.Config{})
		c := newClient(t, s, "ann", "g")
		const duplicate, dangling = `INSERT INTO users VALUES ($1)`, `INSERT INTO audit VALUES ($1 || '?')`
		c.push(call(1, "sql", audit), call(2, "sql, then refuse", audit), call(3, "sql", duplicate), call(4, "sql", audit)).ok(t)
		c.push(call(5, "sql", audit), call(6, "sql", dangling), call(7, "sql", audit)).ok(t)
		c.sees(7, rows{"t/a": `{"n":4}`})
		equal(t, "rows in the app's table", audited(), 4)
		equal(t, "refused", len(c.refusals) == 3 && c.refusals[2] != "" && c.refusals[3] != "" && c.refusals[6] != "", true)

		// PostgreSQL lets nothing follow a failed statement, which must not block the client.
		c.push(call(8, "careless", duplicate), call(9, "sql", audit)).ok(t)
		c.pull()
		equal(t, "last", c.last, 9)
		equal(t, "rows in the app's table", audited(), 5)
	})
}

func TestFaultAtEachStatementOfAPush(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		var tap tap
		s, audited := appTables(t, p, authority.Config{WrapConnector: tap.wrap, Indexes: map[string][]string{"t": {"n"}}})
		c := newClient(t, s, "ann", "g")
		push := func(n int64) reply {
			return c.push(call(3*n+1, "increment", "b"), call(3*n+2, "sql, then refuse", audit), call(3*n+3, "careless", audit))
		}
		state := func(n int64) rows { return rows{"t/a": fmt.Sprintf(`{"n":%d}`, n), "t/b": fmt.Sprintf(`{"n":%d}`, n)} }
		push(0).ok(t)
		steps, done := tap.work(func() { push(1).ok(t) })[0], int64(2)
		ignored := 0
		for step := range steps {
			tap.failAt.Store(tap.statements.Load() + step + 1)
			if r := push(done); r.status == http.StatusOK {
				ignored++ // it struck the app's own statement, and the app has had its say
			} else {
				r.is(t, http.StatusServiceUnavailable, unavailable)
				c.sees(3*done, state(done))
			}
			push(done).ok(t)
			done++
			c.sees(3*done, state(done))
		}
		equal(t, "faults that did not fail the push", ignored, 2)
		equal(t, "rows in the app's table", int64(audited()), done-1)

		tap.loseCommit.Store(true)
		tap.failAt.Store(tap.statements.Load() + steps)
		push(done).is(t, http.StatusServiceUnavailable, unavailable)
		c.sees(3*done+3, state(done+1))
		push(done).ok(t)
		c.sees(3*done+3, state(done+1))
		equal(t, "refusals", int64(len(c.refusals)), done+1)
	})
}

func TestPassingFaultInAMutatorAdvancesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		fill := map[string]string{
			"sqlite": `PRAGMA max_page_count = 1; CREATE TABLE big AS SELECT zeroblob(1000000)`,
			"pgx":    `DO $$ BEGIN RAISE disk_full; END $$`,
		}[p.driver]
		faulty := mutate.Define("faulty", func(ctx context.Context, tx mutate.Tx, disk bool) error {
			if !disk {
				return fmt.Errorf("the mail server is down: %w", authority.ErrTemporary)
			}
			_, err := tx.(*authority.Tx).SQL().ExecContext(ctx, fill)
			return err
		})
		c := newClient(t, p.open(t, authority.Config{Mutators: []mutate.Mutator{faulty}}), "ann", "g")
		for _, disk := range []bool{false, true} {
			c.push(call(1, "increment", "a"), call(2, "faulty", disk)).is(t, http.StatusServiceUnavailable, unavailable)
			c.sees(0, rows{})
		}
	})
}

func TestRacingReplicasApplyEachMutationOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		const groups, each = 3, 10
		replicas := make([]*authority.Server, 3)
		var wg sync.WaitGroup
		for i := range replicas {
			wg.Go(func() { replicas[i] = p.open(t, authority.Config{}) })
		}
		wg.Wait()
		for _, s := range replicas {
			for g := range groups {
				wg.Go(func() {
					own := fmt.Sprint("g", g)
					c := newClient(t, s, "ann", own)
					for id := int64(1); id < 2*each; id += 2 {
						c.push(call(id, "increment", "all"), call(id+1, "increment", own)).ok(t)
						c.pull()
						equal(t, "effects beside the acknowledgement", c.rows["t/"+own], fmt.Sprintf(`{"n":%d}`, c.last/2))
					}
				})
			}
		}
		wg.Wait()
		newClient(t, replicas[0], "ann", "new").sees(0, rows{"t/all": `{"n":30}`, "t/g0": `{"n":10}`, "t/g1": `{"n":10}`, "t/g2": `{"n":10}`})
	})
}

func TestWriteOutsideAPush(t *testing.T) {
	onBoth(t, func(t *testing.T, p place) {
		s, ctx := p.open(t, authority.Config{}), t.Context()
		var kept *authority.Tx
		no := errors.New("no")
		err := s.Write(ctx, func(tx *authority.Tx) error { kept = tx; return errors.Join(increment(ctx, tx, "a"), no) })
		equal(t, "the function's error comes back", errors.Is(err, no), true)
		equal(t, "a finished Tx is refused", kept.Put(ctx, "t", "a", counter{}) != nil, true)
		func() {
			defer func() { equal(t, "panic", recover(), "oh no") }()
			_ = s.Write(ctx, func(tx *authority.Tx) error { _ = increment(ctx, tx, "a"); panic("oh no") })
		}()
		for _, name := range [][2]string{{"a/b", "k"}, {strings.Repeat("t", 257), "k"}, {"t", "\xff"}} {
			err := s.Write(ctx, func(tx *authority.Tx) error { return tx.Put(ctx, name[0], name[1], counter{}) })
			equal(t, "a bad name is refused", err != nil, true)
		}
		long := "t/" + strings.Repeat("k", 4095)
		want := rows{long + "1": `{"n":1}`, long + "2": `{"s":"<\u0000>"}`, "t/": `{"n":12345678901234567890.10}`}
		write(t, s, want)
		newClient(t, s, "ann", "g").sees(0, want)
	})
}
