package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimcache/claimcache/examples/tracker/internal/sample"
)

// A terminal has the newest screen of a running tracker.
type terminal struct {
	*testing.T
	keys    io.Writer
	screen  atomic.Pointer[string]
	changed chan struct{}
	quit    func()
}

func start(t *testing.T, path, url string) *terminal {
	in, keys := io.Pipe()
	term := &terminal{T: t, keys: keys, changed: make(chan struct{}, 1)}
	term.screen.Store(new(string))
	var running sync.WaitGroup
	running.Go(func() {
		if err := track(t.Context(), path, url, in, term); err != nil {
			t.Error(err)
		}
		_ = in.Close()
	})
	term.quit = func() { _ = keys.Close(); running.Wait() }
	t.Cleanup(term.quit)
	return term
}

func (t *terminal) Write(screen []byte) (int, error) {
	t.screen.Store(new(string(screen)))
	select {
	case t.changed <- struct{}{}:
	default:
	}
	return len(screen), nil
}

// press types keys, and waits for a screen that has each of some texts.
func (t *terminal) press(keys string, want ...string) {
	t.Helper()
	if _, err := io.WriteString(t.keys, keys); err != nil {
		t.Fatal(err)
	}
	for _, text := range want {
		for !strings.Contains(*t.screen.Load(), text) {
			select {
			case <-t.changed:
			case <-time.After(2 * time.Minute):
				t.Fatalf("after %q the screen lacks %q:\n%s", keys, text, *t.screen.Load())
			}
		}
	}
}

func TestTheTrackerWorksOffline(t *testing.T) {
	issues, err := sample.Open(t.Context(), filepath.Join(t.TempDir(), "server.db"), 2000)
	if err != nil {
		t.Fatal(err)
	}
	var offline atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if offline.Load() {
			panic(http.ErrAbortHandler)
		}
		issues.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { _ = issues.Close(); server.Close() })
	path := filepath.Join(t.TempDir(), "tracker.db")

	term := start(t, path, server.URL)
	term.press("", `"active" 500  "closed" 500  "open" 1000`, "15 loaded")
	term.quit()

	offline.Store(true)
	term = start(t, path, server.URL)
	term.press("\r\r", "45 loaded")
	term.press("CAFE hai", `search "CAFE hai", label "": 15 loaded`)
	term.press("\t", `label "bug": 8 loaded`, `855" ["bug"]`+"\r\n"+`  "active"  "delay in`)
	term.press("ku 62", "1 loaded\r\n"+`  "open"    "Hang in the café menu 624"`)
	term.press("\x18", `* "closed"  "Hang in the café menu 624"`, `"closed" 501  "open" 999`)
	term.quit()

	offline.Store(false)
	term = start(t, path, server.URL)
	term.press("624", `  "closed"  "Hang in the café menu 624"`, `"closed" 501`)
}
