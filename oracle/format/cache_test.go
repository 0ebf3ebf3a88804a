package format

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/internal/testkit/sqltap"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func generations(t *testing.T, db *cache.DB) string {
	var lines []string
	for _, g := range must(db.Inspect(t.Context())).Generations {
		lines = append(lines, fmt.Sprintf("%s %q %s %s: %d rows, %d staged, %d claims", g.Collection, g.Scope, g.Role, g.Evidence, g.Rows, g.Staged, len(g.Claims)))
	}
	return strings.Join(lines, "\n")
}

func mutations(t *testing.T, db *cache.DB) string {
	var lines []string
	for _, m := range append(must(db.Mutations(t.Context(), "library", cache.Scope("ada"))), must(db.Mutations(t.Context(), "todos"))...) {
		equal(t, "when it was made", m.CreatedAt.UTC(), made())
		lines = append(lines, fmt.Sprintf("%d %s %s %s", m.ID, m.State, m.Name, m.Args))
	}
	return strings.Join(lines, "\n")
}

const storedMutations = `1 accepted update {"table":"books","key":"1","value":{"lent":true}}
2 refused delete {"table":"authors","key":"austen"}
3 pending insert {"table":"books","key":"4","value":{"title":"Persuasion","author":"austen"}}
4 pending vote {"table":"books","key":"4"}
5 pending delete {"table":"books","key":"2"}
7 refused delete {"table":"todos","key":"1"}
8 pending vote {"table":"todos","key":"1"}`

func TestASampleIsWhole(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		for _, options := range [][]cache.OpenOption{nil, {cache.ReadOnly()}} {
			db := reopen(t, dir, options...)
			check(t, db.Check(t.Context()))
			equal(t, "generations", generations(t, db), `atlas "" head unknown: 0 rows, 2 staged, 1 claims
ledger "" retired complete: 1 rows, 0 staged, 1 claims
ledger "" head complete: 1 rows, 0 staged, 0 claims
library "ada" head complete: 5 rows, 0 staged, 1 claims
tickets "" head unknown: 4 rows, 0 staged, 1 claims
todos "" head complete: 4 rows, 0 staged, 1 claims`)
			equal(t, "mutations", mutations(t, db), storedMutations)
			equal(t, "the reason", must(db.Mutations(t.Context(), "library", cache.Scope("ada")))[1].Reason, "authors stay")

			library := raw(db.Peek("library", cache.Scope("ada")))
			equal(t, "confirmed books", found(t, library.Confirmed(), query.All().From("books")),
				`[{"title":"Emma","author":"austen","year":1815,"shelf":{"rank":2}} {"title":"Ulysses","author":"joyce","year":1922,"shelf":{"rank":1}} {"title":"Beowulf","author":null,"year":1000.0,"it's":true}]`)
			equal(t, "books", found(t, library, query.All().From("books")),
				`[{"title":"Emma","author":"austen","year":1815,"shelf":{"rank":2},"lent":true} {"title":"Beowulf","author":null,"year":1000.0,"it's":true} {"title":"Persuasion","author":"austen","votes":1}]`)
			equal(t, "authors", found(t, library, query.All().From("authors")), `[{"name":"Jane Austen"}]`)
			equal(t, "the odd row", found(t, library, query.ByKey(query.Key("é", 7)).Where(query.Eq("a\x00b", "😀"))),
				`[{"big":123456789012345678901234567890,"a\u0000b":"\ud83d\ude00","list":[1,{}]}]`)
			equal(t, "the ledger", found(t, raw(db.Peek("ledger")), query.ByKey("old", "new")), `[{"sum":2}]`)
		}
	})
}

func TestStoredIndexesServeQueries(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		var scans atomic.Int64
		db := reopen(t, dir, cache.Connector(sqltap.Connector(func(_ context.Context, s sqltap.Statement, run func() error) error {
			if s.Selects("stored_rows") { // a count by an index reads no row
				scans.Add(1)
			}
			return run()
		})))
		scans.Store(0) // those of a migration
		books := raw(db.Peek("library", cache.Scope("ada"))).Confirmed()
		for _, q := range []query.Query{query.Eq("author", "joyce"), query.Eq("year", 1815).Where(query.Eq("shelf.rank", 2)), query.Eq("it's", true)} {
			equal(t, "rows", must(books.Count(t.Context(), q.From("books"))), 1)
		}
		equal(t, "scans for indexed fields", scans.Load(), 0)
		equal(t, "rows", must(books.Count(t.Context(), query.Eq("title", "Emma").From("books"))), 1)
		equal(t, "scans for another field", scans.Load(), 1)
	})
}

func TestStoredSubsetsAnswerOffline(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		db := reopen(t, dir)
		var demanded []string
		for _, g := range must(db.Inspect(t.Context())).Generations {
			for _, s := range g.Subsets {
				if s.Demands > 0 {
					demanded = append(demanded, fmt.Sprint(s.Query.Table, s.Query.Filter.Field, s.Settled))
				}
			}
		}
		equal(t, "demands", fmt.Sprint(demanded), "[cost true slow false]")

		tickets := cache.View[struct{ ID int }](syncTickets(t, db, script{}))
		for want, q := range subsets() {
			rows, err := tickets.Find(enginetest.Context(t), q)
			check(t, err)
			equal(t, "tickets", strings.NewReplacer("{", "", "}", "").Replace(fmt.Sprint(rows)), "["+want+"]")
		}
		_, err := raw(db.Peek("tickets")).Find(t.Context(), query.All().From("slow"))
		equal(t, "an unsettled subset is not ready", errors.Is(err, cache.ErrNotReady), true)
	})
}

func TestAStoredRunResumesAndSendsItsOutbox(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		ctx, db := enginetest.Context(t), reopen(t, dir)
		keys := column(t, filepath.Join(dir, cacheFile), `SELECT client || ' ' || mutations.number || ' ' || key
			FROM mutations JOIN outboxes ON outboxes.id = outbox WHERE collection = 'library' AND state = 'pending' ORDER BY mutations.id`)
		sent := make(chan string, 10)
		var delivered atomic.Bool
		send := func(_ context.Context, m source.Mutation) (source.Receipt, error) {
			sent <- fmt.Sprint(m.Client, " ", m.Number, " ", m.Key)
			return source.Receipt{Transaction: 900 + uint64(m.Number)}, nil
		}
		pull := func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
			equal(t, "the token", string(req.Token), "library\x00\xff1")
			var held []string
			for row, err := range w.Held(ctx, "novels") {
				if err != nil {
					return source.Result{}, err
				}
				held = append(held, fmt.Sprintf("%s/%s %x %s", row.Table, row.Key, row.Meta, slices.Sorted(slices.Values(row.Holders))))
			}
			equal(t, "held rows", strings.Join(held, ", "), "books/1 0001ff [classics novels], books/2  [novels]")
			if !delivered.Load() {
				return source.Result{Token: req.Token}, nil
			}
			return source.Result{Token: req.Token, Transactions: []uint64{900, 903, 904, 905}}, nil
		}
		run := syncLibrary(t, db, script{pull: pull}, cache.Send(send), cache.Mutators(vote()))
		check(t, run.WaitTransaction(ctx, 700))
		check(t, run.WaitTransaction(ctx, 602))
		equal(t, "pending mutations", len(keys), 3)
		for _, want := range keys {
			select {
			case got := <-sent:
				equal(t, "sent", got, want)
			case <-ctx.Done():
				t.Fatal("never sent:", want)
			}
		}
		delivered.Store(true)
		check(t, run.WaitFresh(ctx))
		for _, id := range []int64{1, 3, 4, 5} {
			check(t, run.WaitConfirmed(ctx, id))
		}
		equal(t, "sent again", len(sent), 0)
	})
}

func TestAStoredLoadGoesOnFromItsCheckpoint(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		run := syncAtlas(t, reopen(t, dir), script{pull: func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
			return source.Result{Token: []byte("end")}, w.Write(ctx, put("", "za", fmt.Sprintf(`{"from":%q}`, req.Token)))
		}})
		equal(t, "rows", found(t, raw(run), query.All()), `[{"page":1} {"page":1} {"from":"page 2"}]`)
	})
}

func TestAStoredClaimResumes(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		s := must(must(reopen(t, dir).Claim(t.Context(), "ledger", "the ledger")).ResumeWithRows(t.Context()))
		equal(t, "the snapshot", fmt.Sprintf("%d %s %s %s %d %s", s.Version, s.Evidence, s.Token, s.Metadata, len(s.Rows), s.ConfirmedAt.UTC()),
			"2 complete new audited 1 2026-01-01 00:00:00 +0000 UTC")
	})
}

func TestOnlyTheRetiredGenerationGoesOnceStoredClaimsExpire(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		db := enginetest.Open(t, filepath.Join(dir, cacheFile), cache.Clock(clockAt(made().AddDate(10, 0, 0))))
		check(t, db.Reclaim(t.Context()))
		left := generations(t, db)
		if strings.Count(left, " head ") != 5 || strings.Contains(left, "retired") || strings.Contains(left, "1 claims") {
			t.Errorf("these are left:\n%s", left)
		}
		equal(t, "mutations", mutations(t, db), storedMutations)
	})
}

// zero wipes the first page of a table or an index.
func zero(t *testing.T, file, name string) {
	var start, size int
	must(fmt.Sscan(column(t, file, `SELECT format('%d %d', (rootpage - 1) * page_size, page_size)
		FROM sqlite_schema, pragma_page_size WHERE name = ?`, name)[0], &start, &size))
	data := must(os.ReadFile(file))
	clear(data[start : start+size])
	check(t, os.WriteFile(file, data, 0o600))
}

func TestTheOutboxOfADamagedSampleIsRescued(t *testing.T) {
	for name, damage := range map[string]func(t *testing.T, file string){
		"a table":      func(t *testing.T, file string) { zero(t, file, "changes") },
		"an index":     func(t *testing.T, file string) { zero(t, file, "heads") },
		"an invariant": func(t *testing.T, file string) { column(t, file, `UPDATE claims SET expiry = acquired RETURNING id`) },
	} {
		t.Run(name, func(t *testing.T) {
			eachFormat(t, func(t *testing.T, dir string) {
				file := filepath.Join(dir, cacheFile)
				damage(t, file)
				rebuilt := must(cache.Rebuild(t.Context(), file, cache.Clock(clockAt(made()))))
				equal(t, "rebuilt without loss", rebuilt.Kept != "" && !rebuilt.Lost, true)
				db := reopen(t, dir, cache.ReadOnly())
				check(t, db.Check(t.Context()))
				equal(t, "mutations", mutations(t, db), storedMutations)
			})
		})
	}
}

func TestAnOutboxThatHasLostItsEffectsIsHandedBack(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		file := filepath.Join(dir, cacheFile)
		zero(t, file, "effects")
		equal(t, "part is lost", must(cache.Rebuild(t.Context(), file, cache.Clock(clockAt(made())))).Lost, true)
		db := reopen(t, dir)
		check(t, db.Check(t.Context()))
		equal(t, "doubtful mutations", strings.Count(mutations(t, db), " doubtful "), strings.Count(storedMutations, " pending "))
	})
}

func TestRebuildDoesNotMigrateASoundSample(t *testing.T) {
	eachFormat(t, func(t *testing.T, dir string) {
		before := checksum(t, dir)
		equal(t, "the outcome", must(cache.Rebuild(t.Context(), filepath.Join(dir, cacheFile))), cache.Rebuilt{})
		equal(t, "the checksum", checksum(t, dir), before)
	})
}
