package sqlgen_test

import (
	"strings"
	"testing"

	"github.com/claimcache/claimcache/internal/storage/sqlgen"
	"github.com/claimcache/claimcache/query"
)

func BenchmarkSelect(b *testing.B) {
	indexes, q := []sqlgen.Index{on("project"), on("done", "at")}, query.Eq("project", 7).Limit(20)
	b.ReportAllocs()
	for b.Loop() {
		sqlgen.Select(table, indexes, q)
	}
}

// Each read is prepared once and runs on 100,000 rows.
func BenchmarkRead(b *testing.B) {
	s := open(b)
	s.fill(b, nil)
	s.exec(b, `WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 99999)
		INSERT INTO rows_7(tbl, key, value) SELECT '', i * 7919 % 100000,
		json_object('project', i % 1000, 'done', json(iif(i % 2, 'true', 'false')), 'at', i, 'body', ?, 'size', i) FROM n`, strings.Repeat("x", 150))
	s.index(b, on("project"), on("done"), on("at"))
	for _, c := range []struct {
		name string
		q    query.Query
	}{
		{"key", query.ByKey("7")},
		{"eq100", query.Eq("project", 7)},
		{"range100", query.Gte("at", 500).Where(query.Lt("at", 600)).OrderBy("at")},
		{"page20", after(query.All().OrderByDesc("at"), `{"at":50000}`).Limit(20)},
		{"page20InTies", after(query.All().OrderBy("done"), `{"done":false}`).Limit(20)},
		{"first20OfTiesDescending", query.All().OrderByDesc("done").Limit(20)},
		{"scanEq", query.Eq("size", 7)},
		{"scanRange", query.Gt("size", 99990)},
		{"scanLike", query.Like("body", "%y%")},
		{"scanOrder", query.All().OrderBy("size").Limit(20)},
	} {
		b.Run(c.name, func(b *testing.B) {
			text, _ := sqlgen.Select(table, s.indexes, c.q)
			stmt, err := s.Prepare(text)
			check(b, err)
			defer stmt.Close()
			for b.Loop() {
				_, args := sqlgen.Select(table, s.indexes, c.q)
				rows, err := stmt.Query(args...)
				check(b, err)
				for rows.Next() {
					continue
				}
				check(b, rows.Err())
			}
		})
	}
}
