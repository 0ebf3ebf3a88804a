package postgres_test

import (
	"context"
	"io"
	"net"
	"net/url"
	"sync"
	"testing"

	"github.com/claimcache/claimcache/cache"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/internal/testkit/processtest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

// The server is blocked in sending rows, where none of its timeouts applies on a Unix socket.
func testFrozenReader(t *testing.T, cluster *pgtest.Cluster) {
	inBothModes(t, func(t *testing.T, mode source.Mode) {
		r := newRig(t, cluster, accounts+"; INSERT INTO a SELECT g, 0, 0, repeat('x', 1500) FROM generate_series(1, 1000) g", "a")
		r.source.Mode, r.source.URL = mode, r.url+"&host="+url.QueryEscape(r.ask("SELECT current_setting('unix_socket_directories')")[0])
		if mode == source.OnDemand { // a load is then the first step of a run
			r.start(paused)
			r.must(r.run.WaitFresh(r.ctx))
			r.stop()
		}
		r.gates = barrier{"a": shutGate()}
		r.start(paused)
		var reading sync.WaitGroup
		reading.Go(func() { _, _ = cache.View[struct{}](r.run).Find(r.ctx, query.All().From("a")) }) // it may fail with its connection
		r.untilHeld(r.gates["a"])
		r.until("SELECT true FROM pg_stat_activity WHERE wait_event = 'ClientWrite' AND client_addr IS NULL", nil)
		r.exec("SELECT pg_terminate_backend(active_pid) FROM " + ownSlots) // as the server does after a minute with no report
		r.exec("BEGIN; SET LOCAL lock_timeout = '20s'; LOCK a; COMMIT")
		r.gates["a"].Open(nil)
		reading.Wait()
		r.agrees()
	})
}

// TestMain has a child copy the table a, and get fresh at each order.
func TestMain(m *testing.M) {
	if processtest.Role() == "" {
		m.Run()
		return
	}
	ctx := context.Background()
	var run *cache.Run
	processtest.Serve(func(o order) (struct{}, error) {
		if run == nil {
			db, err := cache.Open(ctx, o.Path)
			if err == nil {
				run, err = db.Sync(ctx, collection, postgres.Database{URL: o.URL, Tables: []postgres.Table{{Name: "a"}}, TemporarySlot: true})
			}
			if err != nil {
				return struct{}{}, err
			}
		}
		return struct{}{}, run.WaitFresh(ctx)
	})
}

const wardens = " FROM pg_stat_activity WHERE datname = current_database() AND query LIKE '%$warden$%' AND state = 'active' AND pid <> pg_backend_pid()"

type order struct{ Path, URL string }

func testKilledRun(t *testing.T, cluster *pgtest.Cluster) {
	r := newRig(t, cluster, twoRows)
	r.exec("ALTER DATABASE %s SET client_connection_check_interval = 10", r.ask("SELECT current_database()")[0])
	start := func() *processtest.Child[order, struct{}] {
		child, err := processtest.Start[order, struct{}]("client")
		r.must(err)
		t.Cleanup(func() { _, _ = child.Kill() })
		r.must(child.Send(order{r.path, r.url}))
		return child
	}
	kill := func(child *processtest.Child[order, struct{}]) {
		_, err := child.Kill()
		r.must(err)
	}
	const unpublished = "SELECT count(*) = 0 FROM pg_publication"

	// Its slot waits for a transaction that is writing.
	r.exec("BEGIN; INSERT INTO b VALUES (1)")
	child := start()
	r.until("SELECT true FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted", nil)
	kill(child)
	r.exec("COMMIT")
	r.until(unpublished, nil)

	// An administrator ends the statement that has run for so long.
	r.path += "2" // the killed run still leads in the first file
	child = start()
	_, err := child.Receive()
	r.must(err)
	r.exec("SELECT pg_terminate_backend(pid, 20000)" + wardens)
	r.until("SELECT true"+wardens, func() {
		_, err := child.Ask(order{})
		r.must(err)
	})
	r.expectLeft(1, 1)
	// The statement does not hold back vacuum.
	r.until("SELECT backend_xmin::text::int8 > "+r.ask("SELECT pg_current_xact_id()")[0]+wardens, nil)
	kill(child)
	r.until(unpublished, nil)
	r.exec("ALTER TABLE a DROP CONSTRAINT a_pkey; UPDATE a SET n = 1")
}

// A proxy closes the warden's connection for being silent, and its statement goes on.
func TestAWardenThatIsCutOffMakesWayForTheNext(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Start(t), twoRows, "a")
	cutOff := r.relay()
	r.start(paused)
	r.must(r.run.WaitFresh(r.ctx))
	first := r.ask("SELECT pid" + wardens)[0]
	cutOff(r.ask("SELECT client_port" + wardens)[0])
	r.until("SELECT true"+wardens+" AND pid <> "+first, func() { r.must(r.run.WaitFresh(r.ctx)) })
	r.until("SELECT count(*) = 1"+wardens, nil)
}

// relay puts a proxy before the server. It returns a function that closes the connection which the server sees at a port.
func (r *rig) relay() (cutOff func(port string)) {
	address, err := url.Parse(r.url)
	r.must(err)
	listener, err := new(net.ListenConfig).Listen(r.ctx, "tcp", "127.0.0.1:0")
	r.must(err)
	r.Cleanup(func() { _ = listener.Close() })
	server := address.Host
	address.Host = listener.Addr().String()
	r.source.URL = address.String()

	var upstreams sync.Map
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := new(net.Dialer).DialContext(r.ctx, "tcp", server)
			if err != nil {
				_ = client.Close()
				continue
			}
			_, port, _ := net.SplitHostPort(upstream.LocalAddr().String())
			upstreams.Store(port, upstream)
			go pipe(client, upstream)
			go pipe(upstream, client)
		}
	}()
	return func(port string) {
		upstream, _ := upstreams.Load(port)
		r.must(upstream.(net.Conn).Close())
	}
}
