package electric_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/tidwall/gjson"

	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/sourcetest"
)

const envElectric, envDatabase = "CLAIMCACHE_ELECTRIC", "CLAIMCACHE_ELECTRIC_POSTGRES"

// TestRealElectricKeepsTheLaws plays every scene that TestConformance does.
func TestRealElectricKeepsTheLaws(t *testing.T) {
	needElectric(t)
	t.Parallel()
	sourcetest.Run(t, conformanceHarnesses(startReal)...)
}

// needElectric skips in CI too, since no package registry has the server.
func needElectric(t testing.TB) {
	if os.Getenv(envElectric) == "" || os.Getenv(envDatabase) == "" {
		t.Skipf("set %s to the base URL of an Electric server, and %s to the URL of its database", envElectric, envDatabase)
	}
}

// A realSchema is a schema of one test's own, in the database of a real Electric.
type realSchema struct {
	name string
	mu   sync.Mutex
	conn *pgx.Conn
}

func newRealSchema(t testing.TB) *realSchema {
	ctx := context.Background() // the test's own has ended by the time of its cleanup
	conn, err := pgx.Connect(ctx, os.Getenv(envDatabase))
	if err != nil {
		t.Fatalf("the server in %s: %v", envDatabase, err)
	}
	s := &realSchema{name: "test_" + strings.ToLower(rand.Text()), conn: conn}
	t.Cleanup(func() { _ = conn.Close(ctx) })
	s.must(t, fmt.Sprintf("CREATE SCHEMA %s; SET search_path = %[1]s; SET timezone = 'UTC'", s.name))
	t.Cleanup(func() { s.must(t, "DROP SCHEMA "+s.name+" CASCADE") })
	return s
}

// transact runs statements as one transaction, and returns its ID. Strings go as untyped literals.
func (s *realSchema) transact(statements string, args ...any) (id uint64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ctx := context.Background()
	err = pgx.BeginFunc(ctx, s.conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, statements, append([]any{pgx.QueryExecModeSimpleProtocol}, args...)...); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "SELECT pg_current_xact_id()::text::int8").Scan(&id)
	})
	return id, err
}

func (s *realSchema) must(t testing.TB, statements string, args ...any) {
	t.Helper()
	if _, err := s.transact(statements, args...); err != nil {
		t.Fatal(err)
	}
}

func (s *realSchema) shape(table string, mode source.Mode) electric.Shape {
	return electric.Shape{URL: os.Getenv(envElectric), Table: s.name + "." + table, Mode: mode}
}

func startReal(t testing.TB, mode source.Mode) sourcetest.Backend {
	s := newRealSchema(t)
	s.must(t, "CREATE TABLE t ("+conformanceColumns+")")
	shape := &realShape{Shape: s.shape("t", mode)}
	write := func(statements string, args ...any) (source.Receipt, error) {
		id, err := s.transact(statements, args...)
		if err == nil && shape.opened.Load() { // or else its snapshot is still to be taken
			err = shape.await(id)
		}
		return source.Receipt{Transaction: id}, err
	}
	put := func(statement string) func(sourcetest.Row) (source.Receipt, error) {
		return func(r sourcetest.Row) (source.Receipt, error) {
			return write(statement, r.Num, r.Group, r.Pos, r.Parent, r.Rev)
		}
	}
	resets := 0
	return sourcetest.Backend{
		Source: shape,
		Insert: put("INSERT INTO t VALUES ($1, $2, $3, $4, $5)"),
		Update: put("UPDATE t SET grp = $2, pos = $3, parent = $4, rev = $5 WHERE num = $1"),
		Delete: func(r sourcetest.Row) (source.Receipt, error) { return write("DELETE FROM t WHERE num = $1", r.Num) },
		Reset: func() error { // Electric drops a table's shapes at the first write after a change of its columns
			resets++
			_, err := write(fmt.Sprintf("ALTER TABLE t ADD added%d int; UPDATE t SET added%[1]d = 0", resets))
			return err
		},
	}
}

// A realShape lets a writer wait for replication, by reading the log that the adapter does.
type realShape struct {
	electric.Shape
	opened atomic.Bool
}

func (s *realShape) Open(ctx context.Context, env source.Env) (source.Conn, error) {
	s.opened.Store(true)
	return s.Shape.Open(ctx, env)
}

// await returns once the shape's snapshot or its log has a transaction.
func (s *realShape) await(id uint64) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for at := (url.Values{"offset": {"-1"}}); ; {
		resp, body, err := s.get(ctx, at)
		switch {
		case err != nil:
			return fmt.Errorf("waiting for Electric to have transaction %d: %w", id, err)
		case resp.StatusCode == http.StatusConflict:
			at = url.Values{"offset": {"-1"}}
		case resp.StatusCode != http.StatusOK:
			return fmt.Errorf("waiting for Electric to have transaction %d: %s: %s", id, resp.Status, body)
		case slices.ContainsFunc(gjson.GetBytes(body, "#.headers").Array(), func(h gjson.Result) bool { return hasTransaction(h, id) }):
			return nil
		default:
			at = url.Values{"offset": {resp.Header.Get("electric-offset")}, "handle": {resp.Header.Get("electric-handle")}}
			at.Set("live", fmt.Sprint(resp.Header.Values("electric-up-to-date") != nil))
		}
	}
}

func hasTransaction(headers gjson.Result, id uint64) bool {
	lists := func(name string) bool {
		return slices.ContainsFunc(headers.Get(name).Array(), func(n gjson.Result) bool { return uint32(n.Uint()) == uint32(id) })
	}
	return lists("txids") || id < headers.Get("xmax").Uint() && !lists("xip_list")
}

func (s *realShape) get(ctx context.Context, at url.Values) (resp http.Response, body []byte, err error) {
	u, err := url.Parse(s.URL)
	if err != nil {
		return resp, nil, err
	}
	params := u.Query()
	params.Set("table", s.Table)
	if maps.Copy(params, at); s.Mode == source.OnDemand {
		params.Set("log", "changes_only")
		params.Set("replica", "full")
	}
	u.RawQuery = params.Encode()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, u.JoinPath("v1/shape").String(), nil)
	if err != nil {
		return resp, nil, err
	}
	got, err := http.DefaultClient.Do(req)
	if err != nil {
		return resp, nil, err
	}
	defer got.Body.Close()
	body, err = io.ReadAll(got.Body)
	return *got, body, err
}
