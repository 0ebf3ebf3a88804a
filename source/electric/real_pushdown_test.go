package electric_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/claimcache/claimcache/internal/testkit/seeded"
	"github.com/claimcache/claimcache/source"
	"github.com/claimcache/claimcache/source/electric"
	"github.com/claimcache/claimcache/source/electric/electrictest"
)

// TestRealElectricLoadsTheWholeAnswer judges loads by the model over Postgres's own
// row_to_json, and electrictest by the real server.
func TestRealElectricLoadsTheWholeAnswer(t *testing.T) {
	needElectric(t)
	t.Parallel()
	const enum = "TYPE mood AS ENUM ('a', 'B')"
	for name, c := range map[string]struct{ table, mood, where string }{
		"an integer key":            {"ints", enum, "true"},
		"a uuid key":                {"uuids", enum, "true"},
		"a key of two columns":      {"pairs", enum, "true"},
		"a type that is no enum":    {"ints", "DOMAIN mood AS text", "true"},
		"an or under an and":        {"uuids", enum, "(ok = true OR n = 2) AND true"},
		"a shape whose where is or": {"ints", enum, "ok = true OR n = 2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, s := newApp(t), newRealSchema(t)
			s.must(t, "CREATE "+c.mood)
			rows := keyed(s.awkwardTable(a, c.table, c.where))
			srv, _ := a.server(electrictest.Options{}, 0)
			a.awkwardTable(srv, c.table)
			shape, imitated := s.shape(c.table, source.OnDemand), electric.Shape{URL: srv.URL, Table: c.table, Mode: source.OnDemand}
			if c.where != "true" {
				shape.Where, imitated.Where = c.where, c.where
			}
			load, imitate := a.loader(shape), a.loader(imitated)
			want := map[string]json.RawMessage{}
			for _, row := range rows {
				want[row.Key] = row.Value
			}
			seeded.Check(t, func(t *rapid.T) {
				q := drawQuery(t, rows)
				got := load(t, q)
				requireAnswer(t, rows, q, got)
				for key, row := range got {
					if want[key] == nil || !slices.Equal(a.canonical([]json.RawMessage{row}), a.canonical([]json.RawMessage{want[key]})) {
						t.Fatalf("%s loaded\n%s\nwhere the shape has\n%s", describe(q), row, want[key])
					}
				}
				if q.Take != nil || c.mood != enum {
					return // each server may cut a tie in its own place, and electrictest has no domains
				}
				if sent, imitation := slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(imitate(t, q))); !slices.Equal(sent, imitation) {
					t.Fatalf("for %s Electric sent %v, and electrictest %v", describe(q), sent, imitation)
				}
			})
		})
	}
}

// awkwardTable makes a table, and returns those of its rows that pass where.
func (s *realSchema) awkwardTable(a *app, table, where string) []json.RawMessage {
	s.must(a, fmt.Sprintf("CREATE TABLE %s (%s, %s)", table, awkwardKeys[table], awkwardColumns))
	for _, row := range awkwardRows(table) {
		var names, holes []string
		var args []any
		for name, value := range row {
			if moment, ok := value.(time.Time); ok {
				value = moment.Format(time.RFC3339Nano)
			}
			if value != nil {
				names, holes, args = append(names, name), append(holes, fmt.Sprint("$", len(args)+1)), append(args, fmt.Sprint(value))
			}
		}
		s.must(a, fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, strings.Join(names, ", "), strings.Join(holes, ", ")), args...)
	}
	return s.rows(a, table, where)
}

func (s *realSchema) rows(a *app, table, where string) []json.RawMessage {
	found, err := s.conn.Query(a.ctx, "SELECT row_to_json(r) FROM "+table+" r WHERE "+where)
	a.ok(err)
	values, err := pgx.CollectRows(found, pgx.RowTo[json.RawMessage])
	a.ok(err)
	return values
}
