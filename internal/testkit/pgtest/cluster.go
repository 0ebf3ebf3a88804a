package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

// patience only turns a hang into a failure.
const patience = 2 * time.Minute

// A Cluster is a PostgreSQL server of a test's own. It listens on 127.0.0.1 and on a socket in its
// directory, and trusts every user. Its superuser is postgres.
type Cluster struct {
	bin, dir string
	port     int
	owner    owner

	server *exec.Cmd     // nil while it is not running
	ended  chan struct{} // closed once server has ended
}

// Start starts a cluster with wal_level=logical and fsync=off, which ends with the test. Each
// setting is a line of postgresql.conf, such as "wal_level=replica". Without initdb, it skips the
// test, or fails it if CI is true.
func Start(t testing.TB, settings ...string) *Cluster {
	t.Helper()
	c := newCluster(t)
	c.run(t, "initdb", "-D", c.data(), "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
	c.configure(t, "wal_level=logical", "fsync=off", "max_replication_slots=64", "max_wal_senders=64", "shared_buffers=32MB")
	c.configure(t, settings...)
	c.Restart(t)
	return c
}

func newCluster(t testing.TB) *Cluster {
	t.Helper()
	bin, err := findPrograms()
	if err != nil {
		unavailable(t, err.Error())
	}
	owner, err := findOwner()
	if err != nil {
		unavailable(t, err.Error())
	}
	// The test's own directory is closed to other users, and its path may be too long for a socket.
	dir, err := os.MkdirTemp("", "pgtest")
	must(t, err)
	c := &Cluster{bin: bin, dir: dir, port: freePort(t), owner: owner}
	t.Cleanup(func() {
		c.Kill(t)
		must(t, os.RemoveAll(dir))
	})
	must(t, owner.take(dir))
	return c
}

// findPrograms returns the directory of initdb and its fellows.
func findPrograms() (string, error) {
	path, err := exec.LookPath("initdb")
	if err != nil {
		debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb") // the pattern is well formed
		if len(debian) == 0 {
			return "", errors.New("install PostgreSQL: initdb is neither on PATH nor in /usr/lib/postgresql")
		}
		path = debian[len(debian)-1]
	}
	path, err = filepath.EvalSymlinks(path)
	return filepath.Dir(path), err
}

// freePort picks a port below those that the system hands out, so that no other test is given it
// while the server is down. Holding the UDP port of that number keeps other clusters from picking it.
func freePort(t testing.TB) int {
	t.Helper()
	for tries := 1; ; tries++ {
		port := 10000 + mathrand.IntN(10000)
		if err := reserve(t, "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			return port
		} else if tries == 100 {
			t.Fatal(err)
		}
	}
}

func reserve(t testing.TB, address string) error {
	token, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	t.Cleanup(func() { _ = token.Close() })
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return l.Close()
}

// URL returns the superuser's URL for the database postgres.
func (c *Cluster) URL() string { return c.url("postgres") }

func (c *Cluster) url(database string) string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d/%s?sslmode=disable", c.port, database)
}

// NewDatabase makes an empty database, and returns the superuser's URL for it.
func (c *Cluster) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "test_" + strings.ToLower(rand.Text())
	Exec(t, c.URL(), "CREATE DATABASE "+name)
	return c.url(name)
}

// Program returns the path of one of the server's programs, such as psql.
func (c *Cluster) Program(name string) string { return filepath.Join(c.bin, name) }

// Kill ends the server at once and without a checkpoint, as a crash does. It may be called again.
func (c *Cluster) Kill(t testing.TB) {
	t.Helper()
	c.stop(t, syscall.SIGQUIT) // unlike SIGKILL, this also ends its children and frees its shared memory
}

// Shutdown ends the server as pg_ctl stop does, which waits for its replication connections.
func (c *Cluster) Shutdown(t testing.TB) {
	t.Helper()
	c.stop(t, syscall.SIGINT)
}

func (c *Cluster) stop(t testing.TB, signal os.Signal) {
	t.Helper()
	if c.server == nil {
		return
	}
	if err := c.server.Process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		must(t, err)
	}
	select {
	case <-c.ended:
		c.server = nil
	case <-time.After(patience):
		t.Fatalf("PostgreSQL does not stop:\n%s", c.Log(t))
	}
}

// Save shuts the server down, copies its disk, and starts it again. Each call of restore kills it
// and starts it on that copy, and with promoted, on a new timeline.
func (c *Cluster) Save(t testing.TB) (restore func(promoted bool)) {
	t.Helper()
	saved := filepath.Join(c.dir, "saved-"+rand.Text())
	duplicate := func(from, to string) {
		if out, err := exec.Command("cp", "-Rp", from, to).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	c.Shutdown(t)
	duplicate(c.data(), saved)
	c.Restart(t)
	return func(promoted bool) {
		c.Kill(t)
		must(t, os.RemoveAll(c.data()))
		duplicate(saved, c.data())
		if promoted {
			signal := filepath.Join(c.data(), "standby.signal")
			must(t, errors.Join(os.WriteFile(signal, nil, 0o600), c.owner.take(signal)))
		}
		c.Restart(t)
		if promoted {
			Exec(t, c.URL(), "SELECT pg_promote()")
		}
	}
}

// Restart kills the server if it is running, starts it on the same port, and waits until it answers.
func (c *Cluster) Restart(t testing.TB) {
	t.Helper()
	c.Kill(t)
	log, err := os.OpenFile(filepath.Join(c.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(t, err)
	defer log.Close()
	server := c.command("postgres", "-D", c.data(), "-h", "127.0.0.1", "-p", strconv.Itoa(c.port), "-k", c.dir)
	server.Stdout, server.Stderr = log, log
	must(t, server.Start())
	ended := make(chan struct{})
	c.server, c.ended = server, ended
	go func() {
		_ = server.Wait() // its log says why
		close(ended)
	}()

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for {
		// Only this server can answer on the socket, whoever has the port.
		conn, err := pgx.Connect(ctx, fmt.Sprintf("host='%s' port=%d user=postgres dbname=postgres", c.dir, c.port))
		if err == nil {
			must(t, conn.Close(ctx))
			return
		}
		select {
		case <-ended:
			t.Fatalf("PostgreSQL did not start:\n%s", c.Log(t))
		case <-ctx.Done():
			t.Fatalf("PostgreSQL does not answer: %v\n%s", err, c.Log(t))
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Log returns all that the server has logged.
func (c *Cluster) Log(t testing.TB) string {
	t.Helper()
	log, err := os.ReadFile(filepath.Join(c.dir, "log"))
	must(t, err)
	return string(log)
}

func (c *Cluster) data() string { return filepath.Join(c.dir, "data") }

func (c *Cluster) configure(t testing.TB, settings ...string) {
	t.Helper()
	conf, err := os.OpenFile(filepath.Join(c.data(), "postgresql.conf"), os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	_, err = conf.WriteString(strings.Join(settings, "\n") + "\n")
	must(t, errors.Join(err, conf.Close()))
}

func (c *Cluster) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(c.Program(program), args...)
	cmd.Dir, cmd.SysProcAttr = c.dir, c.owner.attributes()
	return cmd
}

func (c *Cluster) run(t testing.TB, program string, args ...string) {
	t.Helper()
	if out, err := c.command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
