package cache_test

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/enginetest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
)

func TestSafeReclaimWaitsForTheLastClaimAndThenNeedsNoAsking(t *testing.T) {
	for name, end := range map[string]func(*rig, *cache.Claim){
		"release": func(r *rig, c *cache.Claim) { r.OK(c.Release(r.Ctx)) },
		"expiry": func(r *rig, _ *cache.Claim) {
			r.Idle()
			r.Clock.Add(5 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			peer, c := r.load(r.claim(), keyed("old")...), r.claim()
			r.OK(c.Rotate(r.Ctx))
			r.OK(r.load(c, keyed("new")...).Release(r.Ctx))
			r.OK(r.DB.Reclaim(r.Ctx))
			r.shows(peer, "old")

			end(r, peer)
			raw := r.Raw(r.Path)
			r.Until("one table of rows was left", func() bool {
				var tables int
				r.OK(raw.QueryRow(`SELECT count(*) FROM table_sets`).Scan(&tables))
				return tables == 1
			})
			r.Same("the old generation", r.role(peer), "reclaimed")
			r.Same("a read of it fails", errOnly(r.find(peer)) != nil, true)
			r.shows(r.DB.Peek("todos"), "new")
		})
	}
}

func TestSupersededHeadGoesAfterADayWithoutClaims(t *testing.T) {
	r := newRig(t)
	left := func(after time.Duration) int {
		r.Clock.Add(after)
		r.OK(r.DB.Reclaim(r.Ctx))
		return len(r.generations())
	}
	r.store("todos", keyed("other scope"), cache.Scope("bo"))
	r.store("todos", keyed("v1"), cache.SchemaVersion(1))
	r.OK(r.claim(cache.SchemaVersion(2)).Release(r.Ctx))
	r.Same("while the newer head is empty", left(48*time.Hour), 3)

	r.OK(r.claim(cache.SchemaVersion(1)).Release(r.Ctx))
	r.store("todos", keyed("v2"), cache.SchemaVersion(2))
	r.Same("just short of a day", left(24*time.Hour-1), 3)
	r.Same("after a day", left(1), 2)
	r.Same("after a year", left(365*24*time.Hour), 2)
	r.shows(r.DB.Peek("todos"), "v2")
}

func (r *rig) diskBytes() int64 {
	r.Helper()
	info := sure(r.DB.Inspect(r.Ctx))(r)
	return info.Bytes + info.WALBytes
}

func TestReclaimedSpaceGoesBackToTheFileSystem(t *testing.T) {
	r := newRig(t)
	c := r.claim(cache.Index("n"))
	r.OK(r.DB.Reclaim(r.Ctx)) // this moves the schema out of the WAL
	empty := r.diskBytes()
	r.load(c, padded(60, 100_000, "x")...)
	r.Same("the file holds the rows", r.diskBytes() > 6_000_000, true)
	r.load(c)
	r.Until("the file shrank", func() bool {
		r.OK(r.DB.Reclaim(r.Ctx)) // a background read may be in the checkpoint's way
		return r.diskBytes() < empty+20_000
	})
}

func TestCommitsThatChangeNothingDoNotGrowTheFile(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), keyed("a")...)
	r.OK(r.DB.Reclaim(r.Ctx))
	raw, term := r.Raw(r.Path), r.lead(c)
	pages := func() (n int) {
		r.OK(raw.QueryRow(`PRAGMA page_count`).Scan(&n))
		return n
	}
	before, stored := pages(), r.stored(c)
	for range 300 {
		r.OK(term.Commit(r.Ctx, cache.Commit{Changes: keyed("a")}))
	}
	r.Same("pages", pages(), before)
	r.Same("the copy", r.stored(c), stored)
}

func TestStalledReaderDoesNotPinTheWAL(t *testing.T) {
	r := newRig(t)
	c := r.load(r.claim(), padded(20, 100_000, "x")...)
	for _, err := range cache.View[keyedRow](c).All(r.Ctx, query.All()) {
		r.OK(err)
		r.commit(c, padded(20, 100_000, "y")...)
		r.Until("the WAL was emptied", func() bool {
			r.OK(r.DB.Reclaim(r.Ctx))
			return sure(r.DB.Inspect(r.Ctx))(t).WALBytes == 0
		})
		break
	}
}

func TestDropEndsTheCollectionsRunsAndNoOthers(t *testing.T) {
	r := newRig(t)
	r.store("notes", keyed("note"))
	r.store("todos", keyed("bo's"), cache.Scope("bo"))
	expired := r.claim(cache.Lifetime(time.Second), cache.SchemaVersion(1))
	r.Clock.Add(time.Second)
	c := r.load(r.claim(), keyed("a")...)
	term, run := r.lead(c), sure(r.Open().Sync(r.Ctx, "todos", newPuppet()))(t)

	r.OK(r.DB.Drop(r.Ctx, "todos"))
	for _, call := range claimedCalls {
		r.Is(call(r.Ctx, c, term), cache.ErrRevoked)
	}
	r.Is(expired.Rotate(r.Ctx), cache.ErrRevoked)
	r.Is(errOnly(r.find(run)), cache.ErrRevoked)
	r.Is(run.WaitFresh(r.Ctx), cache.ErrRevoked)
	r.Is(errOnly(r.find(r.DB.Peek("todos"))), cache.ErrNotReady)
	r.Same("generations", len(r.generations()), 2)
	r.shows(r.DB.Peek("notes"), "note")
	r.shows(r.DB.Peek("todos", cache.Scope("bo")), "bo's")

	again := r.claim()
	r.Same("a new claim's evidence", sure(again.Resume(r.Ctx))(t).Evidence, cache.Unknown)
	r.OK(again.Rotate(r.Ctx))
	r.OK(r.DB.Drop(r.Ctx, "never synced"))
}

// filesWith lists the files beside the cache file, itself included, that hold text.
func (r *rig) filesWith(text string) (names []string) {
	r.Helper()
	r.OK(filepath.WalkDir(filepath.Dir(r.Path), func(path string, entry fs.DirEntry, err error) error {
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
	r := newRig(t)
	r.store("todos", keyed("kept"))
	c := sure(r.DB.Claim(r.Ctx, secret, secret, cache.Scope(secret), cache.Index(secret)))(t)
	r.load(c, padded(200, 5000, secret)...)
	r.OK(c.Rotate(r.Ctx))
	r.load(c, padded(200, 100, secret)...)
	row := source.Change{Table: secret, Key: secret, Value: []byte(`{"` + secret + `":1}`), Meta: []byte(secret), Holders: []string{secret}}
	r.OK(r.lead(c).Commit(r.Ctx, cache.Commit{Changes: []source.Change{row}, Token: []byte(secret), Metadata: []byte(secret)}))
	r.OK(sure(r.lead(c).Reset(r.Ctx))(t).Stage(r.Ctx, row))
	r.Same("the search finds it beforehand", len(r.filesWith(secret)) > 0, true)

	r.OK(r.Open().Purge(r.Ctx, secret))
	r.Same("files that hold it", r.filesWith(secret), "[]")
	r.Is(errOnly(c.Resume(r.Ctx)), cache.ErrRevoked)
	r.OK(c.Release(r.Ctx))
	r.OK(r.DB.Purge(r.Ctx, secret))
	r.Same("files that hold it after a second purge", r.filesWith(secret), "[]")
	r.shows(r.claim(), "kept")
}

func TestPurgeFailsWhileASnapshotKeepsTheBytes(t *testing.T) {
	r := newRig(t, enginetest.Tapped())
	r.store("todos", keyed("a"))
	ctx := r.At(touchesRows, func() {
		r.Is(r.Open(cache.BusyTimeout(20*time.Millisecond)).Purge(r.Ctx, ""), cache.ErrBusy)
	})
	sure(cache.View[keyedRow](r.DB.Peek("todos")).Get(ctx, "a"))(t)
	r.OK(r.DB.Purge(r.Ctx, ""))
	r.Same("files that hold it", r.filesWith(`{"k":"a"}`), "[]")
}
