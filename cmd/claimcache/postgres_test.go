package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
)

// A shop is a database of orders, each of which has items that add up to its total.
type shop struct {
	user
	cluster *pgtest.Cluster
	url     string
}

func newShop(t *testing.T, settings ...string) shop {
	u := newUser(t)
	cluster := pgtest.Start(t, settings...)
	s := shop{u, cluster, strings.Replace(cluster.URL(), "postgres@", "postgres:hunter2@", 1)}
	s.psql(`CREATE TABLE orders (id int PRIMARY KEY, total int); CREATE TABLE items (id serial PRIMARY KEY, order_id int, price int);
		INSERT INTO orders SELECT g, 1 FROM generate_series(0, 9) g; INSERT INTO items (order_id, price) SELECT id, 1 FROM orders`)
	return s
}

func (s shop) psqlCommand(args ...string) *exec.Cmd {
	return exec.CommandContext(s.Context(), s.cluster.Program("psql"), append([]string{"-XAtq", "-v", "ON_ERROR_STOP=1", "-d", s.url}, args...)...)
}

func (s shop) psql(statements string) string {
	s.Helper()
	out, err := s.psqlCommand("-c", statements).CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v: %s", statements, err, out)
	}
	return strings.TrimSpace(string(out))
}

// trade has psql sell one item after another, until it is stopped or the server dies.
func (s shop) trade() (stop func()) {
	cmd := s.psqlCommand()
	cmd.Stdin = strings.NewReader(`WITH sold AS (INSERT INTO items (order_id, price) VALUES (floor(random() * 10), 7) RETURNING *)
		UPDATE orders SET total = total + price FROM sold WHERE orders.id = order_id \watch 0.005` + "\n")
	s.must(cmd.Start())
	return func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
}

const (
	leftOnServer = "SELECT (SELECT count(*) FROM pg_replication_slots) + (SELECT count(*) FROM pg_publication)"
	totals       = `SELECT sum(total) AS sold, sum(total <> paid) AS torn FROM (SELECT total, (SELECT sum(price) FROM items i
		WHERE i.order_id = o.id) AS paid FROM orders o)`
)

// watchTotals reads the join until it has seen it change so often.
func (s shop) watchTotals(changes int) {
	s.Helper()
	for seen := map[string]bool{}; len(seen) <= changes && !s.Failed(); {
		row := s.run(0, "", "sql a.db", totals)
		if seen[row] = true; !strings.HasSuffix(row, `"torn":0}`+"\n") {
			s.Fatalf("the join is torn: %s", row)
		}
	}
}

func TestALiveCopyOfPostgres(t *testing.T) {
	for name, settings := range map[string][]string{"by default": nil, "with a kept slot": {"max_slot_wal_keep_size=1GB"}} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, settings...)
			line := "sync a.db shop --table orders --table items --postgres " + s.url
			stop := s.trade()
			sync := s.start(line)
			sync.expect("up to date")
			s.watchTotals(10)

			s.must(sync.cmd.Process.Kill())
			s.cluster.Restart(t)
			stop()
			stop = s.trade()
			sync = s.start(line)
			sync.expect("up to date")
			s.watchTotals(3)
			s.cluster.Restart(t) // under a sync that goes on
			stop()
			s.trade()()
			s.psql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'psql' AND pid <> pg_backend_pid()")
			s.psql("DELETE FROM items WHERE order_id = 0; DELETE FROM orders WHERE id = 0")

			s.run(0, "up to date", line+" --once")
			if got, want := s.run(0, "", "sql a.db", totals), fmt.Sprintf(`{"sold":%s,"torn":0}`+"\n", s.psql("SELECT sum(price) FROM items")); got != want {
				t.Errorf("the copy has %s, and the server %s", got, want)
			}
			s.prints("rows a.db shop --table orders --eq id=1", s.psql("SELECT row_to_json(orders) FROM orders WHERE id = 1"))
			for _, name := range []string{"a.db", "a.db-wal"} {
				if text, _ := os.ReadFile(filepath.Join(s.dir, name)); strings.Contains(string(text), "hunter2") {
					t.Errorf("%s has the password", name)
				}
			}

			s.run(0, "dropped", "drop a.db shop --postgres "+s.url)
			if left := s.psql(leftOnServer); left != "0" {
				t.Errorf("%s slots and publications are left", left)
			}
		})
	}
}

func TestADropWithNoConnectionGivesTheStatements(t *testing.T) {
	s := newShop(t, "max_slot_wal_keep_size=1GB")
	sync := func() {
		s.run(0, "1 row", "sync a.db shop --once --table items --columns id,order_id --eq order_id=3 --postgres "+s.url)
		s.prints("rows a.db shop --table items", `{"id":4,"order_id":3}`)
	}
	sync()
	out, err := s.command("drop a.db shop").CombinedOutput()
	s.must(err)
	_, statements, _ := strings.Cut(string(out), "or run:")
	if left := s.psql(leftOnServer); left != "2" {
		t.Fatalf("the server has %s slots and publications", left)
	}
	s.psql(statements)
	if left := s.psql(leftOnServer); left != "0" {
		t.Errorf("%s slots and publications are left after %s", left, statements)
	}

	sync()
	s.run(1, "pg_drop_replication_slot", "drop a.db shop --postgres "+strings.Replace(s.url, "/postgres?", "/mistyped?", 1))
	s.run(0, "removed", "drop a.db shop --postgres "+s.url)
	s.run(1, "no collection", "drop a.db shop --postgres "+s.url)
	sync()
	s.run(0, "removed", "purge a.db --scope= --postgres "+s.url)
	s.run(0, "up to date", "sync a.db shop --once --table items --temporary-slot --postgres "+s.url)
	if left := s.psql(leftOnServer); left != "0" {
		t.Errorf("%s slots and publications are left", left)
	}

	s.psql("CREATE TABLE keyless (n int)")
	s.run(1, "ALTER TABLE public.keyless ADD PRIMARY KEY", "sync a.db c --once --table keyless --postgres "+s.url)
	s.run(2, "needs --table", "sync a.db c --postgres "+s.url)
	s.run(2, "only one --table", "sync a.db c --table a --table b --columns id --postgres "+s.url)
	s.run(2, "PGPASSWORD", "sync a.db c --table a --header a:b --postgres "+s.url)
	s.run(2, "not a valid connection string", "sync a.db c --table a --postgres "+strings.Replace(s.url, "hunter2", "x/hunter2", 1))
}

func TestAnEmptyTableOfPostgresGivesAnEmptyAnswer(t *testing.T) {
	s := newShop(t)
	s.psql("DELETE FROM items")
	line := "sync a.db shop --once --table orders --table items --postgres " + s.url
	expect := func(statement, want string) {
		t.Helper()
		if got := strings.TrimSpace(s.run(0, "", "sql a.db", statement)); got != want {
			t.Errorf("%s gave %s, want %s", statement, got, want)
		}
	}
	s.run(0, "up to date", line)
	if got := s.run(0, "", "rows a.db shop --table items"); got != "" {
		t.Errorf("the rows are %s", got)
	}
	expect("SELECT * FROM items", "")
	expect("SELECT count(*) AS orders, count(price) AS items FROM orders o LEFT JOIN items i ON i.order_id = o.id", `{"orders":10,"items":0}`)
	s.run(1, "no such table", "sql a.db", "SELECT * FROM item")
	s.run(1, "no such column", "sql a.db", "SELECT added FROM items")

	s.psql("ALTER TABLE items ADD added int; DELETE FROM orders")
	s.run(0, "up to date", line)
	expect(`SELECT count(added) AS n FROM "shop.items", orders`, `{"n":0}`)
	s.run(0, "", "export a.db plain.db")
}
