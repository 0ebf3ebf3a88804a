package postgres_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/testkit/pgtest"
	"github.com/claimcache/claimcache/query"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/postgres"
)

// mend runs the statement of the error that a new run gets.
func (r *rig) mend(want string) {
	r.Helper()
	err := r.refusal()
	setup, ok := errors.AsType[*postgres.SetupError](err)
	if !ok || !strings.Contains(setup.Statement, want) || strings.Contains(err.Error(), "hunter2") {
		r.Fatalf("got %v, want a statement with %s", err, want)
	}
	r.exec(strings.Replace(setup.Statement, "<columns>", "id", 1))
}

func TestEachErrorHasTheStatementThatMendsIt(t *testing.T) {
	t.Parallel()
	cluster := pgtest.Start(t, "wal_level=replica")
	r := newRig(t, cluster, `CREATE ROLE app LOGIN; CREATE SCHEMA s; CREATE UNLOGGED TABLE s.t (id int); CREATE TABLE u (id int PRIMARY KEY);
		INSERT INTO s.t VALUES (1); ALTER TABLE s.t REPLICA IDENTITY NOTHING, ENABLE ROW LEVEL SECURITY; GRANT SELECT ON u TO app;
		REVOKE USAGE ON LANGUAGE plpgsql FROM public;
		DO $$ BEGIN EXECUTE format('REVOKE CONNECT ON DATABASE %I FROM public', current_database()); END $$`, "s.t")
	r.source.URL = strings.NewReplacer("postgres@", "nobody:hunter2@", "disable", "prefer").Replace(r.url)
	if err := r.refusal(); !strings.Contains(err.Error(), `"nobody" does not exist`) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %q", err)
	}
	r.source.URL = strings.Replace(r.url, "postgres@", "app:hunter2@", 1)
	r.mend("GRANT CONNECT")
	r.mend("wal_level = logical")
	cluster.Restart(t)
	for _, want := range []string{
		"GRANT USAGE", "ADD PRIMARY KEY", "SET LOGGED", "REPLICA IDENTITY DEFAULT", "GRANT SELECT", "BYPASSRLS", "REPLICATION",
		"LANGUAGE plpgsql", "CREATE PUBLICATION",
	} {
		r.expectLeft(0, 0)
		r.mend(want)
	}
	r.source.Tables = append(r.source.Tables, postgres.Table{Name: "u"})
	r.mend("ADD TABLE public.u")
	r.start()
	r.agrees()
	r.exec("INSERT INTO u VALUES (1); UPDATE s.t SET id = 2")
	r.agrees()
	r.stop()
	r.expectLeft(0, 1)

	file, err := os.ReadFile(r.path)
	if err != nil || strings.Contains(string(file)+r.log.String(), "hunter2") {
		t.Errorf("the file or the log has the password: %v", err)
	}
}

func TestWhatCannotBeCopiedIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, pgtest.Start(t), `CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE); CREATE VIEW v AS SELECT * FROM t;
		CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
		CREATE TABLE computed (n int, id int GENERATED ALWAYS AS (n) STORED PRIMARY KEY);
		CREATE TABLE indexed (LIKE t INCLUDING ALL); ALTER TABLE indexed REPLICA IDENTITY USING INDEX indexed_n_key`)
	refused := map[string]postgres.Table{
		"there is no table":     {Name: "absent"},
		"the table t; SELECT":   {Name: "t; SELECT"},
		"not an ordinary table": {Name: "v"},
		"deferrable":            {Name: "deferred"},
		"inherits from":         {Name: "parent"},
		"generated column":      {Name: "computed"},
		"lacks its primary key": {Name: "indexed"},
		`no column "x"`:         {Name: "t", Columns: []string{"id", "x"}},
		`must include "id"`:     {Name: "t", Columns: []string{"n"}},
		`tests "x"`:             {Name: "t", Where: query.Eq("x", 1)},
	}
	if r.ask("SELECT current_setting('server_version_num')::int >= 180000")[0] == "true" {
		r.exec("CREATE TABLE virtual (id int PRIMARY KEY, v int GENERATED ALWAYS AS (id) VIRTUAL); ALTER TABLE virtual REPLICA IDENTITY FULL")
		refused["virtual column"] = postgres.Table{Name: "virtual"}
	}
	for want, table := range refused {
		r.source.Tables = []postgres.Table{table}
		if err := r.refusal(); !strings.Contains(err.Error(), strings.TrimPrefix(want, "the ")) {
			t.Errorf("%s: got %v, want %s", table.Name, err, want)
		}
	}
	r.configure("synchronous_standby_names", "ANY 1 (a, *)")
	if err := r.refusal(); !strings.Contains(err.Error(), "would wait for this copy") {
		t.Errorf("got %v", err)
	}
	r.expectLeft(0, 0)
}

func TestTheIdentityHasTheSelectionAndNoPassword(t *testing.T) {
	describe := func(url string, tables ...postgres.Table) (string, error) {
		info, err := postgres.Database{URL: url, Tables: tables}.Describe()
		if text := fmt.Sprint(info, err); strings.Contains(text, "hunter2") {
			t.Errorf("the password is in %s", text)
		}
		return info.Identity, err
	}
	a, b := postgres.Table{Name: "a"}, postgres.Table{Name: "b", Columns: []string{"n", "id"}, Where: query.Eq("n", 1)}
	const server = "postgres://app@db.invalid:5433/shop"
	const want = server + ` a, b{"columns":["id","n"],"where":{"op":"eq","field":["n"],"values":[1]}}`
	for _, url := range []string{
		server, "postgresql://app:hunter2@db.invalid:5433/shop?sslmode=require", server + "?password=x@hunter2&sslpassword=x@hunter2",
		"host=db.invalid port=5433 user=app dbname=shop password='hunter2 x'",
	} {
		if got, err := describe(url, b, a); got != want || err != nil {
			t.Errorf("%s: got %s, %v", url, got, err)
		}
	}
	if got := (postgres.Database{}).ServerOf(want); got != server {
		t.Errorf("the server is %s", got)
	}
	for _, url := range []string{
		"", "postgres://app:hunter2%@db.invalid/shop", "postgres://app:1/hunter2@db.invalid/shop", "postgres://app:x@hunter2/x@db.invalid/shop",
		"postgres://app:/hunter2+a==@db.invalid/shop", "postgres://app:7/hunter2=@db.invalid/shop", "postgres://app:7/hunter2?a=b@db.invalid/shop",
		"postgres://app:7/hunter2#a=b@db.invalid/shop", "postgres://app:7/hunter2?a=b&c=@db.invalid/shop?sslmode=require",
		"password='hunter2", "password=hunter2 port=x", "password=x hunter2 user=app",
	} {
		if _, err := describe(url, a); err == nil {
			t.Errorf("%s is accepted", url)
		}
	}
	for _, tables := range [][]postgres.Table{
		nil, {{}}, {a, a}, {{Name: "a", Where: query.All().Limit(1)}}, {{Name: "a", Where: query.Search("x")}},
	} {
		if _, err := describe(server, tables...); err == nil {
			t.Errorf("%v is accepted", tables)
		}
	}
	if _, err := (postgres.Database{URL: server, Tables: []postgres.Table{a}, Mode: source.Progressive}).Describe(); err == nil {
		t.Error("the progressive mode is accepted")
	}
}
