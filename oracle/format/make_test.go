package format

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/claimcache/claimcache/authority"
	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

var store = flag.Bool("store", false, "store the samples of the current format, which must have none")

func TestStoreSamples(t *testing.T) {
	if !*store {
		t.Skip("it runs with -store")
	}
	dir := filepath.Join(samples, strconv.Itoa(sqlite.FormatVersion))
	check(t, os.CopyFS(dir, os.DirFS(makeSamples(t)))) // which overwrites nothing
	t.Logf("raise the constant released, and add the checksum %s to TestSamplesAreNeverRemade", checksum(t, dir))
}

// makeSamples returns a directory with the files that a crash would leave: nothing has been closed.
func makeSamples(t *testing.T) string {
	work, out := t.TempDir(), t.TempDir()
	ctx := enginetest.Context(t)
	db := enginetest.Open(t, filepath.Join(work, cacheFile), cache.Clock(clockAt(made())))
	makeDropped(ctx, t, db)
	makeLibrary(ctx, t, db)
	makeTickets(ctx, t, db)
	makeLedger(ctx, t, db)
	makeAtlas(ctx, t, db)
	makeTodos(ctx, t, db, work)
	check(t, db.Reclaim(ctx))
	for _, name := range []string{cacheFile, authorityFile} {
		check(t, os.WriteFile(filepath.Join(out, name), contents(ctx, t, filepath.Join(work, name)), 0o600))
	}
	check(t, db.Close())
	return out
}

// contents returns the bytes of a file that is in use, with all that its WAL had.
func contents(ctx context.Context, t *testing.T, file string) []byte {
	db := must(sqlx.Open("sqlite", file+"?_pragma=busy_timeout(10000)"))
	defer db.Close()
	for result := (struct{ Busy, Log, Checkpointed int }{Busy: 1}); result.Busy != 0; {
		check(t, db.GetContext(ctx, &result, "PRAGMA wal_checkpoint(TRUNCATE)"))
	}
	return must(os.ReadFile(file))
}

func makeDropped(ctx context.Context, t *testing.T, db *cache.DB) {
	must(db.Claim(ctx, "drafts", "the drafts", cache.Scope("bob")))
	check(t, db.Drop(ctx, "drafts", cache.Scope("bob")))
	check(t, db.Purge(ctx, "bob"))
}

func makeLibrary(ctx context.Context, t *testing.T, db *cache.DB) {
	emma := put("books", "1", `{"title": "Emma", "author": "austen", "year": 1815, "shelf": {"rank": 2}}`, "novels", "classics")
	emma.Meta = []byte{0, 1, 0xff}
	pull := func(ctx context.Context, req source.Request, w source.Writer) (source.Result, error) {
		if req.Token != nil {
			return silence(ctx)
		}
		return source.Result{Token: []byte("library\x00\xff1"), Transactions: []uint64{700}, Horizon: &source.Horizon{Min: 600, Max: 603, InProgress: []uint64{601}}},
			write(ctx, w, emma,
				put("books", "2", `{"title":"Ulysses","author":"joyce","year":1922,"shelf":{"rank":1}}`, "novels"),
				put("books", "3", `{"title":"Beowulf","author":null,"year":1000.0,"it's":true}`),
				put("authors", "austen", `{"name":"Jane Austen"}`),
				put("", query.Key("é", 7), `{"big":123456789012345678901234567890,"a\u0000b":"\ud83d\ude00","list":[1,{}]}`))
	}
	stuck := make(chan struct{})
	send := func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
		switch m.Number {
		case 1:
			return source.Receipt{Transaction: 900}, nil
		case 2:
			return source.Receipt{}, source.Permanent(errors.New("authors stay"))
		}
		close(stuck)
		<-ctx.Done()
		return source.Receipt{}, ctx.Err()
	}
	run := syncLibrary(t, db, script{pull: pull}, cache.Send(send), cache.Mutators(vote()),
		cache.Index("author"), cache.Index("year", "shelf.rank"), cache.Index("it's"))
	check(t, run.WaitReady(ctx))
	must(run.Mutate(ctx, mutate.Update("books", "1", json.RawMessage(`{"lent":true}`))))
	must(run.Mutate(ctx, mutate.Delete("authors", "austen")))
	must(run.Mutate(ctx, mutate.Insert("books", "4", json.RawMessage(`{"title":"Persuasion","author":"austen"}`))))
	await(ctx, t, stuck)
	must(run.Mutate(ctx, vote().With(mutate.RowArgs{Table: "books", Key: "4"})))
	must(run.Mutate(ctx, mutate.Delete("books", "2")))
}

func makeTickets(ctx context.Context, t *testing.T, db *cache.DB) {
	stuck := make(chan struct{})
	run := syncTickets(t, db, script{
		pull: func(context.Context, source.Request, source.Writer) (source.Result, error) {
			return source.Result{Token: []byte("tickets 1")}, nil
		},
		load: func(ctx context.Context, req source.LoadRequest, w source.Writer) (source.Result, error) {
			switch req.Subset.Table {
			case "archive":
				return source.Result{Token: req.Token}, nil
			case "slow":
				close(stuck)
				return silence(ctx)
			}
			return source.Result{Token: req.Token}, write(ctx, w,
				put("", "1", `{"id":1,"open":true,"cost":1,"team":"blue","due":"2025-06-01T00:00:00Z"}`),
				put("", "2", `{"id":2,"open":false,"cost":2,"team":"green","owner":{"name":"ada"},"due":"2026-06-01T00:00:00Z"}`),
				put("", "3", `{"id":3,"open":true,"cost":3,"title":"Printer","due":"2026-01-01T00:00:00Z"}`),
				put("", "4", `{"id":4,"cost":4}`))
		},
	})
	for _, q := range subsets() {
		must(raw(run).Find(ctx, q))
	}
	watch := func(q query.Query, ready func()) {
		go func() { _ = raw(run).React(ctx, q, cache.Effects[json.RawMessage]{Ready: ready}) }() // until the file closes
	}
	watched := make(chan struct{})
	watch(query.Eq("cost", 2), func() { close(watched) })
	await(ctx, t, watched)
	watch(query.All().From("slow"), nil)
	await(ctx, t, stuck)
}

func makeLedger(ctx context.Context, t *testing.T, db *cache.DB) {
	fill := func(c *cache.Claim, name string) {
		reset := must(must(c.Lead(ctx)).Reset(ctx))
		check(t, reset.Commit(ctx, cache.Commit{Changes: []source.Change{put("", name, `{"sum":1}`)}, Token: []byte(name)}))
		check(t, must(c.Lead(ctx)).Commit(ctx, cache.Commit{Changes: []source.Change{put("", name, `{"sum":2}`)}, Metadata: []byte("audited")}))
	}
	fill(must(db.Claim(ctx, "ledger", "the ledger", cache.Lifetime(time.Hour))), "old")
	rotating := must(db.Claim(ctx, "ledger", "the ledger"))
	check(t, rotating.Rotate(ctx))
	fill(rotating, "new")
	check(t, rotating.Release(ctx))
}

func makeAtlas(ctx context.Context, t *testing.T, db *cache.DB) {
	stuck := make(chan struct{})
	syncAtlas(t, db, script{pull: func(ctx context.Context, _ source.Request, w source.Writer) (source.Result, error) {
		err := errors.Join(write(ctx, w, put("", "fr", `{"page":1}`, "europe"), put("", "jp", `{"page":1}`)), w.Checkpoint(ctx, []byte("page 2")))
		if err != nil {
			return source.Result{}, err
		}
		close(stuck)
		return silence(ctx)
	}})
	await(ctx, t, stuck)
}

func makeTodos(ctx context.Context, t *testing.T, db *cache.DB, dir string) {
	l := serve(t, dir, made(), map[string][]string{"todos": {"list"}})
	check(t, l.server.Write(ctx, func(tx *authority.Tx) (err error) {
		for key, row := range map[string]string{"1": `{"list":"home"}`, "2": `{"list":7.0}`, "3": `{"list":true}`, "4": `{}`} {
			err = errors.Join(err, tx.Put(ctx, "todos", key, json.RawMessage(row)))
		}
		return errors.Join(err, tx.Put(ctx, "notes", longKey(), json.RawMessage(`{"long":true}`)))
	}))
	run := syncTodos(t, db, l)
	check(t, run.WaitReady(ctx))
	check(t, run.WaitConfirmed(ctx, must(run.Mutate(ctx, vote().With(mutate.RowArgs{Table: "todos", Key: "1"})))))
	err := run.WaitConfirmed(ctx, must(run.Mutate(ctx, mutate.Delete("todos", "1")))) // the server has no such mutator
	if _, refused := errors.AsType[*cache.RefusedError](err); !refused {
		t.Fatalf("the delete was not refused: %v", err)
	}
	l.offline.Store(true)
	must(run.Mutate(ctx, vote().With(mutate.RowArgs{Table: "todos", Key: "1"})))
	check(t, l.server.Write(ctx, func(tx *authority.Tx) error { return tx.Delete(ctx, "todos", "3") }))
}

func await(ctx context.Context, t *testing.T, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-ctx.Done():
		t.Fatal(ctx.Err())
	}
}
