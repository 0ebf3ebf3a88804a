package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/mutate"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/poll"
)

// withOutbox has ann's users with the refused mutation 1 and the pending mutation 2.
func withOutbox(t *testing.T) user {
	u := filled(t)
	db, err := cache.Open(t.Context(), filepath.Join(u.dir, "a.db"))
	u.must(err)
	defer db.Close()
	run, err := db.Sync(t.Context(), "users", poll.File{Path: filepath.Join(u.dir, "users.json"), Key: []string{"id"}}, cache.Scope("ann"),
		cache.Send(func(ctx context.Context, m source.Mutation) (source.Receipt, error) {
			if m.Name == "insert" {
				return source.Receipt{}, source.Permanent(errors.New("no\x1b[2J way"))
			}
			<-ctx.Done()
			return source.Receipt{}, ctx.Err()
		}))
	u.must(err)
	u.must(run.WaitSynced(t.Context()))
	id, err := run.Mutate(t.Context(), mutate.Insert("", "3", json.RawMessage(cy)))
	u.must(err)
	if _, refused := errors.AsType[*cache.RefusedError](run.WaitConfirmed(t.Context(), id)); !refused {
		t.Fatal("the mutation was not refused")
	}
	_, err = run.Mutate(t.Context(), mutate.Delete("", "2"))
	u.must(err)
	return u
}

// lists checks the IDs and states that outbox list prints.
func (u user) lists(args, want string) {
	u.Helper()
	var got []string
	for line := range strings.Lines(u.run(0, "", "outbox list "+args)) {
		var e entry
		u.must(json.Unmarshal([]byte(line), &e))
		got = append(got, fmt.Sprint(e.ID, " ", e.State))
	}
	if strings.Join(got, ", ") != want {
		u.Errorf("outbox list %s printed %q, want %s", args, got, want)
	}
}

func (u user) says(line, want string) {
	u.Helper()
	if got := u.run(0, "", line); !strings.Contains(got, want) {
		u.Errorf("%s printed\n%swant %q in it", line, got, want)
	}
}

func TestOutbox(t *testing.T) {
	u := withOutbox(t)
	u.lists("a.db", "1 refused, 2 pending")
	u.lists("a.db users --scope ann", "1 refused, 2 pending")
	u.lists("a.db --scope=", "")
	u.run(1, "no collection", "outbox list a.db usres")
	u.says("outbox list a.db --format table", "[2J way")
	u.says("status a.db", "stale: nothing is syncing; 1 mutation unconfirmed; 1 mutation refused or doubtful")
	u.prints("rows a.db users --scope ann", ann)

	u.run(1, "refused or doubtful", "outbox resend a.db 2")
	u.run(0, "as mutation 3", "outbox resend a.db 1")
	u.lists("a.db", "2 pending, 3 pending")
	u.run(1, "mutation 9: there is no such", "outbox discard a.db 2 3 9")
	u.lists("a.db", "")
	u.prints("rows a.db users --scope ann", ann, bob)
}

func TestMutationsForAnotherServerAreSaidToWait(t *testing.T) {
	u := withOutbox(t)
	u.write("other.json", "["+ann+"]")
	u.run(0, "not sending 1 mutation", "sync a.db users --scope ann --poll other.json --key id --once")
	u.says("status a.db", "another server")
	u.lists("a.db", "1 refused, 2 pending")
}

func TestDropAndPurge(t *testing.T) {
	u := withOutbox(t)
	u.run(1, `no collection "usres"; it has ["users"]`, "drop a.db usres")
	u.run(1, "--force", "drop a.db users --scope ann")
	u.run(1, "--force", "purge a.db --scope ann")
	u.run(0, "1 collection", "purge a.db --scope ann --force")
	u.lists("a.db", "")
	u.run(1, "nothing has been synced", "rows a.db users --scope ann")
	u.prints("rows a.db users", ann, bob)

	sync := u.start(syncFile)
	sync.expect("up to date")
	u.run(0, "dropped", "drop a.db users")
	sync.expect("dropped")
	u.run(1, "nothing has been synced", "rows a.db users")
}

func TestBackupAndRebuild(t *testing.T) {
	u := withOutbox(t)
	u.run(0, "copied", "backup a.db b.db")
	u.run(1, "already exists", "backup a.db b.db")
	u.run(0, "is ok", "check b.db")
	u.lists("b.db", "1 refused, 2 pending")
	u.prints("rows b.db users", ann, bob)

	u.run(0, "not damaged", "rebuild a.db")
	file, err := os.ReadFile(filepath.Join(u.dir, "a.db"))
	u.must(err)
	damaged := strings.ReplaceAll(string(file), `"name":"Bob"`, "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00")
	u.write("a.db", damaged)
	u.run(1, "claimcache rebuild", "check a.db")
	u.run(0, "with 2 mutations", "rebuild a.db")
	u.lists("a.db", "1 refused, 2 pending")
	u.run(0, "2 written", syncFile+" --once")
	if kept, err := os.ReadFile(filepath.Join(u.dir, "a.db.damaged")); err != nil || string(kept) != damaged {
		t.Errorf("the damaged file was not kept as it was: %v", err)
	}
}

func TestResyncFetchesEverythingAgain(t *testing.T) {
	u := newUser(t)
	var whole atomic.Int32
	line := "sync a.db users --key id --every 1h --poll " + u.serve(func(w http.ResponseWriter, req *http.Request) {
		if w.Header().Set("ETag", `"same"`); req.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		fmt.Fprintf(w, `{"id":%d}`, whole.Add(1))
	})
	u.run(0, "", line+" --once")
	u.run(0, "0 written", line+" --once")
	u.run(1, "no collection", "resync a.db usres")
	u.run(0, "the next sync fetches everything", "resync a.db users")
	u.says("status a.db", "the next sync fetches everything")
	u.prints("rows a.db users", `{"id":1}`)

	sync := u.start(line)
	sync.expect("up to date")
	u.prints("rows a.db users", `{"id":2}`)
	u.run(0, "up to date", "resync a.db users")
	u.prints("rows a.db users", `{"id":3}`)
	u.says("status a.db", fmt.Sprintf("pid %d  syncing: pid %[1]d leads", sync.cmd.Process.Pid))
	sync.interrupt()
}

func TestStatusSaysWhyACollectionIsStale(t *testing.T) {
	now := time.Unix(1000, 0)
	type info = cache.GenerationInfo
	for want, change := range map[string]func(*info){
		"pid 7    syncing: pid 7 leads":       func(*info) {},
		"nobody   stale: nothing is syncing":  func(g *info) { g.Claims = nil },
		"pid 7    stale: nothing is syncing":  func(g *info) { g.Claims[0].Leader = false },
		"not ready: nothing is syncing":       func(g *info) { g.Claims, g.Version, g.Evidence = nil, 0, cache.Unknown },
		`last attempt failed: \u001b[2J`:      func(g *info) { g.Claims, g.Failure = nil, "\x1b[2J" },
		"retrying cannot mend this: 403":      func(g *info) { g.Failure, g.Permanent = "403", true },
		"that began 2 minutes ago: 503":       func(g *info) { g.Failure, g.FailingSince = "503", now.Add(-2*time.Minute) },
		"frozen; its lease ended 1 minute":    func(g *info) { g.Lease = now.Add(-time.Minute) },
		"loading: pid 7 leads, and has stage": func(g *info) { g.Staged = 5 },
		"cannot be trusted":                   func(g *info) { g.Evidence = cache.Incompatible },
		"retired: it is about to be":          func(g *info) { g.Claims, g.Role = nil, cache.Retired },
	} {
		g := info{Role: cache.Head, Evidence: cache.Complete, Version: 1, Lease: now.Add(time.Second)}
		g.Claims = []cache.ClaimInfo{{Interval: cache.Interval{Acquired: now, Expiry: now.Add(time.Minute)}, PID: 7, Leader: true}}
		change(&g)
		var page strings.Builder
		if (statusPage{&page, now}).summary(cache.FileInfo{Generations: []info{g}}); !strings.Contains(page.String(), want) {
			t.Errorf("got%swant %q", &page, want)
		}
	}
}
