package format

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/engine/session"
	"github.com/claimcache/claimcache/internal/storage/sqlite"
)

func checksum(t *testing.T, dir string) string {
	sum := sha256.New()
	for _, name := range []string{cacheFile, authorityFile} {
		data, err := os.ReadFile(filepath.Join(dir, name))
		check(t, err)
		sum.Write(data)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// A sample that was made again would prove only that a release reads its own files.
func TestSamplesAreNeverRemade(t *testing.T) {
	sums := []string{
		"a38a06d024a3a6e9fba3a5df176560b5a65871c73da7620371343cb08382bdb1",
	}
	equal(t, "formats that have samples", len(sums), released)
	equal(t, "at most one format is unreleased", sqlite.FormatVersion-released <= 1, true)
	for i, want := range sums {
		equal(t, fmt.Sprint("the checksum of format ", i+1), checksum(t, filepath.Join(samples, strconv.Itoa(i+1))), want)
	}
}

var spacing = regexp.MustCompile(`(\s|--.*)+`)

// distinct returns a query's values, without comments or layout.
func distinct(t *testing.T, file, statement string) []string {
	values := column(t, file, statement)
	for i, value := range values {
		values[i] = spacing.ReplaceAllString(value, "")
	}
	slices.Sort(values)
	return slices.Compact(values)
}

// The same history must leave the same schema, and the same text wherever one release looks up
// what another has stored, whether a file is new or was migrated.
func TestANewFileIsWrittenAsTheLastSampleWas(t *testing.T) {
	const schema = `SELECT sql FROM sqlite_schema WHERE sql NOT NULL`
	fresh, stored := makeSamples(t), copyOf(t, released)
	check(t, must(sqlite.Open(t.Context(), filepath.Join(stored, cacheFile), session.Converting(sqlite.Config{}, clockAt(made())))).Close())
	serve(t, stored, made(), map[string][]string{"todos": {"list"}})
	for file, statements := range map[string][]string{
		cacheFile: {
			schema,
			`SELECT format('%d %d %d %s', application_id, user_version, auto_vacuum, journal_mode)
				FROM pragma_application_id, pragma_user_version, pragma_auto_vacuum, pragma_journal_mode`,
			`SELECT json_array(collection, scope, identity, mode, schema_version, role) FROM generations`,
			`SELECT json_array(tbl, key, value, hex(meta), holders) FROM stored_rows WHERE id >> 35 IN (SELECT id FROM table_sets WHERE NOT garbage)`,
			`SELECT hex(subject) FROM revocations`,
			`SELECT json_array(indexes, horizon, hex(checkpoint)) FROM positions`,
			`SELECT json_array(query, boundary) FROM subsets WHERE query LIKE '%take%' OR query LIKE '%archive%'`,
			`SELECT json_array(name, CAST(args AS TEXT), iif(state = 'pending', '', proof), awaited_transaction, awaited_fetch, created_at) FROM mutations`,
			`SELECT json_array(tbl, key, op, hex(fields), CAST(value AS TEXT)) FROM effects`,
		},
		authorityFile: {
			schema,
			`SELECT json_array(format, indexes) FROM claimcache_head`,
			`SELECT json_array(hex(id), CAST(value AS TEXT)) FROM claimcache_rows`,
			`SELECT json_array(hex(term), hex(id)) FROM claimcache_terms`,
			`SELECT hex(owner) FROM claimcache_groups`,
		},
	} {
		for _, statement := range statements {
			got, want := distinct(t, filepath.Join(fresh, file), statement), distinct(t, filepath.Join(stored, file), statement)
			if len(want) == 0 || !slices.Equal(got, want) {
				t.Errorf("%s needs a migration (see docs/reference/format.md). For %s\nonly a new file has %q\nonly the sample has %q",
					file, statement, without(got, want), without(want, got))
			}
		}
	}
}

func without(all, these []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(these, s) })
}

func TestThePageNamesEveryTableAndColumn(t *testing.T) {
	sections := map[string]string{}
	for _, section := range strings.Split(string(must(os.ReadFile("../../docs/reference/format.md"))), "\n### ")[1:] {
		table, text, _ := strings.Cut(section, "\n")
		sections[table], _, _ = strings.Cut(text, "\n## ")
	}
	dir := copyOf(t, sqlite.FormatVersion)
	for _, file := range []string{cacheFile, authorityFile} {
		for _, name := range distinct(t, filepath.Join(dir, file), `SELECT t.name || '.' || c.name
			FROM sqlite_schema AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table' AND t.name != 'sqlite_sequence'`) {
			if table, column, _ := strings.Cut(name, "."); !strings.Contains(sections[table], "`"+column+"`") {
				t.Errorf("docs/reference/format.md does not describe %s", name)
			}
		}
	}
}
