package pg_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/claimcache/claimcache/internal/remote/pg"
	"github.com/claimcache/claimcache/internal/testkit/pgtest"
)

// samples has values of each of Postgres's types that Electric can sync.
var samples = map[string][]string{
	"bool": {"true", "false"}, "int2": {"-7"}, "int4": {"7"}, "int8": {"9007199254740993"}, "oid": {"7"}, "money": {"1.5"},
	"float4": {"0.1", "NaN"}, "float8": {"1e100", "-Infinity"}, "numeric": {"12.50", "NaN"},
	"text": {`a "b" \ é`, ""}, "varchar(5)": {"a "}, "char(3)": {"a"}, `"char"`: {"a"}, "name": {"a"}, "bytea": {`\x00ff`},
	"bit(3)": {"101"}, "varbit": {"10"}, "uuid": {"0A000000-0000-0000-0000-000000000000"},
	"date": {"2024-02-29", "0044-03-15 BC"}, "time": {"24:00"}, "timetz": {"12:00+05:30"}, "interval": {"1 year -2 days"},
	"timestamp": {"2024-02-29 07:44:15.5", "infinity"}, "timestamptz": {"2024-02-29 07:44:15+02", "0044-03-15 BC"},
	"json": {`{"a": [1, null]}`}, "jsonb": {`{"b": 1, "a": "x"}`}, "jsonpath": {"$.a"},
	"inet": {"10.0.0.1", "10.0.0.1/8", "::1", "2001:db8::/32"}, "cidr": {"10.0.0.1/32", "::1"},
	"macaddr": {"08-00-2b-01-02-03"}, "macaddr8": {"08-00-2b-01-02-03-04-05"}, "pg_lsn": {"0/16"}, "xid8": {"7"}, "tid": {"(1,2)"},
	"point": {"(1,2)"}, "line": {"{1,2,3}"}, "lseg": {"(1,2),(3,4)"}, "box": {"(1,2),(3,4)"}, "path": {"(1,2),(3,4)"},
	"polygon": {"(1,2),(3,4),(5,0)"}, "circle": {"(1,2),3"}, "tsvector": {"b a"}, "tsquery": {"a & b"},
	"int4range": {"[1,3]"}, "int8range": {"empty"}, "numrange": {"[1.5,)"}, "daterange": {"[2024-01-01,2024-02-01]"},
	"tsrange": {"[2024-01-01,)"}, "tstzrange": {"[2024-01-01,)"}, "int4multirange": {"{[1,3]}"},
	"xml":  {"<a/>", "<?xml version=\"1.0\" encoding='UTF-8'?>\n<a/>", `<?xml version="1.1"?><a/>`, `<?xml version='1.0' standalone='yes'?><a/>`},
	"mood": {"sad"}, "_odd": {"sad"}, "flag": {"true"}, "host": {"10.0.0.1"}, "counts": {"{1,2}"},
}

var domains = map[string]string{"flag": "boolean", "host": "inet", "counts": "int4[]"}

func TestEveryTypeHasOneSpellingWhichIsThatOfRowToJSON(t *testing.T) {
	ctx := t.Context()
	conn, err := pgx.Connect(ctx, pgtest.URL(t))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, `SET TimeZone = 'UTC'; SET IntervalStyle = 'iso_8601'; CREATE TYPE mood AS ENUM ('sad'); CREATE TYPE _odd AS ENUM ('sad');
		CREATE DOMAIN flag AS bool; CREATE DOMAIN host AS inet; CREATE DOMAIN counts AS int4[]`)
	if err != nil {
		t.Fatal(err)
	}
	// The casts are those of Electric's snapshots, and format uses the output function as its log does.
	const spellings = `SELECT typname::text, to_json(v)::text, CASE WHEN typname = 'bpchar' THEN concat(v, '') ELSE v::text END, format('%%s', v)
		FROM (SELECT %s AS v) AS t, pg_type WHERE oid = pg_typeof(v)`
	for sqlType, values := range samples {
		for _, value := range values {
			for _, form := range []string{"$1::text::%s", "ARRAY[$1::text::%s, NULL]"} { // the array has no declared dimensions
				if (sqlType == "_odd" || sqlType == "counts") && form[0] == 'A' {
					continue
				}
				var name, want, snapshot, log string
				if err := conn.QueryRow(ctx, fmt.Sprintf(spellings, fmt.Sprintf(form, sqlType)), value).Scan(&name, &want, &snapshot, &log); err != nil {
					t.Fatalf("%s %s: %v", sqlType, value, err)
				}
				expectSpelling(t, name, want, snapshot, log)
			}
		}
	}
}

func expectSpelling(t *testing.T, typeName, want string, texts ...string) {
	schema, err := pg.ParseSchema(fmt.Sprintf(`{"v":{"type":%q}}`, typeName), domains)
	var compact bytes.Buffer
	if err = errors.Join(err, json.Compact(&compact, []byte(want))); err != nil {
		t.Fatal(err)
	}
	for _, text := range texts {
		if got, err := schema.Columns[0].Append(nil, []byte(text)); err != nil || string(got) != compact.String() {
			t.Errorf("the %s %s is read as %s, %v; want %s", typeName, text, got, err, &compact)
		}
	}
}
