package cache_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestSafeReclaimWaitsForTheLastClaimAndThenNeedsNoAsking(t *testing.T) {
	for name, end := range map[string]func(*engineRig, *cache.Claim){
		"release": func(r *engineRig, c *cache.Claim) { r.ok(c.Release(r.ctx)) },
		"expiry": func(r *engineRig, _ *cache.Claim) {
			r.timer(func(d time.Duration) bool { return d == time.Minute })
			r.clock.Add(5 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newEngineRig(t)
			peer, c := r.load(r.claim(), keyed("old")...), r.claim()
			r.ok(c.Rotate(r.ctx))
			r.ok(r.load(c, keyed("new")...).Release(r.ctx))
			r.ok(r.db.Reclaim(r.ctx))
			r.shows(peer, "old")

			end(r, peer)
			raw := r.raw(r.path)
			r.until("one table of rows was left", func() bool {
				var tables int
				r.ok(raw.QueryRow(`SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name GLOB 'rows_*'`).Scan(&tables))
				return tables == 1
			})
			r.same("the old generation", r.role(peer), "reclaimed")
			r.same("a read of it fails", errOnly(r.find(peer)) != nil, true)
			r.shows(r.db.Peek("todos"), "new")
		})
	}
}

func TestSupersededHeadGoesAfterADayWithoutClaims(t *testing.T) {
	r := newEngineRig(t)
	left := func(after time.Duration) int {
		r.clock.Add(after)
		r.ok(r.db.Reclaim(r.ctx))
		return len(r.generations())
	}
	r.store("todos", keyed("other scope"), cache.Scope("bo"))
	r.store("todos", keyed("v1"), cache.SchemaVersion(1))
	r.ok(r.claim(cache.SchemaVersion(2)).Release(r.ctx))
	r.same("while the newer head is empty", left(48*time.Hour), 3)

	r.ok(r.claim(cache.SchemaVersion(1)).Release(r.ctx))
	r.store("todos", keyed("v2"), cache.SchemaVersion(2))
	r.same("just short of a day", left(24*time.Hour-1), 3)
	r.same("after a day", left(1), 2)
	r.same("after a year", left(365*24*time.Hour), 2)
	r.shows(r.db.Peek("todos"), "v2")
}

func (r *engineRig) diskBytes() int64 {
	r.Helper()
	info := sure(r.db.Inspect(r.ctx))(r)
	return info.Bytes + info.WALBytes
}

func TestReclaimedSpaceGoesBackToTheFileSystem(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(cache.Index("n")), padded(60, 100_000, "x")...)
	r.same("the file holds the rows", r.diskBytes() > 6_000_000, true)
	r.load(c)
	r.until("the file shrank", func() bool {
		r.ok(r.db.Reclaim(r.ctx)) // a background read may be in the checkpoint's way
		return r.diskBytes() < 200_000
	})
}

func TestCommitsThatChangeNothingDoNotGrowTheFile(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(), keyed("a")...)
	r.ok(r.db.Reclaim(r.ctx))
	raw, term := r.raw(r.path), r.lead(c)
	pages := func() (n int) {
		r.ok(raw.QueryRow(`PRAGMA page_count`).Scan(&n))
		return n
	}
	before, stored := pages(), r.stored(c)
	for range 300 {
		r.ok(term.Commit(r.ctx, cache.Commit{Changes: keyed("a")}))
	}
	r.same("pages", pages(), before)
	r.same("the copy", r.stored(c), stored)
}

func TestStalledReaderDoesNotPinTheWAL(t *testing.T) {
	r := newEngineRig(t)
	c := r.load(r.claim(), padded(20, 100_000, "x")...)
	for _, err := range cache.View[keyedRow](c).All(r.ctx, query.All()) {
		r.ok(err)
		r.commit(c, padded(20, 100_000, "y")...)
		r.until("the WAL was emptied", func() bool {
			r.ok(r.db.Reclaim(r.ctx))
			return sure(r.db.Inspect(r.ctx))(t).WALBytes == 0
		})
		break
	}
}

func TestDropEndsTheCollectionsRunsAndNoOthers(t *testing.T) {
	r := newEngineRig(t)
	r.store("notes", keyed("note"))
	r.store("todos", keyed("bo's"), cache.Scope("bo"))
	expired := r.claim(cache.Lifetime(time.Second), cache.SchemaVersion(1))
	r.clock.Add(time.Second)
	c := r.load(r.claim(), keyed("a")...)
	term, run := r.lead(c), sure(r.open().Sync(r.ctx, "todos", newPuppet()))(t)

	r.ok(r.db.Drop(r.ctx, "todos"))
	for _, call := range claimedCalls {
		r.is(call(r.ctx, c, term), cache.ErrRevoked)
	}
	r.is(expired.Rotate(r.ctx), cache.ErrRevoked)
	r.is(errOnly(r.find(run)), cache.ErrRevoked)
	r.is(run.WaitFresh(r.ctx), cache.ErrRevoked)
	r.is(errOnly(r.find(r.db.Peek("todos"))), cache.ErrNotReady)
	r.same("generations", len(r.generations()), 2)
	r.shows(r.db.Peek("notes"), "note")
	r.shows(r.db.Peek("todos", cache.Scope("bo")), "bo's")

	again := r.claim()
	r.same("a new claim's evidence", sure(again.Resume(r.ctx))(t).Evidence, cache.Unknown)
	r.ok(again.Rotate(r.ctx))
	r.ok(r.db.Drop(r.ctx, "never synced"))
}

// filesWith lists the files beside the cache file, itself included, that hold text.
func (r *engineRig) filesWith(text string) (names []string) {
	r.Helper()
	r.ok(filepath.WalkDir(filepath.Dir(r.path), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, _ := os.ReadFile(path) // Windows refuses the locked parts of lock files
		if bytes.Contains(append(data, entry.Name()...), []byte(text)) {
			names = append(names, entry.Name())
		}
		return nil
	}))
	return names
}

func TestPurgeLeavesNoByteOfTheScope(t *testing.T) {
	const secret = "zq7secret"
	r := newEngineRig(t)
	r.store("todos", keyed("kept"))
	c := sure(r.db.Claim(r.ctx, secret, secret, cache.Scope(secret), cache.Index(secret)))(t)
	r.load(c, padded(200, 5000, secret)...)
	r.ok(c.Rotate(r.ctx))
	r.load(c, padded(200, 100, secret)...)
	row := source.Change{Table: secret, Key: secret, Value: []byte(`{"` + secret + `":1}`), Meta: []byte(secret), Holders: []string{secret}}
	r.ok(r.lead(c).Commit(r.ctx, cache.Commit{Changes: []source.Change{row}, Token: []byte(secret), Metadata: []byte(secret)}))
	r.ok(sure(r.lead(c).Reset(r.ctx))(t).Stage(r.ctx, row))
	r.same("the search finds it beforehand", len(r.filesWith(secret)) > 0, true)

	r.ok(r.open().Purge(r.ctx, secret))
	r.same("files that hold it", r.filesWith(secret), "[]")
	r.is(errOnly(c.Resume(r.ctx)), cache.ErrRevoked)
	r.ok(c.Release(r.ctx))
	r.ok(r.db.Purge(r.ctx, secret))
	r.same("files that hold it after a second purge", r.filesWith(secret), "[]")
	r.shows(r.claim(), "kept")
}

func TestPurgeFailsWhileASnapshotKeepsTheBytes(t *testing.T) {
	r := newEngineRig(t, tapped())
	r.store("todos", keyed("a"))
	ctx := r.at("rows_", func() {
		r.is(r.open(cache.BusyTimeout(20*time.Millisecond)).Purge(r.ctx, ""), cache.ErrBusy)
	})
	sure(cache.View[keyedRow](r.db.Peek("todos")).Get(ctx, "a"))(t)
	r.ok(r.db.Purge(r.ctx, ""))
	r.same("files that hold it", r.filesWith(`{"k":"a"}`), "[]")
}
