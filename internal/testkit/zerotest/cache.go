package zerotest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// Config says what a zero-cache serves.
type Config struct {
	// Upstream is the URL of a PostgreSQL database with wal_level=logical, whose tables exist already.
	Upstream string
	// QueryURL and MutateURL are the endpoints of the API server. MutateURL may be empty.
	QueryURL, MutateURL string
	// Env has further settings, as NAME=value, which override those that StartCache makes.
	Env []string
}

// A Cache is a running zero-cache.
type Cache struct {
	URL string // such as http://127.0.0.1:4848
	PID int    // of its first process, from which its workers descend
}

// startLimit leaves room for a machine that is busy with other tests.
const startLimit = 4 * time.Minute

// StartCache starts stock zero-cache, waits until it serves, and ends it with the test. If the
// test fails, it logs the end of zero-cache's output. zero-cache listens on every address, so
// StartCache refuses to run anywhere but after [Isolate].
func StartCache(t testing.TB, c Config) Cache {
	t.Helper()
	if err := onlyLoopback(); err != nil {
		t.Fatalf("zero-cache listens on every address, and %v: begin the test with zerotest.Isolate", err)
	}
	dir := t.TempDir()
	ports := freePorts(t, 2)
	cmd := Node(t, filepath.Join("node_modules", "@rocicorp", "zero", "out", "zero", "src", "cli.js"))
	cmd.Dir = dir
	cmd.Env = append(cmd.Env,
		"TMPDIR="+dir,
		"ZERO_UPSTREAM_DB="+c.Upstream,
		"ZERO_QUERY_URL="+c.QueryURL,
		"ZERO_REPLICA_FILE="+filepath.Join(dir, "replica.db"),
		"ZERO_PORT="+ports[0],
		"ZERO_CHANGE_STREAMER_PORT="+ports[1],
		"ZERO_CHANGE_STREAMER_STARTUP_DELAY_MS=0", // the delay is for a load balancer
		"ZERO_NUM_SYNC_WORKERS=1",
		"ZERO_ENABLE_CRUD_MUTATIONS=false",
		"ZERO_ADMIN_PASSWORD="+rand.Text(),
		"ZERO_LOG_LEVEL=warn",
	)
	if c.MutateURL != "" {
		cmd.Env = append(cmd.Env, "ZERO_MUTATE_URL="+c.MutateURL)
	}
	cmd.Env = append(cmd.Env, c.Env...)
	// The workers share the pipe that fills this, so Wait waits for them too.
	var output bytes.Buffer
	cmd.Stdout = &output
	cmd.Stderr = cmd.Stdout
	cmd.WaitDelay = time.Minute
	endWithTest(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	running, ended := context.WithCancelCause(context.Background())
	go func() { ended(errors.Join(errors.New("it has ended"), cmd.Wait())) }()
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGQUIT) // it passes this on to its workers, and none of them drains
		stuck := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
		defer stuck.Stop()
		<-running.Done()
		if t.Failed() {
			t.Logf("the output of zero-cache ends with:\n%s", output.Bytes()[max(0, output.Len()-8<<10):])
		}
	})
	cache := Cache{URL: "http://127.0.0.1:" + ports[0], PID: cmd.Process.Pid}
	if err := awaitServing(running, cache.URL); err != nil {
		t.Fatalf("zero-cache does not serve: %v", err)
	}
	return cache
}

// freePorts returns n different ports on which nothing listens.
func freePorts(t testing.TB, n int) (ports []string) {
	t.Helper()
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

// awaitServing asks until url answers. zero-cache opens its port only once its workers are ready.
func awaitServing(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, startLimit)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	request.Close = true
	for {
		if response, err := http.DefaultClient.Do(request); err == nil {
			_ = response.Body.Close()
			if response.StatusCode == http.StatusOK {
				return nil
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
